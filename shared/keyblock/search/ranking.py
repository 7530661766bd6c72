"""The ranking pipeline: the method's scorer, its re-rankers, then confidence and advice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from keyblock.search.confidence.advice import find_reasons, select_suggestions
from keyblock.search.confidence.forecast import (
    CONFIDENCE_WEIGHTS,
    FORECAST_DEPTH,
    compute_confidence_terms,
    compute_disagreement,
    forecast_precision,
    get_weight_key,
)
from keyblock.search.confidence.presence import Presence, estimate_presence
from keyblock.search.corpus import ConfidenceEvidence, Corpus, Ranking, RankingQuery
from keyblock.search.index import irm
from keyblock.search.index.combining import combine_distances
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.index.selection import sort_matches
from keyblock.search.methods import METHODS
from keyblock.search.options import Combine
from keyblock.search.rerank.reranker import SHORTLIST_SIZE, RerankedShortlist, rerank_by_diffusion
from keyblock.search.rerank.shortlist import Shortlist, build_shortlist

REGION_SHORTLIST_SIZE = 3000
"""The number of first-stage matches that region matching reorders, independent of k."""


def rank_query(corpus: Corpus, query: RankingQuery) -> Ranking:
    """Return the k best allowed images that are not examples, best first, with ties in name order."""
    return rank_queries(corpus, [query])[0]


def rank_queries(corpus: Corpus, queries: Sequence[RankingQuery]) -> list[Ranking]:
    """Return exactly what `rank_query` returns for each query, with scans shared between the queries."""
    rankings = run_first_stage(corpus, [*map(_resolve_region_query, queries)], [*map(_get_depth, queries)])
    return [
        _complete_ranking(corpus, query, ranking) for query, ranking in zip(queries, rankings, strict=True)
    ]


def uses_diffusion(query: RankingQuery) -> bool:
    """By default a query with a text is not re-ranked, as the graph encodes similarity between images only."""
    if query.rerank is not None:
        return query.rerank
    return "diffusion" in METHODS[query.method].rerankers and not any(each.is_text for each in query.examples)


def _uses_regions(query: RankingQuery) -> bool:
    return "regions" in METHODS[query.method].rerankers


def _resolve_region_query(query: RankingQuery) -> RankingQuery:
    """Regions cannot be averaged, so `mean` ranks as `sum` does in the stages that read vectors."""
    return replace(query, combine="sum") if _uses_regions(query) and query.combine == "mean" else query


def _get_depth(query: RankingQuery) -> int:
    """Return the number of first-stage matches that the later stages read."""
    region_depth = REGION_SHORTLIST_SIZE if _uses_regions(query) else 0
    return max(query.k, region_depth, SHORTLIST_SIZE if uses_diffusion(query) else FORECAST_DEPTH)


def _complete_ranking(corpus: Corpus, query: RankingQuery, ranking: Ranking) -> Ranking:
    if not len(ranking.rows):
        return ranking
    if _uses_regions(query):
        ranking = _match_regions(corpus, query, ranking)
    matches = ranking.take(slice(SHORTLIST_SIZE if uses_diffusion(query) else FORECAST_DEPTH))
    shortlist, reranked = build_shortlist(corpus, query, matches), None
    if uses_diffusion(query):
        reranked = _rerank_shortlist(_resolve_region_query(query), shortlist)
        ranking = _replace_head(
            ranking, replace(matches, reordered_scores=reranked.scores).take(reranked.order)
        )
    presence = _find_presence(corpus, query, shortlist)
    terms = compute_confidence_terms(query, shortlist, reranked, corpus.allowed_count)
    disagreement = compute_disagreement(query, shortlist)
    weights = CONFIDENCE_WEIGHTS[get_weight_key(query.method, uses_diffusion(query))]
    confidence = forecast_precision(terms, weights, disagreement, presence.margin)
    return replace(
        ranking.take(slice(query.k)),
        confidence=confidence,
        reasons=find_reasons(query, confidence, disagreement, presence.margin),
        suggestions=matches.take(select_suggestions(shortlist, reranked)).get_addresses(),
        evidence=ConfidenceEvidence(terms, presence.terms, presence.has_copy),
    )


def _find_presence(corpus: Corpus, query: RankingQuery, shortlist: Shortlist) -> Presence:
    """Estimate presence. The method may miss the nearest unit vectors, so a negative margin is checked by a scan.

    More matches can only raise the margin, and the value of a margin above 0 has no effect.
    """
    presence, spec = estimate_presence(query, shortlist, corpus.allowed_count), METHODS[query.method]
    if presence.margin >= 0 or (spec.column == spec.rerank_column and len(query.examples) == 1):
        return presence
    method = next(name for name, other in METHODS.items() if other.column == spec.rerank_column)
    [nearest] = run_first_stage(
        corpus, [RankingQuery(query.examples, method, FORECAST_DEPTH, combine="min")], [FORECAST_DEPTH]
    )
    return max(
        presence, estimate_presence(query, build_shortlist(corpus, query, nearest), corpus.allowed_count)
    )


def _rerank_shortlist(query: RankingQuery, shortlist: Shortlist) -> RerankedShortlist:
    squared = query.distance == "squared-euclidean"
    # A sum of squared distances ranks as the distance to the mean does, and must still do so when re-ranked.
    is_mean = squared and query.combine == "sum" and not shortlist.negative.any()
    combine: Combine = "mean" if is_mean else query.combine
    return rerank_by_diffusion(
        shortlist.vectors, shortlist.examples, shortlist.weights, shortlist.negative, combine, squared
    )


def _match_regions(corpus: Corpus, query: RankingQuery, coarse: Ranking) -> Ranking:
    """Give every match its region distance, and reorder the first `REGION_SHORTLIST` by it."""
    per_example = [
        corpus.map_rows(coarse, partial(irm.compute_irm_distances, each.columns)) for each in query.examples
    ]
    matches = replace(coarse, distances=combine_distances(per_example, query.examples, query.combine))
    head = sort_matches(corpus, matches.take(slice(REGION_SHORTLIST_SIZE)), REGION_SHORTLIST_SIZE)
    return _replace_head(replace(matches, reordered_scores=coarse.scores), head)


def _replace_head(ranking: Ranking, head: Ranking) -> Ranking:
    """Replace the first matches. The rest keep their order, with scores lowered to at most the head's last."""
    count, last_score = len(head.rows), head.scores[-1]
    tail = ranking.take(slice(count, None))
    tail_scores = np.minimum(tail.scores - max(ranking.scores[count - 1] - last_score, 0), last_score)
    return Ranking(
        np.concatenate([head.segment_indices, tail.segment_indices]),
        np.concatenate([head.rows, tail.rows]),
        np.concatenate([head.distances, tail.distances], dtype=np.float32),
        np.concatenate([head.scores, tail_scores], dtype=np.float32),
    )
