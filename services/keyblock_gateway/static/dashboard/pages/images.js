// Browsing, filtering and deleting a collection's images.

import { renderButton, renderLinkButton, renderSelect } from "../components/controls.js";
import { getFacetChoices, openFilterDialog, readFilter, renderFilterChips } from "../components/filters.js";
import { renderDeleteButton, Selection } from "../components/selection.js";
import { renderPageHeading } from "../components/states.js";
import { buildApiUrl, getAllPages, getCollectionPath, getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { SAMPLE_DESCRIPTION } from "../core/labels.js";
import { buildPageLink, navigate, pushHistory, reloadPage } from "../core/route.js";
import { canWrite } from "../core/session.js";
import { createSignalFactory, debounce } from "../core/timing.js";
import { deleteField, uploadFields } from "../gallery/fields.js";
import { renderHistogram } from "../gallery/histogram.js";
import { renderListing } from "../gallery/listing.js";
import { buildSearchLink, MAX_EXAMPLE_COUNT } from "../search/query.js";

const SORT_LABELS = {
  name: "A to Z",
  "-name": "Z to A",
  complexity: "Simplest first",
  "-complexity": "Most complex first",
  "-taken": "Newest first",
  taken: "Oldest first",
};

/** The element has an `update(view)` method. A view is a filter with a `sort`. */
function renderToolbar(facets, getView, setView) {
  const updateView = (values) => setView({ ...getView(), ...values });
  const nameInput = h("input", {
    type: "search",
    placeholder: "Find by name",
    "aria-label": "Find by name",
    oninput: debounce(() => nameInput.isConnected && updateView({ contains: nameInput.value }), 250),
  });
  const folderSelect = renderSelect([["", "All folders"], ...getFacetChoices(facets.folders)], {
    "aria-label": "Folder",
    hidden: !facets.folders.length,
    onchange: () => updateView({ folder: folderSelect.value }),
  });
  const sortSelect = renderSelect(SORT_LABELS, {
    "aria-label": "Sort",
    onchange: () => updateView({ sort: sortSelect.value }),
  });
  const openFilter = () =>
    openFilterDialog(facets, getView(), (filter) => setView({ ...filter, sort: sortSelect.value }));
  const histogram = facets.complexity.length ? renderHistogram(facets.complexity, updateView) : null;
  const chips = h("div.row.chips");
  const controls = h(
    "div.row.controls",
    nameInput,
    folderSelect,
    sortSelect,
    renderButton("Filter", openFilter, { iconName: "filter" }),
  );
  const element = h("div.toolbar", controls, histogram, chips);
  element.update = (view) => {
    [nameInput.value, folderSelect.value, sortSelect.value] = [
      view.contains ?? "",
      String(view.folder ?? ""),
      view.sort,
    ];
    setChildren(chips, renderFilterChips(view, setView));
    histogram?.update(view);
  };
  return element;
}

export async function renderImagesPage(collection, fields, signal) {
  const { name } = collection;
  const facets = await getJson(getCollectionPath(name, "/facets"), {}, signal);
  const createSignal = createSignalFactory(signal);
  let view = { ...readFilter(fields), sort: fields.get("sort") ?? "name" };
  let imageCount = collection.images;

  const selectAll = async () => {
    const images = await getAllPages(getCollectionPath(name, "/images"), "images", view, signal);
    selection.set(
      images.map((image) => image.name),
      true,
    );
  };
  const searchBySelection = () => {
    if (selection.names.size > MAX_EXAMPLE_COUNT)
      throw new Error(`A search takes up to ${MAX_EXAMPLE_COUNT} examples.`);
    navigate(buildSearchLink(name, [...selection.names]));
  };
  const selection = new Selection([
    renderButton("Select all", selectAll, { variant: "quiet" }),
    renderButton("Find similar", searchBySelection, { iconName: "search" }),
    canWrite() && renderDeleteButton(name, () => [...selection.names], onRemoved),
  ]);
  const [countLabel, container] = [h("span", { role: "status" }, formatCount(imageCount, "image")), h("div")];
  const exportLink = renderLinkButton("Export CSV", "", { iconName: "download", download: "" });
  const toolbar = renderToolbar(facets, () => view, setView);

  function onRemoved(names) {
    imageCount -= names.length;
    selection.set(names, false);
    if (imageCount) container.firstChild.removeImages(names);
    else reloadPage();
  }

  function onTotal(total) {
    imageCount = Math.max(imageCount, total);
    const prefix = total < imageCount ? `${formatNumber(total)} of ` : "";
    countLabel.textContent = prefix + formatCount(imageCount, "image");
  }

  function renderView() {
    toolbar.update(view);
    selection.clear();
    exportLink.href = buildApiUrl(getCollectionPath(name, "/images.csv"), view);
    setChildren(
      container,
      renderListing(name, view, { selection, onTotal, onRemoved, signal: createSignal() }),
    );
  }

  function setView(nextView) {
    view = nextView;
    pushHistory(buildPageLink(name, "images", view));
    renderView();
  }

  renderView();
  const importFieldsButton =
    canWrite() && renderButton("Import fields", () => uploadFields(name), { iconName: "upload" });
  const deleteFieldButton =
    canWrite() &&
    facets.fields.length &&
    renderButton("Delete a field", () => deleteField(name, facets.fields));
  const subtitle = [countLabel, name === "sample" && `. ${SAMPLE_DESCRIPTION}`];
  return [
    renderPageHeading("Images", subtitle, importFieldsButton, deleteFieldButton, exportLink),
    toolbar,
    selection.bar,
    container,
  ];
}
