// Routing by URL hashes of the form #/collection/page?query.

import { buildQueryString } from "./api.js";

export const buildPageLink = (collection, page, fields = {}) =>
  `#/${collection}/${page}${buildQueryString(fields)}`;

const lastHashByPage = new Map();
const stripQuery = (hash) => hash.split("?")[0];

/** Records the current hash, so that a page's search or filter is restored after a visit to another page. */
export const recordVisit = () => lastHashByPage.set(stripQuery(location.hash), location.hash);

export const getLastVisitedHash = (hash) => lastHashByPage.get(hash) ?? hash;

export function parseCurrentRoute() {
  const [path, ...query] = location.hash.slice(2).split("?");
  const [collection, page] = path.split("/");
  return { collection, page: page || "images", fields: new URLSearchParams(query.join("?")) };
}

/** Adds a history entry for a page's own state change, without rendering the page again. */
export function pushHistory(hash) {
  if (hash !== location.hash) history.pushState(null, "", hash);
  recordVisit();
}

export const reloadPage = () => dispatchEvent(new Event("reload-page"));

export function navigate(hash) {
  if (hash === location.hash) reloadPage();
  else location.hash = hash;
}
