from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from keyblock.search.options import Combine
from keyblock.search.rerank.neighbors import FIXED_POINT_UNIT
from keyblock.search.rerank.reranker import NEIGHBOR_COUNT, rerank_by_diffusion


def normalize_rows(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def draw_cluster(center, count, seed, spread=0.1):
    """Draw 32-D normalize_rows vectors around a center, which is given by its first coordinates."""
    noise = spread * np.random.default_rng(seed).standard_normal((count, 32))
    return normalize_rows(np.pad(center, (0, 32 - len(center))) + noise)


def rerank_candidates(candidates, positives, negatives=(), combine="sum", weights=None):
    examples = np.array([*positives, *negatives], np.float32)
    weights = np.ones(len(examples)) if weights is None else np.array(weights)
    return rerank_by_diffusion(
        candidates, examples, weights, np.arange(len(examples)) >= len(positives), combine
    )


@given(
    st.sampled_from([1, 2, 3, 17, 90]),
    st.sampled_from([0, 1e-4, 0.1, 10]),
    st.integers(1, 3),
    st.integers(0, 2),
    st.sampled_from(get_args(Combine)),
    st.sampled_from([1, -1]),
)
def test_any_shortlist_gives_a_permutation_whose_scores_never_rise(
    size, spread, positives, negatives, combine, side
):
    candidates = draw_cluster([1], size, 0, spread)
    result = rerank_candidates(
        candidates,
        draw_cluster([side], positives, 1, spread),
        draw_cluster([1], negatives, 2, spread),
        combine,
    )
    assert sorted(result.order) == list(range(size))
    assert result.diffusion.shape == result.scores.shape == (size,)
    assert np.isfinite(result.diffusion).all() and np.isfinite(result.scores).all()
    assert (np.diff(result.scores[result.order]) <= 0).all()


def test_the_far_end_of_the_examples_own_cluster_outranks_a_nearer_cluster():
    angles = np.linspace(0, 1.5, 100)
    arc = np.vstack(
        [draw_cluster([np.cos(angle), np.sin(angle)], 1, seed, 0.02) for seed, angle in enumerate(angles)]
    )
    candidates = np.vstack([arc[1:], draw_cluster([0.7, 0, 0.7], 60, 0, 0.02), draw_cluster([-1], 100, 1)])
    assert (np.argsort(-candidates @ arc[0])[:70] >= 99).any()
    assert (rerank_candidates(candidates, arc[:1]).order[:70] < 99).all()


def test_a_shared_offset_does_not_change_the_order():
    points = np.vstack([draw_cluster([1], 40, 0), draw_cluster([0, 1], 40, 1)])
    narrow = normalize_rows(np.hstack([points, np.full((80, 1), 1.0)]))
    assert np.array_equal(
        rerank_candidates(points[1:], points[:1]).order[:39] < 39,
        rerank_candidates(narrow[1:], narrow[:1]).order[:39] < 39,
    )


def test_copies_stay_first_though_they_lie_outside_the_cluster():
    example = draw_cluster([1, 0.8], 1, 0)
    near_copy = normalize_rows(example + 0.04 * np.random.default_rng(1).standard_normal(32))
    result = rerank_candidates(np.vstack([draw_cluster([1], 80, 2), near_copy, example]), example)
    assert list(result.order[:2]) == [81, 80]
    assert result.scores[81] == 2 and result.scores[80] > 1 >= result.scores[:80].max()


def test_identical_images_tie_in_first_stage_order():
    points = draw_cluster([1], 30, 0)
    result = rerank_candidates(np.tile(points, (20, 1)), draw_cluster([1], 1, 1))
    groups, scores = result.order.reshape(30, 20), result.scores[result.order].reshape(30, 20)
    assert (np.diff(groups) == 30).all()
    assert (scores == scores[:, :1]).all()
    assert np.array_equal(groups[:, 0], rerank_candidates(points, draw_cluster([1], 1, 1)).order)


def test_neighbor_lists_hold_indices_into_the_shortlist():
    points = draw_cluster([1], 40, 0)
    candidates = np.vstack([points[:5], points])
    result = rerank_candidates(candidates, points[:1])
    assert result.neighbors.shape == (45, NEIGHBOR_COUNT)
    cosines = np.take_along_axis(candidates @ candidates.T, result.neighbors, axis=1)
    expected = -np.sort(-candidates @ points.T)[:, 1 : NEIGHBOR_COUNT + 1]
    assert cosines == pytest.approx(expected, abs=4 / FIXED_POINT_UNIT)


def test_scores_do_not_depend_on_the_thread_count():
    points = normalize_rows(np.random.default_rng(0).standard_normal((500, 384)))
    scores = []
    for threads in 1, 2:
        with threadpool_limits(threads):
            scores.append(rerank_candidates(points[1:], points[:1]).scores)
    assert np.array_equal(*scores)


@pytest.fixture(scope="module")
def clusters():
    """Return 30 candidates each around x, around y, between the two, and around z."""
    centers = [[1], [0, 1], [0.7, 0.7], [0, 0, 1]]
    return np.vstack([draw_cluster(center, 30, seed, 0.12) for seed, center in enumerate(centers)])


X, Y = draw_cluster([1], 1, 10)[0], draw_cluster([0, 1], 1, 11)[0]


def test_min_ranks_images_near_any_example_first(clusters):
    top = rerank_candidates(clusters, [X, Y], combine="min").order[:40] // 30
    assert set(top) == {0, 1}


@pytest.mark.parametrize("combine", ["sum", "mean", "max"])
def test_the_other_rules_rank_images_near_all_examples_first(clusters, combine):
    top = rerank_candidates(clusters, [X, Y], combine=combine).order[:20] // 30
    assert np.mean(top == 2) >= 0.8


def test_max_prefers_candidates_near_every_example_more_than_sum_does():
    candidates = np.vstack(
        [
            draw_cluster([np.cos(a), np.sin(a)], 4, seed, 0.05)
            for seed, a in enumerate(np.linspace(0, 1.57, 60))
        ]
    )
    farthest = np.linalg.norm(candidates[:, None] - [X, Y], axis=2).max(axis=1)
    by_sum, by_max = (
        rerank_candidates(candidates, [X, Y], combine=combine).order[:20] for combine in ("sum", "max")
    )
    assert farthest[by_max].mean() < farthest[by_sum].mean()
    assert farthest[by_max].max() < np.median(farthest)


def test_under_max_a_heavy_example_is_stricter(clusters):
    near_x, near_y = (
        clusters[rerank_candidates(clusters, [X, Y], combine="max", weights=weights).order[:20]].mean(axis=0)
        for weights in ([1.5, 0.5], [0.5, 1.5])
    )
    assert near_x @ X > near_x @ Y and near_y @ Y > near_y @ X


def test_with_one_positive_example_all_rules_are_the_same(clusters):
    orders = [rerank_candidates(clusters, [X], [Y], combine).order.tolist() for combine in get_args(Combine)]
    assert all(order == orders[0] for order in orders)


@pytest.mark.parametrize("combine", ["sum", "min", "mean"])
def test_a_heavier_example_dominates_the_first_matches(clusters, combine):
    for weights, cluster in ([1.9, 0.1], 0), ([0.1, 1.9], 1):
        assert (
            rerank_candidates(clusters, [X, Y], combine=combine, weights=weights).order[:20] // 30 == cluster
        ).all()


def test_a_negative_example_demotes_its_cluster(clusters):
    sides, between = clusters[:60], draw_cluster([0.7, 0.7], 1, 12, 0)
    assert (rerank_candidates(sides, between, [X]).order[:25] >= 30).all()
    assert (rerank_candidates(sides, between, [Y]).order[:25] < 30).all()
