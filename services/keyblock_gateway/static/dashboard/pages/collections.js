// Choosing, creating and deleting collections.

import { renderButton, renderField, renderIconButton } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { renderIcon } from "../components/icons.js";
import { renderEmptyState, renderPageHeading, renderWarning } from "../components/states.js";
import { getThumbnailUrl, renderLazyImage } from "../components/tile.js";
import { getCollectionPath, getJson, sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { SAMPLE_DESCRIPTION } from "../core/labels.js";
import { buildPageLink, navigate, reloadPage } from "../core/route.js";
import { canWrite } from "../core/session.js";
import { sampleImageNames } from "../search/suggested-examples.js";

const NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}";
const NAME_HINT = "Letters, digits, dots, hyphens and underscores; no spaces.";

function openCreateDialog() {
  const nameInput = h("input", {
    required: true,
    pattern: NAME_PATTERN,
    title: NAME_HINT,
    autocomplete: "off",
  });
  return openFormDialog("New collection", renderField("Name", nameInput, NAME_HINT), "Create", async () => {
    await sendRequest("PUT", getCollectionPath(nameInput.value));
    navigate(buildPageLink(nameInput.value, "add"));
  });
}

function openDeleteDialog({ name, images }) {
  const confirmationInput = h("input", { required: true, autocomplete: "off" });
  const content = [
    h("p", `Its ${formatCount(images, "image")}, fields and jobs go with it. This cannot be undone.`),
    renderField(`Type “${name}” to confirm`, confirmationInput),
  ];
  const deleteCollection = async () => {
    if (confirmationInput.value !== name) throw new Error("That is not the collection’s name.");
    await sendRequest("DELETE", getCollectionPath(name));
    reloadPage();
  };
  return openFormDialog(`Delete “${name}”?`, content, "Delete collection", deleteCollection, {
    variant: "danger",
  });
}

function renderCover(collection, signal) {
  const mosaic = h("div.cover", renderIcon("image"));
  const renderThumbnails = (names) =>
    setChildren(
      mosaic,
      names.map((name) => renderLazyImage(getThumbnailUrl(collection.name, name, 480))),
    );
  // A failure is ignored, because the cover is decorative.
  if (collection.keyblocks && collection.images)
    sampleImageNames(collection, 3, signal).then(renderThumbnails, () => {});
  return mosaic;
}

function renderCollectionCard(collection, signal) {
  const { name, images, encoder, open_jobs: jobs } = collection;
  const details = [formatCount(images, "image"), encoder, jobs && `${formatCount(jobs, "job")} running`];
  return h(
    "li.collection.card",
    renderCover(collection, signal),
    h(
      "div.spread",
      h(
        "div",
        h("h2", h("a", { href: buildPageLink(name, "images") }, name)),
        h("p.muted", details.filter(Boolean).join(" · ")),
        name === "sample" && h("p.muted", SAMPLE_DESCRIPTION),
      ),
      canWrite() && renderIconButton("trash", "Delete collection", () => openDeleteDialog(collection), name),
    ),
  );
}

export async function renderCollectionsPage(signal) {
  const { collections, damaged } = await getJson("/collections", {}, signal);
  const createButton =
    canWrite() && renderButton("New collection", openCreateDialog, { variant: "primary", iconName: "plus" });
  const text = "A collection is a set of images that are searched together.";
  return h(
    "div.column.stack",
    renderPageHeading(
      "Collections",
      "Search by example image, and see how hard each query is.",
      collections.length && createButton,
    ),
    damaged.map((name) =>
      renderWarning(`“${name}” is damaged and cannot be opened. Restore it from a backup.`),
    ),
    collections.length
      ? h(
          "ul.collections",
          collections.map((collection) => renderCollectionCard(collection, signal)),
        )
      : renderEmptyState("image", "No collections yet", text, createButton),
  );
}
