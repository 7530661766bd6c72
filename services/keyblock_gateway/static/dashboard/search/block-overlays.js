// Visualizations of an example: its complexity, each block's surprise, and each block's keyblock.

import { h } from "../core/dom.js";
import { formatComplexity, formatCount, formatNumber, formatPercentile } from "../core/format.js";
import { getBarStyles } from "../gallery/histogram.js";
import { getPatchUrl } from "../model/patches.js";

const MAX_LABELED_GRID = 8;

/** A uniform model needs log2(keyblocks) bits. The heat map's scale ends at twice that, for every example. */
export const getMaxSurpriseBits = (collection) =>
  Math.round(2 * Math.log2(Math.max(collection.keyblocks, 2)));

export function renderHeatMap(collection, { grid, surprise }) {
  const knownBits = surprise.filter((bits) => bits != null);
  const renderCell = (bits) =>
    bits == null
      ? h("span")
      : h(
          "span",
          {
            title: `${formatNumber(bits, 1)} bits`,
            style: { "--heat": Math.min(1, bits / getMaxSurpriseBits(collection)) },
          },
          grid <= MAX_LABELED_GRID && formatNumber(bits),
        );
  const range = `${formatNumber(Math.min(...knownBits), 1)} to ${formatNumber(Math.max(...knownBits), 1)} bits`;
  const label = `Surprise of each block: ${knownBits.length ? range : "not known"}`;
  return h(
    "div.blocks.heat",
    { role: "img", "aria-label": label, style: { "--grid": grid } },
    surprise.map(renderCell),
  );
}

export function renderReconstruction(collection, { grid, keyblocks }) {
  const renderPatch = (code) =>
    h("img", { alt: "", title: `Keyblock ${code}`, src: getPatchUrl(collection.name, code) });
  const label = `The image redrawn in ${formatCount(new Set(keyblocks).size, "keyblock")}`;
  return h(
    "div.blocks.reconstruction",
    { role: "img", "aria-label": label, style: { "--grid": grid } },
    keyblocks.map(renderPatch),
  );
}

/** Renders the complexity, its percentile, and its bin in the collection's histogram. */
export function renderComplexity({ complexity, percentile, reason }, bins) {
  if (complexity == null) return h("p.muted", reason);
  const binIndex = bins.findIndex((bin, index) => complexity <= bin.high || index === bins.length - 1);
  const bars = getBarStyles(bins).map((style, index) => h(index === binIndex ? "i.current" : "i", { style }));
  return [
    h("div.spread", h("p", "Complexity ", h("strong", formatComplexity(complexity))), h("div.bars", bars)),
    percentile != null && h("p.muted", formatPercentile(percentile)),
  ];
}
