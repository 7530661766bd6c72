from dataclasses import replace
from typing import get_args

import cv2
import numpy as np
import pytest

from keyblock.descriptors import irm as irm_features
from keyblock.search import ranking
from keyblock.search.corpus import Corpus, RankingExample, RankingQuery
from keyblock.search.index import irm
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.methods import METHODS
from keyblock.search.options import Combine
from keyblock.search.ranking import rank_queries, rank_query
from keyblock.search.rerank.reranker import SHORTLIST_SIZE
from tests.search.corpora import (
    build_corpus,
    draw_columns,
    get_image_numbers,
    get_stored_example,
    normalize_rows,
    scan_query,
    take_rows,
)

IMAGE_COUNT = SHORTLIST_SIZE + 150


def get_matches(corpus, ranking):
    return get_image_numbers(corpus, ranking), ranking.distances.tolist(), ranking.scores.tolist()


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    pixel_arrays = [
        cv2.resize(rng.integers(256, size=(2, 3, 3), dtype=np.uint8), (32, 24)) for _ in range(IMAGE_COUNT)
    ]
    regions = [irm_features.extract_regions(pixels) for pixels in pixel_arrays]
    return draw_columns(IMAGE_COUNT) | {
        name: np.array([row[name] for row in regions]) for name in irm.COLUMNS
    }


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_page_is_a_prefix_of_the_whole_ranking_whose_scores_never_rise(columns, method, rerank):
    corpus = build_corpus(columns, 3)
    examples = [
        get_stored_example(corpus, 0),
        get_stored_example(corpus, 1, weight=2),
        get_stored_example(corpus, 2, negative=True),
    ]
    query = RankingQuery(examples, method, 10_000, rerank=rerank)
    numbers, distances, scores = get_matches(corpus, rank_query(corpus, query))
    assert sorted(numbers) == list(range(3, IMAGE_COUNT))
    assert np.isfinite([distances, scores]).all() and min(distances) >= 0
    assert scores == sorted(scores, reverse=True)
    for k in (1, 20, SHORTLIST_SIZE + 1):
        assert get_matches(corpus, rank_query(corpus, replace(query, k=k))) == (
            numbers[:k],
            distances[:k],
            scores[:k],
        )


@pytest.mark.parametrize("combine", get_args(Combine))
@pytest.mark.parametrize("method", ["fused", "neural", "vsm", "lab", "irm"])
def test_reranking_leaves_each_image_its_own_distance(columns, method, combine):
    corpus = build_corpus(columns, 3)
    examples = [
        get_stored_example(corpus, 0),
        get_stored_example(corpus, 1, weight=2),
        get_stored_example(corpus, 2, negative=True),
    ]
    plain, reranked = (
        get_matches(
            corpus,
            rank_query(corpus, RankingQuery(examples, method, IMAGE_COUNT, combine=combine, rerank=rerank)),
        )
        for rerank in (False, True)
    )
    assert plain[0] != reranked[0]
    assert dict(zip(*plain[:2], strict=True)) == dict(zip(*reranked[:2], strict=True))
    assert plain[2] == [-distance for distance in plain[1]]


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(
    ("method", "distance", "is_same"),
    [("fused", "squared-euclidean", True), ("irm", None, True), ("fused", None, False), ("vsm", None, False)],
)
def test_sum_and_mean_rank_alike_only_where_they_are_mathematically_the_same(
    columns, method, distance, is_same, rerank
):
    corpus = build_corpus(columns)
    examples = [get_stored_example(corpus, 3), get_stored_example(corpus, 8, weight=2)]
    by_sum, by_mean = (
        get_image_numbers(
            corpus, rank_query(corpus, RankingQuery(examples, method, 100, distance, combine, rerank))
        )
        for combine in ("sum", "mean")
    )
    assert (by_sum == by_mean) == is_same


@pytest.mark.parametrize("method", METHODS)
def test_examples_need_only_the_columns_that_their_method_names_and_fused(columns, method):
    corpus = build_corpus(columns, 2)
    example = RankingExample({name: columns[name][9] for name in (*METHODS[method].columns, "fused")})
    assert get_image_numbers(corpus, rank_query(corpus, RankingQuery([example], method, 1))) == [9]


@pytest.mark.parametrize("method", METHODS)
def test_the_match_count_is_limited_by_the_allowed_images(columns, method):
    query = RankingQuery([RankingExample(take_rows(columns, 0))], method, 5, rerank=True)
    nothing_allowed = build_corpus(columns, 2, np.zeros(IMAGE_COUNT, bool))
    assert len(rank_query(nothing_allowed, query).rows) == 0
    assert len(rank_query(Corpus([], [], nothing_allowed.idf), query).rows) == 0
    single = build_corpus(take_rows(columns, [0]), 3)
    assert get_image_numbers(single, rank_query(single, query)) == [0]
    assert (
        get_image_numbers(
            single, rank_query(single, replace(query, examples=[get_stored_example(single, 0)]))
        )
        == []
    )


