// The page header: the current collection, navigation, the theme toggle and the sign-out button.

import { sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { buildPageLink, getLastVisitedHash, reloadPage } from "../core/route.js";
import { canWrite, loadSession, session } from "../core/session.js";
import { renderButton, renderIconButton, renderLinkButton } from "./controls.js";

const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem("theme") ?? "";
}

/** Switching to the system's theme clears the stored preference, so that the page follows the system again. */
function toggleTheme() {
  const oppositeTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme === oppositeTheme ? "" : oppositeTheme);
  restoreTheme();
}

async function signOut() {
  await sendRequest("DELETE", "/session");
  await loadSession();
  reloadPage();
}

export function renderHeader(pages, route) {
  const isInCollection = session.access !== "none" && route.collection;
  const renderTab = ([page, { title, requiresWriteAccess }]) => {
    const href = buildPageLink(route.collection, page);
    const attributes =
      page === route.page ? { href, "aria-current": "page" } : { href: getLastVisitedHash(href) };
    return (canWrite() || !requiresWriteAccess) && h("a", attributes, title);
  };
  const header = setChildren(
    document.querySelector(".app-header"),
    renderButton("Skip to the content", () => document.querySelector("main").focus(), { variant: "skip" }),
    h(
      "div.breadcrumbs",
      h("a.brand", { href: "#/" }, h("img", { src: "/static/dashboard/mark.svg", alt: "" }), "Keyblock"),
      isInCollection &&
        h("a.collection-name", { href: "#/", title: "Choose another collection" }, route.collection),
    ),
    isInCollection && h("nav", { "aria-label": "Collection" }, Object.entries(pages).map(renderTab)),
    h(
      "div.tools",
      session.access === "read" && h("span.badge", "Read only"),
      renderLinkButton("API", "/docs", { variant: "quiet" }),
      session.token_required &&
        session.access !== "none" &&
        renderButton("Sign out", signOut, { variant: "quiet" }),
      renderIconButton("theme", "Switch between light and dark", toggleTheme),
    ),
  );
  const currentTab = header.querySelector("[aria-current]");
  currentTab?.parentElement.scrollTo(currentTab.offsetLeft - innerWidth / 2, 0);
}
