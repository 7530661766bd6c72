// Modal dialogs. The browser traps the focus, closes on Escape and restores the focus.

import { h } from "../core/dom.js";
import { renderButton, renderForm, renderIconButton } from "./controls.js";

export function openDialog(title, content, size = "narrow") {
  const close = () => dialog.close();
  const dialog = h(
    `dialog.${size}`,
    { "aria-label": title, closedby: "any", onclose: () => dialog.remove() },
    h("div.dialog-head", h("h2", title), renderIconButton("close", "Close", close)),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether `onSubmit` succeeded. If it throws, the dialog stays open and shows the error. */
export function openFormDialog(title, content, submitLabel, onSubmit, { variant, size } = {}) {
  const submitAndClose = async (values) => {
    await onSubmit(values);
    dialog.close("done");
  };
  const cancelButton = renderButton("Cancel", () => dialog.close());
  const dialog = openDialog(
    title,
    renderForm(content, submitLabel, submitAndClose, { variant, cancelButton }),
    size,
  );
  (dialog.querySelector("input, select") ?? cancelButton).focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "done")),
  );
}
