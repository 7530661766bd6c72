// One image of a collection, as a square with a caption.

import { buildApiUrl, getCollectionPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { getBaseName } from "../core/format.js";

export const getThumbnailUrl = (collection, name, size = devicePixelRatio > 1 ? 480 : 320) =>
  buildApiUrl(getCollectionPath(collection, "/thumbnail"), { name, size });

/** The image is invisible until it has loaded, so that its frame's background shows. */
export const renderLazyImage = (src) =>
  h("img.lazy", {
    loading: "lazy",
    draggable: "false",
    alt: "",
    onload: (event) => event.target.classList.add("loaded"),
    src,
  });

/** `corner` and `actions` are controls that overlay the image. */
export function renderTile(collection, name, { onOpen, note, corner, actions }) {
  const imageButton = h(
    "button.image-button",
    { type: "button", "aria-label": name, onclick: onOpen },
    renderLazyImage(getThumbnailUrl(collection, name)),
  );
  const directory = name.slice(0, -getBaseName(name).length);
  return h(
    "li.tile",
    h("div.frame", imageButton, corner, actions && h("div.actions", actions)),
    h(
      "div.caption",
      h("span.name", { title: name }, h("span", directory), h("b", getBaseName(name))),
      h("span", note),
    ),
  );
}
