// The images that match a filter, fetched page by page during scrolling.

import { renderIconButton } from "../components/controls.js";
import { showDetails } from "../components/image-details.js";
import {
  renderEmptyState,
  renderErrorState,
  renderLoadingState,
  renderWarning,
} from "../components/states.js";
import { renderTile } from "../components/tile.js";
import { getCollectionPath, getJson } from "../core/api.js";
import { h, setChildren, setStyle } from "../core/dom.js";
import { formatComplexity } from "../core/format.js";
import { navigate } from "../core/route.js";
import { buildSearchLink } from "../search/query.js";
import { VirtualGrid } from "./virtual-grid.js";

const PAGE_SIZE = 200;

function formatSortValue(image, sort) {
  if (sort.endsWith("complexity")) return image.complexity && formatComplexity(image.complexity);
  return sort.endsWith("taken") && image.taken?.slice(0, 10);
}

/** The element has a `removeImages(names)` method. `onTotal` receives the number of matching images. */
export function renderListing(collection, view, { selection, onTotal, onRemoved, signal }) {
  const grid = new VirtualGrid(renderImageTile, fetchNextPage, signal);
  const [notes, footer] = [h("div.stack.tight", { role: "status" }), h("div")];
  let [cursor, canFetchMore, total, lastSelected] = [null, true, 0, null];

  function renderImageTile(image) {
    const selectRange = (event) => {
      const endIndices = [grid.items.indexOf(lastSelected), grid.items.indexOf(image)].sort((a, b) => a - b);
      const imagesInRange =
        event.shiftKey && endIndices[0] >= 0 ? grid.items.slice(endIndices[0], endIndices[1] + 1) : [];
      selection.set(
        imagesInRange.map(({ name }) => name),
        event.target.checked,
      );
      lastSelected = image;
    };
    return renderTile(collection, image.name, {
      onOpen: () => showDetails(collection, image.name, onRemoved),
      note: formatSortValue(image, view.sort),
      corner: selection.checkbox(image.name, selectRange),
      actions: renderIconButton(
        "search",
        "Find similar",
        () => navigate(buildSearchLink(collection, [image.name])),
        image.name,
      ),
    });
  }

  function updateView() {
    onTotal(total);
    setChildren(
      footer,
      !total && renderEmptyState("filter", "No image passes this filter", "Remove a condition to see more."),
    );
    grid.render();
  }

  async function fetchPage() {
    setChildren(footer, renderLoadingState());
    try {
      const page = await getJson(
        getCollectionPath(collection, "/images"),
        { ...view, cursor, limit: PAGE_SIZE },
        signal,
      );
      grid.items.push(...page.images);
      [cursor, canFetchMore, total] = [page.next_cursor, Boolean(page.next_cursor), page.total];
      setChildren(
        notes,
        page.notes?.map((note) => renderWarning(note)),
      );
      setStyle(notes, { "margin-bottom": page.notes?.length ? "16px" : "0" });
      updateView();
    } catch (error) {
      if (!signal.aborted) setChildren(footer, renderErrorState(error, fetchPage));
    }
  }

  function fetchNextPage() {
    if (!canFetchMore) return;
    canFetchMore = false;
    fetchPage();
  }

  const element = h("div", notes, grid.element, footer);
  element.removeImages = (names) => {
    const removedNames = new Set(names);
    grid.items = grid.items.filter((image) => !removedNames.has(image.name));
    total -= removedNames.size;
    updateView();
  };
  fetchNextPage();
  return element;
}
