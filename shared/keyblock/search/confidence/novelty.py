"""The novelty of an external image to a collection, measured on its raw views.

The `fused` projection keeps only the directions in which the collection varies, and so discards those that
distinguish an out-of-distribution image.
"""

import functools
from dataclasses import dataclass, fields
from importlib import resources

import numpy as np

from keyblock.arrays import Array
from keyblock.descriptors.fused import VIEWS
from keyblock.search.corpus import Novelty

SAMPLE_SIZE = 512
"""The number of images that `fit_profile` reads. Twice as many did not detect more absent subjects."""
BACKGROUND_FILE = "background.npz"

_RIDGE_PER_IMAGE, _RIDGE = 0.003, 0.3
# The deviation of a few images' discriminant values is shrunk towards that of a typical collection.
_PRIOR_DEVIATION, _PRIOR_IMAGE_COUNT = 0.2, 8


@dataclass(frozen=True)
class BackgroundModel:
    """A Gaussian model of photographs in general, which `benchmarks.fit_confidence` writes."""

    mean: Array
    scale: Array
    """(V,) factors that give centered views a total variance of 1."""
    axes: Array
    """(rank, V) principal axes of the scaled views, each as long as its standard deviation."""


@dataclass(frozen=True)
class NoveltyProfile:
    """A collection's discriminant. It is self-contained, as the background may change after it is stored."""

    mean: Array
    scale: Array
    coefficients: Array
    intercept: Array
    """(1,). Typicality is `coefficients` · views + `intercept`."""

    def measure_novelty(self, views: Array) -> Novelty:
        """`views` are one image's (V,) raw views."""
        values = views.astype(np.float64)
        typicality = (values * self.coefficients).sum() + self.intercept[0]
        squares = np.square((values - self.mean) * self.scale)
        return Novelty(
            float(typicality), float(squares.sum()), _compute_view_distance(squares, "fine texture")
        )


def _compute_view_distance(squares: Array, view_name: str) -> float:
    """Sum one view's slice of the (V,) scaled `squares`, in units of that view's variance in the background."""
    index = [view.name for view in VIEWS].index(view_name)
    start = sum(view.size for view in VIEWS[:index])
    variance_share = VIEWS[index].weight ** 2 / sum(view.weight**2 for view in VIEWS)
    return float(squares[start : start + VIEWS[index].size].sum()) / variance_share


@functools.cache
def load_background() -> BackgroundModel:
    with (resources.files(__package__) / BACKGROUND_FILE).open("rb") as file, np.load(file) as arrays:
        return BackgroundModel(*(arrays[field.name].astype(np.float32) for field in fields(BackgroundModel)))


def fit_profile(views: Array, background: BackgroundModel) -> NoveltyProfile:
    """Fit Fisher's discriminant to the first `SAMPLE_SIZE` of a collection's (n, V) views, for n ≥ 1.

    It is solved as a ridge regression of 1 on the images and of 0 on the background's axes, whose
    leave-one-out values have a closed form. Those show how the discriminant treats a new image of the same kind.
    """
    from threadpoolctl import threadpool_limits

    sample = views[:SAMPLE_SIZE].astype(np.float32)
    count = len(sample)
    rows = np.vstack([(sample - background.mean) * background.scale, np.sqrt(count) * background.axes])
    # LAPACK's rounding depends on its thread count.
    with threadpool_limits(1, user_api="blas"):
        inverse = np.linalg.inv(rows @ rows.T + (_RIDGE_PER_IMAGE * count + _RIDGE) * np.eye(len(rows)))
        dual = inverse[:, :count].sum(axis=1)
        coefficients = dual @ rows * background.scale
    leave_one_out_values = 1 - dual[:count] / inverse.diagonal()[:count]
    variance = (count * leave_one_out_values.var() + _PRIOR_IMAGE_COUNT * _PRIOR_DEVIATION**2) / (
        count + _PRIOR_IMAGE_COUNT
    )
    intercept = -(coefficients * background.mean).sum() - leave_one_out_values.mean()
    return NoveltyProfile(
        sample.mean(axis=0),
        background.scale,
        coefficients / np.sqrt(variance),
        np.array([intercept / np.sqrt(variance)]),
    )
