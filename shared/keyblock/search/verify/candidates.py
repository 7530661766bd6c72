"""Candidates for copies: groups of images whose fingerprints match. `copy_groups` verifies them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import xxhash

from keyblock.arrays import Array
from keyblock.descriptors.fingerprint import KEY_LENGTH, SIDE
from keyblock.search.corpus import Corpus, SegmentColumns
from keyblock.search.verify.fingerprint_matching import (
    MAX_KEY_DISTANCE,
    compute_key_distances,
    match_coarsely,
    match_edges,
)
from keyblock.search.verify.key_neighbors import NEIGHBOR_COUNT, find_nearest_keys

COLUMNS = ("fingerprint", "fingerprint_key")

type ProgressCallback = Callable[[float], None]

_BATCH_SIZE = 2048


@dataclass(frozen=True)
class _Fingerprints:
    """The distinct fingerprints. A thumbnail is read from its segment only when it is compared."""

    segments: Sequence[SegmentColumns]
    addresses: Array
    keys: Array

    def filter_pairs(self, predicate: Callable[[Array, Array, Array], Array], pairs: Array) -> Array:
        """Return the pairs that satisfy a predicate from `fingerprint_matching`."""
        is_match = np.zeros(len(pairs), bool)
        for start in range(0, len(pairs), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            images, local_pairs = np.unique(pairs[batch], return_inverse=True)
            thumbnails = np.empty((len(images), SIDE, SIDE), np.uint8)
            _gather_rows(self.segments, "fingerprint", self.addresses[images], thumbnails)
            is_match[batch] = predicate(thumbnails, self.keys[images], local_pairs)
        return pairs[is_match]


def _ignore_progress(fraction: float) -> None:
    """No-op progress callback."""


def find_similar_groups(
    corpus: Corpus, progress: ProgressCallback = _ignore_progress
) -> list[list[tuple[int, int]]]:
    """Return groups of two or more allowed row addresses, the largest group first and each sorted by name.

    Every member is checked against its group's center, so a chain of similar images is not one group.
    """
    address_arrays, digests = [np.empty((0, 2), np.int64)], []
    for segment_index, (segment, mask) in enumerate(zip(corpus.segments, corpus.allowed_masks, strict=True)):
        rows = np.arange(segment.row_count) if mask is None else np.flatnonzero(mask)
        address_arrays.append(np.column_stack([np.full(len(rows), segment_index), rows]))
        thumbnails, keys = (np.asarray(segment.get_column(name)) for name in COLUMNS)
        digests += [xxhash.xxh3_128_digest(thumbnails[row].tobytes() + keys[row].tobytes()) for row in rows]
    addresses = np.concatenate(address_arrays)
    # Indexing fingerprints in the order of their digests makes the result independent of names and segments.
    _, first_indices, inverse = np.unique(np.array(digests, "S16"), return_index=True, return_inverse=True)
    keys = np.empty((len(first_indices), KEY_LENGTH), np.int8)
    _gather_rows(corpus.segments, "fingerprint_key", addresses[first_indices], keys)
    fingerprints = _Fingerprints(corpus.segments, addresses[first_indices], keys)
    links = _find_links(fingerprints, np.arange(len(keys)), _scale_progress(progress, 0, 0.8))
    centers = _assign_centers(fingerprints, links, _scale_progress(progress, 0.8, 0.99))
    groups = _list_groups(
        corpus.segments, addresses, _merge_large_groups(fingerprints, links, centers)[inverse]
    )
    progress(1.0)
    return groups


def _find_links(fingerprints: _Fingerprints, images: Array, progress: ProgressCallback) -> Array:
    """Return the (n, 2) pairs of `images` that have close keys and align at half size."""
    neighbors = find_nearest_keys(
        fingerprints.keys[images], MAX_KEY_DISTANCE, _scale_progress(progress, 0, 0.2)
    )
    links = [np.empty((0, 2), np.int64)]
    for start in range(0, len(neighbors), _BATCH_SIZE):
        rows, ranks = np.nonzero(neighbors[start : start + _BATCH_SIZE] >= 0)
        rows = rows + start
        other_rows = neighbors[rows, ranks]
        is_repeated = (other_rows < rows) & (neighbors[other_rows] == rows[:, None]).any(axis=1)
        pairs = images[np.column_stack([rows, other_rows])[~is_repeated]]
        links.append(fingerprints.filter_pairs(match_coarsely, pairs))
        progress(min(1, 0.2 + 0.8 * (start + _BATCH_SIZE) / len(neighbors)))
    return np.concatenate(links)


def _assign_centers(fingerprints: _Fingerprints, links: Array, progress: ProgressCallback) -> Array:
    """Return the center of each image's group, by a breadth-first search from each unassigned image in turn."""
    image_count = len(fingerprints.keys)
    edges = np.concatenate([links, links[:, ::-1]])
    edges = edges[np.argsort(edges[:, 0])]
    offsets = np.searchsorted(edges[:, 0], np.arange(image_count + 1))
    centers = np.arange(image_count)
    is_assigned = np.zeros(image_count, bool)
    order = _rank_by_link_strength(fingerprints.keys, links)
    for position, center in enumerate(order):
        if position % _BATCH_SIZE == 0:
            progress(position / len(order))
        frontier = [] if is_assigned[center] else [center]
        visited: set[int] = set()
        while frontier:
            centers[frontier], is_assigned[frontier] = center, True
            linked = np.concatenate([edges[offsets[image] : offsets[image + 1], 1] for image in frontier])
            unvisited = set(linked[~is_assigned[linked]].tolist()) - visited
            visited |= unvisited
            pairs = np.array([(center, image) for image in unvisited], np.int64).reshape(-1, 2)
            frontier = fingerprints.filter_pairs(match_edges, pairs)[:, 1].tolist()
    return centers


