import numpy as np
import pytest

from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.methods import METHODS
from tests.search.corpora import (
    build_corpus,
    compute_brute_force_distances,
    draw_columns,
    get_image_numbers,
    get_stored_example,
    scan_queries,
    scan_query,
    summarize_ranking,
    take_rows,
)

METHOD_DISTANCE_PAIRS = [
    (method, distance)
    for method, spec in METHODS.items()
    if method not in ("irm", "luv", "yuv", "hsv", "rgb")
    for distance in spec.distances or [None]
]


@pytest.fixture(scope="module")
def columns():
    return draw_columns(900)


@pytest.fixture(scope="module")
def external_columns():
    columns = draw_columns(5, seed=1)
    return [take_rows(columns, row) for row in range(5)]


@pytest.mark.parametrize("combine", ["sum", "min", "max", "mean"])
@pytest.mark.parametrize(("method", "distance"), METHOD_DISTANCE_PAIRS)
def test_every_scan_agrees_with_brute_force(columns, external_columns, method, distance, combine):
    allowed = np.random.default_rng(2).random(900) < 0.7
    corpus = build_corpus(columns, 3, allowed)
    weighted = [
        RankingExample(external_columns[0], 2.0),
        RankingExample(external_columns[1], 0.5**0.5),
        RankingExample(external_columns[2], 1.3),
    ]
    negatives = [
        RankingExample(external_columns[3], 0.5, negative=True),
        RankingExample(external_columns[4], 3.0, negative=True),
    ]
    for examples in (weighted[:1], weighted, [negatives[0], *weighted, negatives[1]]):
        query = RankingQuery(examples, method, 25, distance, combine, rerank=False)
        expected = compute_brute_force_distances(columns, query, corpus.idf)
        ranking = scan_query(corpus, query)
        numbers = get_image_numbers(corpus, ranking)
        assert allowed[numbers].all() and len(set(numbers)) == 25
        np.testing.assert_allclose(ranking.distances, expected[numbers], rtol=1e-5)
        np.testing.assert_allclose(ranking.distances, np.sort(expected[allowed])[:25], rtol=1e-5)


def build_mixed_queries(corpus, external_columns, method, distance):
    single = [
        RankingQuery([get_stored_example(corpus, image)], method, 3 + image, distance, rerank=False)
        for image in range(19)
    ]
    several = [
        get_stored_example(corpus, 5),
        RankingExample(external_columns[0], 2.0),
        RankingExample(external_columns[1], negative=True),
    ]
    return single, [
        RankingQuery(several, method, 30, distance, combine, False) for combine in ("mean", "sum", "max")
    ]


@pytest.mark.parametrize(("method", "distance"), METHOD_DISTANCE_PAIRS)
def test_results_do_not_depend_on_segments_or_on_the_batch(columns, external_columns, method, distance):
    # Every image occurs twice, so that ties cross segments.
    doubled = take_rows(columns, np.arange(900) % 450)
    allowed = np.random.default_rng(3).random(900) < 0.8
    unsegmented = build_corpus(doubled, 1, allowed)
    single, several = build_mixed_queries(unsegmented, external_columns, method, distance)
    expected = [summarize_ranking(unsegmented, scan_query(unsegmented, query)) for query in single + several]
    for segment_count in (4, 70):
        corpus = build_corpus(doubled, segment_count, allowed)
        single, several = build_mixed_queries(corpus, external_columns, method, distance)
        for batch in (single + several[:1], single + several):
            assert [
                summarize_ranking(corpus, ranking) for ranking in scan_queries(corpus, batch)
            ] == expected[: len(batch)]


@pytest.mark.parametrize("method", ["fused", "vsm", "histogram", "color64", "lab", "color-names"])
def test_identical_images_come_in_name_order_at_distance_zero(columns, method):
    corpus = build_corpus(take_rows(columns, np.minimum(np.arange(3000), 5)), 7)
    query = RankingQuery([get_stored_example(corpus, 7)], method, 6, rerank=False)
    for ranking in (scan_query(corpus, query), scan_queries(corpus, [query] * 9)[8]):
        assert summarize_ranking(corpus, ranking) == ([5, 6, 8, 9, 10, 11], [0] * 6)


def test_a_batch_may_mix_methods_and_exceed_one_scan(columns):
    corpus = build_corpus(columns, 2)
    methods = ["fused", "vsm", "fused", "lab", "fused"]
    queries = [
        RankingQuery([get_stored_example(corpus, image)], methods[image % 5], 4, rerank=False)
        for image in range(500)
    ]
    individual = [summarize_ranking(corpus, scan_query(corpus, query)) for query in queries]
    assert [summarize_ranking(corpus, ranking) for ranking in scan_queries(corpus, queries)] == individual


@pytest.mark.parametrize(
    ("distance", "expected"), [("manhattan", 2), ("squared-euclidean", 2), ("euclidean", 2**0.5)]
)
def test_disjoint_histograms_are_at_the_maximum_distance(distance, expected):
    corpus = build_corpus({"rgb": np.asfortranarray(np.eye(3, 512, dtype=np.uint16)[[0, 1, 0]] * 65535)})
    ranking = scan_query(corpus, RankingQuery([get_stored_example(corpus, 0)], "rgb", 5, distance))
    assert summarize_ranking(corpus, ranking) == ([2, 1], pytest.approx([0, expected]))
