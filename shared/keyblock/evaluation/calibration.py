"""A monotone map from confidence to expected P@20, fitted to judged queries."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import isotonic_regression

from keyblock.arrays import Array
from keyblock.collection.manifest import Calibration, CalibrationBasis
from keyblock.evaluation import plots
from keyblock.evaluation.models import Row
from keyblock.evaluation.report_content import ReportContent, ReportTable, get_column

_FOLD_COUNT = 10


def fit_calibration(confidences: Array, precisions: Array, seed: int, basis: CalibrationBasis) -> Calibration:
    """Fit the map to all queries, and estimate its error by cross-validation."""
    folds = np.random.default_rng(seed).permutation(len(confidences)) % _FOLD_COUNT
    forecasts = np.empty(len(confidences))
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        knots = _fit_isotonic_knots(confidences[~is_held_out], precisions[~is_held_out])
        forecasts[is_held_out] = np.interp(confidences[is_held_out], *knots)
    knot_confidences, expected = _fit_isotonic_knots(confidences, precisions)
    error = float(np.abs(forecasts - precisions).mean())
    return Calibration(
        confidences=knot_confidences.tolist(), precisions=expected.tolist(), error=error, basis=basis
    )


def _fit_isotonic_knots(confidences: Array, precisions: Array) -> tuple[Array, Array]:
    """Return both ends of each constant block of an isotonic regression."""
    distinct, inverse, counts = np.unique(confidences, return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(inverse, precisions) / counts, weights=counts)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return distinct[ends], fit.x[ends]


def build_calibration_report(
    rows: Mapping[str, Sequence[Row]], calibrations: Mapping[str, Calibration], setup: Row
) -> ReportContent:
    summary: list[Row] = []
    panels = []
    for method, calibration in calibrations.items():
        confidences, precisions = get_column(rows[method], "confidence"), get_column(rows[method], "P@20")
        row: Row = {"method": method, "queries": len(precisions), "P@20": precisions.mean()}
        row["error"] = calibration.error
        for name, constant in (("mean", precisions.mean()), ("median", np.median(precisions))):
            row[f"error of the {name}"] = np.abs(precisions - constant).mean()
        summary.append(row)
        curve = plots.Line("", np.array(calibration.confidences), np.array(calibration.precisions))
        panels.append(plots.Panel(method, [curve], (confidences, precisions)))
    knots: list[Row] = [
        {"method": method, "confidence": confidence, "expected P@20": precision}
        for method, calibration in calibrations.items()
        for confidence, precision in zip(calibration.confidences, calibration.precisions, strict=True)
    ]
    note = (
        f"The mean absolute error of the expected P@20, by {_FOLD_COUNT}-fold cross-validation, beside that of "
        "always forecasting the mean or the median."
    )
    figure = plots.plot_panels("Confidence and P@20", "Each dot is a query.", panels, "confidence", "P@20")
    sections = [
        ReportTable("methods", "Held-out error", note, summary),
        ReportTable("maps", "The maps", "", knots, is_visible=False),
    ]
    return ReportContent("calibration", "Calibration of confidence", setup, [*sections, figure])
