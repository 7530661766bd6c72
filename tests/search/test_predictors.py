import numpy as np
import pytest

from keyblock.search.confidence.predictors import PREDICTOR_DEPTH, PREDICTORS, compute_classic_predictors
from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.ranking import rank_query
from tests.search.corpora import build_corpus, draw_columns, take_rows


def compute_predictors(corpus, query):
    return compute_classic_predictors(corpus, query, rank_query(corpus, query))


@pytest.mark.parametrize("distance", ["euclidean", "squared-euclidean"])
def test_the_predictors_follow_their_definitions(distance):
    columns, example = draw_columns(600), take_rows(draw_columns(1, seed=1), 0)
    vectors = columns["fused"].astype(float)
    order = np.argsort(np.linalg.norm(vectors - example["fused"], axis=1))
    cosines = vectors[order] @ example["fused"]
    neighbors = [np.argsort(np.linalg.norm(vectors - vectors[image], axis=1))[1:51] for image in order[:20]]
    expected = {
        "score_variance": cosines[:100].var(),
        "mean_score": cosines[:20].mean(),
        "mean_vector_length": np.linalg.norm(vectors[order[:50]].mean(axis=0)),
        "neighbour_overlap": np.isin(neighbors, order[:50]).mean(),
    }
    query = RankingQuery([RankingExample(example)], "fused", PREDICTOR_DEPTH, distance, rerank=False)
    assert compute_predictors(build_corpus(columns, 3), query) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("allowed", [0, 1, 30])
@pytest.mark.parametrize("method", ["fused", "vsm", "yuv"])
def test_small_collections_give_finite_values(method, allowed):
    columns = draw_columns(30)
    values = compute_predictors(
        build_corpus(columns, 2, np.arange(30) < allowed),
        RankingQuery([RankingExample(take_rows(columns, 0))], method, PREDICTOR_DEPTH),
    )
    assert tuple(values) == PREDICTORS and np.isfinite(list(values.values())).all()
