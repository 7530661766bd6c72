"""The classic query performance predictors, which an evaluation reports beside `confidence`."""

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import Corpus, Ranking, RankingExample, RankingQuery
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.methods import METHODS, resolve_distance

PREDICTOR_DEPTH = 100
"""The number of matches that the predictors read."""
PREDICTORS = ("score_variance", "mean_score", "mean_vector_length", "neighbour_overlap")


def compute_classic_predictors(corpus: Corpus, query: RankingQuery, ranking: Ranking) -> dict[str, float]:
    """Compute each of `PREDICTORS`; higher predicts a better ranking. The last one runs 20 more queries."""
    if not len(ranking.rows):
        return dict.fromkeys(PREDICTORS, 0.0)
    scores, top = (
        _convert_to_scores(query, np.sort(ranking.distances[:PREDICTOR_DEPTH]).astype(float)),
        ranking.take(slice(50)),
    )
    values = (
        scores.var(),
        scores[:20].mean(),
        np.linalg.norm(corpus.gather_vectors(top, METHODS[query.method].rerank_column).mean(axis=0)),
        _compute_neighbor_overlap(corpus, query, top),
    )
    return {name: float(value) for name, value in zip(PREDICTORS, values, strict=True)}


def _convert_to_scores(query: RankingQuery, distances: Array) -> Array:
    """Return cosines for the methods that compare unit vectors, and negated distances for the others."""
    if METHODS[query.method].scorer != "unit-vectors":
        return -distances
    squares: Array = (
        distances**2 if resolve_distance(query.method, query.distance) == "euclidean" else distances
    )
    return 1 - squares / 2


def _compute_neighbor_overlap(corpus: Corpus, query: RankingQuery, top: Ranking) -> float:
    """Return the share of the first 20 matches' own 50 first-stage matches that are in `top`."""
    column, addresses = METHODS[query.method].column, top.get_addresses()
    examples = [
        RankingExample({column: corpus.segments[index].get_column(column)[row]}, address=(index, row))
        for index, row in addresses[:20]
    ]
    queries = [RankingQuery([example], query.method, 50, query.distance) for example in examples]
    rankings = run_first_stage(corpus, queries, [50] * len(queries))
    neighbors = [address for ranking in rankings for address in ranking.get_addresses()]
    return sum(map(set(addresses).__contains__, neighbors)) / max(len(neighbors), 1)
