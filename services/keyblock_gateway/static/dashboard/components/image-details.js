// The dialog that shows one image with its metadata and fields.

import { buildApiUrl, getCollectionPath, getJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatBytes, formatComplexity, formatPercentile, getBaseName } from "../core/format.js";
import { canWrite } from "../core/session.js";
import { buildSearchLink } from "../search/query.js";
import { renderButton, renderLinkButton } from "./controls.js";
import { openDialog } from "./dialog.js";
import { confirmRemoval } from "./selection.js";
import { loadInto } from "./states.js";
import { getThumbnailUrl } from "./tile.js";

const BROWSER_FORMATS = ["jpeg", "png", "webp", "gif", "avif"];
const MAX_ORIGINAL_BYTES = 25e6;

function renderProperties(image) {
  const rows = [
    ["Name", image.name],
    ["Size", `${image.width} × ${image.height} px`],
    ["File", `${image.format.toUpperCase()}, ${formatBytes(image.bytes)}`],
    ["Taken", image.taken?.replace("T", " ")],
    ["Camera", image.camera],
    ["Complexity", image.complexity ? formatComplexity(image.complexity) : image.complexity_reason],
    ["Standing", image.percentile != null && formatPercentile(image.percentile)],
    // The Taken row already shows the date in a `taken` field.
    ...Object.entries(image.fields).filter(
      ([name, value]) => !/^taken$/i.test(name) || value !== image.taken,
    ),
  ];
  const presentRows = rows.filter(([, value]) => value);
  return h(
    "dl.properties",
    presentRows.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/** `confirmDeletion` prompts the user, deletes the image, and resolves to whether the user confirmed. */
export function showDetails(collection, name, onRemoved, confirmDeletion = confirmRemoval) {
  const body = h("div");
  const dialog = openDialog(getBaseName(name), body, "wide");
  const originalUrl = buildApiUrl(getCollectionPath(collection, "/original"), { name });
  const deleteImage = async () => {
    if (!(await confirmDeletion(collection, [name]))) return;
    dialog.close();
    onRemoved([name]);
  };
  loadInto(body, async () => {
    const image = await getJson(getCollectionPath(collection, "/image"), { name });
    const canShowOriginal = BROWSER_FORMATS.includes(image.format) && image.bytes < MAX_ORIGINAL_BYTES;
    const actions = h(
      "div.row",
      renderLinkButton("Find similar", buildSearchLink(collection, [name]), {
        variant: "primary",
        iconName: "search",
      }),
      renderLinkButton("Download", originalUrl, { download: getBaseName(name) }),
      canWrite() && renderButton("Delete", deleteImage),
    );
    const imageElement = h("img", {
      alt: name,
      src: canShowOriginal ? originalUrl : getThumbnailUrl(collection, name, 480),
    });
    return h("div.details", imageElement, h("div.stack", renderProperties(image), actions));
  });
}
