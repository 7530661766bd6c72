"""Query-time re-ranking: diffusion over the nearest-neighbor graph of a shortlist."""

from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import RankingExample
from keyblock.search.index.combining import combine_distances
from keyblock.search.index.vectors import compute_dot_products
from keyblock.search.options import Combine
from keyblock.search.rerank.diffusion import DiffusionGraph, build_graph, diffuse_seeds
from keyblock.search.rerank.feedback import fit_direction, normalize_vectors, stretch_vectors
from keyblock.search.rerank.neighbors import find_nearest_neighbors

SHORTLIST_SIZE = 800
"""The number of first-stage matches that are re-ranked, independent of k."""
NEIGHBOR_COUNT = 16
SEED_COUNT = 30
RESEEDING_SHARE = 0.7
"""The share of the seeds' weight that the second pass moves to the best results of the first."""
COPY_DISTANCE = 0.45
"""The distance at a cosine of 0.9. Resized and recompressed copies are mostly nearer than this."""
SUM_DIRECTION_SHARE = 0.4
"""Under `sum`, the share of the fitted direction in each positive example's graph distance. It favors
candidates between the examples over those beside only one."""
MAX_OWN_DISTANCE_SHARE = 0.5
"""Under `max`, the share of a candidate's own distance in its graph distance. The graph alone joins a whole
cluster to an example, and would hide which of its members are far from it."""


@dataclass(frozen=True)
class RerankedShortlist:
    """A re-ranked shortlist of m candidates. All arrays but `order` are in first-stage order."""

    order: Array
    """(m,) indices into the shortlist, best first."""
    scores: Array
    """(m,) float32 values that give `order`: above 1 for the nearest candidate and copies, else 0 to 1."""
    diffusion: Array
    """(m,) float32 diffusion mass of each candidate; higher is better."""
    neighbors: Array
    """(m, at most NEIGHBOR_COUNT) int32: each candidate's nearest other candidates, nearest first."""


@dataclass(frozen=True)
class _CombineRule:
    """The reduction of one distance per example to one per candidate."""

    weights: Array
    negative: Array
    combine: Combine
    squared: bool

    def reduce_distances(self, distances: Array) -> Array:
        """Return (m,) combined distances, given (e, m) Euclidean ones."""
        examples = [
            RankingExample({}, *pair)
            for pair in zip(self.weights.tolist(), self.negative.tolist(), strict=True)
        ]
        return combine_distances(list(distances**2 if self.squared else distances), examples, self.combine)


def rerank_by_diffusion(
    candidates: Array,
    examples: Array,
    weights: Array,
    negative: Array,
    combine: Combine,
    squared: bool = False,
) -> RerankedShortlist:
    """Reorder (m ≥ 1, D) unit vectors, given in first-stage order, for (e, D) examples, not all negative.

    With `squared`, `combine` reduces squared Euclidean distances.
    """
    # Identical images share a node: they must tie, and must not fill each other's neighbor lists.
    first_indices, nodes = _find_distinct_vectors(candidates)
    vectors = candidates if len(first_indices) == len(candidates) else candidates[first_indices]
    examples = examples.astype(np.float32)
    rule = _CombineRule(weights, negative, combine if (~negative).sum() > 1 else "sum", squared)
    must_match_all = len(examples) > 1 and rule.combine != "min"
    direction = fit_direction(vectors, examples, weights, negative) if must_match_all else None
    if rule.combine == "mean":
        examples, rule = _merge_positives(examples, rule)
    distances = seed_distances = _compute_distances(vectors, examples)
    if direction is not None:
        vectors = stretch_vectors(vectors, direction)
        seed_distances = _compute_distances(vectors, stretch_vectors(examples, direction))
    neighbors, cosines = find_nearest_neighbors(vectors, NEIGHBOR_COUNT)
    mean_cosine = float(np.square(vectors.mean(axis=0)).sum())
    affinities = _compute_affinities(cosines, mean_cosine)
    graph = build_graph(neighbors, affinities * affinities * affinities)
    per_example = np.array([_diffuse_from_example(graph, mean_cosine, row) for row in seed_distances])
    if direction is None:
        scores, diffusion = _score_matching_any(per_example, rule)
    else:
        diffusion = _diffuse_from_example(graph, mean_cosine, _compute_distances(vectors, direction[None])[0])
        scores = _score_matching_all(per_example, diffusion, distances, rule)
        diffusion = _assign_by_rank(np.sort(diffusion)[::-1], np.argsort(-scores, kind="stable"))
    is_copy = distances[~rule.negative].min(axis=0) <= COPY_DISTANCE
    scores = _promote_nearest(scores, rule.reduce_distances(distances), is_copy)[nodes]
    candidate_neighbors = first_indices.astype(np.int32).take(neighbors)[nodes]
    return RerankedShortlist(
        np.argsort(-scores, kind="stable"), scores, diffusion[nodes], candidate_neighbors
    )


