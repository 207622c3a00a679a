// Controls that need no Gateway: the drawer, theme, menus, copying and keyboard shortcuts. Also downloads.

import { byId, closestToTarget, find, make, report, toast } from "./dom.js";
import { listMore } from "./navigation.js";
import { Transcript } from "./scroll.js";
import { fetchBlob } from "./socket.js";
import { save } from "./storage.js";

/** How long a download's blob is kept: long enough for the browser to have saved it. */
const DOWNLOAD_MS = 60_000;

/**
 * What each control does, keyed by its `data-do` attribute.
 * @type {Record<string, (control: HTMLElement) => unknown>}
 */
const commands = {
  close: (control) => control.closest("dialog")?.close(),
  end: () => find("o-transcript", Transcript).follow(),
  more: listMore,
  skip: () => byId("main").focus(),
  sidebar() {
    if (document.body.classList.toggle("sidebar-open")) find("#sidebar a", HTMLElement).focus();
  },
  theme() {
    const { dataset } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (dataset.theme || system) === "dark" ? "light" : "dark";
    // Switching back to the system's theme follows the system again.
    dataset.theme = other === system ? "" : other;
    save("theme", dataset.theme || null);
  },
  async copy(control) {
    const source = control.closest("[data-copy]")?.querySelector("[data-source]");
    const text = (source instanceof HTMLTemplateElement ? source.content : source)?.textContent ?? "";
    if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS or on localhost.");
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  },
  async download({ dataset }) {
    const href = URL.createObjectURL(await fetchBlob(dataset.url ?? ""));
    make("a", { href, download: dataset.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
  },
};

/** @param {Element?} [except] */
function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu === except) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary")?.focus();
    menu.removeAttribute("open");
  }
}

/** @param {number} step */
function openNeighbour(step) {
  const rows = [...document.querySelectorAll("#sessions .row")];
  rows[rows.findIndex((row) => row.hasAttribute("data-current")) + step]?.querySelector("a")?.click();
}

document.addEventListener("click", async (event) => {
  closeMenus(closestToTarget(event, "summary")?.parentElement);
  const control = closestToTarget(event, "[data-do]");
  try {
    if (control) await commands[control.dataset.do ?? ""]?.(control);
  } catch (error) {
    report(error);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    closeMenus();
    document.body.classList.remove("sidebar-open");
  } else if (event.key === "k" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    document.body.classList.add("sidebar-open");
    byId("search").focus();
  } else if (event.altKey && !event.shiftKey && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
    event.preventDefault();
    openNeighbour(event.key === "ArrowDown" ? 1 : -1);
  }
});
