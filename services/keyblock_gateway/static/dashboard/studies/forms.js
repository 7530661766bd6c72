// The forms that start an evaluation, a calibration or the papers' experiments.

import { renderCheckbox, renderField, renderSelect } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { getCollectionPath, sendForm } from "../core/api.js";
import { h } from "../core/dom.js";
import { COMBINE_LABELS } from "../core/labels.js";
import { getMethodChoices } from "../core/registry.js";
import { getDistanceChoices, RERANK_CHOICES } from "../search/options.js";
import { convertFilesToEntries } from "../upload/entries.js";

const STUDY_LABELS = {
  all: "All three",
  complexity: "Complexity under each model",
  precision: "Complexity against precision",
  examples: "One example against several",
};
const CODEBOOK_LABELS = { paper: "As in the paper’s Table 1", rule: "Scaled to the collection" };
const FILE_FIELD_NAMES = ["labels", "qrels", "topics"];

const renderFileInput = (name, attributes) => h("input", { name, type: "file", ...attributes });
const renderIntegerInput = (name, value, min) =>
  h("input", { name, type: "number", required: true, min, value });
const renderSeedField = () => renderField("Random seed", renderIntegerInput("seed", 0, 0));
const renderSampleField = () =>
  renderField("Own images to use as queries", renderIntegerInput("sample", 1000, 1));
const renderAdvancedOptions = (...fields) =>
  h("details", h("summary", "More options"), h("div.form-grid", fields));

function renderMethodCheckboxes(collection, checkedMethods) {
  const renderMethodCheckbox = ([value, label]) =>
    renderCheckbox(label, { name: "methods", value, checked: checkedMethods.includes(value) });
  return h(
    "fieldset",
    h("legend", "Methods"),
    h("div.form-grid.tight", Object.entries(getMethodChoices(collection)).map(renderMethodCheckbox)),
  );
}

function renderClassFields(facets) {
  const sources = [["", "Their folders"], ...facets.fields.map((name) => [name, `The field “${name}”`])];
  return [
    renderField(
      "Images are classed by",
      renderSelect(sources, { name: "field" }),
      "A match is right if it is in the query’s class.",
    ),
    renderField(
      "Or by a table of labels",
      renderFileInput("labels"),
      "CSV, .xlsx or .ods: a column of image names, one of labels.",
    ),
    renderField("Column of image names", h("input", { name: "key", placeholder: "Detected" })),
    renderField(
      "Text encoding",
      h("input", { name: "encoding", placeholder: "Detected" }),
      "Such as cp1251.",
    ),
  ];
}

const renderQueryFields = (fallbackHint) => [
  renderField(
    "A folder of query images",
    renderFileInput("folder", { webkitdirectory: true }),
    `One subfolder per class. ${fallbackHint}`,
  ),
  renderField("Or an archive of them", renderFileInput("archive")),
];

export const STUDY_TYPES = {
  evaluations: {
    title: "Evaluate methods",
    description:
      "Score ranking methods on your own labels or TREC judgments: precision, recall, mAP and nDCG.",
    renderFields: (collection, facets) => [
      h(
        "div.form-grid",
        renderClassFields(facets),
        renderQueryFields("Without any, the collection’s own images are sampled."),
      ),
      renderMethodCheckboxes(collection, ["auto", "vsm"]),
      renderAdvancedOptions(
        renderField(
          "TREC qrels",
          renderFileInput("qrels"),
          "Or a query,relevant table, which needs no topics.",
        ),
        renderField("TREC topics", renderFileInput("topics"), "Lists each topic’s example images."),
        renderField("Several examples", renderSelect(COMBINE_LABELS, { name: "combine" })),
        renderField("Distance", renderSelect(getDistanceChoices("auto"), { name: "distance" })),
        renderField("Re-rank", renderSelect(RERANK_CHOICES, { name: "rerank" })),
        renderField("Cutoffs", h("input", { name: "cutoffs", value: "10, 20, 100", required: true })),
        renderField("Matches scored", renderIntegerInput("depth", 10_000, 1)),
        renderSampleField(),
        renderSeedField(),
        renderCheckbox("Also write TREC runs", { name: "trec", value: "true" }),
      ),
    ],
  },
  experiments: {
    title: "Rerun the papers’ studies",
    description:
      "How complexity is spread, whether it foretells precision, and whether two pictures are better than one.",
    renderFields: (_, facets) => [
      h(
        "div.form-grid",
        renderField("Study", renderSelect(STUDY_LABELS, { name: "study" })),
        renderField("Codebook sizes", renderSelect(CODEBOOK_LABELS, { name: "codebook" })),
        renderClassFields(facets),
        renderQueryFields("Without any, up to 21 of each class are held out."),
      ),
      renderAdvancedOptions(
        renderSeedField(),
        renderField(
          "Codebooks",
          renderIntegerInput("repeats", 1, 1),
          "Several show how much the seed matters.",
        ),
      ),
    ],
  },
  calibrations: {
    title: "Calibrate confidence",
    description:
      "Learn from your labels what confidence means here, so that searches say how many good matches to expect.",
    renderFields: (collection, facets) => [
      h("div.form-grid", renderClassFields(facets)),
      renderMethodCheckboxes(collection, collection.methods),
      renderAdvancedOptions(renderSampleField(), renderSeedField()),
    ],
  },
};

function buildRequest(values) {
  const getSelectedFiles = (key) => values.getAll(key).filter((file) => file.name);
  const fields = Object.fromEntries([...values].filter(([, value]) => value && typeof value === "string"));
  const files = [
    ...convertFilesToEntries(getSelectedFiles("folder")),
    ...convertFilesToEntries(getSelectedFiles("archive")),
  ];
  for (const key of FILE_FIELD_NAMES) {
    for (const file of getSelectedFiles(key)) files.push({ name: (fields[key] = file.name), file: file });
  }
  if (fields.methods) fields.methods = values.getAll("methods");
  if (fields.cutoffs) fields.cutoffs = fields.cutoffs.match(/[^\s,]+/g);
  return [fields, files];
}

export function openStudyDialog(kind, collection, facets, onJob) {
  const startStudy = async (values) =>
    onJob(await sendForm(getCollectionPath(collection.name, `/${kind}`), ...buildRequest(values)));
  return openFormDialog(
    STUDY_TYPES[kind].title,
    STUDY_TYPES[kind].renderFields(collection, facets),
    "Run",
    startStudy,
    { size: "medium" },
  );
}
