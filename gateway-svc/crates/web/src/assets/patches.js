// Applies what the Gateway sends; `patch.rs` is the other half. This is the only place where a string becomes markup.

import { find, toast } from "./dom.js";
import { morphChildren } from "./morph.js";
import { go } from "./navigation.js";

/**
 * @typedef {{op: "fill" | "append", id: string, html: string}
 *   | {op: "text", id: string, text: string, keep: number?}
 *   | {op: "here" | "dialog", html: string}
 *   | {op: "toast", text: string}
 *   | {op: "go", url: string}} Patch
 */

/** The elements inside which appended text may continue. */
const BLOCKS = "div, p, pre, pre > code, ul, ol, li, blockquote";

/**
 * @param {Patch[]} patches
 * @param {Element} [asker] The element whose action they answer.
 */
export function apply(patches, asker) {
  for (const patch of patches) applyOne(patch, "id" in patch ? document.getElementById(patch.id) : asker);
  document.dispatchEvent(new Event("patched"));
}

/**
 * @param {Patch} patch
 * @param {Element | null | undefined} target
 */
function applyOne(patch, target) {
  switch (patch.op) {
    case "fill":
    case "here":
      return target && morphChildren(target, parse(patch.html));
    case "append":
      return target?.append(parse(patch.html));
    case "text":
      return target && addText(target, patch.text, patch.keep);
    case "dialog": {
      const dialog = find("#dialog", HTMLDialogElement);
      dialog.close();
      dialog.replaceChildren(parse(patch.html));
      return dialog.showModal();
    }
    case "toast":
      return toast(patch.text);
    case "go":
      return go(patch.url);
  }
}

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * @param {Element} target
 * @param {string} text
 * @param {number?} keep
 */
function addText(target, text, keep) {
  let end = target;
  while (end.lastChild instanceof Element && end.lastChild.matches(BLOCKS)) end = end.lastChild;
  if (!(end.lastChild instanceof Text)) return end.append(text);
  end.lastChild.appendData(text);
  if (keep !== null && end.lastChild.length > keep) end.lastChild.deleteData(0, end.lastChild.length - keep);
}
