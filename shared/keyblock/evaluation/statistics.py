"""Bootstrap intervals, paired tests and rank correlations. An undefined result is NaN.

A statistic takes its samples along the last axis, so that one call serves many resamples.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from keyblock.arrays import Array

type Statistic = Callable[..., Array]

ALPHA = 0.05
_BATCH_VALUE_COUNT = 1 << 20


class Estimate(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan

    def to_cells(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name} low": self.low, f"{name} high": self.high}


@dataclass(frozen=True)
class Bootstrap:
    """Percentile intervals with the confidence level 1 − `alpha`."""

    seed: int
    alpha: float = ALPHA
    resample_count: int = 1000

    def estimate(self, statistic: Statistic, *samples: Array) -> Estimate:
        """Resample paired `samples`. Resamples on which `statistic` is undefined are ignored."""
        size = len(samples[0])
        with _ignore_runtime_warnings():
            value = float(statistic(*samples)) if size else np.nan
            if size < 2:
                return Estimate(value)
            result = stats.bootstrap(
                samples,
                lambda *resamples, axis: statistic(*resamples),
                paired=True,
                n_resamples=self.resample_count,
                batch=max(1, _BATCH_VALUE_COUNT // size),
                method="percentile",
                rng=self.seed,
            )
            # SciPy's own interval is NaN if the statistic is undefined on any resample.
            bounds = np.nanquantile(result.bootstrap_distribution, [self.alpha / 2, 1 - self.alpha / 2])
        return Estimate(value, *bounds.tolist())

    def build_cells(self, name: str, statistic: Statistic, *samples: Array) -> dict[str, float]:
        return self.estimate(statistic, *samples).to_cells(name)

    def estimate_by_class(self, statistic: Statistic, labels: Array, *samples: Array) -> Estimate:
        """Resample whole classes, which accounts for the correlation between the members of a class."""
        class_rows = [np.flatnonzero(labels == label) for label in np.unique(labels)]

        def compute_statistic(class_indices: Array) -> Array:
            rows = np.concatenate([class_rows[index] for index in class_indices])
            return statistic(*(sample[rows] for sample in samples))

        return self.estimate(partial(np.apply_along_axis, compute_statistic, -1), np.arange(len(class_rows)))


def compute_mean(values: Array) -> Array:
    return np.asarray(values.mean(axis=-1))


def compute_gain(after: Array, before: Array) -> Array:
    """Return the change of the mean, in percent."""
    return 100 * (compute_mean(after) / compute_mean(before) - 1)


def compute_pearson(x: Array, y: Array) -> Array:
    with _ignore_runtime_warnings():
        return np.asarray(stats.pearsonr(x, y, axis=-1).statistic if x.shape[-1] > 1 else np.nan)


def compute_spearman(x: Array, y: Array) -> Array:
    return compute_pearson(stats.rankdata(x, axis=-1), stats.rankdata(y, axis=-1))


def compute_kendall(x: Array, y: Array) -> Array:
    """Return Kendall's τ-b, which accounts for ties."""
    with _ignore_runtime_warnings():
        return np.asarray(stats.kendalltau(x, y, axis=-1).statistic)


def compute_paired_p(after: Array, before: Array) -> float:
    """Return the two-sided p-value of a paired t-test."""
    with _ignore_runtime_warnings():
        return 1.0 if np.array_equal(after, before) else float(stats.ttest_rel(after, before).pvalue)


def adjust_by_holm(p_values: Array) -> Array:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    >>> adjust_by_holm(np.array([0.01, 0.04, 0.03])).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)
    test_count = np.count_nonzero(~np.isnan(p_values))
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (test_count - np.arange(len(order))))
    return adjusted.clip(max=1)


def _ignore_runtime_warnings() -> AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)
