// The live progress and the outcome of an import.

import { renderButton, renderLinkButton } from "../components/controls.js";
import { renderJobWarning } from "../components/job-card.js";
import { renderProblemList } from "../components/problems.js";
import { loadInto, renderWarning } from "../components/states.js";
import { h, setChildren } from "../core/dom.js";
import { capitalize, formatBytes, formatDuration, formatNumber } from "../core/format.js";
import { buildPageLink } from "../core/route.js";

const COUNT_LABELS = { indexed: "Added", unchanged: "Already there", skipped: "Skipped", failed: "Failed" };
const FINAL_STATE_LABELS = {
  done: "Finished",
  failed: "The import failed",
  cancelled: "Cancelled; what was added stays",
};
const RATE_WINDOW_SECONDS = 30;

/** Returns a function that maps a cumulative amount to its recent rate per second. */
function createRateEstimator() {
  const samples = [];
  return (amount) => {
    const now = performance.now() / 1000;
    samples.push({ amount, now });
    while (now - samples[0].now > RATE_WINDOW_SECONDS) samples.shift();
    const seconds = now - samples[0].now;
    return seconds > 1 ? (amount - samples[0].amount) / seconds : 0;
  };
}

function formatRate(remaining, rate, formatAmount) {
  return remaining > 0 && rate > 0
    ? ` · ${formatAmount(rate)} a second · about ${formatDuration(remaining / rate)} left`
    : "";
}

function renderMeter(label, formatAmount) {
  const [progressBar, text, estimateRate] = [
    h("progress", { "aria-label": label }),
    h("span.muted"),
    createRateEstimator(),
  ];
  const element = h("div.meter", h("div.spread", h("strong", label), text), progressBar);
  element.update = (done, total) => {
    progressBar.value = total ? done / total : 0;
    const rateText = formatRate(total - done, estimateRate(done), formatAmount);
    text.textContent = `${formatAmount(done)} of ${formatAmount(total)}${rateText}`;
  };
  return element;
}

function getStatusText({ job, error, isFinished, isSealed }) {
  if (isFinished) return FINAL_STATE_LABELS[job.state];
  if (error) return "The upload has stopped";
  return isSealed ? `${capitalize(job.stage)}…` : "Uploading; keep this tab open";
}

export function renderImportProgress(upload, signal) {
  const [title, counts, warnings, problems] = [
    h("h2", { "aria-live": "polite" }),
    h("dl.counts"),
    h("div"),
    h("div"),
  ];
  const [uploadMeter, indexingMeter] = [renderMeter("Sent", formatBytes), renderMeter("Files", formatNumber)];
  const duplicates = h("p.muted");
  const cancelButton = renderButton("Cancel", () => upload.cancel());
  const retryButton = renderButton("Retry", () => upload.run());
  const browseButton = renderLinkButton("Browse the images", buildPageLink(upload.collection, "images"), {
    variant: "primary",
  });
  let loadedProblemStage = "";

  function updateProgress() {
    const { job, error, isFinished, bytes } = upload;
    if (title.textContent !== getStatusText(upload)) setChildren(title, getStatusText(upload));
    uploadMeter.update(bytes.sent, bytes.total);
    indexingMeter.update(job?.done ?? 0, (job?.total ?? 0) + upload.unsentFileCount);
    const renderCount = ([key, label]) =>
      h("div", h("dt", label), h("dd", formatNumber(job?.counts[key] ?? 0)));
    setChildren(counts, Object.entries(COUNT_LABELS).map(renderCount));
    duplicates.hidden = !job?.duplicate_count;
    setChildren(
      duplicates,
      `Added files that duplicate another image: ${formatNumber(job?.duplicate_count ?? 0)}`,
    );
    setChildren(warnings, error ? renderWarning(capitalize(error.message)) : job && renderJobWarning(job));
    uploadMeter.hidden = indexingMeter.hidden = isFinished;
    cancelButton.hidden = isFinished || !job;
    retryButton.hidden = !upload.canRetry;
    browseButton.hidden = !(job?.counts.indexed || job?.counts.unchanged);
    // Problems load at the first failure, so that the user can cancel early, and again at the end.
    const problemStage = isFinished ? "all" : job?.counts.failed ? "first" : "";
    if (problemStage !== loadedProblemStage)
      loadInto(problems, () => problemStage && renderProblemList(job.id));
    loadedProblemStage = problemStage;
  }

  upload.addEventListener("change", updateProgress, { signal });
  updateProgress();
  const header = h("div.spread", title, h("div.row", cancelButton, retryButton, browseButton));
  return h(
    "section.card.stack.import",
    header,
    warnings,
    uploadMeter,
    indexingMeter,
    counts,
    duplicates,
    problems,
  );
}
