from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock.search.confidence.forecast import compute_min_conductance
from keyblock.search.corpus import Novelty, RankingExample, RankingQuery
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.methods import METHODS
from keyblock.search.options import Combine
from keyblock.search.ranking import rank_queries, rank_query
from keyblock.search.rerank.shortlist import build_shortlist
from tests.search.corpora import (
    build_corpus,
    draw_clusters,
    draw_columns,
    get_stored_example,
    normalize_rows,
    scan_query,
    take_rows,
)

AXES = np.eye(64)


@pytest.fixture(scope="module")
def columns():
    return draw_columns(900)


def get_confidence(corpus, *vectors, method="fused", rerank=None, combine="sum", **options):
    examples = [RankingExample({method: vector}, **options) for vector in vectors]
    return rank_query(corpus, RankingQuery(examples, method, 5, combine=combine, rerank=rerank)).confidence


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("method", [method for method in METHODS if method != "irm"])
def test_confidence_and_advice_do_not_depend_on_k_on_segments_or_on_the_batch(columns, method, rerank):
    def summarize_advice(corpus, ranking):
        names = [corpus.segments[index].names[row] for index, row in ranking.suggestions]
        return ranking.confidence, ranking.reasons, names

    unsegmented, segmented = build_corpus(columns), build_corpus(columns, 7)
    expected = summarize_advice(
        unsegmented,
        rank_query(unsegmented, RankingQuery([get_stored_example(unsegmented, 3)], method, 1, rerank=rerank)),
    )
    batch = [
        RankingQuery([get_stored_example(segmented, 3)], method, k, rerank=rerank)
        for k in (1, 2, 9, 20, 32, 33, 99, 900)
    ]
    assert 0 < expected[0] < 1
    assert all(summarize_advice(segmented, ranking) == expected for ranking in rank_queries(segmented, batch))


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(("count", "size"), [(30, 25), (10, 80), (3, 400)])
def test_a_query_inside_a_class_of_any_size_is_good_and_one_outside_all_is_poor(count, size, rerank):
    corpus = build_corpus(build_vector_columns("fused", draw_clusters(count, size)), 2)
    assert get_confidence(corpus, AXES[0], rerank=rerank) > 0.8
    assert get_confidence(corpus, AXES[-1], rerank=rerank) < 0.3


def test_overlapping_classes_lower_confidence():
    separate, overlapping = (
        build_corpus(build_vector_columns("fused", draw_clusters(10, 60, spread))) for spread in (0.08, 0.35)
    )
    assert get_confidence(separate, AXES[0]) > get_confidence(overlapping, AXES[0]) + 0.2


@pytest.mark.parametrize("rerank", [False, True])
def test_uniformly_high_cosines_do_not_raise_confidence(rerank):
    narrow = build_corpus(
        build_vector_columns("neural", normalize_rows(draw_clusters(10, 60) + 1.5 * AXES[-2]))
    )
    assert (
        get_confidence(narrow, normalize_rows(AXES[0] + 1.5 * AXES[-2]), method="neural", rerank=rerank) > 0.8
    )
    assert (
        get_confidence(narrow, normalize_rows(AXES[-1] + 1.5 * AXES[-2]), method="neural", rerank=rerank)
        < 0.3
    )


def test_a_papers_method_gets_its_confidence_from_the_matches_that_it_returns():
    vectors = draw_clusters(10, 60).astype(np.float32)
    example = RankingExample({"fused": AXES[0], "color64": AXES[0]})
    consistent, unrelated = (
        rank_query(
            build_corpus(build_vector_columns("fused", vectors) | {"color64": own}),
            RankingQuery([example], "color64", 5),
        )
        for own in (vectors, np.random.default_rng(0).permutation(vectors))
    )
    assert consistent.confidence > 0.8 and unrelated.confidence < 0.3


def test_a_novel_example_lowers_confidence():
    corpus = build_corpus(build_vector_columns("fused", draw_clusters(5, 30)))
    assert get_confidence(corpus, AXES[0]) > 0.8
    assert get_confidence(corpus, AXES[0] * 0.7 + AXES[-1] * 0.7, novelty=Novelty(-4, 2)) < 0.1


def test_unrelated_examples_lower_confidence_except_under_min():
    corpus = build_corpus(build_vector_columns("fused", draw_clusters(10, 60)))
    alike, unlike = normalize_rows(AXES[0] + 0.3 * AXES[-1]), AXES[1]
    assert get_confidence(corpus, AXES[0], unlike) < get_confidence(corpus, AXES[0], unlike, combine="min")
    assert get_confidence(corpus, AXES[0], unlike) < get_confidence(corpus, AXES[0], alike)


