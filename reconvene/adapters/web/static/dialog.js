// A modal dialog. The browser keeps the focus inside it, closes it on Escape, and then gives the focus back.

import { h } from "./dom.js";

export function openDialog(title, ...content) {
  const dialog = h("dialog.card", { "aria-label": title }, h("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", ({ target }) => target.closest("[data-closes]") && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const closer = (words) => h("button", { type: "button", "data-closes": "" }, words);
