// Dropped or picked files as `{ name, file }` entries, named as `keyblock add` would name them.

const getStem = ({ name }) => name.replace(/\.[^./]*$/, "");

/** Puts "a.jpg" before "a - Copy.jpg", so that it is the one that "Skip duplicates" keeps. */
function compareStems(first, second) {
  const [a, b] = [getStem(first), getStem(second)];
  return a < b ? -1 : Number(a > b);
}

/** Names are relative to a single root directory. Several roots keep their names, to avoid collisions. */
function normalizeEntries(entries, keepDirectoryName) {
  entries.sort(compareStems);
  const rootNames = new Set(entries.map(({ name }) => name.split("/")[0]));
  if (keepDirectoryName || rootNames.size > 1) return entries;
  // The "./" tells the server that an archive was in a directory, so that its name becomes a path prefix.
  return entries.map((entry) => ({ ...entry, name: entry.name.replace(/^[^/]*\//, "./") }));
}

export function convertFilesToEntries(files, keepDirectoryName) {
  return normalizeEntries(
    files.map((file) => ({ name: file.webkitRelativePath || file.name, file })),
    keepDirectoryName,
  );
}

/** Appends the files below `entry` to `entries`. An unreadable entry has `file: null`. */
async function collectEntries(entry, entries) {
  const name = entry.fullPath.slice(1);
  try {
    if (entry.isFile) return entries.push({ name, file: await new Promise(entry.file.bind(entry)) });
    const reader = entry.createReader();
    // The reader returns a directory's entries in batches, and an empty batch at the end.
    for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length;) {
      await Promise.all(batch.map((child) => collectEntries(child, entries)));
    }
  } catch {
    entries.push({ name, file: null });
  }
}

export async function readDroppedEntries(transfer, keepDirectoryName) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const roots = items.map((item) => item.webkitGetAsEntry());
  if (roots.includes(null)) return convertFilesToEntries([...transfer.files], keepDirectoryName);
  const entries = [];
  for (const root of roots) await collectEntries(root, entries);
  return normalizeEntries(entries, keepDirectoryName);
}
