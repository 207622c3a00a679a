// The transcript's scrolling: it follows the newest text until the user scrolls up, and holds still after that.

import { openPage } from "./navigation.js";

/** Within this many pixels of the end counts as at the end. */
const NEAR_END = 24;
/** A tab left open for days would grow without end. With this many entries, it starts again from the newest. */
const MAX_ENTRIES = 1000;

export class Transcript extends HTMLElement {
  #following = true;
  #top = 0;
  #resized = new ResizeObserver(() => this.#settle());

  constructor() {
    super();
    this.addEventListener("scroll", () => this.#scrolled());
    // What the user opens must stay under the pointer.
    this.addEventListener("click", (event) => {
      if (!(event.target instanceof Element && event.target.closest("summary"))) return;
      this.#setFollowing(false);
      requestAnimationFrame(() => this.#scrolled());
    });
  }

  connectedCallback() {
    this.#resized.observe(this);
    if (this.firstElementChild) this.#resized.observe(this.firstElementChild);
  }

  disconnectedCallback() {
    this.#resized.disconnect();
  }

  follow() {
    this.#setFollowing(true);
    this.#settle();
  }

  /**
   * Makes a change above the visible entries, and keeps them where they are on the screen.
   * @param {() => void} change
   */
  holdStill(change) {
    const below = this.scrollHeight - this.scrollTop;
    change();
    this.scrollTop = this.scrollHeight - below;
  }

  #scrolled() {
    const atEnd = this.scrollHeight - this.scrollTop - this.clientHeight < NEAR_END;
    // Text may have arrived since our own scroll, so only going up counts as leaving.
    if (atEnd || this.scrollTop < this.#top) this.#setFollowing(atEnd);
    this.#top = this.scrollTop;
  }

  /** @param {boolean} following */
  #setFollowing(following) {
    this.#following = following;
    this.toggleAttribute("data-away", !following);
  }

  #settle() {
    if (!this.#following) return;
    this.scrollTop = this.scrollHeight;
    this.#top = this.scrollTop;
    const entries = this.querySelector("#entries");
    if (entries && entries.childElementCount > MAX_ENTRIES && !entries.hasAttribute("data-full")) {
      // The snapshot takes this mark off again.
      entries.toggleAttribute("data-full");
      openPage();
    }
  }
}

customElements.define("o-transcript", Transcript);
