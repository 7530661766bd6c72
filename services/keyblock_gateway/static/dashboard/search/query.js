// Conversions between a query object, a URL hash and a search request.
//
// An example has a `name`, a `text`, or an `upload` (its key in the upload store, with its file name as `label`).

import { readFilter } from "../components/filters.js";
import { buildPageLink } from "../core/route.js";
import { readUploadAsBase64 } from "./upload-store.js";

export const MAX_EXAMPLE_COUNT = 100;
export const MAX_MATCH_COUNT = 10_000;
export const PAGE_SIZE = 40;

const OPTION_NAMES = ["method", "compare", "combine", "distance", "rerank", "view"];

export const getExampleLabel = (example) => example.name ?? example.text ?? example.label;

function parseExample(text) {
  try {
    const example = JSON.parse(text);
    if (typeof getExampleLabel(example) === "string" && (example.crop?.length ?? 4) === 4) return example;
  } catch {
    // Malformed JSON throws the same error as JSON of the wrong shape.
  }
  throw new Error("This link to a search is damaged; it may have been cut short.");
}

export function parseQuery(fields) {
  return {
    ...Object.fromEntries(OPTION_NAMES.map((key) => [key, fields.get(key) ?? ""])),
    examples: fields.getAll("example").map(parseExample),
    filter: readFilter(fields),
    page: Math.max(0, parseInt(fields.get("page")) || 0),
  };
}

export function buildQueryLink(collection, { examples, filter, page, ...options }) {
  const example = examples.map((item) => JSON.stringify(item));
  return buildPageLink(collection, "search", { example, ...options, ...filter, page: page || null });
}

export const buildSearchLink = (collection, names) =>
  buildQueryLink(collection, { examples: names.map((name) => ({ name })) });

/** Builds the request for one page. The comparison method gets no distance, as it may not support it. */
export async function buildSearchRequest(query, examples, isComparison) {
  const serializeExample = async ({ upload, label, ...example }) =>
    upload ? { ...example, image: await readUploadAsBase64(upload) } : example;
  return {
    examples: await Promise.all(examples.map(serializeExample)),
    method: (isComparison ? query.compare : query.method) || "auto",
    combine: query.combine || "sum",
    distance: (!isComparison && query.distance) || null,
    rerank: query.rerank || null,
    filter: query.filter,
    k: PAGE_SIZE,
    offset: query.page * PAGE_SIZE,
    blocks: !isComparison,
  };
}
