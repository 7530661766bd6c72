// A drop target for files that covers the whole page.

import { h } from "../core/dom.js";
import { showErrorToast } from "./toast.js";

/** Returns the overlay that covers the page during a drag. `onDrop` receives the DataTransfer. */
export function createDropTarget(text, onDrop, signal) {
  const overlay = h("div.drop-overlay", { hidden: true }, h("p", text));
  const addDragListener = (type, action) => {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      overlay.hidden = type === "drop";
      action?.(event.dataTransfer).catch(showErrorToast);
    };
    addEventListener(type, listener, { signal });
  };
  addDragListener("dragenter");
  addDragListener("dragover");
  addDragListener("drop", onDrop);
  addEventListener("dragleave", (event) => (overlay.hidden ||= !event.relatedTarget), { signal });
  return overlay;
}
