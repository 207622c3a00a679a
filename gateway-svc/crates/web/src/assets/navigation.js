// Moving between pages without loading the document again, and the list's search.

import { byId, closestToTarget, find } from "./dom.js";
import { sendIfConnected } from "./socket.js";

const FIRST_SESSIONS = 50;

let view = 0;
let limit = FIRST_SESSIONS;
/** Whether the page on show is still the one that the user has left. */
let leaving = true;

/** @param {string} url */
export function go(url) {
  if (url !== location.pathname + location.search) history.pushState(null, "", url);
  arrive();
}

/** Asks for the page at the present address, from a fresh snapshot. */
export function openPage() {
  sendIfConnected({ type: "open", view: ++view, url: location.pathname + location.search });
}

export function openList() {
  sendIfConnected({ type: "list", search: find("#search", HTMLInputElement).value.toWellFormed(), limit });
}

export function listMore() {
  limit *= 2;
  openList();
}

/**
 * Shows a frame, unless it belongs to a page that has been left.
 * @param {number} frameView
 * @param {() => void} show
 */
export function showFrame(frameView, show) {
  if (frameView !== view) return;
  const [first, page] = [leaving, byId("page")];
  leaving = false;
  // Another page's ids must not be taken for this one's.
  if (first) page.replaceChildren();
  page.inert = false;
  show();
  if (!first || document.activeElement !== document.body) return;
  // On a phone, focusing a field would cover the page with the keyboard.
  const field = matchMedia("(pointer: coarse)").matches ? null : page.querySelector("textarea");
  (field ?? byId("main")).focus();
}

function arrive() {
  leaving = true;
  // A form of the old page must not take what is typed for the new one.
  byId("page").inert = true;
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  document.body.classList.remove("sidebar-open");
  openPage();
}

addEventListener("popstate", arrive);

document.addEventListener("click", (event) => {
  const url = closestToTarget(event, "a")?.getAttribute("href");
  if (!url?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(url);
});

byId("search").addEventListener("input", () => {
  limit = FIRST_SESSIONS;
  openList();
});
