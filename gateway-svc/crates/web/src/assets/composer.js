// Writing and sending messages. Nothing typed is lost: a draft is stored as it changes, and a message stays stored
// until the Gateway has it. Each carries a key, so sending it again after a break or a reload is safe. A session's
// messages go one at a time, since the Gateway runs a tab's actions side by side.

import { describe, fields, find, make, report } from "./dom.js";
import { encode, fitForModel, MAX_IMAGES } from "./images.js";
import { apply } from "./patches.js";
import { Transcript } from "./scroll.js";
import { actWithRetry } from "./socket.js";
import { load, save } from "./storage.js";

/** @typedef {Record<string, string | boolean>} Fields */
/** @typedef {{key: string, fields: Fields, hadImages: boolean}} Unsent */

/**
 * Images are too large for the browser's storage, so those of a draft last only as long as the tab.
 * @type {Map<string, Blob[]>}
 */
const attached = new Map();
/** The keys of the messages that this tab is sending. */
const sending = new Set();
/**
 * For each draft, the end of the last send, which the next one waits for.
 * @type {Map<string, Promise<unknown>>}
 */
const lastSend = new Map();
/**
 * For each draft, the text of the refused messages that were put back at its start.
 * @type {Map<string, string>}
 */
const givenBack = new Map();

class Composer extends HTMLElement {
  #form = find("form", HTMLFormElement, this);
  #text = find("textarea", HTMLTextAreaElement, this);
  #error = find(".form-error", HTMLElement, this);
  #name = this.getAttribute("draft") ?? "";

  constructor() {
    super();
    const picker = find("[type=file]", HTMLInputElement, this);
    this.addEventListener("input", () => this.#store());
    this.addEventListener("submit", () => this.#submit());
    this.addEventListener("dragover", (event) => {
      if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
    });
    this.addEventListener("drop", (event) => this.#take(event, event.dataTransfer?.files));
    this.addEventListener("paste", (event) => {
      // A spreadsheet's cells come as text and as a picture, and the text is what was meant.
      if (!event.clipboardData?.types.includes("text/plain")) this.#take(event, event.clipboardData?.files);
    });
    find(".attach", HTMLElement, this).addEventListener("click", () => picker.click());
    picker.addEventListener("change", (event) => {
      this.#take(event, picker.files);
      picker.value = "";
    });
    this.#text.addEventListener("keydown", (event) => {
      // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.#form.requestSubmit();
    });
    this.#restore(load(`draft:${this.#name}`, {}));
    this.#showImages();
    queueMicrotask(() => this.#resume());
  }

  /** Sends the messages that an earlier page left unsent. */
  #resume() {
    for (const message of this.#leftByOthers()) {
      if (message.hadImages) {
        // Without its images, a message would not be the one that was written.
        this.#giveBack(message.fields, [], new Error("This may not have been sent. Attach its images again."));
        this.#forget(message.key);
      } else {
        this.#send(message, []);
      }
    }
  }

  get #images() {
    return attached.get(this.#name) ?? [];
  }

  set #images(images) {
    attached.set(this.#name, images);
    this.#showImages();
  }

  /** @returns {Unsent[]} */
  #unsent() {
    return load(`unsent:${this.#name}`, []);
  }

