"""An estimate of whether a collection contains the subject of a query."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keyblock.search.corpus import Novelty, RankingQuery
from keyblock.search.index.vectors import compute_dot_products
from keyblock.search.rerank.shortlist import Shortlist, get_vector_kind

NEAREST_COUNT = 3
COPY_AFFINITY = 0.8
"""A match with this affinity proves presence, whatever the novelty. Under 0.1% of absent subjects reached it."""

# The discriminant is linear, so noise can overshoot the members on it. Typicality therefore has a ceiling,
# which falls as the fine texture leaves the range of photographs.
_TEXTURE_DISTANCES, _TYPICALITY_CEILINGS = (2.5, 3.5), (1.0, -3.0)
_SMALL_IMAGE_COUNT = 10
_MARGIN_PER_NEARNESS = 12.0


class PresenceTerms(NamedTuple):
    """The evidence that an example's subject is in the collection, or the weight of each term."""

    nearness: float
    typicality: float
    squared_distance: float
    smallness: float
    constant: float = 1.0


PRESENCE_WEIGHTS: Mapping[str, PresenceTerms] = {
    "fused": PresenceTerms(6.36, 1.1, -0.8, -2.8, -0.17),
    "neural": PresenceTerms(12.42, 0.0, -1.34, 6.62, -2.1),
}
"""Keyed by `get_vector_kind`. `benchmarks.fit_confidence` prints these weights and the floors below."""
NEARNESS_FLOORS: Mapping[int, float] = {6: 0.12, 23: 0.12, 72: 0.16, 332: 0.27, 902: 0.36}
"""By image count, the `fused` nearness that well-matched stored images seldom fall below."""


class Presence(NamedTuple):
    """`margin` is negative if the collection has no image similar to the query."""

    margin: float
    terms: PresenceTerms
    has_copy: bool


def estimate_presence(query: RankingQuery, shortlist: Shortlist, image_count: int) -> Presence:
    """Return the presence of the best-supported positive example. `image_count` images pass the filter."""
    kind = get_vector_kind(query.method)
    cosines = compute_dot_products(shortlist.examples, shortlist.vectors)
    affinities = shortlist.compute_affinities(np.sort(cosines, axis=1)[:, -NEAREST_COUNT:])
    estimates = []
    for example, nearest in zip(query.examples, affinities, strict=True):
        if example.negative:
            continue
        text_fit = shortlist.text_fit if example.is_text else 1.0
        novelty = example.novelty or Novelty()
        ceiling = np.interp(novelty.texture_distance, _TEXTURE_DISTANCES, _TYPICALITY_CEILINGS)
        terms = PresenceTerms(
            nearness=float(nearest.mean()) * text_fit,
            typicality=min(novelty.typicality, float(ceiling)),
            squared_distance=novelty.squared_distance,
            smallness=1 / (1 + image_count / _SMALL_IMAGE_COUNT),
        )
        margin = sum(weight * term for weight, term in zip(PRESENCE_WEIGHTS[kind], terms, strict=True))
        if kind == "fused" and (example.novelty is None or query.is_filtered):
            # The weights rely on typicality, which a stored image lacks and which ignores the filter.
            by_nearness = _MARGIN_PER_NEARNESS * (terms.nearness - _interpolate_floor(image_count))
            margin = by_nearness if example.novelty is None else min(margin, by_nearness)
        has_copy = bool(nearest[-1] * text_fit >= COPY_AFFINITY)
        estimates.append(Presence(max(margin, 0.0) if has_copy else margin, terms, has_copy))
    return max(estimates)


def _interpolate_floor(image_count: int) -> float:
    return float(np.interp(math.log(image_count), np.log([*NEARNESS_FLOORS]), [*NEARNESS_FLOORS.values()]))
