"""Scans of all segments, and selection of the k nearest rows with ties broken by image name.

A position is an index into the concatenated rows of all segments.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import Corpus, Ranking, SegmentColumns
from keyblock.search.index.combining import Probe, ScanQuery

type Measure = Callable[[SegmentColumns], Array]
"""Returns the float32 distances from one probe to all rows of a segment."""

_MAX_QUERIES_PER_SCAN = 64
_MAX_DISTANCES_PER_SCAN = 1 << 20
_MAX_FLOAT = np.finfo(np.float32).max


def scan_corpus(
    corpus: Corpus, queries: Sequence[ScanQuery], create_measure: Callable[[Probe], Measure]
) -> Iterator[Array]:
    """Yield each query's distances by position, with infinity for rows that must not be returned.

    Several queries read a segment in turn, while it is in the CPU cache.
    """
    offsets = corpus.offsets.tolist()
    batch_size = min(_MAX_QUERIES_PER_SCAN, 1 + _MAX_DISTANCES_PER_SCAN // (1 + offsets[-1]))
    for batch in batched(queries, batch_size, strict=False):
        measures = [[create_measure(probe) for probe in query.probes] for query in batch]
        distances = np.empty((len(batch), offsets[-1]), np.float32)
        for segment, mask, start in zip(corpus.segments, corpus.allowed_masks, offsets, strict=False):
            block = distances[:, start : start + segment.row_count]
            if segment.row_count and (mask is None or mask.any()):
                for output, query, query_measures in zip(block, batch, measures, strict=True):
                    output[:] = query.reduce_distances([measure(segment) for measure in query_measures])
            if mask is not None:
                np.copyto(block, np.inf, where=~mask)
        for output, query in zip(distances, batch, strict=True):
            for segment_index, row in query.excluded_addresses:
                output[offsets[segment_index] + row] = np.inf
            yield output


def search_exhaustively(
    corpus: Corpus, queries: Sequence[ScanQuery], create_measure: Callable[[Probe], Measure]
) -> list[Ranking]:
    """Rank by measures that return exact distances."""
    rankings = []
    for query, distances in zip(queries, scan_corpus(corpus, queries, create_measure), strict=True):
        positions = np.flatnonzero(distances <= bound_kth_smallest(distances, query.k))
        rankings.append(
            sort_matches(corpus, locate_matches(corpus, positions, distances[positions]), query.k)
        )
    return rankings


def bound_kth_smallest(values: Array, k: int) -> Array:
    """Return a finite upper bound on the k smallest finite values along the last axis, which gets length 1.

    The bound is the k-th smallest of about 4k group minima. It admits about 1.15k values, and needs no
    partition of all `values`.
    """
    *shape, length = values.shape
    if length <= k:
        return np.full((*shape, 1), _MAX_FLOAT)
    group_size = max(length // (4 * k), 1)
    minima = values[..., : length - length % group_size].reshape(*shape, group_size, -1).min(axis=-2)
    bounds: Array = np.minimum(np.partition(minima, k - 1)[..., k - 1 : k], _MAX_FLOAT)
    return bounds


def locate_matches(corpus: Corpus, positions: Array, distances: Array) -> Ranking:
    """Convert positions to row addresses, without sorting them."""
    segment_indices = corpus.offsets.searchsorted(positions, "right") - 1
    return Ranking(segment_indices, positions - corpus.offsets[segment_indices], distances)


def sort_matches(corpus: Corpus, matches: Ranking, k: int) -> Ranking:
    """Return the first `k` of `matches` in order of distance, then of image name."""
    if len(matches.rows) > k:
        matches = matches.take(
            np.flatnonzero(matches.distances <= np.partition(matches.distances, k - 1)[k - 1])
        )
    if len(matches.rows) > 2 * k:
        # Keep k matches per segment, so that a large tie does not require all of its names.
        name_ranks = corpus.map_rows(matches, lambda segment, rows: segment.name_ranks[rows])
        order = np.lexsort((name_ranks, matches.distances, matches.segment_indices))
        segment_indices = matches.segment_indices[order]
        matches = matches.take(
            order[np.arange(len(order)) - segment_indices.searchsorted(segment_indices) < k]
        )
    order = matches.distances.argsort()
    distances = matches.distances[order]
    if len(repeats := np.flatnonzero(distances[1:] == distances[:-1])):
        ties = np.union1d(repeats, repeats + 1)
        names = corpus.gather_names(matches.take(order[ties]))
        keys = zip(distances[ties].tolist(), names, order[ties].tolist(), strict=True)
        order[ties] = [index for *_, index in sorted(keys)]
    return matches.take(order[:k])
