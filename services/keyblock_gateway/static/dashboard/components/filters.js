// The API's filter: a dialog that edits it, and chips that show it.

import { h } from "../core/dom.js";
import { formatBytes, formatComplexity, formatNumber } from "../core/format.js";
import { renderButton, renderField, renderSelect } from "./controls.js";
import { openFormDialog } from "./dialog.js";
import { renderIcon } from "./icons.js";

const CHIP_FORMATTERS = {
  contains: (text) => `Name has “${text}”`,
  folder: (folders) => `In ${[folders].flat().join(" or ")}`,
  camera: (camera) => `Camera: ${camera}`,
  taken_from: (date) => `Taken from ${date}`,
  taken_to: (date) => `Taken until ${date}`,
  min_width: (pixels) => `Width ≥ ${pixels} px`,
  max_width: (pixels) => `Width ≤ ${pixels} px`,
  min_height: (pixels) => `Height ≥ ${pixels} px`,
  max_height: (pixels) => `Height ≤ ${pixels} px`,
  min_bytes: (size) => `File ≥ ${formatBytes(Number(size))}`,
  max_bytes: (size) => `File ≤ ${formatBytes(Number(size))}`,
  min_complexity: (value) => `Complexity ≥ ${formatComplexity(Number(value))}`,
  max_complexity: (value) => `Complexity ≤ ${formatComplexity(Number(value))}`,
};
const OPERATOR_LABELS = { "=": "is", "!=": "is not", ">=": "≥", "<=": "≤", ">": ">", "<": "<" };
const DATE_ATTRIBUTES = {
  pattern: "\\d{4}(-\\d\\d){0,2}",
  title: "A year, a month or a day, such as 1987 or 1987-06-30",
};
const INTEGER_ATTRIBUTES = { type: "number", min: 0 };

/** Reads a filter from URLSearchParams or FormData. `folder` is an array only if it has several values. */
export function readFilter(fields) {
  const presentKeys = Object.keys(CHIP_FORMATTERS).filter((key) => fields.get(key));
  const filter = Object.fromEntries(presentKeys.map((key) => [key, fields.get(key)]));
  const folders = fields.getAll("folder").filter(Boolean);
  if (folders.length) filter.folder = folders.length > 1 ? folders : folders[0];
  return fields.has("where") ? { ...filter, where: fields.getAll("where") } : filter;
}

export function renderFilterChips(filter, onChange) {
  const renderChip = (text, change) =>
    h(
      "button.chip",
      {
        type: "button",
        "aria-label": `Remove filter: ${text}`,
        onclick: () => onChange({ ...filter, ...change }),
      },
      h("span", text),
      renderIcon("close"),
    );
  const conditions = filter.where ?? [];
  return [
    ...Object.entries(CHIP_FORMATTERS).map(
      ([key, formatChip]) => filter[key] && renderChip(formatChip(filter[key]), { [key]: undefined }),
    ),
    ...conditions.map((condition) =>
      renderChip(condition, { where: conditions.filter((other) => other !== condition) }),
    ),
  ];
}

export const getFacetChoices = (facetCounts) =>
  facetCounts.map(({ value, images }) => [value, `${value} (${formatNumber(images)})`]);

function renderFieldConditions(names, conditions) {
  const rows = h("div.stack.tight");
  const addRow = (condition = "") => {
    const [, name = names[0], operator = "=", value] = /^(.+?)(!=|>=|<=|=|>|<)(.*)$/s.exec(condition) ?? [];
    const fields = names.map((fieldName) => [fieldName, fieldName]);
    rows.append(
      h(
        "div.condition",
        renderSelect(fields, { name: "field", "aria-label": "Field", value: name }),
        renderSelect(OPERATOR_LABELS, { name: "relation", "aria-label": "Test", value: operator }),
        h("input", { name: "value", "aria-label": "Value", value }),
      ),
    );
  };
  for (const condition of [...conditions, ""]) addRow(condition);
  const addButton = renderButton("Another test", () => addRow(), { variant: "quiet", iconName: "plus" });
  return h("fieldset", h("legend", "Your own fields"), rows, addButton);
}

export function openFilterDialog(facets, filter, onChange) {
  const renderInput = (name, attributes) => h("input", { name, value: filter[name], ...attributes });
  const renderInputWithSuggestions = (name, facetCounts) => [
    [filter[name]]
      .flat()
      .map((value) => renderInput(name, { value, list: `${name}-values`, autocomplete: "off" })),
    h(
      "datalist",
      { id: `${name}-values` },
      facetCounts.map(({ value }) => h("option", { value })),
    ),
  ];
  const renderRange = (legend, minName, maxName, attributes) =>
    h(
      "fieldset",
      h("legend", legend),
      h(
        "div.range",
        renderInput(minName, { "aria-label": `${legend}, from`, placeholder: "from", ...attributes }),
        renderInput(maxName, { "aria-label": `${legend}, to`, placeholder: "to", ...attributes }),
      ),
    );
  const content = [
    h(
      "div.form-grid",
      renderField("Name contains", renderInput("contains")),
      renderField("Folder", renderInputWithSuggestions("folder", facets.folders)),
      renderField("Camera", renderInputWithSuggestions("camera", facets.cameras)),
      renderRange("Taken (year or date)", "taken_from", "taken_to", DATE_ATTRIBUTES),
      renderRange("Width in pixels", "min_width", "max_width", INTEGER_ATTRIBUTES),
      renderRange("Height in pixels", "min_height", "max_height", INTEGER_ATTRIBUTES),
      renderRange("File size in bytes", "min_bytes", "max_bytes", INTEGER_ATTRIBUTES),
      renderRange("Complexity", "min_complexity", "max_complexity", { type: "number", step: "any" }),
    ),
    facets.fields.length && renderFieldConditions(facets.fields, filter.where ?? []),
  ];
  const applyFilter = (values) => {
    const [names, operators, texts] = ["field", "relation", "value"].map((key) => values.getAll(key));
    texts.forEach((text, row) => text && values.append("where", names[row] + operators[row] + text));
    onChange(readFilter(values));
  };
  return openFormDialog("Filter", content, "Apply", applyFilter, { size: "medium" });
}
