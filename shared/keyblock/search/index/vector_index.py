"""Exact nearest-neighbor search over dense vectors: a Faiss scan, then exact rescoring of a shortlist.

By the triangle inequality, the distance between two vectors differs from that between their 8-bit codes by
at most the two quantization errors. The scan thus gives each row a lower bound, and only the rows whose bound
is within the k-th exact distance are rescored.
"""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel, load_faiss
from keyblock.search.corpus import Corpus, Ranking, SegmentColumns
from keyblock.search.index.combining import Probe, ScanQuery
from keyblock.search.index.selection import (
    Measure,
    bound_kth_smallest,
    locate_matches,
    scan_corpus,
    sort_matches,
)
from keyblock.search.index.vectors import ZERO_CODE, quantize_vectors
from keyblock.search.options import Distance

MIN_ROWS_PER_MATCH = 3
"""With no more allowed rows than this per requested match, all are rescored, and Faiss is not imported."""

# Bounds are widened by this fraction, which exceeds the rounding error of float32 arithmetic.
_MARGIN = 2e-5
_RESCORING_CHUNK_SIZE = 4096
_FIXED_POINT_UNIT = 2.0**24


@dataclass(frozen=True)
class VectorIndex:
    """One vector column of a corpus. Faiss reads the memory-mapped arrays in place.

    With `has_stored_codes`, the column comes from `build_vector_columns`. Otherwise it is float32, and each
    process quantizes it on first use.
    """

    corpus: Corpus
    column: str
    distance: Distance = "euclidean"
    has_stored_codes: bool = True

    def search(self, queries: Sequence[ScanQuery]) -> list[Ranking]:
        """Return each query's k nearest allowed rows, with their exact distances."""
        dimensions = {len(probe.feature) for query in queries for probe in query.probes}
        dimensions |= {segment.get_column(self.column).shape[1] for segment in self.corpus.segments}
        if len(dimensions) > 1:
            raise ValueError(f"The vectors of {self.column} have different dimensions: {sorted(dimensions)}")
        create_measure = self._create_l1_bound if self.distance == "manhattan" else self._create_sq8_bound
        if all(self.corpus.allowed_count <= MIN_ROWS_PER_MATCH * query.k for query in queries):
            create_measure = self._create_zero_bound
        bounds = scan_corpus(self.corpus, queries, create_measure)
        return list(map(self._rank_shortlist, queries, bounds, strict=True))

    def compute_sum(self) -> Array:
        """Sum the codes of all unit vectors, in fixed point so that the division into segments has no effect."""
        key = f"{self.column} sum"
        for segment in self.corpus.segments:
            if key not in segment.memo:
                codes, stats = self._get_codes(segment)
                scales = np.floor(stats[:, 0].astype(np.float64) * _FIXED_POINT_UNIT)
                total = np.einsum("n,nd->d", scales, codes) - ZERO_CODE * scales.sum()
                segment.memo[key] = total[: segment.get_column(self.column).shape[1]] / _FIXED_POINT_UNIT
        return np.asarray(sum(segment.memo[key] for segment in self.corpus.segments))

    def _rank_shortlist(self, query: ScanQuery, bounds: Array) -> Ranking:
        """Rescore the rows with the lowest `bounds`, then the other rows that could still be among the first k."""
        cutoff = bound_kth_smallest(bounds, query.k)
        positions = np.flatnonzero(bounds <= cutoff)
        distances = self._rescore_rows(query, positions)
        if len(positions) >= query.k:
            kth_distance = np.partition(distances, query.k - 1)[query.k - 1]
            remaining = np.flatnonzero((bounds > cutoff) & (bounds <= kth_distance))
            positions = np.append(positions, remaining)
            distances = np.append(distances, self._rescore_rows(query, remaining))
        return sort_matches(self.corpus, locate_matches(self.corpus, positions, distances), query.k)

    def _rescore_rows(self, query: ScanQuery, positions: Array) -> Array:
        distances = np.empty(len(positions), np.float32)
        for start in range(0, len(positions), _RESCORING_CHUNK_SIZE):
            chunk = slice(start, start + _RESCORING_CHUNK_SIZE)
            matches = locate_matches(self.corpus, positions[chunk], distances[chunk])
            vectors = self.corpus.gather_vectors(matches, self.column)
            distances[chunk] = query.reduce_distances(
                [self._measure_exactly(p, vectors) for p in query.probes]
            )
        return distances

    def _measure_exactly(self, probe: Probe, vectors: Array) -> Array:
        differences = vectors - probe.feature.astype(np.float32)
        if self.distance == "manhattan":
            return np.asarray(np.abs(differences).sum(axis=1))
        return self._convert_squares(probe, np.einsum("nd,nd->n", differences, differences))

    def _convert_squares(self, probe: Probe, squares: Array) -> Array:
        if (probe.gain, probe.offset) != (1, 0):
            squares = np.maximum(squares * probe.gain + probe.offset, 0)
        return np.sqrt(squares) if self.distance == "euclidean" else squares

    def _create_zero_bound(self, probe: Probe) -> Measure:
        return lambda segment: np.zeros(segment.row_count, np.float32)

    def _create_l1_bound(self, probe: Probe) -> Measure:
        faiss, factor = load_faiss(), 1 + _get_bound_sign(probe) * _MARGIN
        return lambda segment: (
            factor
            * faiss.pairwise_distances(probe.feature[None], segment.get_column(self.column), faiss.METRIC_L1)[
                0
            ]
        )

    def _create_sq8_bound(self, probe: Probe) -> Measure:
        faiss = load_faiss()
        [probe_code], [probe_stats] = quantize_vectors(probe.feature[None])
        levels = probe_code.astype(np.float32) - ZERO_CODE
        scanner = _get_scanner(len(levels), threading.get_ident())

        def bound_distances(segment: SegmentColumns) -> Array:
            codes, stats = self._get_codes(segment)
            products = np.empty(len(codes), np.float32)
            scanner.set_query(faiss.swig_ptr(levels))
            scanner.distances_to_codes(len(codes), faiss.swig_ptr(codes), faiss.swig_ptr(products))
            return self._convert_squares(
                probe, _bound_squares(products, stats, probe_stats, _get_bound_sign(probe))
            )

        return bound_distances

    def _get_codes(self, segment: SegmentColumns) -> tuple[Array, Array]:
        if self.has_stored_codes:
            return segment.get_column(f"{self.column}_bytes"), segment.get_column(f"{self.column}_stats")
        if (key := f"{self.column} codes") not in segment.memo:
            segment.memo[key] = quantize_vectors(segment.get_column(self.column))
        codes, stats = segment.memo[key]
        return codes, stats


