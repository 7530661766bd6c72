// The codebook as a grid with one representative patch for each keyblock.

import { renderPagedList } from "../components/paged-list.js";
import { renderLazyImage } from "../components/tile.js";
import { buildApiUrl, getCollectionPath, getJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";

export const getPatchUrl = (collection, code) =>
  buildApiUrl(getCollectionPath(collection, `/keyblocks/${code}/patch`));

export function renderPatchGrid(collection, signal) {
  let maxBlockCount;
  const renderPatch = ({ code, blocks }) =>
    h(
      "li",
      { title: `Keyblock ${code} stands for ${formatCount(blocks, "block")}` },
      h("div.frame", blocks && renderLazyImage(getPatchUrl(collection, code))),
      h("span.gauge", { style: { "--share": blocks / maxBlockCount } }),
      h("div.caption", h("span", `#${code}`), h("b", formatNumber(blocks))),
    );
  return renderPagedList(h("ol.patches", { "aria-label": "Keyblocks" }), async (cursor) => {
    const page = await getJson(getCollectionPath(collection, "/keyblocks"), { cursor, limit: 240 }, signal);
    maxBlockCount ??= page.keyblocks[0]?.blocks;
    return { items: page.keyblocks.map(renderPatch), cursor: page.next_cursor };
  });
}
