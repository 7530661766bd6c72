"""Finding the ingest steps whose files may compete with other files for an image name.

Collision renaming appends hash digits, so `a.jpg` is an *ancestor* of `a-1f0c9e2d.jpg`. Two names conflict if they
are equal or one is an ancestor of the other. Siblings, such as `scan-00000001.jpg` and `scan-00000002.jpg`, do not.
"""

import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from cachetools import LRUCache, cached

from keyblock import limits
from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.errors import Damaged
from keyblock.jobs.chunks import list_chunk
from keyblock.jobs.step_types import IngestStep

_HASH_SUFFIX = re.compile(r"-[0-9a-f]{8}(?=(?:\.[^./]{0,7})?\Z)")
_COMPARED_BYTES = limits.NAME_BYTES - 64
"""Collision renaming truncates a name near the length limit, so only a name's start is compared."""


class ConflictFilter:
    """Tests names and steps for a conflict with any of the given names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys: set[int] = set()
        for name in names:
            key, *ancestor_keys = _compute_keys(name)
            self._keys.update((key, ~key), (~ancestor_key for ancestor_key in ancestor_keys))

    def matches_name(self, name: str) -> bool:
        return not self._keys.isdisjoint(_compute_keys(name))

    def match_steps(self, collection: CollectionHandle, steps: Sequence[IngestStep]) -> list[int]:
        """Return the indices of the `steps` whose chunks have a conflicting name."""
        if not (steps and self._keys):
            return []
        step_keys = [_get_step_keys(collection, step) for step in steps]
        step_indices = np.repeat(np.arange(len(steps)), [len(keys) for keys in step_keys])
        is_match = np.isin(np.concatenate(step_keys), np.fromiter(self._keys, np.int64))
        return list(np.unique(step_indices[is_match]).tolist())


def list_ancestors(name: str) -> list[str]:
    """Return the names from which collision renaming could have made `name`, the nearest first."""
    ancestors = []
    while (parent := _HASH_SUFFIX.sub("", name)) != name:
        ancestors.append(name := parent)
    return ancestors


def _get_step_keys(collection: CollectionHandle, step: IngestStep) -> Array:
    with suppress(Damaged):  # A damaged chunk can never be indexed, so it must not block other writes.
        return _read_step_keys(collection, step)
    return np.empty(0, np.int64)


@cached(LRUCache(32_768), key=lambda collection, step: step.pack_key, lock=threading.Lock())
def _read_step_keys(collection: CollectionHandle, step: IngestStep) -> Array:
    return np.array(
        [key for name, _ in list_chunk(collection, step) for key in _compute_keys(name)], np.int64
    )


def _compute_keys(name: str) -> list[int]:
    """Return the hash of `name` and the complement of each ancestor's hash. They are valid in this process only."""
    key, *ancestor_keys = (hash(each.encode()[:_COMPARED_BYTES]) for each in (name, *list_ancestors(name)))
    return [key, *(~ancestor_key for ancestor_key in ancestor_keys)]
