// One method's result: its confidence, its advice and its matches.

import { renderIconButton } from "../components/controls.js";
import { renderEmptyState } from "../components/states.js";
import { renderTile } from "../components/tile.js";
import { h } from "../core/dom.js";
import { formatNumber, formatPercent } from "../core/format.js";
import { replaceOptionNames } from "../core/labels.js";
import { getMethodLabel } from "../core/registry.js";

const PRECISION_DEPTH = 20;
const CONFIDENCE_GRADES = [
  [70, "good"],
  [40, "fair"],
  [0, "poor"],
];

/** Whether the user has opened the advice, which then stays open while they mark one image after another. */
let isAdviceOpen = false;

function renderConfidence({ confidence: value, expected_precision: expected, advice }) {
  const [, grade] = CONFIDENCE_GRADES.find(([minimum]) => Math.round(value * 100) >= minimum);
  const formatMatchCount = (fraction) => formatNumber(fraction * PRECISION_DEPTH);
  return h(
    advice.reasons.length ? "div.confidence.weak" : "div.confidence",
    { title: "The forecast average precision: 100% if all relevant images come first" },
    expected &&
      h(
        "span.muted",
        `Expect ${formatMatchCount(expected.value)} ± ${formatMatchCount(expected.error)} good in the first 20`,
      ),
    h(
      "span.row",
      h("span", "Confidence ", h("strong", formatPercent(value)), `: likely a ${grade} ranking`),
      h("span.gauge", { style: { "--share": value } }),
    ),
  );
}

/** `offset` is the number of better matches on earlier pages; `shared` are the names that the other method has too. */
export function renderRanking(collection, result, { offset, shared, anyIsWeak, onMark, onOpen }) {
  const renderMarkableTile = (name, options) =>
    renderTile(collection, name, {
      onOpen: () => onOpen(name),
      actions: [
        renderIconButton("plus", "More like this", () => onMark(name, false), name),
        renderIconButton("minus", "Not like this", () => onMark(name, true), name),
      ],
      ...options,
    });
  const isReordered = result.matches.some(({ distance, score }) => score !== -distance);
  const legend = isReordered
    ? "Ordered by likeness to the query and to the other good matches, so distances need not rise."
    : "Ordered by distance.";
  const renderMatch = ({ name, distance, score }, index) =>
    renderMarkableTile(name, {
      note: h(
        "span",
        { title: `Distance ${distance.toFixed(3)}, score ${score.toFixed(3)}` },
        distance.toFixed(3),
      ),
      corner: h("span.rank", formatNumber(offset + index + 1), shared.has(name) && " · in both"),
    });
  const { reasons, suggestions } = result.advice;
  const advice = h(
    reasons.length ? "details.advice.weak" : "details.advice",
    { open: anyIsWeak || isAdviceOpen },
    h(
      "summary",
      { onclick: () => (isAdviceOpen = !advice.open) },
      reasons.length ? "This query is weak" : "Sharpen this search",
    ),
    h(
      "div",
      h(
        "div.stack.tight",
        reasons.map(({ message }) => h("p", replaceOptionNames(message))),
        suggestions.length && h("p.muted", "Marking these with + or − would help most."),
      ),
      h(
        "ul.tiles.suggestions",
        suggestions.map((name) => renderMarkableTile(name)),
      ),
    ),
  );
  return h(
    "div.ranking",
    h(
      "div.spread",
      h("h2", getMethodLabel(result.method)),
      result.matches.length && renderConfidence(result),
    ),
    h("div", !offset && reasons.length + suggestions.length > 0 && advice),
    result.matches.length
      ? h(
          "div.stack.tight",
          h("ol.tiles.matches", result.matches.map(renderMatch)),
          h("p.muted", `${legend} Each number is that image’s distance from the query; 0 is identical.`),
        )
      : renderEmptyState("search", "No matches", "No other image of the collection passes the filter."),
  );
}
