"""The claims of Tahaghoghi et al., each as a statistic with its expected range."""

import math
from collections.abc import Sequence

import numpy as np

from keyblock.arrays import Array
from keyblock.evaluation.examples_experiment import FIGURE_2, FIGURE_3, GroupResults, SearchSetting
from keyblock.evaluation.experiment_dataset import BEST_SPACES
from keyblock.evaluation.measures import AP, CURVE
from keyblock.evaluation.report_content import NEGATIVE, POSITIVE, Claim, build_claim
from keyblock.evaluation.statistics import compute_gain, compute_mean
from keyblock.search.options import Combine, Method

TABLE_1_RECALLS = 4

_SMALL_GAIN_PERCENT = 5


def compute_early_precision(measures: Array) -> Array:
    """Return the mean precision at Table 1's recall levels, 0 to 30%."""
    return compute_mean(measures[..., CURVE][..., :TABLE_1_RECALLS])


def build_examples_claims(results: GroupResults) -> list[Claim]:
    return [
        *_build_second_example_claims(results),
        *_build_further_example_claims(results),
        *_build_feature_claims(results),
    ]


def _build_second_example_claims(results: GroupResults) -> list[Claim]:
    def measure_pairs(combine: Combine, spaces: Sequence[Method] = BEST_SPACES) -> Array:
        measures = [results.get_group_measures(SearchSetting(s, "euclidean", combine), 2) for s in spaces]
        return compute_early_precision(np.mean(measures, axis=0))

    two, one = results.get_paired_measures(FIGURE_2, 2)
    late_gain = compute_mean((two - one)[:, CURVE][:, TABLE_1_RECALLS:])
    by_space = [results.get_paired_measures(SearchSetting(space, "euclidean"), 2)[1] for space in BEST_SPACES]
    singles = compute_early_precision(np.mean(by_space, axis=0))
    gain_samples = compute_early_precision(two), compute_early_precision(one)
    spaces = [measure_pairs("sum", [space]) for space in ("yuv", "lab", "luv")]
    scope = "lab, luv and yuv, Euclidean, pairs"
    return [
        build_claim(
            "A second example raises precision", "yuv, Euclidean, sum: % gain in early precision; above 0",
            POSITIVE, compute_gain, *gain_samples,
        ),
        build_claim("That gain is 9 to 20%", "The same; from 8.7 to 20.3", (8.7, 20.3), compute_gain, *gain_samples),
        build_claim(
            "Gains are more modest at higher recall",
            "The same queries: points gained at 40 to 100% recall, less those gained at 0 to 30%; below 0",
            NEGATIVE, compute_mean, 100 * (late_gain - compute_early_precision(two - one)),
        ),
        build_claim(
            "Sum is better than minimum", f"{scope}: % gain in early precision; above 0", POSITIVE,
            compute_gain, measure_pairs("sum"), measure_pairs("min"),
        ),
        build_claim(
            "Sum is better than maximum", f"{scope}: % gain in early precision; above 0", POSITIVE,
            compute_gain, measure_pairs("sum"), measure_pairs("max"),
        ),
        build_claim(
            "Under minimum, a second example does harm",
            f"{scope}: % gain in early precision over one example; below 0", NEGATIVE,
            compute_gain, measure_pairs("min"), singles,
        ),
        build_claim(
            "With two examples, YUV is the best space",
            "Euclidean, sum: % gain in early precision over the better of lab and luv; above 0", POSITIVE,
            _compute_gain_over_better, *spaces,
        ),
    ]  # fmt: skip


def _build_further_example_claims(results: GroupResults) -> list[Claim]:
    three, two = compute_early_precision(results.get_paired_measures(FIGURE_2, 3, 2))
    _, one = compute_early_precision(results.get_paired_measures(FIGURE_2, 3))
    ten, three_of_ten = compute_early_precision(results.get_paired_measures(FIGURE_3, 10, 3))
    return [
        build_claim(
            "A third example adds less than the second",
            "yuv, Euclidean, sum: points of early precision from the third, less those from the second; below 0",
            NEGATIVE, compute_mean, 100 * ((three - two) - (two - one)),
        ),
        build_claim(
            "More than three examples add little",
            f"lab, Manhattan, sum: % gain in early precision of ten over three; below {_SMALL_GAIN_PERCENT}",
            (-math.inf, _SMALL_GAIN_PERCENT), compute_gain, ten, three_of_ten,
        ),
    ]  # fmt: skip


def _build_feature_claims(results: GroupResults) -> list[Claim]:
    def get_single_ap(feature: Method) -> Array:
        return results.get_group_measures(SearchSetting(feature, "euclidean"), 1)[:, AP]

    best = compute_mean(np.stack([get_single_ap(space) for space in BEST_SPACES], -1))
    hsv, rgb, color_names, gabor = map(get_single_ap, ("hsv", "rgb", "color-names", "gabor"))
    manhattan, euclidean = (
        results.get_group_measures(SearchSetting("hsv", d), 2)[:, AP] for d in ("manhattan", "euclidean")
    )
    comparison = "One example, Euclidean: % gain in mAP over the mean of lab, luv and yuv; below 0"
    return [
        build_claim(
            "Manhattan distance is better than Euclidean", "hsv, sum, pairs: % gain in mAP; above 0", POSITIVE,
            compute_gain, manhattan, euclidean,
        ),
        build_claim(
            "LAB, LUV and YUV are the best spaces",
            "One example, Euclidean: % gain of their mean mAP over the better of hsv and rgb; above 0", POSITIVE,
            _compute_gain_over_better, best, hsv, rgb,
        ),
        build_claim("Colour categories do poorly", comparison, NEGATIVE, compute_gain, color_names, best),
        build_claim("Gabor texture does poorly by itself", comparison, NEGATIVE, compute_gain, gabor, best),
    ]  # fmt: skip


def _compute_gain_over_better(values: Array, first: Array, second: Array) -> Array:
    return np.asarray(np.minimum(compute_gain(values, first), compute_gain(values, second)))
