"""The nearest neighbors of every fingerprint key, found with Faiss."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import load_faiss

NEIGHBOR_COUNT = 16
MAX_SCAN_COUNT = 32_768
"""The most keys that one key is compared with. It bounds the time even if all keys fall in one inverted list."""

_PROBE_COUNT = 32
_TRAINING_KEYS_PER_LIST = 40
_BATCH_SIZE = 4096


def find_nearest_keys(keys: Array, max_distance: int, progress: Callable[[float], None]) -> Array:
    """Return the rows of the nearest other int8 keys, within the squared distance `max_distance` of each key.

    The result is (keys, NEIGHBOR_COUNT) int32, nearest first and padded with −1. It is exact for up to
    `MAX_SCAN_COUNT` keys.
    """
    index = _build_index(keys)
    for start in range(0, len(keys), _BATCH_SIZE):
        index.add(keys[start : start + _BATCH_SIZE].astype(np.float32))
    neighbors = np.empty((len(keys), NEIGHBOR_COUNT), np.int32)
    for start in range(0, len(keys), _BATCH_SIZE):
        stop = min(start + _BATCH_SIZE, len(keys))
        distances, rows = index.search(keys[start:stop].astype(np.float32), NEIGHBOR_COUNT + 1)
        rows[distances > max_distance] = -1
        self_last = np.argsort(rows == np.arange(start, stop)[:, None], axis=1, kind="stable")
        neighbors[start:stop] = np.take_along_axis(rows, self_last[:, :NEIGHBOR_COUNT], axis=1)
        progress(stop / len(keys))
    return neighbors


def _build_index(keys: Array) -> Any:
    """Return an empty index that is trained for `keys`."""
    faiss = load_faiss()
    if len(keys) <= MAX_SCAN_COUNT:
        return faiss.IndexFlatL2(keys.shape[1])
    list_count = min(2 * math.isqrt(len(keys)), len(keys) // _TRAINING_KEYS_PER_LIST)
    index = faiss.index_factory(keys.shape[1], f"IVF{list_count},Flat")
    index.nprobe, index.max_codes = _PROBE_COUNT, MAX_SCAN_COUNT
    rows = np.random.default_rng(0).permutation(len(keys))[: _TRAINING_KEYS_PER_LIST * list_count]
    index.train(keys[rows].astype(np.float32))
    return index
