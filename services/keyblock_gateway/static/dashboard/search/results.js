// Running a query with one method or two, paging, and saving the matches.

import { renderButton, renderField } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { renderEmptyState, renderErrorState } from "../components/states.js";
import { getCollectionPath, sendRequest } from "../core/api.js";
import { saveCsv } from "../core/csv.js";
import { h } from "../core/dom.js";
import { capitalize, formatNumber } from "../core/format.js";
import { buildSearchRequest, MAX_MATCH_COUNT, PAGE_SIZE } from "./query.js";
import { renderRanking } from "./ranking.js";
import { loadUpload } from "./upload-store.js";

const getMatchNames = (result) => new Set(result?.matches?.map(({ name }) => name));

function openDownloadDialog(path, requests) {
  const countInput = h("input", { type: "number", min: 1, max: MAX_MATCH_COUNT, value: 100, required: true });
  return openFormDialog("Download the matches", renderField("How many", countInput), "Download", async () => {
    const rows = [["method", "rank", "name", "distance", "score"]];
    for (const request of requests) {
      const { method, matches } = await sendRequest("POST", path, {
        ...request,
        k: countInput.valueAsNumber,
        offset: 0,
      });
      const toRow = ({ name, distance, score }, index) => [method, index + 1, name, distance, score];
      rows.push(...matches.map(toRow));
    }
    saveCsv("matches.csv", rows);
  });
}

function renderPager(page, matchCount, onPage) {
  const offset = page * PAGE_SIZE;
  const isLast = matchCount < PAGE_SIZE || offset + PAGE_SIZE >= MAX_MATCH_COUNT;
  return h(
    "div.row",
    renderButton("Previous", () => onPage(page - 1), { disabled: !page }),
    renderButton("Next", () => onPage(page + 1), { disabled: isLast }),
    matchCount &&
      h(
        "span.muted",
        { role: "status" },
        `Matches ${formatNumber(offset + 1)} to ${formatNumber(offset + matchCount)}`,
      ),
  );
}

/** Resolves to the rendered `content`, and `reports`, a map from each example that was sent to its report. */
export async function fetchResults(collection, query, signal, { onPage, onRetry, ...handlers }) {
  const isAvailable = await Promise.all(query.examples.map(({ upload }) => !upload || loadUpload(upload)));
  const examples = query.examples.filter((_, index) => isAvailable[index]);
  if (examples.every((example) => example.negative)) {
    const text = "A search needs at least one example to be like. Add one, or mark one as “Like”.";
    return { content: renderEmptyState("search", "Nothing to look for yet", text) };
  }
  const path = getCollectionPath(collection, "/search");
  const comparisonFlags = query.compare ? [false, true] : [false];
  const requests = await Promise.all(
    comparisonFlags.map((isComparison) => buildSearchRequest(query, examples, isComparison)),
  );
  const results = await Promise.all(
    requests.map((body) => sendRequest("POST", path, body, signal).catch((error) => error)),
  );
  const anyIsWeak = results.some((result) => result.advice?.reasons.length);
  const renderColumn = (result, index) =>
    result instanceof Error
      ? h("div.ranking", renderErrorState(result, onRetry))
      : renderRanking(collection, result, {
          offset: requests[index].offset,
          shared: getMatchNames(results[1 - index]),
          anyIsWeak,
          ...handlers,
        });
  const downloadButton = renderButton("Download CSV", () => openDownloadDialog(path, requests), {
    iconName: "download",
  });
  const matchCount = getMatchNames(results[0]).size;
  return {
    reports: new Map(results[0].examples?.map((report, index) => [examples[index], report])),
    content: [
      results[0].notes?.map((note) => h("p.filter-note", { role: "note" }, capitalize(note))),
      h(query.compare ? "div.rankings.two" : "div.rankings", results.map(renderColumn)),
      (matchCount || query.page) &&
        h("div.spread", renderPager(query.page, matchCount, onPage), downloadButton),
    ],
  };
}
