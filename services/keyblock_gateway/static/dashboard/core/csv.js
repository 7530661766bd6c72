// CSV downloads that a spreadsheet opens as UTF-8 and never evaluates as formulas.

import { h } from "./dom.js";

function formatCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

export function saveCsv(filename, rows) {
  const lines = rows.map((row) => `${row.map(formatCell).join(",")}\r\n`);
  const objectUrl = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  h("a", { href: objectUrl, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(objectUrl), 60_000);
}
