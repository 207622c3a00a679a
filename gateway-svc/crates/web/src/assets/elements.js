// Elements that fill themselves in: times, stored images, and fragments that load when they come into view.

import { describe, make } from "./dom.js";
import { apply } from "./patches.js";
import { Transcript } from "./scroll.js";
import { actWithRetry, fetchBlob } from "./socket.js";

const TICK_MS = 10_000;
/** A fragment this near to the view loads already, so that scrolling seldom waits. */
const LOAD_AHEAD = "400px";
/** @type {[number, string][]} */
const UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
];
const TODAY = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const OTHER_DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

class Time extends HTMLElement {
  static observedAttributes = ["at", "kind"];

  attributeChangedCallback() {
    const at = new Date(Number(this.getAttribute("at")));
    // A commit can claim any date.
    if (Number.isNaN(at.getTime())) return;
    const seconds = (Date.now() - at.getTime()) / 1000;
    const unit = UNITS.find(([size]) => seconds >= size);
    const span = unit && `${Math.floor(seconds / unit[0])} ${unit[1]}`;
    const kind = this.getAttribute("kind");
    let text = span ?? "<1 min";
    if (kind === "ago") text = span ? `${span} ago` : "just now";
    if (kind === "clock") text = (at.toDateString() === new Date().toDateString() ? TODAY : OTHER_DAY).format(at);
    if (this.textContent !== text) this.textContent = text;
    this.title = OTHER_DAY.format(at);
  }
}

class StoredImage extends HTMLElement {
  #url = "";

  async connectedCallback() {
    try {
      this.#url = URL.createObjectURL(await fetchBlob(this.getAttribute("url") ?? ""));
      if (!this.isConnected) return this.disconnectedCallback();
      const image = make("img", { src: this.#url, alt: "Attached image" });
      this.replaceChildren(make("a", { href: this.#url, target: "_blank" }, image));
    } catch (error) {
      this.textContent = describe(error);
    }
  }

  disconnectedCallback() {
    URL.revokeObjectURL(this.#url);
  }
}

const inView = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting && target instanceof Lazy) target.load();
  },
  { scrollMargin: LOAD_AHEAD },
);

class Lazy extends HTMLElement {
  static observedAttributes = ["action"];

  attributeChangedCallback() {
    inView.observe(this);
  }

  connectedCallback() {
    inView.observe(this);
  }

  disconnectedCallback() {
    inView.unobserve(this);
  }

  async load() {
    inView.unobserve(this);
    const action = this.getAttribute("action") ?? "";
    try {
      const patches = await actWithRetry(JSON.parse(action));
      if (action !== this.getAttribute("action")) return;
      const transcript = this.closest("o-transcript");
      if (transcript instanceof Transcript) transcript.holdStill(() => apply(patches, this));
      else apply(patches, this);
    } catch (error) {
      const again = make("button", { className: "button small", onclick: () => this.load() }, "Try again");
      this.replaceChildren(make("p", { className: "hunk" }, describe(error), " ", again));
    }
  }
}

customElements.define("o-time", Time);
customElements.define("o-image", StoredImage);
customElements.define("o-lazy", Lazy);

setInterval(() => {
  for (const time of document.querySelectorAll("o-time")) if (time instanceof Time) time.attributeChangedCallback();
}, TICK_MS);
