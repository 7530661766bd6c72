"""A forecast of a ranking's average precision, from its first matches and the collection's size."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import RankingQuery
from keyblock.search.index.vectors import compute_dot_products
from keyblock.search.methods import METHODS
from keyblock.search.rerank.reranker import RerankedShortlist
from keyblock.search.rerank.shortlist import Shortlist, get_vector_kind

FORECAST_DEPTH = 32
"""The number of matches that the forecast reads if the ranking is not re-ranked, independent of k."""
ABSENCE_DISCOUNT_RATE = 1.5
"""A negative presence margin m multiplies confidence by exp(m × this)."""


class ConfidenceTerms(NamedTuple):
    """The predictors of the log-odds of a ranking's average precision, or the weight of each."""

    closeness: float
    coherence: float
    agreement: float
    separation: float
    dispersion: float
    log_size: float
    constant: float = 1.0


CONFIDENCE_WEIGHTS: Mapping[tuple[str, bool], ConfidenceTerms] = {
    ("fused", True): ConfidenceTerms(0.0, 0.0, 2.18, 0.25, -2.77, -0.03, -2.19),
    ("fused", False): ConfidenceTerms(1.91, 1.66, 0.0, 0.0, 0.0, -0.77, 1.22),
    ("neural", True): ConfidenceTerms(0.22, 0.0, 0.77, 0.5, 0.0, -0.77, -0.49),
    ("neural", False): ConfidenceTerms(1.12, 1.85, 0.0, 0.0, 0.0, -1.07, 0.97),
    ("other", False): ConfidenceTerms(1.05, 1.27, 0.0, 0.0, 0.0, -0.53, 0.51),
}
"""Keyed by `get_weight_key`. `benchmarks.fit_confidence` prints these weights."""

# The weights are fitted to single examples, so this one is a fixed choice.
_DISAGREEMENT_WEIGHT = -0.7
# These floors are added before a logarithm, so that noise near zero does not dominate.
_CLOSENESS_FLOOR = 0.05
_CONDUCTANCE_FLOOR = 0.01
_MAX_CUT_FRACTION = 7 / 8
# Below this, dispersion shows only that the query's class is small, and no longer that it is distinct.
_MIN_DISPERSION = -0.7
# All fitted collections above this size have many classes, so there the size term would measure their number.
_MAX_IMAGE_COUNT = 1000
# Examples with this affinity are assumed to show the same subject.
_RELATED_AFFINITY = 0.2


def get_weight_key(method: str, is_reranked: bool) -> tuple[str, bool]:
    """A method uses the weights of the unit vectors that ordered its matches. All other methods share one set."""
    spec = METHODS[method]
    return get_vector_kind(
        method
    ) if is_reranked or spec.column == spec.rerank_column else "other", is_reranked


def forecast_precision(
    terms: ConfidenceTerms, weights: ConfidenceTerms, disagreement: float, presence_margin: float
) -> float:
    """Return the expected average precision, which is 0 if the query's subject is absent."""
    log_odds = sum(weight * term for weight, term in zip(weights, terms, strict=True))
    discount = math.exp(ABSENCE_DISCOUNT_RATE * min(presence_margin, 0))
    return discount / (1 + math.exp(-log_odds - _DISAGREEMENT_WEIGHT * disagreement))


def compute_confidence_terms(
    query: RankingQuery, shortlist: Shortlist, reranked: RerankedShortlist | None, image_count: int
) -> ConfidenceTerms:
    """Agreement, separation and dispersion come from the re-ranker's graph. Without one, coherence replaces them."""
    affinities, weights = (
        _compute_query_affinities(query, shortlist),
        compute_match_weights(shortlist, reranked),
    )
    closeness = math.log(_CLOSENESS_FLOOR + (weights * np.maximum(affinities, 0)).sum() / weights.sum())
    coherence = agreement = separation = dispersion = 0.0
    if reranked:
        agreement = _compute_correlation(weights, affinities)
        separation = -math.log(
            _CONDUCTANCE_FLOOR + compute_min_conductance(reranked.order, reranked.neighbors)
        )
        dispersion = max(math.log(weights.mean() ** 2 / np.square(weights).mean()), _MIN_DISPERSION)
    else:
        coherence = _compute_coherence(shortlist)
    log_size = math.log(min(image_count, _MAX_IMAGE_COUNT) / _MAX_IMAGE_COUNT)
    return ConfidenceTerms(closeness, coherence, agreement, separation, dispersion, log_size)


def compute_match_weights(shortlist: Shortlist, reranked: RerankedShortlist | None) -> Array:
    """Return a positive weight per match: the square root of its diffusion score, or else of 1 / rank."""
    if reranked:
        return np.sqrt(reranked.diffusion + np.float32(1e-12))
    return np.arange(1, len(shortlist.vectors) + 1, dtype=np.float32) ** -0.5


def compute_disagreement(query: RankingQuery, shortlist: Shortlist) -> float:
    """Return 0 to 1, where 1 means that a positive image is unrelated to all the others. `min` permits that."""
    rows = [row for row, each in enumerate(query.examples) if not (each.negative or each.is_text)]
    if len(rows) < 2 or query.combine == "min":
        return 0.0
    cosines = compute_dot_products(shortlist.examples[rows], shortlist.examples[rows])
    np.fill_diagonal(cosines, -1)
    return float(
        np.clip(1 - shortlist.compute_affinities(cosines.max(axis=1)).min() / _RELATED_AFFINITY, 0, 1)
    )


def _compute_query_affinities(query: RankingQuery, shortlist: Shortlist) -> Array:
    """Return each match's affinity to the positive examples' mean direction or, under `min`, to the nearest."""
    positives = shortlist.examples[~shortlist.negative]
    if len(positives) > 1 and query.combine != "min":
        positives = (positives * shortlist.weights[~shortlist.negative, None]).sum(axis=0, keepdims=True)
        positives /= np.sqrt(np.square(positives).sum()) + 1e-6
    cosines = compute_dot_products(positives, shortlist.vectors).max(axis=0)
    return shortlist.compute_affinities(cosines) * shortlist.text_fit


def _compute_coherence(shortlist: Shortlist) -> float:
    """Return the mean affinity of two different matches, or 0 if there is only one."""
    vectors, count = shortlist.vectors, len(shortlist.vectors)
    if count < 2:
        return 0.0
    return float(
        shortlist.compute_affinities((np.square(vectors.sum(axis=0)).sum() - count) / (count * (count - 1)))
    )


def _compute_correlation(left: Array, right: Array) -> float:
    """Return Pearson's correlation, or 0 if either input is constant."""
    left, right = left - left.mean(), right - right.mean()
    return float((left * right).sum() / math.sqrt((left * left).sum() * (right * right).sum() + 1e-9))


def compute_min_conductance(order: Array, neighbors: Array) -> float:
    """Return the share of the first n matches' neighbors that rank after them, relative to a random order.

    The minimum over all n finds the boundary of the query's class without knowing its size.
    """
    size, count = neighbors.shape
    ranks, cuts = order.argsort(), np.arange(1, int(size * _MAX_CUT_FRACTION) + 1 if count else 0)
    # An edge is inside every cut that includes its lower-ranked end.
    last_ranks = np.maximum(ranks[:, None], ranks.take(neighbors))
    inside_counts = np.bincount(last_ranks.ravel(), minlength=size).cumsum()[cuts - 1]
    return float(((1 - inside_counts / (cuts * count)) / (1 - cuts / size)).min(initial=1))
