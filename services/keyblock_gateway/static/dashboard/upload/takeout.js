// Capture times from Google Takeout's JSON sidecars. A sidecar may be uploaded in another part than its image,
// so the browser reads it. The naming rules are those of keyblock/imaging/takeout.py.

const MAX_SIDECAR_BYTES = 64 << 10;
const MAX_STEM_LENGTH = 46;
const IMAGE_NAME = /^(.*\/)?(.*?)(\(\d+\))?(\.[^./]*)?$/s;
const EDITED_SUFFIX =
  /-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|измененный|編集済み)$/;

function listSidecarNames(imageName) {
  const [, directory = "", stem, counter = "", extension = ""] = imageName.match(IMAGE_NAME);
  const variants = [
    [stem + counter, ""],
    [stem, counter],
    [stem.replace(EDITED_SUFFIX, ""), counter],
  ];
  return variants.flatMap(([variant, trailingCounter]) =>
    [".supplemental-metadata", ""].map((suffix) => {
      const truncated = [...(variant + extension + suffix)].slice(0, MAX_STEM_LENGTH).join("");
      return `${directory}${truncated}${trailingCounter}.json`;
    }),
  );
}

/** Adds to each entry the files that could be its sidecar, without reading them. */
export function attachSidecars(entries) {
  const candidates = entries.filter(
    ({ name, file }) => name.endsWith(".json") && file?.size <= MAX_SIDECAR_BYTES,
  );
  if (!candidates.length) return entries;
  const filesByName = new Map(candidates.map(({ name, file }) => [name, file]));
  return entries.map((entry) => ({
    ...entry,
    sidecars: listSidecarNames(entry.name).flatMap((name) => filesByName.get(name) ?? []),
  }));
}

/** Returns `YYYY-MM-DDTHH:MM:SS` in UTC, or null if no sidecar has a valid `photoTakenTime`. */
export async function readSidecarTime({ sidecars = [] }) {
  for (const sidecar of sidecars) {
    try {
      const time = new Date(1000 * JSON.parse(await sidecar.text()).photoTakenTime.timestamp);
      if (time.getTime() && /^(?!0000)\d{4}-/.test(time.toISOString()))
        return time.toISOString().slice(0, 19);
    } catch {
      // The file is unreadable, or is some other JSON file.
    }
  }
  return null;
}