@functools.cache
def _get_scanner(dimension: int, _thread_id: int) -> Any:
    """Reuse one scanner per thread: it holds the current query, and Faiss's bindings never free it."""
    faiss = load_faiss()
    quantizer = faiss.ScalarQuantizer(dimension, faiss.ScalarQuantizer.QT_8bit_direct_signed)
    scanner = quantizer.select_InvertedListScanner(faiss.METRIC_INNER_PRODUCT, None, True, None)
    scanner.referenced_objects = [quantizer]
    return scanner


def _get_bound_sign(probe: Probe) -> int:
    """A lower bound on the combined distance needs upper bounds on the distances to negative probes."""
    return 1 if probe.negative else -1


@kernel("f4[:], f4[:,:], f4[:], f4")
def _bound_squares(products: Array, stats: Array, probe_stats: Array, sign: float) -> Array:
    """Bound the squared distances from below (`sign` −1) or above (1), given the codes' dot products."""
    probe_scale, probe_square, probe_error = probe_stats
    zero, factor = np.float32(0), np.float32(1 + sign * _MARGIN)
    squares, flat_stats = np.empty_like(products), stats.ravel()
    for row in range(len(products)):
        scale, square, error = flat_stats[3 * row], flat_stats[3 * row + 1], flat_stats[3 * row + 2]
        product = scale * probe_scale * products[row]
        code_distance = np.sqrt(max((square + probe_square) * factor - product - product, zero))
        bound = max(code_distance * factor + sign * (error + probe_error), zero)
        squares[row] = bound * bound
    return squares
