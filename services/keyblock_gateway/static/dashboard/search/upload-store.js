// Uploaded examples, stored in IndexedDB so that a URL can restore a search that has them.

const MAX_UPLOAD_COUNT = 200;
const STORE_NAME = "examples";
const blobsByKey = new Map();

const awaitRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Resolves to undefined if storage is denied or full. An upload then lasts until the tab is closed. */
async function runTransaction(action) {
  try {
    const openRequest = indexedDB.open("keyblock");
    openRequest.onupgradeneeded = () => openRequest.result.createObjectStore(STORE_NAME);
    const database = await awaitRequest(openRequest);
    const store = database.transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME);
    return await action(store).finally(() => database.close());
  } catch {
    return undefined;
  }
}

/** Returns the file's key. Keys start with the time, so the first in the store are the oldest. */
export async function saveUpload(file) {
  const key = Date.now().toString(36) + Math.random().toString(36).slice(2, 6);
  // The content is copied, because a File cannot be read once it has changed on disk.
  const copy = new Blob([await file.arrayBuffer()], { type: file.type });
  blobsByKey.set(key, copy);
  await runTransaction(async (store) => {
    await awaitRequest(store.put(copy, key));
    for (const oldKey of (await awaitRequest(store.getAllKeys())).slice(0, -MAX_UPLOAD_COUNT))
      store.delete(oldKey);
  });
  return key;
}

export async function loadUpload(key) {
  if (!blobsByKey.has(key))
    blobsByKey.set(key, await runTransaction((store) => awaitRequest(store.get(key))));
  return blobsByKey.get(key);
}

export async function readUploadAsBase64(key) {
  const reader = new FileReader();
  reader.readAsDataURL(await loadUpload(key));
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
  });
}
