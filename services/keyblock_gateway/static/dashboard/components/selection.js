// Selecting images, and deleting them after a confirmation.

import { getCollectionPath, sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { renderButton, renderIconButton } from "./controls.js";
import { openFormDialog } from "./dialog.js";
import { getThumbnailUrl } from "./tile.js";
import { showToast } from "./toast.js";

const MAX_PREVIEW_COUNT = 6;
const NAMES_PER_REQUEST = 10_000;

/** Post `remaining` in batches and return the replies. It is emptied as they succeed, so a retry resumes. */
export async function postNames(path, remaining, options = {}) {
  const responses = [];
  while (remaining.length) {
    responses.push(
      await sendRequest("POST", path, { names: remaining.slice(0, NAMES_PER_REQUEST), ...options }),
    );
    remaining.splice(0, NAMES_PER_REQUEST);
  }
  return responses;
}

/** Resolves to whether the user confirmed and `onConfirm`, which receives the form's values, succeeded. */
export function confirmDeletion(collection, names, onConfirm, extraContent = []) {
  const images = formatCount(names.length, "image");
  const renderPreview = (name) =>
    h("img", { alt: name, title: name, src: getThumbnailUrl(collection, name) });
  const content = [
    h("div.previews", names.slice(0, MAX_PREVIEW_COUNT).map(renderPreview)),
    h("p", `This cannot be undone. Only the copies in “${collection}” are deleted, not your own files.`),
    extraContent,
  ];
  return openFormDialog(`Delete ${images}?`, content, `Delete ${images}`, onConfirm, { variant: "danger" });
}

export function confirmRemoval(collection, names) {
  const remaining = [...names];
  return confirmDeletion(collection, names, async () => {
    await postNames(getCollectionPath(collection, "/images/remove"), remaining);
    showToast(`Deleted ${formatCount(names.length, "image")}.`);
  });
}

/** The selected image names, their checkboxes, and an action bar that is visible while any is selected. */
export class Selection {
  names = new Set();
  bar = h("div.selection-bar", { role: "region", "aria-label": "Selection", hidden: true });
  #countLabel = h("strong", { role: "status" });

  constructor(actions) {
    setChildren(
      this.bar,
      this.#countLabel,
      actions,
      renderIconButton("close", "Clear the selection", () => this.clear()),
    );
  }

  /** `onSelect` receives the click event after the selection has changed. */
  checkbox(name, onSelect) {
    const onclick = (event) => {
      this.set([name], event.target.checked);
      onSelect?.(event);
    };
    const state = { value: name, checked: this.names.has(name) };
    return h("input.selection-checkbox", {
      type: "checkbox",
      "aria-label": `Select ${name}`,
      onclick,
      ...state,
    });
  }

  set(names, isSelected) {
    for (const name of names) this.names[isSelected ? "add" : "delete"](name);
    for (const checkbox of document.querySelectorAll("input.selection-checkbox"))
      checkbox.checked = this.names.has(checkbox.value);
    this.#countLabel.textContent = `${formatNumber(this.names.size)} selected`;
    this.bar.hidden = !this.names.size;
  }

  clear() {
    this.set([...this.names], false);
  }
}

export function renderDeleteButton(collection, getSelectedNames, onRemoved) {
  const deleteSelected = async () => {
    const names = getSelectedNames();
    if (await confirmRemoval(collection, names)) await onRemoved(names);
  };
  return renderButton("Delete", deleteSelected, { variant: "danger", iconName: "trash" });
}
