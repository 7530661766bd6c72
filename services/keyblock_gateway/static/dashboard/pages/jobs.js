// The jobs page, which polls the jobs and the workers.

import { renderButton, renderCheckbox } from "../components/controls.js";
import { renderJobCard } from "../components/job-card.js";
import { renderEmptyState, renderPageHeading, renderWarning } from "../components/states.js";
import { getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { capitalize, formatCount, formatNumber } from "../core/format.js";
import { buildPageLink, navigate } from "../core/route.js";
import { sleep } from "../core/timing.js";

const PAGE_SIZE = 20;
const POLL_INTERVAL_MS = 1500;

function renderWorkerList({ workers, waiting }) {
  const renderWorker = ({ name, queues, processes, jobs }) =>
    h(
      "li",
      h(
        "div.spread",
        h("strong", name),
        h("span.badge", { "data-state": jobs.length ? "running" : "idle" }, jobs.length ? "Busy" : "Idle"),
      ),
      h("p.muted", `${formatCount(processes, "process", "processes")} · ${queues.join(", ")}`),
    );
  const renderQueue = ([name, messageCount]) => [
    h("dt", capitalize(name)),
    h("dd", `${formatNumber(messageCount)} waiting`),
  ];
  return [
    h("h2", "Workers"),
    workers.length
      ? h("ul.stack.tight", workers.map(renderWorker))
      : renderWarning("No worker is running, so jobs and searches wait. Start one with “keyblock worker”."),
    Object.keys(waiting).length && [
      h("h2", "Queues"),
      h("dl.properties", Object.entries(waiting).map(renderQueue)),
    ],
  ];
}

export async function renderJobsPage({ name }, fields, signal) {
  const collection = fields.has("all") ? null : name;
  const [list, workers, errorContainer] = [h("div.jobs.card"), h("section.card.stack"), h("div.poll-error")];
  const emptyMessage = renderEmptyState(
    "clock",
    "No jobs",
    "Imports, training and studies appear here while they run, and for a time after.",
  );
  const moreButton = renderButton("Show older jobs", () => refreshJobs((pageCount += 1)));
  let cards = new Map();
  let pageCount = 1;

  async function refreshJobs() {
    const [page, workerStatus] = await Promise.all([
      getJson("/jobs", { collection, limit: Math.min(pageCount * PAGE_SIZE, 1000) }, signal),
      getJson("/workers", {}, signal),
    ]);
    cards = new Map(page.jobs.map((job) => [job.id, cards.get(job.id) ?? renderJobCard(job)]));
    for (const job of page.jobs) cards.get(job.id).update(job);
    const currentCards = [...cards.values()];
    // Reinserting unchanged cards would remove the keyboard focus from them.
    if (
      currentCards.length !== list.children.length ||
      currentCards.some((card, index) => card !== list.children[index])
    ) {
      setChildren(list, currentCards);
    }
    [emptyMessage.hidden, moreButton.hidden] = [currentCards.length > 0, !page.next_cursor];
    setChildren(workers, renderWorkerList(workerStatus));
    setChildren(errorContainer);
  }

  async function pollJobs() {
    for (await sleep(POLL_INTERVAL_MS); !signal.aborted; await sleep(POLL_INTERVAL_MS)) {
      if (!document.hidden)
        await refreshJobs().catch((error) =>
          setChildren(errorContainer, renderWarning(capitalize(error.message))),
        );
    }
  }

  await refreshJobs();
  pollJobs();
  const onchange = () => navigate(buildPageLink(name, "jobs", { all: collection && 1 }));
  return h(
    "div.column",
    renderPageHeading(
      "Jobs",
      "Work goes on when you close this page.",
      renderCheckbox("All collections", { checked: !collection, onchange }),
    ),
    errorContainer,
    h("div.with-side", workers, h("div.paged", list, emptyMessage, moreButton)),
  );
}
