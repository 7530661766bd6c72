// Toast notifications, which close after a timeout.

import { h } from "../core/dom.js";
import { capitalize } from "../core/format.js";

export function showToast(message, { isError = false } = {}) {
  const toast = h(isError ? "p.toast.error" : "p.toast", { onclick: () => toast.remove() }, message);
  document.querySelector(".toasts").append(toast);
  setTimeout(() => toast.remove(), isError ? 12_000 : 5000);
}

export function showErrorToast(error) {
  if (error.name !== "AbortError") showToast(capitalize(error.message), { isError: true });
}
