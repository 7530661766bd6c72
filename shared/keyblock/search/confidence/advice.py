"""The reasons why a query is weak, and the images to suggest for relevance feedback."""

from collections.abc import Mapping

import numpy as np

from keyblock.arrays import Array
from keyblock.search.confidence.forecast import compute_match_weights
from keyblock.search.corpus import RankingQuery, Reason
from keyblock.search.index.vectors import compute_dot_products
from keyblock.search.rerank.reranker import RerankedShortlist
from keyblock.search.rerank.shortlist import Shortlist

WEAK_CONFIDENCE = 0.4
"""The confidence under which a query is weak."""
BUSY_PERCENTILE = 75
DISAGREEMENT_THRESHOLD = 0.75
"""The disagreement from which examples are little more alike than any two images."""
SUGGESTION_COUNT = 5
SUGGESTION_POOL_SIZE = 100
"""Suggestions come from this many first matches. Beyond those, too few are relevant."""

REASON_MESSAGES: Mapping[Reason, str] = {
    "no_close_match": "The collection seems to hold nothing like this query. Try another example.",
    "low_confidence": "Similar images exist, but they do not stand apart from the rest. "
    "Mark the suggested images as relevant or not, or add another example.",
    "busy_image": "An example is more complex than most of the collection. Crop it to the part that matters.",
    "examples_disagree": "An example has little in common with the others. "
    "Remove it, or set combine to min to find images like any of them.",
}

_SAME_IMAGE_COSINE = 0.999


def find_reasons(
    query: RankingQuery, confidence: float, disagreement: float, presence_margin: float
) -> list[Reason]:
    """Return the reasons why the query is weak. A `confidence` under `WEAK_CONFIDENCE` always has a reason."""
    reasons: list[Reason] = []
    if presence_margin < 0:
        reasons.append("no_close_match")
    if disagreement >= DISAGREEMENT_THRESHOLD:
        reasons.append("examples_disagree")
    if confidence < WEAK_CONFIDENCE:
        reasons = reasons or ["low_confidence"]
        percentiles = (each.complexity_percentile or 0 for each in query.examples if not each.negative)
        if max(percentiles) >= BUSY_PERCENTILE:
            reasons.append("busy_image")
    return reasons


def select_suggestions(shortlist: Shortlist, reranked: RerankedShortlist | None) -> Array:
    """Return the shortlist indices of the matches whose labels would be most informative about the others."""
    pool = reranked.order[:SUGGESTION_POOL_SIZE] if reranked else np.arange(len(shortlist.vectors))
    weights = compute_match_weights(shortlist, reranked)[pool]
    selected: Array = pool[
        maximize_coverage(shortlist.vectors[pool], shortlist.examples, weights, shortlist.mean_cosine)
    ]
    return selected


def maximize_coverage(vectors: Array, examples: Array, weights: Array, min_cosine: float) -> list[int]:
    """Solve facility location greedily: each choice most raises the weighted cosines with the nearest labeled image."""
    cosines = compute_dot_products(vectors, vectors)
    example_cosines = compute_dot_products(examples, vectors).max(axis=0)
    is_eligible, coverage = example_cosines < _SAME_IMAGE_COSINE, np.maximum(example_cosines, min_cosine)
    selected = []
    for _ in range(min(SUGGESTION_COUNT, int(is_eligible.sum()))):
        gains = np.vecdot(np.maximum(cosines - coverage, 0), weights)
        selected.append(best := int(np.where(is_eligible, gains, -1).argmax()))
        is_eligible[best], coverage = False, np.maximum(coverage, cosines[best])
    return selected
