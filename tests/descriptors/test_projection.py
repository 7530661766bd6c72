import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from keyblock.descriptors.fused import VIEWS
from keyblock.descriptors.projection import DIMENSION_COUNT, fit_projection, project_views

WIDTH = sum(view.size for view in VIEWS)


def generate_views(count, seed=0):
    return np.random.default_rng(seed).random((count, WIDTH)).astype(np.float16)


@pytest.fixture(scope="module")
def projection():
    return fit_projection(generate_views(200))


def test_projecting_normalizes_each_view_and_then_the_mixture(projection):
    views = generate_views(5, seed=1)
    split_indices = projection["edges"][1:-1]
    centered = np.split(views.astype(float) - projection["mean"], split_indices, axis=1)
    parts = [
        view @ basis
        for view, basis in zip(centered, np.split(projection["bases"], split_indices), strict=True)
    ]
    units = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts]
    mixed = (
        np.hstack([view.weight * unit for view, unit in zip(VIEWS, units, strict=True)])
        @ projection["mixing"]
    )
    expected = mixed / np.linalg.norm(mixed, axis=1, keepdims=True)
    assert project_views(views, projection) == pytest.approx(expected, abs=5e-4)


def test_a_vector_does_not_depend_on_its_batch(projection):
    views = generate_views(37, seed=2)
    unbatched = np.vstack([project_views(row[None], projection) for row in views])
    assert np.array_equal(project_views(views, projection), unbatched)
    assert project_views(views[:0], projection).shape == (0, DIMENSION_COUNT)


def test_order_duplicates_and_thread_count_do_not_change_the_fit(projection):
    views = generate_views(200)
    with threadpool_limits(2):
        refitted = fit_projection(np.vstack([views[::-1], views[:20]]))
    assert all(np.array_equal(refitted[name], projection[name]) for name in projection)


@pytest.mark.parametrize("distinct_count", [1, 2, 5])
@pytest.mark.parametrize("repeat_count", [1, 40])
def test_a_tiny_collection_separates_near_copies_from_unrelated_images(distinct_count, repeat_count):
    views = generate_views(distinct_count)
    projection = fit_projection(np.tile(views, (repeat_count, 1)))
    stored, copies, unrelated = (
        project_views(each, projection).astype(float)
        for each in (views, views + 0.02 * (generate_views(distinct_count, 3) - 0.5), generate_views(10, 4))
    )
    assert stored.shape == (distinct_count, DIMENSION_COUNT)
    assert np.linalg.norm(np.vstack([stored, unrelated]), axis=1) == pytest.approx(1, abs=2e-3)
    assert np.diag(copies @ stored.T).min() > 0.98
    assert (unrelated @ stored.T).max() < 0.9


def test_views_with_no_direction_still_give_a_unit_vector():
    blank = np.zeros((1, WIDTH), np.float16)
    vectors = project_views(blank, fit_projection(blank))
    assert vectors.dtype == np.float16
    assert np.linalg.norm(vectors) == 1
