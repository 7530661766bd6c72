"""The two keyblock models of Shen §3.2, `vsm` and `histogram`, scanned through an inverted index."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import inline, kernel
from keyblock.search.corpus import SegmentColumns
from keyblock.search.index.combining import Probe
from keyblock.search.index.selection import Measure

# A cosine distance below this is the float32 rounding error of an exact 0.
_ZERO_TOLERANCE = np.float32(1e-6)
# Eq. 11 is summed in fixed point, so that equal sums tie whatever their terms. Every denominator up to 16
# divides this unit, and the unit times the maximum block count of an image fits 32 bits.
_FIXED_POINT_UNIT = 2 * 720_720
_COUNT_BITS = 11


class Postings(NamedTuple):
    """Code c has `entries[starts[c] : starts[c + 1]]`. An entry packs a row index and the count of c in that row."""

    starts: Array
    entries: Array

    @property
    def rows(self) -> Array:
        return self.entries >> _COUNT_BITS

    @property
    def counts(self) -> Array:
        return (self.entries % (1 << _COUNT_BITS)).astype(np.float64)


def compute_keyblock_idf(batches: Iterable[Array], size: int) -> Array:
    """Return ln(images / images with the code) for `size` codes, from (images, blocks) batches of codes.

    A code that occurs in no image is counted as occurring in one.
    """
    frequencies, image_count = np.zeros(size, np.int64), 0
    for codes in batches:
        frequencies += _count_images_by_code(np.ascontiguousarray(codes, np.uint16), size)
        image_count += len(codes)
    return np.log(max(image_count, 1) / np.maximum(frequencies, 1)).astype(np.float32)


def create_vsm_measure(idf: Array, probe: Probe) -> Measure:
    """Measure 1 − the cosine of TF-IDF vectors, or 1 if either vector is zero."""
    squared_idf, idf_hash = idf.astype(np.float64) ** 2, hash(idf.tobytes())
    weights = probe.feature * squared_idf
    weights = (weights / (np.sqrt((probe.feature * weights).sum()) or 1)).astype(np.float32)

    def compute_distances(segment: SegmentColumns) -> Array:
        postings = _get_postings(segment, len(idf))
        if "vsm" not in segment.memo or segment.memo["vsm"][0] != idf_hash:
            squares = postings.counts**2 * np.repeat(squared_idf, np.diff(postings.starts))
            norms = np.sqrt(np.bincount(postings.rows, squares))
            segment.memo["vsm"] = idf_hash, (1 / np.where(norms > 0, norms, np.inf)).astype(np.float32)
        return _compute_cosine_distances(*postings, segment.memo["vsm"][1], weights)

    return compute_distances


def create_histogram_measure(idf: Array, probe: Probe) -> Measure:
    """Measure Eq. 11, whose ascending order is the descending order of Eq. 10."""
    query_counts = probe.feature.astype(np.float64)

    def compute_distances(segment: SegmentColumns) -> Array:
        postings = _get_postings(segment, len(idf))
        if "histogram" not in segment.memo:
            counts = postings.counts
            base_sums = np.bincount(postings.rows, np.rint(counts / (1 + counts) * _FIXED_POINT_UNIT))
            segment.memo["histogram"] = base_sums.astype(np.uint32), int(counts.max())
        base_sums, max_count = segment.memo["histogram"]
        return _compute_histogram_distances(*postings, base_sums, max_count, query_counts)

    return compute_distances


def _get_postings(segment: SegmentColumns, size: int) -> Postings:
    postings: Postings | None = segment.memo.get("postings")
    if postings is None:
        codes = np.ascontiguousarray(segment.get_column("codes"), np.uint16)
        if len(codes) > (max_row_count := 1 << (32 - _COUNT_BITS)):
            raise ValueError(f"Postings support {max_row_count} rows per segment, got {len(codes)}")
        starts = np.append(0, np.cumsum(_count_images_by_code(codes, size)))
        postings = segment.memo["postings"] = Postings(starts, _build_entries(codes, starts))
    return postings


@kernel("u2[:,:], i8", boundscheck=True)
def _count_images_by_code(codes: Array, size: int) -> Array:
    frequencies, last_rows = np.zeros(size, np.int64), np.full(size, -1)
    for row in range(len(codes)):
        for code in codes[row]:
            frequencies[code] += last_rows[code] != row
            last_rows[code] = row
    return frequencies


@kernel("u2[:,:], i8[:]")
def _build_entries(codes: Array, starts: Array) -> Array:
    entries, cursors, last_rows = np.zeros(starts[-1], np.uint32), starts - 1, np.full(len(starts), -1)
    for row in range(len(codes)):
        for code in codes[row]:
            cursors[code] += last_rows[code] != row
            last_rows[code] = row
            entries[cursors[code]] = (entries[cursors[code]] + 1) | row << _COUNT_BITS
    return entries


@inline
def _unpack_entry(entry: np.uint32) -> tuple[np.uint32, np.uint32]:
    return np.uint32(entry >> _COUNT_BITS), np.uint32(entry & ((1 << _COUNT_BITS) - 1))


@kernel("i8[:], u4[:], f4[:], f4[:]")
def _compute_cosine_distances(starts: Array, entries: Array, inverse_norms: Array, weights: Array) -> Array:
    values = np.zeros(len(inverse_norms), np.float32)
    for code in np.flatnonzero(weights):
        weight = weights[code]
        for entry in entries[starts[code] : starts[code + 1]]:
            row, count = _unpack_entry(entry)
            values[row] += weight * np.float32(count)
    for index in range(len(values)):
        distance = np.float32(1) - values[index] * inverse_norms[index]
        values[index] = distance if distance > _ZERO_TOLERANCE else np.float32(0)
    return values


@inline
def _compute_term(count: float, query_count: float) -> int:
    """Return one term of Eq. 11 in fixed point."""
    return int(np.rint(abs(count - query_count) / (1.0 + count + query_count) * _FIXED_POINT_UNIT))


@kernel("i8[:], u4[:], u4[:], i8, f8[:]")
def _compute_histogram_distances(
    starts: Array, entries: Array, base_sums: Array, max_count: int, query_counts: Array
) -> Array:
    """Correct `base_sums`, each image's Eq. 11 against an empty query, for the codes of the query."""
    sums, corrections, query_sum = base_sums.copy(), np.empty(max_count + 1, np.int32), 0
    for code in np.flatnonzero(query_counts):
        query_term = _compute_term(0.0, query_counts[code])
        query_sum += query_term
        for index in range(len(corrections)):
            corrections[index] = (
                _compute_term(index, query_counts[code]) - _compute_term(index, 0.0) - query_term
            )
        for entry in entries[starts[code] : starts[code + 1]]:
            row, count = _unpack_entry(entry)
            sums[row] += corrections[count]
    # A corrected sum may be negative, and so wrap around; adding `query_sum` in 32 bits restores it.
    return (sums + np.uint32(query_sum)).astype(np.uint32).astype(np.float32) / np.float32(_FIXED_POINT_UNIT)
