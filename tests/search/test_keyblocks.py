from dataclasses import replace

import numpy as np
import pytest

from keyblock import limits
from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.index.keyblocks import compute_keyblock_idf
from tests.search.corpora import (
    build_corpus,
    compute_brute_force_distances,
    draw_columns,
    get_stored_example,
    scan_query,
    summarize_ranking,
    take_rows,
)

CODES = np.array([[0, 0, 1, 1], [0, 0, 0, 2], [1, 2, 0, 0]], np.uint16)


def test_idf_counts_images_and_stays_finite():
    assert compute_keyblock_idf([CODES[:1], CODES[1:]], 4) == pytest.approx(np.log([1, 1.5, 1.5, 3]))
    assert compute_keyblock_idf([], 2).tolist() == [0, 0]


def test_histogram_is_equation_11():
    corpus = build_corpus({"codes": CODES})
    numbers, distances = summarize_ranking(
        corpus, scan_query(corpus, RankingQuery([get_stored_example(corpus, 0)], "histogram", 2))
    )
    assert numbers == [2, 1]
    assert distances == pytest.approx([1 / 4 + 1 / 2, 1 / 6 + 2 / 3 + 1 / 2])


def test_an_image_with_only_common_codes_is_at_distance_one_under_vsm():
    corpus = build_corpus({"codes": CODES})
    example = RankingExample({"codes": np.zeros(4, np.uint16)})
    assert summarize_ranking(corpus, scan_query(corpus, RankingQuery([example], "vsm", 3))) == (
        [0, 1, 2],
        [1, 1, 1],
    )


def test_vsm_follows_a_recounted_idf_over_the_same_segments():
    columns = draw_columns(50)
    corpus, query = build_corpus(columns), RankingQuery([RankingExample(take_rows(columns, 0))], "vsm", 50)
    scan_query(corpus, query)
    recounted = replace(corpus, idf=corpus.idf[::-1].copy())
    expected = np.sort(compute_brute_force_distances(columns, query, recounted.idf))
    assert scan_query(recounted, query).distances == pytest.approx(expected, abs=1e-6)


def test_the_finest_grid_does_not_overflow():
    blocks = limits.GRID**2
    codes = np.array([np.zeros(blocks), np.arange(blocks), np.arange(blocks) + blocks], np.uint16)
    corpus = replace(build_corpus({"gabor": codes}), idf=compute_keyblock_idf([codes], 2 * blocks))
    corpus.segments[0].columns["codes"] = codes
    numbers, distances = summarize_ranking(
        corpus, scan_query(corpus, RankingQuery([get_stored_example(corpus, 1)], "histogram", 2))
    )
    assert numbers == [0, 2]
    assert distances == pytest.approx([(blocks - 1) / (blocks + 2) + (blocks - 1) / 2, blocks])
