// Splitting entries into upload parts, and omitting the files that need not be sent.

import { getJobPath, sendRequest } from "../core/api.js";

const MAX_PART_FILE_COUNT = 128;
const MAX_PART_BYTES = 32 << 20;
const MAX_HASHED_BYTES = 64 << 20;
const UNREADABLE_REASON =
  "the browser could not read it; check that it still exists and that you may open it";

export function splitIntoParts(entries) {
  const parts = [];
  for (const entry of entries) {
    const [lastPart, size] = [parts.at(-1), entry.file?.size ?? 0];
    if (
      !lastPart ||
      lastPart.entries.length === MAX_PART_FILE_COUNT ||
      lastPart.bytes + size > MAX_PART_BYTES
    ) {
      parts.push({ label: String(parts.length), entries: [], bytes: 0, sent: 0 });
    }
    parts.at(-1).entries.push(entry);
    parts.at(-1).bytes += size;
  }
  return parts;
}

/** Resolves to null for a large file or an insecure origin: `crypto.subtle` needs HTTPS or localhost. */
async function computeSha256(file) {
  const canHash = crypto.subtle && file.size <= MAX_HASHED_BYTES;
  const content = await (canHash ? file : file.slice(0, 1)).arrayBuffer();
  if (!canHash) return null;
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Resolves to the entries to send, the number of unchanged files, and the problems of the rejected files. */
export async function classifyEntries(entries, jobId, signal) {
  const [readable, rejected] = [[], []];
  for (const entry of entries) {
    const { name, file } = entry;
    const rejectEntry = (status, reason) =>
      rejected.push({ name: name.replace(/^\.\//, ""), status, reason });
    if (/^(video|audio)\//.test(file?.type)) rejectEntry("skipped", "not an image");
    else
      await computeSha256(file).then(
        (sha256) => readable.push({ ...entry, sha256 }),
        () => rejectEntry("failed", UNREADABLE_REASON),
      );
  }
  const hashed = readable.filter((entry) => entry.sha256);
  const files = hashed.map(({ name, sha256 }) => ({ name, sha256 }));
  const { unchanged } = files.length
    ? await sendRequest("POST", getJobPath(jobId, "/check"), { files }, signal)
    : {};
  const unchangedEntries = new Set(hashed.filter((_, index) => unchanged[index]));
  return {
    entriesToSend: readable.filter((entry) => !unchangedEntries.has(entry)),
    unchanged: unchangedEntries.size,
    rejected,
  };
}
