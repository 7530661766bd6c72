// Page headings, and the empty, loading and error states.

import { h, setChildren } from "../core/dom.js";
import { capitalize } from "../core/format.js";
import { buildPageLink } from "../core/route.js";
import { canWrite } from "../core/session.js";
import { renderButton, renderLinkButton } from "./controls.js";
import { renderIcon } from "./icons.js";

export const renderPageHeading = (title, text, ...actions) =>
  h("div.page-head", h("div", h("h1", title), text && h("p.muted", text)), h("div.row", actions));

export const renderEmptyState = (iconName, title, text, ...actions) =>
  h("div.state", renderIcon(iconName), h("h2", title), h("p", text), h("div.row", actions));

export const renderWarning = (...content) => h("div.warning", renderIcon("alert"), h("div", content));

export const renderLoadingState = () =>
  h("div.state.loading", { role: "status" }, h("i.spinner"), h("p", "Loading…"));

export function renderErrorState(error, retry, ...actions) {
  const text = capitalize(error.message);
  const state = renderEmptyState(
    "alert",
    "That did not work",
    text,
    renderButton("Try again", retry),
    actions,
  );
  state.classList.add("error");
  state.role = "alert";
  return state;
}

export function renderNoImagesState(collection) {
  const addButton = renderLinkButton("Add images", buildPageLink(collection.name, "add"), {
    variant: "primary",
    iconName: "upload",
  });
  const text = "Once this collection has images, you can browse them and search by example.";
  return renderEmptyState("image", "No images yet", text, canWrite() && addButton);
}

/** Shows a loading state in `container`, then the result of `renderContent` or an error state. */
export async function loadInto(container, renderContent) {
  setChildren(container, renderLoadingState());
  try {
    setChildren(container, await renderContent());
  } catch (error) {
    if (error.name !== "AbortError")
      setChildren(
        container,
        renderErrorState(error, () => loadInto(container, renderContent)),
      );
  }
}
