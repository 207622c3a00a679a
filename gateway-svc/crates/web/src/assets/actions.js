// Buttons and dialog forms that carry an action for the Gateway.

import { closestToTarget, describe, fields, find, report } from "./dom.js";
import { apply } from "./patches.js";
import { act } from "./socket.js";

/**
 * Runs an action, with its control marked as busy. A second click meanwhile does nothing.
 * @param {HTMLElement} control
 * @param {object} action
 */
async function run(control, action) {
  control.ariaBusy = "true";
  try {
    return await act(action);
  } finally {
    control.ariaBusy = null;
  }
}

document.addEventListener("click", (event) => {
  const button = closestToTarget(event, "button[data-action]");
  // The second click of a double click could land on the next approval, which the user has not read.
  if (!button?.dataset.action || button.ariaBusy || event.detail > 1) return;
  run(button, JSON.parse(button.dataset.action)).then(apply, report);
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.submit) return;
  const button = find("[type=submit]", HTMLElement, form);
  if (button.ariaBusy) return;
  try {
    const patches = await run(button, { ...JSON.parse(form.dataset.submit), ...fields(form) });
    form.closest("dialog")?.close();
    apply(patches);
  } catch (error) {
    if (form.checkVisibility()) find(".form-error", HTMLElement, form).textContent = describe(error);
    else report(error);
  }
});
