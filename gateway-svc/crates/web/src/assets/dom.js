// Small helpers for the page. Text is only ever set as text.

/** How long a confirmation stays. An error stays until it is dismissed. */
const TOAST_MS = 5000;
const MAX_TOASTS = 4;

/**
 * The element that a template is known to have made.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} id */
export const byId = (id) => find(`#${id}`, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * The nearest element around an event's target that matches.
 * @param {Event} event
 * @param {string} selector
 */
export function closestToTarget(event, selector) {
  const found = event.target instanceof Element ? event.target.closest(selector) : null;
  return found instanceof HTMLElement ? found : null;
}

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {string} text
 * @param {"info" | "error"} [level]
 */
export function toast(text, level = "info") {
  const dismiss = make("button", { className: "icon-button", ariaLabel: "Dismiss" }, "×");
  const element = make("div", { className: `toast ${level}` }, make("span", {}, text), dismiss);
  dismiss.addEventListener("click", () => element.remove());
  const toasts = byId("toasts");
  toasts.append(element);
  if (toasts.childElementCount > MAX_TOASTS) toasts.firstElementChild?.remove();
  if (level === "info") setTimeout(() => element.remove(), TOAST_MS);
}

/** @param {unknown} error */
export const report = (error) => toast(describe(error), "error");

/**
 * A form's named fields, with checkboxes as booleans.
 * @param {HTMLFormElement} form
 */
export function fields(form) {
  /** @type {Record<string, string | boolean>} */
  const values = {};
  for (const [name, value] of new FormData(form)) values[name] = String(value);
  for (const box of form.querySelectorAll("input")) if (box.type === "checkbox") values[box.name] = box.checked;
  return values;
}
