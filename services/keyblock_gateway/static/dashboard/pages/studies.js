// Running evaluations and studies, and reading their reports.

import { renderButton, renderLinkButton } from "../components/controls.js";
import { openDialog } from "../components/dialog.js";
import {
  formatJobSummary,
  getJobFileUrl,
  getJobTitle,
  isFinished,
  renderDownloadLinks,
  renderJobCard,
  renderLiveJobCard,
} from "../components/job-card.js";
import { renderEmptyState, renderPageHeading } from "../components/states.js";
import { getAllPages, getCollectionPath, getJobPath, getJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalize, formatTimestamp } from "../core/format.js";
import { buildPageLink, navigate, reloadPage } from "../core/route.js";
import { canWrite } from "../core/session.js";
import { openStudyDialog, STUDY_TYPES } from "../studies/forms.js";

const JOB_KINDS = ["evaluation", "calibration", "experiment"];

const listReports = (job) => job.files.filter((name) => name.endsWith(".html"));
const getReportTitle = (name) => capitalize(name.replace(/\.html$/, ""));
const getReportLink = (job, report) => buildPageLink(job.collection, "studies", { job: job.id, report });

function renderReportViewer(job, requestedReport) {
  const reports = listReports(job);
  const report = reports.includes(requestedReport) ? requestedReport : reports[0];
  const renderTab = (name) =>
    h(
      "a",
      { href: getReportLink(job, name), "aria-current": name === report ? "page" : null },
      getReportTitle(name),
    );
  return h(
    "div.column.stack",
    renderPageHeading(
      getJobTitle(job),
      formatTimestamp(job.created),
      renderLinkButton("All studies", buildPageLink(job.collection, "studies")),
      renderButton("Download…", () => openDialog("Download", h("div.files", renderDownloadLinks(job))), {
        iconName: "download",
      }),
    ),
    reports.length > 1 && h("nav.tabs", { "aria-label": "Reports" }, reports.map(renderTab)),
    h("iframe.report", {
      title: `${getReportTitle(report)} report`,
      sandbox: "",
      src: getJobFileUrl(job, report),
    }),
  );
}

/** The report of `requestedJobId` opens when that job is done, unless a dialog is open. */
function renderRunCard(job, requestedJobId, signal) {
  if (!isFinished(job)) {
    const shouldOpenReport = () => job.id === requestedJobId && !document.querySelector("dialog");
    const card = renderLiveJobCard(job, signal, (finishedJob) =>
      shouldOpenReport() ? reloadPage() : card.replaceWith(renderRunCard(finishedJob)),
    );
    return card;
  }
  if (!listReports(job).length) return renderJobCard(job, reloadPage);
  const reportButton = renderLinkButton("Read the report", getReportLink(job));
  return h(
    "article.job",
    h("div.spread", h("div", h("h3", getJobTitle(job)), h("p.muted", formatJobSummary(job))), reportButton),
  );
}

export async function renderStudiesPage(collection, fields, signal) {
  const requestedJob = fields.get("job") && (await getJson(getJobPath(fields.get("job")), {}, signal));
  if (requestedJob && listReports(requestedJob).length)
    return renderReportViewer(requestedJob, fields.get("report"));
  const [facets, jobs] = await Promise.all([
    getJson(getCollectionPath(collection.name, "/facets"), {}, signal),
    getAllPages("/jobs", "jobs", { collection: collection.name }, signal),
  ]);
  const runs = jobs.filter((job) => JOB_KINDS.includes(job.kind));

  const renderStudyType = ([kind, { title, description }]) => {
    const openForm = () => openStudyDialog(kind, collection, facets, (job) => navigate(getReportLink(job)));
    return h(
      "li.card.stack",
      h("h2", title),
      h("p.muted", description),
      h("div.row", renderButton("Set up…", openForm, { "aria-label": `Set up: ${title}` })),
    );
  };
  return h(
    "div.column.stack",
    renderPageHeading("Studies", "Measure how well search works on this collection."),
    canWrite() && h("ul.study-types", Object.entries(STUDY_TYPES).map(renderStudyType)),
    runs.length
      ? [
          h("h2", "Runs"),
          h(
            "div.jobs.card",
            runs.map((job) => renderRunCard(job, fields.get("job"), signal)),
          ),
        ]
      : renderEmptyState(
          "chart",
          "No runs yet",
          "Each run leaves a report to read here, with its tables to download.",
        ),
  );
}
