// The model's settings and its optional descriptors.

import { renderButton, renderCheckbox, renderField, renderSelect } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { getCollectionPath, sendRequest } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { registry } from "../core/registry.js";
import { canWrite } from "../core/session.js";

const SETTING_CHOICES = {
  nblock: ["Context", { uni: "None (uni-block)", bi: "One block (bi-block)", tri: "Two blocks (tri-block)" }],
  order: ["Block order", { raster: "Row by row", zigzag: "Zig-zag" }],
  smoothing: ["Smoothing", { paper: "As in the paper", "witten-bell": "Witten–Bell" }],
};

function openSettingsDialog(settings, startTraining) {
  const renderNumberInput = (name, max, attributes) =>
    h("input", { name, type: "number", max: max, value: settings[name], ...attributes });
  const renderSelectField = ([name, [label, choices]]) =>
    renderField(label, renderSelect(choices, { name, value: settings[name] }));
  const renderDescriptorCheckbox = ({ name: value, label, description }) =>
    renderCheckbox(
      label,
      { name: "descriptor", value, checked: settings.descriptors.includes(value) },
      description,
    );
  const content = [
    h(
      "div.form-grid",
      renderField("Blocks per side", renderNumberInput("grid", 20, { min: 2, required: true })),
      renderField(
        "Keyblocks",
        renderNumberInput("codebook_size", 65_535, { min: 1, placeholder: "Follow the collection’s size" }),
      ),
      Object.entries(SETTING_CHOICES).map(renderSelectField),
    ),
    h(
      "fieldset",
      h("legend", "Extra descriptors"),
      h("div.form-grid", [...registry.descriptors.values()].map(renderDescriptorCheckbox)),
    ),
    h(
      "p.muted",
      "Each descriptor takes a pass over every image. Searches use the present model until the new one is ready.",
    ),
  ];
  const applySettings = (values) => {
    const { descriptor, ...changes } = Object.fromEntries(values);
    const enable = values.getAll("descriptor");
    const disable = settings.descriptors.filter((name) => !enable.includes(name));
    return startTraining({ ...changes, codebook_size: changes.codebook_size || 0, enable, disable });
  };
  return openFormDialog("Model settings", content, "Apply", applySettings, { size: "medium" });
}

function listCalibrationRows({ calibrations, dropped_calibrations: dropped }) {
  const methodsByReason = Map.groupBy(Object.keys(dropped), (method) => dropped[method]);
  return [
    ...(calibrations.length ? [["Calibrated", calibrations.join(", ")]] : []),
    ...[...methodsByReason].map(([reason, methods]) => [
      "Calibration dropped",
      `${methods.join(", ")}: ${reason}`,
    ]),
  ];
}

export function renderSettingsCard(collection, onJob) {
  const { name, settings, keyblocks } = collection;
  const startTraining = async (changes) =>
    onJob(await sendRequest("POST", getCollectionPath(name, "/train"), changes));
  const rows = [
    ["Grid", `${settings.grid} × ${settings.grid} blocks`],
    ["Keyblocks", `${formatNumber(keyblocks)}${settings.codebook_size ? "" : " (automatic)"}`],
    ...Object.entries(SETTING_CHOICES).map(([key, [label, choices]]) => [label, choices[settings[key]]]),
    [
      "Descriptors",
      settings.descriptors.map((key) => registry.descriptors.get(key)?.label ?? key).join(", ") ||
        "The standard ones",
    ],
    ["Seed", String(settings.seed)],
    ["Version", collection.model_version],
    ...listCalibrationRows(collection),
  ];
  return h(
    "section.card.stack",
    h("h2", "Model"),
    h(
      "dl.properties",
      rows.map(([term, value]) => [h("dt", term), h("dd", value)]),
    ),
    collection.complexity_reason && h("p.muted", collection.complexity_reason),
    canWrite() &&
      h(
        "div.row",
        renderButton("Change settings", () => openSettingsDialog(settings, startTraining)),
        renderButton("Retrain", () => startTraining({})),
      ),
  );
}
