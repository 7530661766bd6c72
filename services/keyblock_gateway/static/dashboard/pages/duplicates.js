// Reviewing groups of copies and of similar images. Nothing is deleted without a selection and a confirmation.

import { renderButton, renderCheckbox } from "../components/controls.js";
import { confirmCopyRemoval, formatConflict } from "../components/copy-removal.js";
import { showDetails } from "../components/image-details.js";
import { renderLiveJobCard } from "../components/job-card.js";
import { Selection } from "../components/selection.js";
import { loadInto, renderEmptyState, renderPageHeading, renderWarning } from "../components/states.js";
import { renderTile } from "../components/tile.js";
import { getAllPages, getCollectionPath, getJobPath, getJson, sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatBytes, formatCount, formatNumber, formatTimestamp } from "../core/format.js";
import { reloadPage } from "../core/route.js";
import { canWrite } from "../core/session.js";

const GROUPS_PER_PAGE = 12;
const MAX_PAGE_SIZE = 1000;
const MAX_TILE_COUNT = 48;
const MAX_SKIPPED_SHOWN = 10;
const DESCRIPTION = "Verified copies of one picture, also when resized, saved again, turned or cropped.";
const RELATION_LABELS = {
  keep: "Keep",
  identical: "Identical file",
  equivalent: "Same content",
  reduced: "Reduced copy",
};

/** Returns the names of the copies that can be deleted without losing a value. */
function getSuggestedNames({ images, conflicts }) {
  const conflicting = new Set(conflicts.map(({ name }) => name));
  return images.slice(1).flatMap(({ name }) => (conflicting.has(name) ? [] : [name]));
}

function renderCard(kind, heading, action, items, renderItem, notes = []) {
  const tiles = items.slice(0, MAX_TILE_COUNT).map(renderItem);
  return h(
    `li.group.${kind}.card.stack`,
    { style: { "--copies": tiles.length } },
    h("div.spread", h("h2", heading), action),
    h("ul.tiles", tiles),
    items.length > tiles.length &&
      h("p.muted", `${formatNumber(items.length - tiles.length)} more are not shown.`),
    notes,
  );
}

/** The groups of one finished job. After every change they are fetched again, as only the server can resolve them. */
class DuplicateReview {
  #groups = [];
  #similarGroups = [];
  #lastPage;
  #showsSimilar = false;
  #requestCount = 0;
  #summary = h("p.muted", { role: "status" });
  #skipped = h("div");
  #body = h("div.stack");

