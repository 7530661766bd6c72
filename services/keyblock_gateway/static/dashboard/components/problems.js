// The files or lines that a job skipped, renamed or failed on, and why.

import { getAllPages, getJobPath, getJson } from "../core/api.js";
import { saveCsv } from "../core/csv.js";
import { h } from "../core/dom.js";
import { capitalize } from "../core/format.js";
import { renderButton } from "./controls.js";
import { renderPagedList } from "./paged-list.js";

const COLUMNS = ["name", "status", "reason"];

const renderProblem = ({ name, status, reason }) =>
  h(
    "li",
    h("span.badge", { "data-state": status }, capitalize(status)),
    h("div", h("strong", name), h("p.muted", capitalize(reason))),
  );

/** Resolves to null if the job has no problems. */
export async function renderProblemList(jobId) {
  const path = getJobPath(jobId, "/problems");
  const list = h("ul.problems");
  const pagedList = await renderPagedList(list, async (cursor) => {
    const page = await getJson(path, { cursor, limit: 50 });
    return { items: page.problems.map(renderProblem), cursor: page.next_cursor };
  });
  const saveProblems = async () => {
    const problems = await getAllPages(path, "problems");
    saveCsv("problems.csv", [
      COLUMNS,
      ...problems.map((problem) => COLUMNS.map((column) => problem[column])),
    ]);
  };
  const downloadButton = renderButton("Download this list", saveProblems, { iconName: "download" });
  return list.children.length ? h("div.stack", pagedList, h("div.row", downloadButton)) : null;
}