def _merge_positives(examples: Array, rule: _CombineRule) -> tuple[Array, _CombineRule]:
    """Replace the positive examples by their weighted mean direction, as `mean` requires."""
    composite = normalize_vectors(
        np.average(examples[~rule.negative], axis=0, weights=rule.weights[~rule.negative])
    )
    merged = np.vstack([composite, examples[rule.negative]], dtype=np.float32)
    weights = np.append(1.0, rule.weights[rule.negative])
    return merged, _CombineRule(weights, np.arange(len(merged)) > 0, "sum", rule.squared)


def _find_distinct_vectors(candidates: Array) -> tuple[Array, Array]:
    """Return the ascending first index of each distinct vector, and each candidate's index among those."""
    rows = np.ascontiguousarray(candidates).view(f"V{candidates[0].nbytes}").ravel()
    # np.unique on the rows themselves would copy them all, twice.
    order = rows.argsort(kind="stable")
    return np.unique(order[rows.searchsorted(rows, sorter=order)], return_inverse=True)


def _compute_distances(vectors: Array, examples: Array) -> Array:
    """Return the (e, m) Euclidean distances between unit vectors."""
    distances: Array = np.sqrt(np.maximum(2 - 2 * compute_dot_products(examples, vectors), 0))
    # A cosine near 1 loses the distance to cancellation, and an exact copy must be at exactly 0.
    for row, example in zip(distances, examples, strict=True):
        close = np.flatnonzero(row < 0.15)
        row[close] = np.linalg.norm(vectors[close] - example, axis=1)
    return distances


def _compute_affinities(cosines: Array, mean_cosine: float) -> Array:
    """Rescale `cosines` to run from 0, for the shortlist's average pair, to 1. That baseline varies by encoder."""
    return np.clip((cosines - mean_cosine) / max(1 - mean_cosine, 1e-6), 0, 1)


def _diffuse_from_example(graph: DiffusionGraph, mean_cosine: float, distances: Array) -> Array:
    """Return one example's (m,) scores: diffuse from its nearest candidates, then again from the best results."""
    # The offset leaves seeds for an example whose affinity to every candidate is 0.
    affinities = _compute_affinities(1 - distances * distances / 2, mean_cosine) + 1e-3
    nearest = np.argsort(distances, kind="stable")[:SEED_COUNT]
    seeds = np.zeros(len(distances), np.float32)
    seeds[nearest] = affinities[nearest] / np.arange(1, len(nearest) + 1)
    scores = diffuse_seeds(graph, seeds)
    best = np.argsort(-scores, kind="stable")[:SEED_COUNT]
    support = scores[best] * affinities[best] ** 2
    moved_weights = RESEEDING_SHARE * seeds.sum() * support / support.sum()
    seeds *= 1 - RESEEDING_SHARE
    seeds[best] += moved_weights
    return diffuse_seeds(graph, seeds)


def _score_matching_all(
    per_example: Array, direction_mass: Array, distances: Array, rule: _CombineRule
) -> Array:
    """Return (m,) scores, by applying `rule` to each example's graph distances."""
    graph_distances = np.array([*map(_compute_graph_distances, per_example, distances, strict=True)])
    if rule.combine == "max":
        graph_distances += MAX_OWN_DISTANCE_SHARE * (distances - graph_distances)
    elif (~rule.negative).sum() > 1:
        for row in np.flatnonzero(~rule.negative):
            along_direction = _compute_graph_distances(direction_mass, distances[row])
            graph_distances[row] += SUM_DIRECTION_SHARE * (along_direction - graph_distances[row])
    scores: Array = 1 / (1 + rule.reduce_distances(graph_distances))
    return scores


def _compute_graph_distances(mass: Array, distances: Array) -> Array:
    """Give the candidate with the i-th highest diffusion `mass` the i-th smallest of an example's `distances`.

    Weights and negative examples then act on the scale that they have in the first stage.
    """
    return _assign_by_rank(np.sort(distances), np.lexsort((distances, -mass)))


def _assign_by_rank(values: Array, order: Array) -> Array:
    """Return an array that has `values[i]` at index `order[i]`."""
    assigned = np.empty(len(values), values.dtype)
    assigned[order] = values
    return assigned


def _score_matching_any(per_example: Array, rule: _CombineRule) -> tuple[Array, Array]:
    """Return (m,) scores and diffusion mass. Mass from any one positive example is enough for a high score."""
    weights, negative = rule.weights, rule.negative
    shares = (weights / weights[~negative].sum()).astype(np.float32)
    mass: Array = (shares[~negative, None] * per_example[~negative]).sum(axis=0)
    if negative.any():
        negative_mass = (per_example[negative] * weights[negative, None]).max(axis=0)
        mass *= np.square(mass / (mass + negative_mass + 1e-12))
    return mass / max(mass.max(), np.float32(1e-30)), mass


def _promote_nearest(scores: Array, distances: Array, is_copy: Array) -> Array:
    """Give the nearest node, and the copies that directly follow it, scores above all others, in order of distance."""
    by_distance = np.argsort(distances, kind="stable")
    promoted = by_distance[: 1 + np.logical_and.accumulate(is_copy[by_distance[1:]]).sum()]
    scores = scores.astype(np.float32)
    scores[promoted] = 1 + 1 / (1 + distances[promoted])
    return scores
