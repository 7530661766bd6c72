"""Manifest history: an immutable copy of each committed manifest, under `history/NAME/REVISION`.

Revisions increase across the incarnations of a name, so the latest copy also records a deletion.
"""

import math
import re
from contextlib import suppress

from keyblock.errors import StorageFull
from keyblock.storage.store import ObjectInfo, Store

HISTORY_PREFIX = "history/"


def list_history(store: Store, name: str) -> list[ObjectInfo]:
    """Return the copies of the manifest of `name`, latest first, without the partial files of killed writers."""
    copies = (info for info in store.list(f"{HISTORY_PREFIX}{name}/") if re.search("/[0-9]+$", info.key))
    return sorted(copies, key=lambda info: info.key, reverse=True)


def get_next_revision(store: Store, name: str) -> int:
    return next((int(info.key.rpartition("/")[2]) + 1 for info in list_history(store, name)), 0)


def write_history(store: Store, name: str, revision: int, data: bytes) -> None:
    """Store a copy of a committed manifest. A full store must still let a job fail or a collection be deleted."""
    key = f"{HISTORY_PREFIX}{name}/{revision:012}"
    try:
        store.put(key, data)
    except StorageFull:
        # A recovery would trust a stale copy, whereas without copies it salvages the current objects.
        store.delete([info.key for info in list_history(store, name) if info.key < key])
        with suppress(StorageFull):
            store.put(key, data)


def prune_history(store: Store, name: str, written_before: float = math.inf) -> None:
    """Delete the copies that are older than the Unix time `written_before`, except the latest."""
    latest_key = next((info.key for info in list_history(store, name)), "")
    listing = store.list(f"{HISTORY_PREFIX}{name}/")
    store.delete(
        [info.key for info in listing if info.key < latest_key and info.modified_at < written_before]
    )
    store.delete_old_versions(f"{HISTORY_PREFIX}{name}/")
