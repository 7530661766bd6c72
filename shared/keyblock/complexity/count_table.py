"""Sparse counts of 64-bit keys, in plain arrays that can be stored and memory-mapped."""

from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.kernels import kernel

# Multiplication by an odd number distributes keys evenly over the high bits, and is invertible.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INVERSE_MULTIPLIER = np.uint64(pow(int(_HASH_MULTIPLIER), -1, 1 << 64))
_SENTINEL = np.uint64((1 << 64) - 1)
_MIN_MERGE_SIZE = 1 << 20
_STORED_SUFFIXES = ("spread_keys", "counts", "starts")


@dataclass(frozen=True)
class CountTable:
    """The number of occurrences of each key. The arrays do not depend on the order of insertion."""

    hashes: Array
    """The ascending uint64 hashes of the keys, then `_SENTINEL`, so that a search needs no bounds check."""
    counts: Array
    """The uint32 count of each hash."""
    bucket_offsets: Array
    """The uint32 index of the first hash with each value of the high bits. The length is a power of two."""

    @classmethod
    def from_keys(cls, keys: Array, counts: Array) -> CountTable:
        """Sum the `counts` of equal `keys`."""
        hashes, inverse = np.unique(keys * _HASH_MULTIPLIER, return_inverse=True)
        return _build_table(np.append(hashes, _SENTINEL), np.bincount(inverse, counts, len(hashes) + 1))

    @classmethod
    def from_arrays(cls, arrays: Columns, name: str) -> CountTable:
        return cls(*(np.asarray(arrays[f"{name}_{suffix}"]) for suffix in _STORED_SUFFIXES))

    def to_arrays(self, name: str) -> dict[str, Array]:
        arrays = self.hashes, self.counts, self.bucket_offsets
        return {f"{name}_{suffix}": array for suffix, array in zip(_STORED_SUFFIXES, arrays, strict=True)}

    def items(self) -> tuple[Array, Array]:
        """Return the distinct keys and their counts."""
        return self.hashes[:-1] * _INVERSE_MULTIPLIER, self.counts[:-1]

    def __len__(self) -> int:
        return len(self.counts) - 1

    def __getitem__(self, keys: Array) -> Array:
        """Return the float64 count of each of the uint64 `keys`, which is 0 for an absent key."""
        return _look_up_counts(keys.ravel(), self.hashes, self.counts, self.bucket_offsets).reshape(
            keys.shape
        )


class CountTableBuilder:
    """Counts keys batch by batch, in memory proportional to the number of distinct keys."""

    def __init__(self) -> None:
        self._hashes = np.array([_SENTINEL])
        self._counts = np.zeros(1, np.uint32)
        self._pending: list[Array] = []
        self._pending_count = 0

    def add(self, keys: Array) -> None:
        self._pending.append(keys.ravel() * _HASH_MULTIPLIER)
        self._pending_count += keys.size
        # A merge rewrites the table, so it waits for a fraction of the table's size to keep the total linear.
        if self._pending_count >= max(_MIN_MERGE_SIZE, len(self._counts) // 4):
            self._merge_pending()

    def build_table(self) -> CountTable:
        if self._pending:
            self._merge_pending()
        return _build_table(self._hashes, self._counts)

    def _merge_pending(self) -> None:
        added = np.concatenate(self._pending)
        self._pending, self._pending_count = [], 0
        added.sort()
        self._hashes, self._counts = _merge_sorted(self._hashes, self._counts, added)


def _build_table(hashes: Array, counts: Array) -> CountTable:
    bit_count = max(1, (len(counts) - 1).bit_length() - 1)
    offsets = hashes.searchsorted(np.arange(1 << bit_count, dtype=np.uint64) << np.uint64(64 - bit_count))
    return CountTable(hashes, counts.astype(np.uint32, copy=False), offsets.astype(np.uint32))


@kernel("u8[:], u4[:], u8[:]")
def _merge_sorted(hashes: Array, counts: Array, added: Array) -> tuple[Array, Array]:
    """Return `hashes` and `counts` with one more occurrence for each of the ascending `added` hashes."""
    merged_hashes = np.empty(len(hashes) + len(added), np.uint64)
    merged_counts = np.empty(len(merged_hashes), np.uint32)
    old_index = added_index = size = 0
    while old_index < len(hashes):
        value = min(hashes[old_index], added[added_index]) if added_index < len(added) else hashes[old_index]
        is_known = hashes[old_index] == value
        count = counts[old_index] * is_known
        old_index += is_known
        while added_index < len(added) and added[added_index] == value:
            count += 1
            added_index += 1
        merged_hashes[size], merged_counts[size] = value, count
        size += 1
    return merged_hashes[:size], merged_counts[:size]


@kernel("u8[:], u8[:], u4[:], u4[:]")
def _look_up_counts(keys: Array, hashes: Array, counts: Array, bucket_offsets: Array) -> Array:
    shift = np.uint64(64 - round(np.log2(len(bucket_offsets))))
    indices = np.empty(len(keys), np.uint32)
    result = np.empty(len(keys))
    # Short loops with few branches let the processor overlap many cache misses.
    for i in range(len(keys)):
        indices[i] = bucket_offsets[keys[i] * _HASH_MULTIPLIER >> shift]
    for i in range(len(keys)):
        key, index = keys[i] * _HASH_MULTIPLIER, np.uint64(indices[i])
        for _ in range(3):
            index += np.uint64(hashes[index] < key)
        indices[i] = index
    for i in range(len(keys)):
        key, index = keys[i] * _HASH_MULTIPLIER, np.uint64(indices[i])
        while hashes[index] < key:
            index += np.uint64(1)
        result[i] = counts[index] * (hashes[index] == key)
    return result


@kernel("u8[:,:], f8[:,:]")
def sum_weights_by_key(keys: Array, weights: Array) -> Array:
    """Return, for each key, the sum of the weights of the equal keys in its row."""
    row_count, width = keys.shape
    bit_count = int(np.log2(width + 1)) + 5
    shift, mask = np.uint64(64 - bit_count), np.uint64((1 << bit_count) - 1)
    slot_keys, sums = np.full(1 << bit_count, _SENTINEL), np.zeros(1 << bit_count)
    slots, totals = np.empty(width, np.uint64), np.empty((row_count, width))
    for row in range(row_count):
        for i in range(width):
            key = keys[row, i]
            slot = key * _HASH_MULTIPLIER >> shift
            while min(slot_keys[slot] ^ key, ~slot_keys[slot]) != 0:  # Another key occupies the slot.
                slot = (slot + np.uint64(1)) & mask
            slot_keys[slot], slots[i] = key, slot
            sums[slot] += weights[row, i]
        for i in range(width):
            totals[row, i] = sums[slots[i]]
        for slot in slots:
            slot_keys[slot], sums[slot] = _SENTINEL, 0
    return totals
