import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.index import vector_index
from keyblock.search.index.vector_index import VectorIndex
from keyblock.search.index.vectors import build_vector_columns
from tests.search.corpora import (
    build_corpus,
    draw_columns,
    get_stored_example,
    normalize_rows,
    scan_queries,
    scan_query,
    summarize_ranking,
    take_rows,
)


def assert_nearest_are_exact(columns, method):
    corpus, rows = build_corpus(columns, 3), columns[method].astype(float)
    queries = [
        RankingQuery([RankingExample(take_rows(columns, image))], method, 7, rerank=False)
        for image in range(10)
    ]
    with patch.object(vector_index, "MIN_ROWS_PER_MATCH", 0):
        rankings = scan_queries(corpus, queries)
    with patch.object(vector_index, "MIN_ROWS_PER_MATCH", len(rows)):
        unscanned = [scan_query(corpus, query) for query in queries]
    for image, ranking in enumerate(rankings):
        expected = np.sort(np.linalg.norm(rows - rows[image], axis=1))[:7]
        np.testing.assert_allclose(ranking.distances, expected, rtol=1e-5)
        assert summarize_ranking(corpus, unscanned[image]) == summarize_ranking(corpus, ranking)


@given(st.sampled_from([1, 11, 64, 65, 384, 768]), st.sampled_from([1e-4, 1e-2, 1.0]), st.integers(10, 200))
def test_unit_vectors_closer_than_their_quantization_error_are_still_ranked_exactly(size, spread, count):
    rng = np.random.default_rng(count)
    vectors = rng.standard_t(2, size) + spread * rng.normal(size=(count, size))
    assert_nearest_are_exact(build_vector_columns("fused", normalize_rows(vectors)), "fused")


@given(st.sampled_from([1e-6, 1.0, 1e6]), st.sampled_from([0, 1000]), st.integers(10, 200))
def test_float_columns_of_any_magnitude_are_ranked_exactly(scale, offset, count):
    rng = np.random.default_rng(count)
    vectors = scale * (offset + rng.normal(size=(count, 48)) * rng.lognormal(size=(count, 1)))
    vectors[::4] = 0
    assert_nearest_are_exact({"gabor": vectors.astype(np.float32)}, "gabor")


def test_stored_columns_are_row_wise():
    vectors = normalize_rows(np.random.default_rng(0).normal(size=(20, 100)))
    batch_columns, row_columns = (
        build_vector_columns("neural", vectors),
        build_vector_columns("neural", vectors[7:8]),
    )
    assert batch_columns["neural"].dtype == np.float16
    for name, column in batch_columns.items():
        np.testing.assert_array_equal(column[7:8], row_columns[name])


def test_an_example_of_another_dimension_is_rejected():
    corpus = build_corpus(build_vector_columns("neural", np.eye(128)))
    with pytest.raises(ValueError, match=r"neural have different dimensions: \[64, 128\]"):
        scan_query(corpus, RankingQuery([RankingExample({"neural": np.ones(64)})], "neural", 1))


def test_codes_at_the_ends_of_their_range_do_not_overflow():
    signs = np.where(
        np.random.default_rng(0).random((200, 4096)) < np.linspace(0, 1, 200)[:, None], 1.0, -1.0
    )
    assert_nearest_are_exact(build_vector_columns("fused", normalize_rows(signs)), "fused")


def test_faiss_decodes_the_stored_codes_to_within_the_stored_error():
    columns = build_vector_columns("neural", normalize_rows(np.random.default_rng(0).normal(size=(20, 128))))
    quantizer = faiss.ScalarQuantizer(128, faiss.ScalarQuantizer.QT_8bit_direct_signed)
    scales, squares, errors = columns["neural_stats"].T
    decoded = quantizer.decode(columns["neural_bytes"]) * scales[:, None]
    assert np.square(decoded).sum(axis=1) == pytest.approx(squares, rel=1e-5)
    assert np.linalg.norm(decoded - columns["neural"], axis=1) == pytest.approx(errors, rel=1e-3)
    assert errors.max() < 0.02


@pytest.mark.parametrize("combine", ["sum", "min", "max", "mean"])
def test_only_a_shortlist_is_rescored_even_with_a_negative_example(combine):
    columns = draw_columns(5000)
    examples = [RankingExample(take_rows(columns, image), negative=image == 2) for image in range(3)]
    with patch.object(
        VectorIndex, "_rescore_rows", autospec=True, side_effect=VectorIndex._rescore_rows
    ) as spy:
        scan_query(build_corpus(columns, 3), RankingQuery(examples, "fused", 20, combine=combine))
    assert 20 <= sum(len(call.args[2]) for call in spy.call_args_list) < 250


def test_concurrent_threads_get_their_own_results():
    corpus = build_corpus(draw_columns(3000), 5)
    queries = [RankingQuery([get_stored_example(corpus, image)], "neural", 5) for image in range(100)]

    def search_corpus(query):
        return summarize_ranking(corpus, scan_query(corpus, query))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search_corpus, queries)) == list(map(search_corpus, queries))


def test_faiss_is_imported_only_for_a_scan_and_then_uses_one_thread():
    script = """
import sys
from keyblock.search.corpus import RankingQuery
from tests.search.corpora import build_corpus, get_stored_example, draw_columns, scan_query
corpus = build_corpus(draw_columns(1500))
scan_query(corpus, RankingQuery([get_stored_example(corpus, 0)], "fused", 800))
assert "faiss" not in sys.modules
scan_query(corpus, RankingQuery([get_stored_example(corpus, 0)], "fused", 5))
assert sys.modules["faiss"].omp_get_max_threads() == 1
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