@pytest.mark.parametrize(
    ("method", "default"), [("fused", True), ("neural", True), ("vsm", False), ("lab", False)]
)
def test_reranking_reorders_the_shortlist_and_nothing_past_it(columns, method, default):
    corpus = build_corpus(columns, 2)
    plain, reranked, by_default = (
        get_image_numbers(
            corpus,
            rank_query(
                corpus, RankingQuery([get_stored_example(corpus, 4)], method, IMAGE_COUNT, rerank=rerank)
            ),
        )
        for rerank in (False, True, None)
    )
    assert reranked != plain
    assert reranked[SHORTLIST_SIZE:] == plain[SHORTLIST_SIZE:]
    assert by_default == (reranked if default else plain)


@pytest.mark.parametrize("method", ["fused", "irm"])
def test_later_stages_do_not_depend_on_segments_or_on_the_batch(columns, method):
    unsegmented, segmented = build_corpus(columns), build_corpus(columns, 9)
    single = [
        get_matches(
            unsegmented,
            rank_query(unsegmented, RankingQuery([get_stored_example(unsegmented, image)], method, 50)),
        )
        for image in range(9)
    ]
    batched = rank_queries(
        segmented, [RankingQuery([get_stored_example(segmented, image)], method, 50) for image in range(9)]
    )
    assert [get_matches(segmented, each) for each in batched] == single


@pytest.mark.parametrize(
    ("combine", "reduce"), [("sum", np.sum), ("min", np.min), ("max", np.max), ("mean", np.mean)]
)
def test_irm_ranks_by_region_matching(columns, combine, reduce):
    corpus = build_corpus(columns)
    examples = [RankingExample(take_rows(columns, image)) for image in (3, 8)]
    each = [
        irm.compute_irm_distances(example.columns, corpus.segments[0], np.arange(IMAGE_COUNT))
        for example in examples
    ]
    expected = reduce(each, axis=0)
    numbers, distances, _ = get_matches(
        corpus, rank_query(corpus, RankingQuery(examples, "irm", 40, combine=combine))
    )
    assert numbers == np.argsort(expected, kind="stable")[:40].tolist()
    assert distances == pytest.approx(expected[numbers])


def test_irm_leaves_images_past_its_shortlist_in_coarse_order(columns, monkeypatch):
    monkeypatch.setattr(ranking, "REGION_SHORTLIST_SIZE", 30)
    corpus = build_corpus(columns, 2)
    coarse = np.argsort(np.linalg.norm(columns["irm_coarse"] - columns["irm_coarse"][0], axis=1)).tolist()
    numbers, distances, scores = get_matches(
        corpus, rank_query(corpus, RankingQuery([RankingExample(take_rows(columns, 0))], "irm", 60))
    )
    assert numbers[30:] == coarse[30:60] and numbers[:30] != coarse[:30]
    assert (
        distances
        == irm.compute_irm_distances(
            take_rows(columns, 0), build_corpus(columns).segments[0], np.array(numbers)
        ).tolist()
    )
    assert scores == sorted(scores, reverse=True)


def test_the_papers_figure_1_has_a_different_best_match_under_each_function():
    points = np.array([[-1.4, 0], [0, 1.1], [0.5, 0]], np.float32)  # A, B and C
    corpus = build_corpus({"color64": points})
    examples = [RankingExample({"color64": np.array([x, 0], np.float32)}) for x in (-1, 1)]
    best = {
        combine: get_image_numbers(
            corpus, scan_query(corpus, RankingQuery(examples, "color64", 1, combine=combine))
        )
        for combine in ("min", "max", "sum")
    }
    assert best == {"min": [0], "max": [1], "sum": [2]}


def test_a_negative_example_demotes_its_neighbors_but_not_a_copy_of_the_query():
    corpus = build_corpus(
        build_vector_columns("fused", normalize_rows(np.array([[1, 0.3], [1, -0.4], [1, 0]])))
    )
    positive, negative = ({"fused": np.array(vector, np.float16)} for vector in ([1, 0], [0.8, 0.6]))
    query = RankingQuery([RankingExample(positive)], "fused", 3, rerank=False)
    assert get_image_numbers(corpus, rank_query(corpus, query)) == [2, 0, 1]
    query = replace(query, examples=[RankingExample(positive), RankingExample(negative, negative=True)])
    assert get_image_numbers(corpus, rank_query(corpus, query)) == [2, 1, 0]