  constructor(collection, job, signal) {
    Object.assign(this, { collection, job, signal });
    const removeSelected = () => this.#removeCopies([...this.selection.names]);
    this.selection = new Selection(
      renderButton("Delete", removeSelected, { variant: "danger", iconName: "trash" }),
    );
    this.selectAllButton = renderButton("Select the copies in every group shown", () =>
      this.#selectCopies(this.#groups),
    );
    const onchange = (event) => {
      this.#showsSimilar = event.target.checked;
      loadInto(this.#body, () => this.#fetchGroups());
    };
    const controls = h("div.row", renderCheckbox("Show similar images", { onchange }), this.selectAllButton);
    const toolbar = h("div.spread", this.#summary, controls);
    this.element = h("div.stack", this.selection.bar, toolbar, this.#skipped, this.#body);
  }

  /** Fetch `groupCount` groups from the start, by default as many as are shown, and render them. */
  async refresh(groupCount) {
    setChildren(this.#body, await this.#fetchGroups(groupCount));
  }

  async #fetchGroups(groupCount = this.#groups.length + this.#similarGroups.length) {
    const requestNumber = ++this.#requestCount;
    const pages = [];
    let remaining = Math.max(groupCount, GROUPS_PER_PAGE);
    do {
      const limit = Math.min(remaining, MAX_PAGE_SIZE);
      const fields = { cursor: pages.at(-1)?.next_cursor, limit, similar: this.#showsSimilar };
      pages.push(await getJson(getJobPath(this.job.id, "/duplicates"), fields, this.signal));
      remaining -= limit;
    } while (remaining && pages.at(-1).next_cursor);
    if (requestNumber !== this.#requestCount) throw new DOMException("Superseded", "AbortError");
    this.#groups = pages.flatMap((page) => page.details);
    this.#similarGroups = pages.flatMap((page) => page.similar);
    this.#lastPage = pages.at(-1);
    const listedNames = new Set(this.#groups.flatMap(({ images }) => images.map(({ name }) => name)));
    this.selection.set([...this.selection.names.difference(listedNames)], false);
    return this.#renderGroups();
  }

  #renderGroups() {
    const { total, similar_total: similarTotal, next_cursor: nextCursor } = this.#lastPage;
    const totals = [
      `${formatCount(total, "group")} of copies`,
      this.#showsSimilar && `${formatNumber(similarTotal)} of similar images`,
    ];
    const timestampText = `Images were compared on ${formatTimestamp(this.job.updated)}.`;
    setChildren(this.#summary, `${totals.filter(Boolean).join(", ")}. ${timestampText}`);
    this.selectAllButton.hidden = !total || !canWrite();
    const showMore = () => this.refresh(this.#groups.length + this.#similarGroups.length + GROUPS_PER_PAGE);
    const cards = [
      ...this.#groups.map((group) => this.#renderCopies(group)),
      ...this.#similarGroups.map((names) => this.#renderSimilar(names)),
    ];
    return [
      !cards.length && renderEmptyState("check", "No duplicates", "No image is a copy of another."),
      h("div.paged", h("ul.groups", cards), nextCursor && renderButton("Show more", showMore)),
    ];
  }

  #renderCopies(group) {
    const renderItem = ({ name, relation, width, height, bytes: byteCount }) => {
      const removeCopy = relation === "keep" ? undefined : () => this.#removeCopies([name]);
      const element = renderTile(this.collection, name, {
        onOpen: () => showDetails(this.collection, name, () => this.refresh(), removeCopy),
        corner: canWrite() && this.selection.checkbox(name),
      });
      element.append(
        h("p.muted", `${width} × ${height} · ${formatBytes(byteCount)}`),
        h("span.badge", { "data-relation": relation }, RELATION_LABELS[relation]),
      );
      return element;
    };
    const isIdentical = group.images.slice(1).every(({ relation }) => relation === "identical");
    const heading = isIdentical
      ? formatCount(group.images.length, "identical file")
      : formatCount(group.images.length, "copy", "copies");
    const selectButton =
      canWrite() &&
      getSuggestedNames(group).length > 0 &&
      renderButton("Select the copies", () => this.#selectCopies([group]));
    const notes = group.conflicts
      .slice(0, MAX_TILE_COUNT)
      .map((conflict) => h("p", formatConflict(conflict)));
    return renderCard(
      "copies",
      heading,
      selectButton,
      group.images,
      renderItem,
      notes.length > 0 && renderWarning(notes),
    );
  }

  #renderSimilar(names) {
    const renderItem = (name) =>
      renderTile(this.collection, name, {
        onOpen: () => showDetails(this.collection, name, () => this.refresh()),
      });
    const label = h("span.badge", "Not copies");
    return renderCard("similar", formatCount(names.length, "similar image"), label, names, renderItem);
  }

  #selectCopies(groups) {
    this.selection.set(
      groups.map(({ keep }) => keep),
      false,
    );
    this.selection.set(groups.flatMap(getSuggestedNames), true);
  }

  /** Resolves to whether the user confirmed. */
  async #removeCopies(names) {
    const skipped = await confirmCopyRemoval(this.collection, this.job.id, names, this.#groups);
    if (!skipped) return false;
    this.selection.set(names, false);
    const reasons = skipped
      .slice(0, MAX_SKIPPED_SHOWN)
      .map(({ name, reason }) => h("p", `${name}: ${reason}.`));
    const heading = h("strong", `${formatCount(skipped.length, "image was", "images were")} not deleted`);
    setChildren(this.#skipped, skipped.length > 0 && renderWarning(heading, reasons));
    await this.refresh();
    return true;
  }
}

async function renderReview(collection, job, signal) {
  const review = new DuplicateReview(collection, job, signal);
  await review.refresh();
  return review.element;
}

export async function renderDuplicatesPage({ name }, _, signal) {
  const jobs = await getAllPages("/jobs", "jobs", { collection: name }, signal);
  const [latestJob] = jobs
    .filter((job) => job.kind === "duplicates")
    .sort((a, b) => b.created.localeCompare(a.created));
  const container = h("div");
  const followJob = (job) =>
    setChildren(container, h("div.jobs.card", renderLiveJobCard(job, signal, reloadPage)));
  const startJob = async () => followJob(await sendRequest("POST", getCollectionPath(name, "/duplicates")));
  if (!latestJob) {
    const startButton = canWrite() && renderButton("Look for duplicates", startJob, { variant: "primary" });
    const text = "Keyblock groups the copies for you to review. It never deletes one by itself.";
    setChildren(container, renderEmptyState("copies", "Not looked for yet", text, startButton));
  } else if (latestJob.state === "done") loadInto(container, () => renderReview(name, latestJob, signal));
  else followJob(latestJob);
  const restartButton =
    latestJob && canWrite() && renderButton("Look again", startJob, { iconName: "copies" });
  return h("div.column", renderPageHeading("Duplicates", DESCRIPTION, restartButton), container);
}
