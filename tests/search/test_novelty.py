import numpy as np
import pytest

from keyblock.descriptors.fused import VIEWS
from keyblock.search.confidence.novelty import BackgroundModel, fit_profile, load_background

SIZE = sum(view.size for view in VIEWS)
BACKGROUND = BackgroundModel(np.ones(SIZE), np.full(SIZE, SIZE**-0.5), 0.1 * np.eye(4, SIZE))


def draw_views(count, offset, seed):
    return BACKGROUND.mean + offset + np.random.default_rng(seed).normal(size=(count, SIZE))


def measure_typicalities(profile, views):
    return np.array([profile.measure_novelty(row).typicality for row in views])


@pytest.mark.parametrize("count", [40, 400])
def test_new_members_are_standard_normal_and_background_images_are_atypical(count):
    profile = fit_profile(draw_views(count, 0.15, seed=0), BACKGROUND)
    members, others = (measure_typicalities(profile, draw_views(500, offset, seed=1)) for offset in (0.15, 0))
    assert members.mean() == pytest.approx(0, abs=0.4) and members.std() == pytest.approx(1, abs=0.3)
    assert others.mean() < -2.5


def test_the_squared_distance_is_in_units_of_the_backgrounds_variance():
    views = draw_views(30, 0.15, seed=0)
    novelty = fit_profile(views, BACKGROUND).measure_novelty(views.mean(axis=0) + 2)
    assert novelty.squared_distance == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("count", [1, 2, 50])
def test_identical_images_give_a_finite_profile(count):
    views = draw_views(1, 0.15, seed=0).repeat(count, axis=0)
    novelty = fit_profile(views, BACKGROUND).measure_novelty(views[0])
    assert novelty.typicality >= 0 and novelty.squared_distance == pytest.approx(0, abs=1e-6)


def test_the_shipped_background_matches_the_views():
    background = load_background()
    assert background.mean.shape == background.scale.shape == background.axes.shape[1:] == (SIZE,)
    assert 0.3 < np.square(background.axes).sum() < 1