def _rank_by_link_strength(keys: Array, links: Array) -> list[int]:
    """Sort the linked images by the number and closeness of their links, which favors originals."""
    strengths = np.zeros(len(keys), np.int64)
    for start in range(0, len(links), _BATCH_SIZE):
        batch = links[start : start + _BATCH_SIZE]
        np.add.at(strengths, batch, (MAX_KEY_DISTANCE + 1 - compute_key_distances(keys, batch))[:, None])
    return list(np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)].tolist())


def _merge_large_groups(fingerprints: _Fingerprints, links: Array, centers: Array) -> Array:
    """Link the centers of large groups and regroup: many copies of one edit fill each other's neighbor lists."""
    previous_count = np.inf
    while len(large_centers := np.flatnonzero(np.bincount(centers) > NEIGHBOR_COUNT // 2)) < previous_count:
        new_links = fingerprints.filter_pairs(
            match_edges, _find_links(fingerprints, large_centers, _ignore_progress)
        )
        if not len(new_links):
            break
        previous_count, links = len(large_centers), np.concatenate([links, new_links])
        centers = _assign_centers(fingerprints, links, _ignore_progress)
    return centers


def _gather_rows(segments: Sequence[SegmentColumns], column: str, addresses: Array, out: Array) -> None:
    for segment_index in np.unique(addresses[:, 0]):
        in_segment = addresses[:, 0] == segment_index
        out[in_segment] = segments[segment_index].get_column(column)[addresses[in_segment, 1]]


def _list_groups(
    segments: Sequence[SegmentColumns], addresses: Array, centers: Array
) -> list[list[tuple[int, int]]]:
    members: list[tuple[str, int, int, int]] = []
    is_grouped = np.bincount(centers)[centers] > 1
    for segment_index, segment in enumerate(segments):
        is_member = is_grouped & (addresses[:, 0] == segment_index)
        rows = addresses[is_member, 1]
        members += zip(
            segment.get_names(rows), centers[is_member].tolist(), repeat(segment_index), rows.tolist()
        )
    groups: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for _, center, segment_index, row in sorted(members):
        groups[center].append((segment_index, row))
    return sorted(groups.values(), key=len, reverse=True)


def _scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    return lambda fraction: progress(start + (end - start) * fraction)
