// A modal dialog. The browser keeps the focus inside it, closes it on Escape, and then gives the focus back.

import { h } from "./dom.js";

/** Keys that are pressed in `element` are not the page's shortcuts. */
export function keepKeys(element) {
  element.addEventListener("keydown", (event) => event.stopPropagation());
  return element;
}

export function openDialog(title, ...content) {
  const dialog = keepKeys(h("dialog.card", { "aria-label": title }, h("h2", {}, title), content));
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", ({ target }) => target.closest("[data-closes]") && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const closer = (words) => h("button", { type: "button", "data-closes": "" }, words);
