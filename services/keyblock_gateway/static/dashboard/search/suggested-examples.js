// Images of a collection that are suggested as first examples.

import { renderTile } from "../components/tile.js";
import { getCollectionPath, getJson } from "../core/api.js";
import { h } from "../core/dom.js";

const SUGGESTION_COUNT = 24;
const OVERSAMPLING_FACTOR = 40;

/** Samples in complexity order, which mixes directories and subjects better than name order does. */
export async function sampleImageNames(collection, sampleSize, signal) {
  const fields = { sort: "-complexity", limit: sampleSize * OVERSAMPLING_FACTOR };
  const { images } = await getJson(getCollectionPath(collection.name, "/images"), fields, signal);
  const length = Math.min(sampleSize, images.length);
  return Array.from({ length }, (_, index) => images[Math.floor((index * images.length) / length)].name);
}

export async function renderSuggestedExamples(collection, onSelect, signal) {
  const names = await sampleImageNames(collection, SUGGESTION_COUNT, signal);
  return h(
    "ul.tiles",
    names.map((name) => renderTile(collection.name, name, { onOpen: () => onSelect(name) })),
  );
}
