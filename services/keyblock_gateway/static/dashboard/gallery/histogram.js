// The histogram of complexity, in which a click, a drag or the keyboard selects a range.

import { h } from "../core/dom.js";
import { formatComplexity, formatCount } from "../core/format.js";

const KEY_STEPS = { ArrowLeft: -1, ArrowRight: 1 };

/** Bounds are rounded outwards, so that the URL stays short and excludes no image. */
const roundBounds = (low, high) => ({
  min_complexity: Math.floor(low * 1000) / 1000,
  max_complexity: Math.ceil(high * 1000) / 1000,
});

export function getBarStyles(bins) {
  const maxImageCount = Math.max(...bins.map((bin) => bin.images));
  return bins.map((bin) => ({ "--height": bin.images / maxImageCount }));
}

/** The element has an `update(filter)` method, which highlights the bars that match the filter. */
export function renderHistogram(bins, onSelect) {
  let anchorIndex = null;
  const getIndexRange = (index) => [
    Math.min(anchorIndex ?? index, index),
    Math.max(anchorIndex ?? index, index),
  ];
  const getRangeFilter = ([first, last]) => roundBounds(bins[first].low, bins[last].high);
  const bars = getBarStyles(bins).map((style, index) => {
    const { low, high, images } = bins[index];
    const label = `Complexity ${formatComplexity(low)} to ${formatComplexity(high)}: ${formatCount(images, "image")}`;
    const setAnchor = (event) => (anchorIndex = event.shiftKey ? (anchorIndex ?? index) : index);
    return h("button", {
      type: "button",
      style,
      title: label,
      "aria-label": label,
      tabindex: index ? -1 : 0,
      onpointerdown: (event) => {
        setAnchor(event);
        event.target.releasePointerCapture(event.pointerId);
      },
      onpointerenter: (event) => event.buttons && element.update(getRangeFilter(getIndexRange(index))),
      onpointerup: () => onSelect(getRangeFilter(getIndexRange(index))),
      onkeydown: (event) => {
        bars[index + KEY_STEPS[event.key]]?.focus();
        if (!["Enter", " "].includes(event.key)) return;
        setAnchor(event);
        onSelect(getRangeFilter(getIndexRange(index)));
      },
    });
  });
  const element = h(
    "div.histogram",
    { role: "group", "aria-label": "Filter by complexity" },
    h("div.bars", bars),
    h(
      "div.axis",
      h("span", `Simple · ${formatComplexity(bins[0].low)}`),
      h("span", "Drag to filter"),
      h("span", `${formatComplexity(bins.at(-1).high)} · Complex`),
    ),
  );
  element.update = ({ min_complexity: min, max_complexity: max }) =>
    bins.forEach(({ low, high }, index) => {
      const middle = (low + high) / 2;
      bars[index].ariaPressed = Boolean(min || max) && middle >= (min ?? 0) && middle <= (max ?? Infinity);
    });
  return element;
}
