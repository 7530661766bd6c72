import numpy as np
import pytest

from keyblock.search.corpus import RankingExample, RankingQuery
from keyblock.search.index import vector_index
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.ranking import rank_query
from tests.search.corpora import build_corpus, get_image_numbers, normalize_rows, summarize_ranking

SIZE = 64
AXES = np.eye(SIZE)
# The text's subject is axis 1. As with a real encoder, most of it is orthogonal to all images.
TEXT = RankingExample({"neural": normalize_rows(0.1 * AXES[1] + AXES[-1])}, is_text=True)
IMAGE = RankingExample({"neural": AXES[0]})


@pytest.fixture(scope="module")
def columns():
    """Return 40 images each of axis 0, of axis 1 and of both, then other subjects."""
    subjects = np.array([AXES[0], AXES[1], normalize_rows(AXES[0] + AXES[1]), *AXES[2:8]]).repeat(40, axis=0)
    noise = np.random.default_rng(0).normal(0, 0.04, subjects.shape)
    noise[:, -1] = 0
    return build_vector_columns("neural", normalize_rows(subjects + noise))


def count_subjects(corpus, examples, combine, k, rerank=None):
    actual = get_image_numbers(
        corpus, rank_query(corpus, RankingQuery(examples, "neural", k, combine=combine, rerank=rerank))
    )
    return np.bincount(np.array(actual) // 40, minlength=3).tolist()


@pytest.mark.parametrize("combine", ["sum", "max", "mean"])
def test_a_text_with_an_image_finds_images_that_match_both(columns, combine):
    assert count_subjects(build_corpus(columns), [IMAGE, TEXT], combine, 40) == [0, 0, 40]


def test_under_min_the_text_and_the_image_both_contribute_matches(columns):
    actual = count_subjects(build_corpus(columns), [IMAGE, TEXT], "min", 40)
    assert min(actual[:2]) >= 12


def test_a_negative_text_demotes_its_subject(columns):
    both = RankingExample({"neural": normalize_rows(AXES[0] + 1.1 * AXES[1])})
    negative = RankingExample(TEXT.columns, negative=True, is_text=True)
    assert count_subjects(build_corpus(columns), [both], "sum", 80, rerank=False)[1] > 25
    assert count_subjects(build_corpus(columns), [both, negative], "sum", 80)[:3] == [40, 0, 40]


def test_a_text_is_reranked_only_on_request_and_then_keeps_its_subject(columns):
    corpus = build_corpus(columns)
    default, off, on = (
        rank_query(corpus, RankingQuery([TEXT], "neural", 30, rerank=flag)) for flag in (None, False, True)
    )
    assert (
        summarize_ranking(corpus, default) == summarize_ranking(corpus, off) != summarize_ranking(corpus, on)
    )
    assert {image // 40 for image in get_image_numbers(corpus, on)} == {1}


@pytest.mark.parametrize("allowed", [0, 1, 3, 360])
def test_text_rescaling_is_finite_and_independent_of_segments_and_scanning(columns, allowed, monkeypatch):
    corpora = [build_corpus(columns, segment_count, np.arange(360) < allowed) for segment_count in (1, 8)]
    query = RankingQuery([IMAGE, TEXT], "neural", 20)
    unsegmented = summarize_ranking(corpora[0], rank_query(corpora[0], query))
    monkeypatch.setattr(vector_index, "MIN_ROWS_PER_MATCH", 0)
    segmented = summarize_ranking(corpora[1], rank_query(corpora[1], query))
    assert unsegmented == segmented
    assert len(unsegmented[0]) == min(allowed, 20) and np.isfinite(unsegmented[1]).all()
