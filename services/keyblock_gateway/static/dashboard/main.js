// Renders the page that the URL's hash selects.

import { renderLinkButton } from "./components/controls.js";
import { renderHeader, restoreTheme } from "./components/header.js";
import {
  renderErrorState,
  renderLoadingState,
  renderNoImagesState,
  renderPageHeading,
} from "./components/states.js";
import { getCollectionPath, getJson } from "./core/api.js";
import { setChildren } from "./core/dom.js";
import { loadRegistry } from "./core/registry.js";
import { parseCurrentRoute, recordVisit, reloadPage } from "./core/route.js";
import { loadSession, session } from "./core/session.js";
import { createSignalFactory } from "./core/timing.js";
import { renderAddPage } from "./pages/add.js";
import { renderCodebookPage } from "./pages/codebook.js";
import { renderCollectionsPage } from "./pages/collections.js";
import { renderDuplicatesPage } from "./pages/duplicates.js";
import { renderImagesPage } from "./pages/images.js";
import { renderJobsPage } from "./pages/jobs.js";
import { renderSearchPage } from "./pages/search.js";
import { renderSignInPage } from "./pages/sign-in.js";
import { renderStudiesPage } from "./pages/studies.js";

/** `render` receives the collection, the hash's query parameters, and a signal that aborts on navigation. */
const PAGES = {
  images: { title: "Images", render: renderImagesPage, requiresImages: true },
  search: { title: "Search", render: renderSearchPage, requiresImages: true },
  add: { title: "Add", render: renderAddPage, requiresWriteAccess: true },
  duplicates: { title: "Duplicates", render: renderDuplicatesPage, requiresImages: true },
  codebook: { title: "Codebook", render: renderCodebookPage, requiresImages: true },
  studies: { title: "Studies", render: renderStudiesPage, requiresImages: true },
  jobs: { title: "Jobs", render: renderJobsPage },
};

const main = document.querySelector("main");
const createSignal = createSignalFactory();

async function renderContent(route, signal) {
  if (session.access === "none") return renderSignInPage();
  if (!route.collection) return renderCollectionsPage(signal);
  const page = Object.hasOwn(PAGES, route.page) && PAGES[route.page];
  if (!page || (page.requiresWriteAccess && session.access !== "write"))
    throw new Error("There is no such page here.");
  const [collection] = await Promise.all([
    getJson(getCollectionPath(route.collection), {}, signal),
    loadRegistry(signal),
  ]);
  if (page.requiresImages && !collection.images)
    return [renderPageHeading(page.title), renderNoImagesState(collection)];
  return page.render(collection, route.fields, signal);
}

async function renderCurrentRoute() {
  const [route, signal] = [parseCurrentRoute(), createSignal()];
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = [PAGES[route.page]?.title, route.collection, "Keyblock"]
    .slice(route.collection ? 0 : 2)
    .join(" · ");
  recordVisit();
  setChildren(main, renderLoadingState());
  try {
    if (session.access === "none") await loadSession();
    renderHeader(PAGES, route);
    const page = await renderContent(route, signal);
    if (!signal.aborted) setChildren(main, page);
  } catch (error) {
    if (!signal.aborted)
      setChildren(main, renderErrorState(error, reloadPage, renderLinkButton("All collections", "#/")));
  }
}

addEventListener("reload-page", renderCurrentRoute);
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  renderCurrentRoute();
});
addEventListener("unauthorized", () => {
  if (session.access === "none") return;
  session.access = "none";
  renderCurrentRoute();
});
restoreTheme();
renderCurrentRoute();
