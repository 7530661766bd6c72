// Requests to /api/v1.

const UNREACHABLE_MESSAGE = "The server does not answer. Check that it is running, then try again.";

export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export const getCollectionPath = (name, suffix = "") => `/collections/${encodeURIComponent(name)}${suffix}`;
export const getJobPath = (id, suffix = "") => `/jobs/${encodeURIComponent(id)}${suffix}`;

/** An array value repeats its key, and an empty value is omitted. */
export function buildQueryString(fields) {
  const pairs = Object.entries(fields).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

export const buildApiUrl = (path, fields = {}) => `/api/v1${path}${buildQueryString(fields)}`;

export const getJson = (path, fields, signal) => fetchJson(buildApiUrl(path, fields), { signal });

export function sendRequest(method, path, fields = {}, signal) {
  if (method === "DELETE") return fetchJson(buildApiUrl(path, fields), { method, signal });
  const headers = { "Content-Type": "application/json" };
  return fetchJson(buildApiUrl(path), { method, headers, body: JSON.stringify(fields), signal });
}

export function sendFile(method, path, file) {
  const headers = { "Content-Type": "application/octet-stream" };
  return fetchJson(buildApiUrl(path), { method, headers, body: file });
}

/** Post `{ name, file }` entries as a form. Unlike fetch, XMLHttpRequest reports upload progress. */
export function sendForm(path, fields, entries, { signal, onProgress } = {}) {
  const form = new FormData();
  form.append("request", JSON.stringify(fields));
  for (const { name, file } of entries) form.append("file", file, name);
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const xhr = new XMLHttpRequest();
    const abortRequest = () => xhr.abort();
    signal?.addEventListener("abort", abortRequest);
    xhr.responseType = "json";
    xhr.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    xhr.onloadend = () => {
      signal?.removeEventListener("abort", abortRequest);
      if (signal?.aborted) reject(signal.reason);
      else if (xhr.status && xhr.status < 400) resolve(xhr.response);
      else reject(buildApiError(xhr.status, xhr.response));
    };
    xhr.open("POST", buildApiUrl(path));
    xhr.send(form);
  });
}

/** Resolves to the items under `key` from every page of a paginated route. */
export async function getAllPages(path, key, fields, signal) {
  const items = [];
  let cursor = null;
  do {
    const page = await getJson(path, { ...fields, cursor, limit: 1000 }, signal);
    items.push(...page[key]);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const body = await response?.json().catch(() => null);
  options.signal?.throwIfAborted();
  if (!response?.ok) throw buildApiError(response?.status ?? 0, body);
  return body;
}

function buildApiError(status, body) {
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  const message = status ? `The server answered with status ${status}.` : UNREACHABLE_MESSAGE;
  return new ApiError(status, body?.error?.code ?? "no_reply", body?.error?.message ?? message);
}
