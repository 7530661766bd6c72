// Formatting of numbers, sizes and times.

export const formatNumber = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });

export const formatCount = (value, singular, plural = `${singular}s`) =>
  `${formatNumber(value)} ${value === 1 ? singular : plural}`;

export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

/** Formats `value` with at most three significant digits. */
export const formatComplexity = (value) => formatNumber(Number(value.toPrecision(3)), value < 10 ? 1 : 0);

export const getBaseName = (name) => name.slice(name.lastIndexOf("/") + 1);

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function formatPercentile(percentile) {
  const percentage = Math.min(99, Math.round(Math.max(percentile, 100 - percentile)));
  return `${percentile < 50 ? "Simpler" : "More complex"} than ${percentage}% of the collection`;
}

export function formatBytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${formatNumber(size / 1000 ** power, power > 1 ? 1 : 0)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${formatNumber(seconds / 60)} min` : `${formatNumber(seconds / 3600, 1)} h`;
}

export const formatTimestamp = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
