// A card with a job's progress, files and actions.

import { buildApiUrl, getJobPath, getJson, sendRequest } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { capitalize, formatCount, formatNumber, formatTimestamp } from "../core/format.js";
import { canWrite } from "../core/session.js";
import { sleep } from "../core/timing.js";
import { renderButton, renderLinkButton } from "./controls.js";
import { renderProblemList } from "./problems.js";
import { loadInto, renderWarning } from "./states.js";

const POLL_INTERVAL_MS = 600;
const KIND_LABELS = {
  import: "Adding images",
  train: "Training",
  encoder: "Changing the encoder",
  duplicates: "Looking for duplicates",
  batch: "Batch of queries",
  check: "Checking the store",
  tidy: "Tidying",
};
const PROBLEM_COUNT_KEYS = ["failed", "skipped", "damaged", "repaired", "problems"];
const STATE_LABELS = { no_workers: "No workers" };
const STATE_WARNINGS = {
  no_workers: "No worker is serving this job’s queue. Start one with “keyblock worker”, and the job goes on.",
  stalled: "Nothing has moved for a minute. Look at the workers’ logs; the job goes on when they recover.",
};

export const isFinished = (job) => ["done", "failed", "cancelled"].includes(job.state);

export const getJobTitle = (job) => KIND_LABELS[job.kind] ?? capitalize(job.kind.replaceAll("-", " "));

export const renderStateBadge = (job) =>
  h("span.badge", { "data-state": job.state }, STATE_LABELS[job.state] ?? capitalize(job.state));

export function renderJobWarning(job) {
  const text = job.error?.message ?? STATE_WARNINGS[job.state];
  return text && renderWarning(capitalize(text));
}

export const getJobFileUrl = (job, name) =>
  buildApiUrl(getJobPath(job.id, `/files/${encodeURIComponent(name)}`));

/** Polls a job until it finishes, and ignores transient errors. */
export async function watchJob(job, signal, onUpdate) {
  while (!isFinished(job)) {
    await sleep(POLL_INTERVAL_MS);
    try {
      job = await getJson(getJobPath(job.id), {}, signal);
      onUpdate(job);
    } catch (error) {
      if (!error.isTransient) throw error;
    }
  }
  return job;
}

export function renderDownloadLinks(job) {
  const renderDownloadLink = (label, href) =>
    renderLinkButton(label, href, { variant: "quiet", iconName: "download", download: "" });
  const resultFormats = job.kind === "batch" && job.state === "done" ? ["jsonl", "csv"] : [];
  return [
    ...job.files.map((name) => renderDownloadLink(name, getJobFileUrl(job, name))),
    ...resultFormats.map((kind) =>
      renderDownloadLink(`results.${kind}`, buildApiUrl(getJobPath(job.id, "/results"), { format: kind })),
    ),
  ];
}

export function formatJobSummary(job) {
  const amount = job.total > 1 && `${formatNumber(job.done)} of ${formatNumber(job.total)}`;
  const counts = Object.entries(job.counts).map(([key, count]) => count && `${formatNumber(count)} ${key}`);
  const progress = isFinished(job) ? [] : [capitalize(job.stage), amount];
  return [job.collection, formatTimestamp(job.created), ...progress, ...counts].filter(Boolean).join(" · ");
}

/** The card has an `update(job)` method. `onChange` is called after a cancellation or a retry. */
export function renderJobCard(job, onChange) {
  const createAction = (action) => async () => {
    card.update(await sendRequest("POST", getJobPath(job.id, `/${action}`)));
    onChange?.(job);
  };
  const [badge, summary, warnings, files, problems] = [h("span"), h("p.muted"), h("div"), h("div"), h("div")];
  const [cancelButton, retryButton] = [
    renderButton("Cancel", createAction("cancel")),
    renderButton("Retry", createAction("retry")),
  ];
  const progressBar = h("progress", { "aria-label": "Progress" });
  const ontoggle = () => problemDetails.open && loadInto(problems, () => renderProblemList(job.id));
  const problemDetails = h("details", { ontoggle }, h("summary", "What needs attention"), problems);
  const title = h("div", h("div.row", h("h3", getJobTitle(job)), badge), summary);
  const card = h(
    "article.job",
    h("div.spread", title, h("div.row", cancelButton, retryButton)),
    progressBar,
    warnings,
    files,
    problemDetails,
  );
  let renderedJson;
  card.update = (updatedJob) => {
    job = updatedJob;
    if (renderedJson === JSON.stringify(job)) return;
    renderedJson = JSON.stringify(job);
    setChildren(badge, renderStateBadge(job));
    setChildren(summary, formatJobSummary(job));
    setChildren(warnings, renderJobWarning(job));
    const links = renderDownloadLinks(job);
    setChildren(
      files,
      links.length && h("details", h("summary", formatCount(links.length, "file")), h("div.files", links)),
    );
    progressBar.hidden = isFinished(job);
    if (job.total > 1 && job.done < job.total) progressBar.value = job.done / job.total;
    else progressBar.removeAttribute("value");
    cancelButton.hidden = !canWrite() || isFinished(job);
    retryButton.hidden = !canWrite() || !job.can_retry;
    problemDetails.hidden = !PROBLEM_COUNT_KEYS.some((key) => job.counts[key]);
  };
  card.update(job);
  return card;
}

/** The card polls its job, and calls `onDone` when the job succeeds. */
export function renderLiveJobCard(job, signal, onDone) {
  const followJob = (updatedJob) =>
    watchJob(updatedJob, signal, card.update).then(
      (finishedJob) => finishedJob.state === "done" && onDone(finishedJob),
      (error) => signal.aborted || card.append(renderWarning(capitalize(error.message))),
    );
  const card = renderJobCard(job, followJob);
  followJob(job);
  return card;
}
