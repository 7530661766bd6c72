"""The n-block counts N(s) of Shen §2.3, over the distinct code strings of a collection."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.complexity.count_table import CountTable, CountTableBuilder
from keyblock.complexity.near_copies import NearCopyIndex
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.kernels import kernel

_CODE_BITS = np.uint64(16)
_LENGTHS = {"uni": 1, "bi": 2, "tri": 3}


@dataclass(frozen=True)
class ComplexityVariant:
    """The options that select a complexity measure."""

    nblock: NBlock = "bi"
    order: Order = "raster"
    smoothing: Smoothing = "paper"

    @property
    def lengths(self) -> range:
        return range(1, _LENGTHS[self.nblock] + 1)


@dataclass(frozen=True)
class NBlockCounts:
    """The statistics of a collection from which complexity is computed."""

    size: int
    """The number of keyblocks, |C|."""
    grid: int
    variant: ComplexityVariant
    tables: dict[str, CountTable]
    """`strings` has the hashes of the counted code strings, and `nblocks1` to `nblocks3` have N(s) by length.

    For Witten–Bell smoothing, `followedN` and `followersN` count the n-blocks of length N, and the distinct
    ones, that begin with each history.
    """
    near_copy_index: NearCopyIndex | None = None
    """Without this index, scoring leaves out only an equal code string."""

    @classmethod
    def from_arrays(cls, arrays: Columns, grid: int, variant: ComplexityVariant) -> NBlockCounts:
        """Wrap stored arrays without reading them."""
        kinds = ["nblocks"] if variant.smoothing == "paper" else ["nblocks", "followed", "followers"]
        names = ["strings", *(f"{kind}{length}" for kind in kinds for length in variant.lengths)]
        tables = {name: CountTable.from_arrays(arrays, name) for name in names}
        return cls(int(arrays["size"][0]), grid, variant, tables, NearCopyIndex.from_arrays(arrays))

    def to_arrays(self) -> dict[str, Array]:
        """Return the counts as named arrays for storage."""
        arrays: dict[str, Array] = {"size": np.array([self.size], np.int64)}
        for name, table in self.tables.items():
            arrays |= table.to_arrays(name)
        return arrays | (self.near_copy_index.to_arrays() if self.near_copy_index else {})

    @property
    def string_count(self) -> int:
        """The number of distinct code strings that are counted."""
        return len(self.tables["strings"])

    def contains_strings(self, strings: Array) -> Array:
        """Return whether each of the (n, blocks) code strings is counted."""
        return self.tables["strings"][_hash_strings(strings)] > 0


def count_nblocks(batches: Iterable[Array], size: int, grid: int, variant: ComplexityVariant) -> NBlockCounts:
    """Count the n-blocks in batches of (n, grid²) raster codes. Equal images count once."""
    builders = {length: CountTableBuilder() for length in variant.lengths}
    seen_hashes = np.empty(0, np.uint64)
    for codes in batches:
        strings = build_code_strings(codes, grid, variant.order)
        hashes, rows = np.unique(_hash_strings(strings), return_index=True)
        indices = np.searchsorted(seen_hashes, hashes)
        is_new = indices == np.searchsorted(seen_hashes, hashes, side="right")
        seen_hashes = np.insert(seen_hashes, indices[is_new], hashes[is_new])
        for length, builder in builders.items():
            builder.add(pack_nblocks(strings[rows[is_new]], length))
    tables = {"strings": CountTable.from_keys(seen_hashes, np.ones(len(seen_hashes)))}
    for length, builder in builders.items():
        table = tables[f"nblocks{length}"] = builder.build_table()
        if variant.smoothing == "witten-bell":
            keys, occurrences = table.items()
            tables[f"followed{length}"] = CountTable.from_keys(drop_last_code(keys), occurrences)
            tables[f"followers{length}"] = CountTable.from_keys(drop_last_code(keys), np.ones(len(keys)))
    return NBlockCounts(size, grid, variant, tables)


def index_near_copies(counts: NBlockCounts, batches: Iterable[Array]) -> NBlockCounts:
    """Return `counts` with an index of those code strings in batches of raster codes that it has counted."""
    string_batches = (build_code_strings(codes, counts.grid, counts.variant.order) for codes in batches)
    strings = np.concatenate([batch[counts.contains_strings(batch)] for batch in string_batches])
    # Rows are sorted by hash, so the index does not depend on the order of the batches.
    distinct_rows = np.unique(_hash_strings(strings), return_index=True)[1]
    return replace(counts, near_copy_index=NearCopyIndex.from_strings(strings[distinct_rows], counts.size))


@functools.cache
def get_scan_order(grid: int, order: Order) -> Array:
    """Return the raster positions of the blocks in reading order.

    >>> get_scan_order(3, "zigzag").tolist()
    [0, 1, 3, 6, 4, 2, 5, 7, 8]
    """
    if order == "raster":
        return np.arange(grid * grid)
    row, column = np.indices((grid, grid)).reshape(2, -1)
    diagonal = row + column
    return np.lexsort((np.where(diagonal % 2, row, column), diagonal))


def build_code_strings(codes: Array, grid: int, order: Order) -> Array:
    """Convert (n, grid²) raster codes to uint16 code strings in reading order."""
    return np.ascontiguousarray(codes.take(get_scan_order(grid, order), axis=1), np.uint16)


@kernel("u2[:,:], i8")
def pack_nblocks(strings: Array, length: int) -> Array:
    """Return the (n, blocks − length + 1) n-blocks of code strings, each packed into a uint64."""
    keys = np.zeros((len(strings), strings.shape[1] - length + 1), np.uint64)
    for row in range(len(strings)):
        for offset in range(length):
            codes = strings[row, offset:]
            for i in range(keys.shape[1]):
                keys[row, i] = keys[row, i] << _CODE_BITS | np.uint64(codes[i])
    return keys


def drop_last_code(keys: Array) -> Array:
    """Return the history of each packed n-block."""
    return keys >> _CODE_BITS


@kernel("u2[:,:]")
def _hash_strings(strings: Array) -> Array:
    """Return a 64-bit hash of each row. Stored counts hold these, so the formula is part of the format."""
    hashes = np.empty(len(strings), np.uint64)
    for row in range(len(strings)):
        state = np.uint64(0x243F6A8885A308D3)
        for code in strings[row]:
            state = (state ^ np.uint64(code)) * np.uint64(0xBF58476D1CE4E5B9)
            state ^= state >> np.uint64(31)
        hashes[row] = state
    return hashes