def test_a_query_beside_a_clear_class_but_outside_it_is_poor():
    vectors = draw_clusters(10, 60)
    vectors[:, -1] = 0
    assert (
        get_confidence(
            build_corpus(build_vector_columns("fused", normalize_rows(vectors))),
            normalize_rows(0.2 * AXES[0] + AXES[-1]),
        )
        < 0.3
    )


def test_a_text_that_describes_no_image_is_poor_though_its_matches_are_alike():
    vectors = draw_clusters(10, 60)
    vectors[:, -1] = 0
    corpus = build_corpus(build_vector_columns("neural", normalize_rows(vectors)))
    relevant, vague = (normalize_rows(share * AXES[0] + AXES[-1]) for share in (0.12, 0.02))
    assert get_confidence(corpus, relevant, method="neural", is_text=True) > 0.8
    assert get_confidence(corpus, vague, method="neural", is_text=True) < 0.3


def test_a_filter_that_leaves_out_the_querys_class_lowers_confidence():
    columns = build_vector_columns("fused", draw_clusters(10, 60))
    assert get_confidence(build_corpus(columns, 2, np.arange(600) >= 60), AXES[0]) < 0.3


@given(
    st.sampled_from([1, 2, 3, 6, 40]),
    st.booleans(),
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from([0.001, 1, 1000]), st.booleans(), st.booleans()),
        max_size=4,
    ),
    st.sampled_from(get_args(Combine)),
    st.booleans(),
)
def test_any_query_on_a_tiny_or_uniform_collection_has_a_valid_confidence(
    size, uniform, others, combine, rerank
):
    vectors = np.tile(AXES[0], (size, 1)) if uniform else draw_clusters(size, 1)
    choices = [AXES[0], -AXES[0], AXES[1], vectors[0]]
    examples = [RankingExample({"neural": AXES[0]})] + [
        RankingExample({"neural": choices[choice]}, weight, negative, is_text=is_text)
        for choice, weight, negative, is_text in others
    ]
    ranking = rank_query(
        build_corpus(build_vector_columns("neural", vectors), 2),
        RankingQuery(examples, "neural", 50, None, combine, rerank),
    )
    assert len(ranking.rows) == size and 0 <= ranking.confidence <= 1
    assert set(ranking.suggestions) <= set(ranking.get_addresses())


@pytest.mark.parametrize("rerankers", [(), ("diffusion",)])
def test_a_new_unit_vector_method_gets_an_encoders_confidence(columns, rerankers, monkeypatch):
    monkeypatch.setitem(METHODS, "custom", replace(METHODS["neural"], column="custom", rerankers=rerankers))
    corpus = build_corpus(columns | build_vector_columns("custom", columns["neural"]), 2)
    for examples in (
        [get_stored_example(corpus, 0)],
        [RankingExample(dict.fromkeys(("custom", "neural"), -columns["neural"][0]))] * 2,
    ):
        actual = rank_query(corpus, RankingQuery(examples, "custom", 5))
        expected = rank_query(corpus, RankingQuery(examples, "neural", 5, rerank=bool(rerankers)))
        assert (actual.get_addresses(), actual.confidence) == (expected.get_addresses(), expected.confidence)


def test_no_match_means_no_confidence(columns):
    ranking = rank_query(
        build_corpus(columns, 2, np.zeros(900, bool)),
        RankingQuery([RankingExample(take_rows(columns, 0))], "fused", 5),
    )
    assert ranking.confidence == 0 and not ranking.suggestions


@given(st.integers(2, 60), st.integers(1, 8))
def test_min_conductance_agrees_with_brute_force(size, count):
    random = np.random.default_rng(size)
    order = random.permutation(size)
    neighbors = ((np.arange(size)[:, None] + random.integers(1, 4, (size, count))) % size).astype(np.int32)
    conductances = [
        np.isin(neighbors[order[:n]], order[n:]).mean() / (1 - n / size) for n in range(1, size * 7 // 8 + 1)
    ]
    assert compute_min_conductance(order, neighbors) == pytest.approx(min(1, *conductances))


def test_the_mean_cosine_ignores_the_filter(columns):
    corpus = build_corpus(columns, 3, np.arange(900) < 10)
    query = RankingQuery([get_stored_example(corpus, 0)], "neural", 5)
    vectors = columns["neural"].astype(float)
    expected = (vectors @ vectors.T).mean()
    assert build_shortlist(corpus, query, scan_query(corpus, query)).mean_cosine == pytest.approx(
        expected, rel=0.01
    )
    assert build_shortlist(corpus, replace(query, method="fused"), scan_query(corpus, query)).mean_cosine == 0
