import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from keyblock.collection.manifest import CalibrationBasis
from keyblock.collection.model_settings import ModelSettings
from keyblock.evaluation.calibration import fit_calibration
from keyblock.evaluation.measures import CURVE_NAMES, TopicEvaluator, compute_binary_measures
from keyblock.evaluation.report_content import POSITIVE, build_claim, build_claims_table, get_verdict
from keyblock.evaluation.statistics import (
    Bootstrap,
    Estimate,
    adjust_by_holm,
    compute_kendall,
    compute_mean,
    compute_paired_p,
    compute_pearson,
    compute_spearman,
)

BASIS = CalibrationBasis(settings=ModelSettings(), encoder_id=None, image_count=2000, change_count=0)


def test_measures_of_a_ranking_worked_by_hand():
    scores = TopicEvaluator({"a": 1, "c": 2, "lost": 1, "b": 0, "d": -1}, [2]).score_ranking(
        ["a", "b", "c", "d"]
    )
    assert scores["AP"] == pytest.approx((1 + 2 / 3) / 3)
    assert (scores["P@2"], scores["R@2"]) == pytest.approx((1 / 2, 1 / 3))
    assert scores["nDCG"] == pytest.approx((1 + 2 / 2) / (2 + 1 / np.log2(3) + 1 / 2))
    assert [scores[f"IPrec@{recall}"] for recall in (0.0, 0.5, 1.0)] == pytest.approx([1, 2 / 3, 0])


@given(st.integers(0, 10_000), st.integers(1, 90))
def test_the_experiments_measures_equal_those_of_ir_measures(seed, depth):
    rng = np.random.default_rng(seed)
    hits = rng.random((4, depth)) < rng.random((4, 1))
    relevant = np.maximum(hits.sum(axis=1) + rng.integers(0, 3, 4), 1)
    for query_hits, count, measures in zip(
        hits, relevant, compute_binary_measures(hits, relevant), strict=True
    ):
        ids = [
            f"hit{rank}" if hit else f"miss{i}"
            for i, (hit, rank) in enumerate(zip(query_hits, query_hits.cumsum(), strict=True))
        ]
        scores = TopicEvaluator({f"hit{rank}": 1 for rank in range(1, count + 1)}, [20]).score_ranking(ids)
        assert measures == pytest.approx([scores[name] for name in ("AP", "P@20", *CURVE_NAMES)])


@pytest.mark.parametrize(
    ("function", "scipy_function"),
    [
        (compute_pearson, stats.pearsonr),
        (compute_spearman, stats.spearmanr),
        (compute_kendall, stats.kendalltau),
    ],
)
def test_correlations_equal_scipys_row_by_row_and_are_nan_for_a_constant(function, scipy_function):
    x, y = np.random.default_rng(0).integers(0, 5, (2, 3, 30)) / 10
    assert function(x, y) == pytest.approx(
        [scipy_function(*pair).statistic for pair in zip(x, y, strict=True)]
    )
    assert np.isnan(function(x[0], np.full(30, 0.1)))


def test_intervals_have_their_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(400, 60))
    intervals = [Bootstrap(seed).estimate(compute_mean, sample) for seed, sample in enumerate(samples)]
    assert 0.91 < np.mean([estimate.low < 0 < estimate.high for estimate in intervals]) < 0.98


def test_resamples_with_an_undefined_statistic_are_ignored():
    values = np.array([0.0, 0, 0, 1])
    assert Bootstrap(0).estimate(compute_pearson, values, values) == pytest.approx((1, 1, 1))


def test_resampling_classes_widens_the_interval_when_their_members_are_alike():
    labels = np.repeat(np.arange(10), 25)
    values = np.random.default_rng(0).normal(size=10)[labels]
    by_image, by_class = (
        Bootstrap(0).estimate(compute_mean, values),
        Bootstrap(0).estimate_by_class(compute_mean, labels, values),
    )
    assert by_class.high - by_class.low == pytest.approx(5 * (by_image.high - by_image.low), rel=0.2)


def test_pairing_finds_a_small_steady_gain_and_none_between_equals():
    before, noise = np.random.default_rng(0).random((2, 30))
    assert compute_paired_p(before + noise / 100, before) < 1e-6
    assert compute_paired_p(before, before) == 1


def test_holm_steps_down_and_ignores_nan():
    assert adjust_by_holm(np.array([0.01, np.nan, 0.04, 0.03, 0.9])) == pytest.approx(
        [0.04, np.nan, 0.09, 0.09, 0.9], nan_ok=True
    )


def test_a_verdict_needs_the_whole_interval():
    estimates = [Estimate(2, 1, 3), Estimate(1, -1, 3), Estimate(-2, -3, -1), Estimate(2)]
    assert [get_verdict(estimate, POSITIVE) for estimate in estimates] == [
        "holds",
        "undecided",
        "fails",
        "undecided",
    ]


def test_the_bonferroni_correction_makes_a_marginal_claim_undecided():
    values = stats.zscore(np.random.default_rng(0).normal(size=100)) + 0.23
    claims = [build_claim("It is positive", "the mean", POSITIVE, compute_mean, values)] * 20
    assert [build_claims_table(subset, 0).rows[0]["verdict"] for subset in (claims[:1], claims)] == [
        "holds",
        "undecided",
    ]


def test_calibration_recovers_a_curve_and_its_noise():
    rng = np.random.default_rng(0)
    confidences = rng.random(2000).round(2)
    fitted = fit_calibration(confidences, confidences**2 + rng.uniform(-0.1, 0.1, 2000), seed=0, basis=BASIS)
    assert min(np.diff(fitted.confidences)) > 0 and min(np.diff(fitted.precisions)) >= 0
    assert np.interp([0.2, 0.9], fitted.confidences, fitted.precisions) == pytest.approx(
        [0.04, 0.81], abs=0.02
    )
    assert fitted.error == pytest.approx(0.05, abs=0.005)


def test_the_calibration_error_is_cross_validated():
    confidences = np.linspace(0, 1, 20)
    assert fit_calibration(confidences, (confidences > 0.5).astype(float), seed=0, basis=BASIS).error >= 0.05
