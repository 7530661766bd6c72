// The controls for a query's method, combination rule and filter.

import { renderButton, renderField, renderSelect } from "../components/controls.js";
import { openFormDialog } from "../components/dialog.js";
import { openFilterDialog, renderFilterChips } from "../components/filters.js";
import { h, setChildren } from "../core/dom.js";
import { COMBINE_LABELS, DISTANCE_LABELS } from "../core/labels.js";
import { getMethodChoices, registry } from "../core/registry.js";

export const RERANK_CHOICES = { "": "Where it usually helps", true: "Always", false: "Never" };

/** Maps the distances of a method to their labels. For "auto", these are the distances of all methods. */
export function getDistanceChoices(methodName) {
  const methods = [...registry.methods.values()].filter(({ name }) => [name, "auto"].includes(methodName));
  const names = methods.flatMap(({ distances }) => distances);
  return {
    "": "The method’s own",
    ...Object.fromEntries(names.map((name) => [name, DISTANCE_LABELS[name] ?? name])),
  };
}

function openFineTuneDialog(query, updateQuery) {
  const content = [
    renderField(
      "Distance",
      renderSelect(getDistanceChoices(query.method || "auto"), { name: "distance", value: query.distance }),
      "Not every method takes each.",
    ),
    renderField(
      "Re-rank",
      renderSelect(RERANK_CHOICES, { name: "rerank", value: query.rerank }),
      "Lifts matches that also resemble the other good matches.",
    ),
  ];
  return openFormDialog("Fine-tune", content, "Apply", (values) => updateQuery(Object.fromEntries(values)));
}

/** Whether `mean` and `sum` give the same order under every method on the page. */
function isMeanSameAsSum({ method, compare, distance, examples }) {
  const lacksMean = (name) => registry.methods.get(name)?.supports_mean === false;
  const isSameForFirst = lacksMean(method) || distance === "squared-euclidean";
  return isSameForFirst && (!compare || lacksMean(compare)) && !examples.some(({ negative }) => negative);
}

/** Edits `query` in place. The element's `update()` method renders its current state. */
export function renderSearchOptions(collection, facets, query, onChange) {
  const updateQuery = (values) => {
    Object.assign(query, values);
    onChange();
  };
  const renderOptionSelect = (key, choices, defaultValue, resetValues) =>
    renderSelect(choices, {
      value: query[key] || defaultValue,
      onchange: (event) => updateQuery({ [key]: event.target.value, ...resetValues }),
    });
  const methods = getMethodChoices(collection);
  const combineSelect = renderOptionSelect("combine", COMBINE_LABELS, "sum");
  const combineField = renderField("Find images", combineSelect);
  const setFilter = (filter) => updateQuery({ filter });
  const chips = h("div.row.chips");
  const element = h(
    "div.options",
    renderField("Match by", renderOptionSelect("method", methods, "auto", { distance: "" })),
    renderField("Compare with", renderOptionSelect("compare", { "": "Nothing", ...methods }, "")),
    combineField,
    h(
      "div.row",
      renderButton("Filter", () => openFilterDialog(facets, query.filter, setFilter), { iconName: "filter" }),
      renderButton("Fine-tune", () => openFineTuneDialog(query, updateQuery), { iconName: "sliders" }),
    ),
    chips,
  );
  element.update = () => {
    // With one positive example, all the rules are the same.
    combineField.hidden = query.examples.filter(({ negative }) => !negative).length < 2;
    const { mean, ...distinctRules } = COMBINE_LABELS;
    const rules = isMeanSameAsSum(query) ? distinctRules : COMBINE_LABELS;
    setChildren(combineSelect, [...renderSelect(rules).options]).value =
      query.combine in rules ? query.combine : "sum";
    setChildren(chips, renderFilterChips(query.filter, setFilter));
  };
  return element;
}
