from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock.search.confidence.advice import REASON_MESSAGES, find_reasons, maximize_coverage
from keyblock.search.corpus import Novelty, RankingExample, RankingQuery, Reason
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.ranking import rank_query
from tests.search.corpora import build_corpus, draw_clusters, get_stored_example, normalize_rows

AXES = np.eye(64)
IN_CLUSTER, IN_SAME_CLUSTER, IN_OTHER_CLUSTER, IN_NO_CLUSTER = (
    AXES[0],
    normalize_rows(AXES[0] + AXES[-1] / 2),
    AXES[1],
    AXES[-1],
)


@pytest.fixture(scope="module")
def corpus():
    return build_corpus(build_vector_columns("fused", draw_clusters(10, 30)))


def build_example(vector, percentile=50, **options):
    return RankingExample({"fused": vector}, complexity_percentile=percentile, **options)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(
    ("examples", "combine", "expected"),
    [
        ([build_example(IN_CLUSTER)], "sum", []),
        ([build_example(IN_CLUSTER, 99)], "sum", []),
        ([build_example(IN_NO_CLUSTER)], "sum", ["no_close_match"]),
        ([build_example(IN_NO_CLUSTER, None)], "sum", ["no_close_match"]),
        ([build_example(IN_NO_CLUSTER, 90)], "sum", ["no_close_match", "busy_image"]),
        (
            [build_example(IN_NO_CLUSTER), build_example(IN_CLUSTER, 90, negative=True)],
            "sum",
            ["no_close_match"],
        ),
        ([build_example(IN_CLUSTER), build_example(IN_SAME_CLUSTER)], "sum", []),
        (
            [build_example(IN_CLUSTER), build_example(IN_SAME_CLUSTER), build_example(IN_OTHER_CLUSTER)],
            "sum",
            ["examples_disagree"],
        ),
        ([build_example(IN_CLUSTER), build_example(IN_OTHER_CLUSTER)], "min", []),
        ([build_example(IN_CLUSTER), build_example(IN_OTHER_CLUSTER, negative=True)], "sum", []),
    ],
)
def test_reasons_identify_the_weakness_of_a_query(corpus, examples, combine, expected, rerank):
    assert (
        rank_query(corpus, RankingQuery(examples, "fused", 5, combine=combine, rerank=rerank)).reasons
        == expected
    )


@pytest.mark.parametrize(
    ("confidence", "disagreement", "margin", "expected"),
    [
        (0.2, 0, 1, ["low_confidence"]),
        (0.8, 0, -0.1, ["no_close_match"]),
        (0.2, 1, 1, ["examples_disagree"]),
        (0.2, 1, -1, ["no_close_match", "examples_disagree"]),
    ],
)
def test_no_close_match_follows_presence_and_not_confidence(confidence, disagreement, margin, expected):
    query = RankingQuery([build_example(IN_CLUSTER, None)], "fused", 5)
    assert find_reasons(query, confidence, disagreement, margin) == expected


def test_presence_counts_close_images_that_the_method_missed():
    vectors = draw_clusters(10, 60).astype(np.float32)
    corpus = build_corpus(build_vector_columns("fused", vectors) | {"color64": vectors[::-1].copy()})
    present, absent = (
        rank_query(
            corpus, RankingQuery([RankingExample({"fused": fused, "color64": IN_CLUSTER})], "color64", 5)
        )
        for fused in (IN_CLUSTER, IN_NO_CLUSTER)
    )
    assert (present.reasons, absent.reasons) == (["low_confidence"], ["no_close_match"])


def test_under_a_filter_being_typical_of_the_collection_is_not_enough():
    corpus = build_corpus(build_vector_columns("fused", draw_clusters(10, 60)), 1, np.arange(600) >= 60)
    query = RankingQuery([build_example(IN_CLUSTER, novelty=Novelty(1, 0.5))], "fused", 5, is_filtered=True)
    assert rank_query(corpus, query).reasons == ["no_close_match"]


def test_one_example_with_close_images_is_enough(corpus):
    assert (
        rank_query(
            corpus,
            RankingQuery(
                [build_example(IN_NO_CLUSTER), build_example(IN_CLUSTER)], "fused", 5, combine="min"
            ),
        ).reasons
        == []
    )


def test_every_reason_has_a_message():
    assert set(REASON_MESSAGES) == set(get_args(Reason))


@pytest.mark.parametrize("rerank", [False, True])
def test_five_images_are_suggested_and_never_an_example_stored_or_uploaded(rerank):
    columns = build_vector_columns("fused", draw_clusters(2, 4))
    corpus = build_corpus(columns)
    examples = [
        get_stored_example(corpus, 0),
        get_stored_example(corpus, 7, negative=True),
        build_example(columns["fused"][1]),
    ]
    suggested = rank_query(corpus, RankingQuery(examples, "fused", 1, rerank=rerank)).suggestions
    assert sorted(row for _, row in suggested) == [2, 3, 4, 5, 6]


def test_suggestions_cover_each_cluster_when_the_top_five_are_from_one(corpus):
    ranking = rank_query(
        corpus,
        RankingQuery([build_example(normalize_rows(AXES[0] + 0.85 * AXES[1] + 0.85 * AXES[2]))], "fused", 5),
    )
    assert set(ranking.rows // 30) == {0}
    assert {row // 30 for _, row in ranking.suggestions} >= {0, 1, 2}


def test_suggestions_obey_the_filter():
    corpus = build_corpus(build_vector_columns("fused", draw_clusters(4, 10)), 1, np.arange(40) % 16 == 0)
    assert sorted(rank_query(corpus, RankingQuery([build_example(IN_CLUSTER)], "fused", 1)).suggestions) == [
        (0, 0),
        (0, 16),
        (0, 32),
    ]


@given(st.integers(1, 40), st.integers(1, 3))
def test_each_suggestion_maximizes_the_added_coverage(size, count):
    random = np.random.default_rng(size)
    vectors, examples = (
        normalize_rows(1 + random.normal(size=(n, 19))).astype(np.float32) for n in (size, count)
    )
    weights = random.random(size, np.float32)

    def compute_coverage(rows):
        return np.maximum((np.vstack([examples, vectors[rows]]) @ vectors.T).max(axis=0), 0.3) @ weights

    selected = maximize_coverage(vectors, examples, weights, 0.3)
    assert len(set(selected)) == min(size, 5)
    for step in range(len(selected)):
        best = max(compute_coverage([*selected[:step], row]) for row in range(size))
        assert compute_coverage(selected[: step + 1]) == pytest.approx(best, rel=1e-5)
