"""An evaluation's report, from one row of measures for each query and method."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np

from keyblock.evaluation import plots, statistics
from keyblock.evaluation.measures import CURVE_NAMES, RECALLS
from keyblock.evaluation.models import Row
from keyblock.evaluation.report_content import (
    ReportContent,
    ReportFigure,
    ReportTable,
    add_holm_column,
    get_column,
)
from keyblock.evaluation.statistics import Bootstrap
from keyblock.search.confidence.predictors import PREDICTORS

type RowsByMethod = Mapping[str, Sequence[Row]]
"""Each method has the same queries, in the same order."""


def build_evaluation_report(rows: RowsByMethod, setup: Row, seed: int) -> ReportContent:
    bootstrap = Bootstrap(seed)
    curves = {method: [get_column(rows[method], name).mean() for name in CURVE_NAMES] for method in rows}
    curve_rows: list[Row] = [
        {"method": method, **dict(zip(CURVE_NAMES, curve, strict=True))} for method, curve in curves.items()
    ]
    sections: list[ReportTable | ReportFigure] = [
        _build_methods_table(rows, bootstrap),
        _plot_curves(curves),
        _build_comparisons_table(rows, bootstrap),
        _build_predictors_table(rows),
        _build_classes_table(rows),
        ReportTable("curves", "Interpolated precision", "", curve_rows, is_visible=False),
        ReportTable("queries", "Queries", "", [row for m in rows for row in rows[m]], is_visible=False),
    ]
    return ReportContent("evaluation", "Evaluation", setup, sections)


def _build_methods_table(rows: RowsByMethod, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for method, method_rows in rows.items():
        names = [name for name in method_rows[0] if name.startswith(("P@", "R@", "nDCG"))]
        average = bootstrap.build_cells("mAP", statistics.compute_mean, get_column(method_rows, "AP"))
        means = {name: get_column(method_rows, name).mean() for name in names}
        table.append({"method": method, **average, **means})
    note = "Means over the queries. Low and high bound a 95% bootstrap interval for mAP."
    return ReportTable("methods", "Methods", note, table)


def _plot_curves(curves: Mapping[str, Sequence[float]]) -> ReportFigure:
    lines = [plots.Line(method, RECALLS, np.array(curve)) for method, curve in curves.items()]
    lines.sort(key=lambda line: -line.y.mean())
    panel_size = math.ceil(len(lines) / math.ceil(len(lines) / plots.MAX_LINE_COUNT))
    panels = [plots.Panel("", batch) for batch in batched(lines, panel_size, strict=False)]
    note = "11-point interpolated precision. It is 0 at a recall that the ranking does not reach."
    return plots.plot_panels("Precision and recall", note, panels, "recall", "precision")


def _build_comparisons_table(rows: RowsByMethod, bootstrap: Bootstrap) -> ReportTable:
    first, *others = rows
    baseline, table = get_column(rows[first], "AP"), []
    for method in others:
        scores = get_column(rows[method], "AP")
        change = bootstrap.build_cells("mAP change", statistics.compute_mean, scores - baseline)
        row: Row = {
            "method": method,
            "against": first,
            **change,
            "p": statistics.compute_paired_p(scores, baseline),
        }
        table.append(row)
    note = "Paired t-tests on each query’s average precision. Holm’s p allows for the number of rows."
    return ReportTable("comparisons", "Differences", note, add_holm_column(table))


def _build_predictors_table(rows: RowsByMethod) -> ReportTable:
    table: list[Row] = []
    for method, method_rows in rows.items():
        scores = get_column(method_rows, "AP")
        forecasts = {"confidence": get_column(method_rows, "confidence")}
        forecasts["low complexity"] = -get_column(method_rows, "complexity")
        forecasts |= {name.replace("_", " "): get_column(method_rows, name) for name in PREDICTORS}
        for name, forecast in forecasts.items():
            is_known = ~np.isnan(forecast)
            pair = forecast[is_known], scores[is_known]
            tau = rho = None
            if is_known.sum() > 2:
                tau, rho = float(statistics.compute_kendall(*pair)), float(statistics.compute_spearman(*pair))
            table.append({"method": method, "predictor": name, "Kendall": tau, "Spearman": rho})
    note = "The rank correlation of each forecast with average precision. Higher is better, and 0 is chance."
    return ReportTable("predictors", "Forecasts of a query’s quality", note, table)


def _build_classes_table(rows: RowsByMethod) -> ReportTable:
    members: defaultdict[str, list[int]] = defaultdict(list)
    for index, row in enumerate(next(iter(rows.values()))):
        if "class" in row:
            members[str(row["class"])].append(index)
    scores = {method: get_column(method_rows, "AP") for method, method_rows in rows.items()}
    table: list[Row] = [
        {"class": name, "queries": len(indices), **{m: s[indices].mean() for m, s in scores.items()}}
        for name, indices in sorted(members.items())
    ]
    return ReportTable("classes", "Classes", "The mAP of each class’s queries.", table)