  /** The unsent messages of earlier pages and of other tabs. */
  #leftByOthers() {
    return this.#unsent().filter(({ key }) => !sending.has(key));
  }

  /** @param {string} key */
  #forget(key) {
    const left = this.#unsent().filter((message) => message.key !== key);
    save(`unsent:${this.#name}`, left.length > 0 ? left : null);
  }

  /** @param {Fields} draft */
  #restore(draft) {
    for (const [name, value] of Object.entries(draft)) {
      const field = this.#form.elements.namedItem(name);
      if (field instanceof HTMLSelectElement && ![...field.options].some((it) => it.value === value)) continue;
      if (field && "value" in field) field.value = String(value);
    }
    this.#resize();
  }

  #store() {
    save(`draft:${this.#name}`, this.#text.value ? fields(this.#form) : null);
    this.#error.textContent = "";
    this.#resize();
  }

  /** Sizes the field to its text where CSS cannot. Measuring forces a layout, so it is a last resort. */
  #resize() {
    if (CSS.supports("field-sizing", "content")) return;
    this.#text.style.height = "auto";
    this.#text.style.height = `${this.#text.scrollHeight}px`;
  }

  #submit() {
    if (!this.#text.value.trim() && this.#images.length === 0) return;
    // What another tab has yet to send was written first. Only that tab has its images.
    for (const earlier of this.#leftByOthers().filter(({ hadImages }) => !hadImages)) this.#send(earlier, []);
    const key = crypto.getRandomValues(new BigUint64Array(2)).join("-");
    const images = this.#images;
    const message = { key, fields: fields(this.#form), hadImages: images.length > 0 };
    save(`unsent:${this.#name}`, [...this.#unsent(), message]);
    givenBack.delete(this.#name);
    this.#text.value = "";
    this.#images = [];
    this.#store();
    this.#send(message, images);
  }

  /**
   * @param {Unsent} message
   * @param {Blob[]} images
   */
  async #send({ key, fields }, images) {
    sending.add(key);
    const text = String(fields.text);
    const bubble = make("div", { className: "user waiting" }, make("div", { className: "bubble" }, text || "…"));
    document.getElementById("outbox")?.append(bubble);
    const transcript = document.querySelector("o-transcript");
    if (transcript instanceof Transcript) transcript.follow();
    const action = { ...JSON.parse(this.getAttribute("action") ?? ""), ...fields, key };
    const deliver = async () => actWithRetry({ ...action, images: await Promise.all(images.map(encode)) });
    const delivery = Promise.resolve(lastSend.get(this.#name)).then(deliver, deliver);
    lastSend.set(this.#name, delivery);
    try {
      const patches = await delivery;
      if (this.isConnected) apply(patches);
    } catch (error) {
      this.#giveBack(fields, images, error);
    }
    this.#forget(key);
    sending.delete(key);
    bubble.remove();
  }

  /**
   * Puts a refused message back, after those refused before it and before whatever has been typed since. The user may
   * have left the page meanwhile.
   * @param {Fields} refused
   * @param {Blob[]} images
   * @param {unknown} error
   */
  #giveBack(refused, images, error) {
    const text = load(`draft:${this.#name}`, { text: "" }).text;
    const remembered = givenBack.get(this.#name) ?? "";
    const earlier = text.startsWith(remembered) ? remembered : "";
    const typed = text.slice(earlier.length).replace(/^\n\n/, "");
    const returned = [earlier, refused.text].filter(Boolean).join("\n\n");
    givenBack.set(this.#name, returned);
    const draft = { ...refused, text: [returned, typed].filter(Boolean).join("\n\n") };
    save(`draft:${this.#name}`, draft);
    this.#images = [...images, ...this.#images];
    const shown = document.getElementById(this.id);
    if (!(shown instanceof Composer)) return report(error);
    shown.#restore(draft);
    shown.#showImages();
    shown.#error.textContent = describe(error);
  }

  /**
   * @param {Event} event
   * @param {FileList | null | undefined} files
   */
  async #take(event, files) {
    if (!files?.length) return;
    event.preventDefault();
    for (const file of [...files]) {
      try {
        const image = await fitForModel(file);
        if (this.#images.length >= MAX_IMAGES) throw new Error(`A message holds at most ${MAX_IMAGES} images.`);
        this.#images = [...this.#images, image];
      } catch (error) {
        this.#error.textContent = describe(error);
      }
    }
  }

  #showImages() {
    const thumbnails = this.#images.map((image) => {
      const src = URL.createObjectURL(image);
      const done = () => URL.revokeObjectURL(src);
      const remove = () => {
        this.#images = this.#images.filter((other) => other !== image);
        this.#text.focus();
      };
      const picture = make("img", { src, alt: "", onload: done, onerror: done });
      return make("button", { type: "button", ariaLabel: "Remove this image", onclick: remove }, picture);
    });
    find(".attachments", HTMLElement, this).replaceChildren(...thumbnails);
  }
}

customElements.define("o-composer", Composer);
