"""The report on queries with several examples: Tahaghoghi's Table 1 and Figs. 2 to 4."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from keyblock.arrays import Array
from keyblock.evaluation import plots, statistics
from keyblock.evaluation.examples_claims import (
    TABLE_1_RECALLS,
    build_examples_claims,
    compute_early_precision,
)
from keyblock.evaluation.examples_experiment import (
    COMBINES,
    DISTANCES,
    FIGURE_2,
    FIGURE_3,
    GroupResults,
    SearchSetting,
)
from keyblock.evaluation.experiment_dataset import BEST_SPACES, FEATURES
from keyblock.evaluation.measures import AP, CURVE, CURVE_NAMES, P20, RECALLS
from keyblock.evaluation.models import Row
from keyblock.evaluation.report_content import (
    Claim,
    ReportContent,
    ReportFigure,
    ReportTable,
    add_holm_column,
    build_claims_table,
    get_column,
)
from keyblock.evaluation.statistics import ALPHA, Bootstrap, Estimate

_SIGNIFICANCE_NOTE = (
    "Low and high bound a 95% bootstrap interval. p is a paired t-test’s, and Holm’s p allows for every row."
)


def build_examples_report(results: GroupResults, classes: list[str], setup: Row, seed: int) -> ReportContent:
    bootstrap, classes_table = Bootstrap(seed), _build_classes_table(results, classes)
    sections: list[ReportTable | ReportFigure] = [
        build_claims_table([*build_examples_claims(results), _build_texture_claim(classes_table)], seed),
        _plot_figures_2_to_4(results),
        _plot_gain_by_size(results),
        _build_table_1(results, bootstrap),
        _build_features_table(results, bootstrap),
        _build_further_examples_table(results, bootstrap),
        classes_table,
        _build_settings_table(results, bootstrap),
    ]
    title = "Are two pictures better than one? (Tahaghoghi, Thom and Williams)"
    return ReportContent("examples", title, setup, sections)


def _compare_paired(after: Array, before: Array, bootstrap: Bootstrap) -> Row:
    gain_cells = bootstrap.build_cells("gain %", statistics.compute_gain, after, before)
    return {**gain_cells, "p": statistics.compute_paired_p(after, before)}


def _build_table_1(results: GroupResults, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for level, space, combine in (
        product(range(TABLE_1_RECALLS), BEST_SPACES, COMBINES) if 2 in results.sizes else ()
    ):
        measures = results.get_paired_measures(SearchSetting(space, "euclidean", combine), 2)
        two, one = measures[..., CURVE][..., level]
        cells: Row = {"recall %": 10 * level, "space": space, "combine": combine}
        table.append(cells | {"one": one.mean(), "two": two.mean()} | _compare_paired(two, one, bootstrap))
    note = "Interpolated precision with Euclidean distance: each pair against the mean of its two images."
    return ReportTable(
        "table1", "One example and two (Table 1)", f"{note} {_SIGNIFICANCE_NOTE}", add_holm_column(table)
    )


def _plot_figures_2_to_4(results: GroupResults) -> ReportFigure:
    def build_curves(settings: Mapping[str, tuple[SearchSetting, int]]) -> list[plots.Line]:
        return [
            plots.Line(label, RECALLS, results.get_group_measures(setting, size)[:, CURVE].mean(axis=0))
            for label, (setting, size) in settings.items()
            if size in results.sizes
        ]

    def build_size_curves(setting: SearchSetting, *counts: int) -> list[plots.Line]:
        return build_curves({f"{size} example{'s' * (size > 1)}": (setting, size) for size in counts})

    distances = build_curves({distance: (SearchSetting("hsv", distance), 2) for distance in DISTANCES})
    panels = [
        plots.Panel("Fig. 2: yuv, Euclidean", build_size_curves(FIGURE_2, 1, 2, 3)),
        plots.Panel("Fig. 3: lab, Manhattan", build_size_curves(FIGURE_3, 1, 5, 10)),
        plots.Panel("Fig. 4: hsv, two examples", distances),
    ]
    note = "11-point interpolated precision under sum. The claims’ early precision is its mean at 0 to 30% recall."
    return plots.plot_panels("Precision and recall", note, panels, "recall", "precision")


def _plot_gain_by_size(results: GroupResults) -> ReportFigure:
    def build_line(setting: SearchSetting) -> plots.Line:
        pairs = (results.get_paired_measures(setting, size)[..., AP] for size in results.sizes)
        gains = np.array([statistics.compute_gain(*pair) for pair in pairs])
        return plots.Line(setting.feature, np.array(results.sizes), gains)

    combinations = sorted(product(DISTANCES, COMBINES), key=lambda pair: pair[0] == "squared-euclidean")[:-2]
    panels = [
        plots.Panel(
            f"{distance}, {combine}", [build_line(SearchSetting(f, distance, combine)) for f in FEATURES]
        )
        for distance, combine in combinations
    ]
    note = (
        "Each group against its own images one at a time. Under min and max, squared Euclidean distance ranks "
        "as Euclidean does."
    )
    return plots.plot_panels(
        "One to ten examples", note, panels, "examples", "% gain in mAP", x_ticks=results.sizes
    )


def _build_features_table(results: GroupResults, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for feature, distance in product(FEATURES, DISTANCES) if 2 in results.sizes else ():
        two, one = results.get_paired_measures(SearchSetting(feature, distance), 2)[..., AP]
        cells: Row = {"feature": feature, "distance": distance, "one": one.mean(), "two": two.mean()}
        table.append(cells | _compare_paired(two, one, bootstrap))
    note = f"mAP with one example, and with two under sum. {_SIGNIFICANCE_NOTE}"
    return ReportTable("features", "Features and distances", note, add_holm_column(table))


def _build_further_examples_table(results: GroupResults, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for setting, size in product((FIGURE_2, FIGURE_3), results.sizes[1:]):
        after, before = compute_early_precision(results.get_paired_measures(setting, size, size - 1))
        cells: Row = {"feature": setting.feature, "distance": setting.distance, "examples": size}
        cells |= {"groups": len(after), "early precision": after.mean()}
        table.append(cells | _compare_paired(after, before, bootstrap))
    note = f"Under sum, each group against itself with one image left out, each in turn. {_SIGNIFICANCE_NOTE}"
    return ReportTable("further", "What each further example adds", note, add_holm_column(table))


def _build_classes_table(results: GroupResults, classes: list[str]) -> ReportTable:
    scores = {f: results.get_group_measures(SearchSetting(f, "euclidean"), 1)[:, AP] for f in FEATURES}
    table: list[Row] = []
    for label in np.unique(results.labels).tolist():
        class_scores = {feature: values[results.labels == label] for feature, values in scores.items()}
        texture, color = class_scores["gabor"], np.mean([class_scores[s] for s in BEST_SPACES], axis=0)
        table.append(
            {
                "class": classes[label], "queries": len(color),
                **{feature: values.mean() for feature, values in class_scores.items()},
                "gabor’s lead": (texture - color).mean(), "p": statistics.compute_paired_p(texture, color),
            }
        )  # fmt: skip
    note = (
        "mAP with one example and Euclidean distance. Gabor’s lead is over the mean of lab, luv and yuv. "
        "p is a paired t-test’s, and Holm’s p allows for every row."
    )
    return ReportTable("classes", "Classes", note, add_holm_column(table))


def _build_texture_claim(classes: ReportTable) -> Claim:
    is_significant = get_column(classes.rows, "p (Holm)") < ALPHA
    lead_count = float(np.sum(is_significant & (get_column(classes.rows, "gabor’s lead") > 0)))
    # Finding no such class does not refute the claim, so a count of 0 gets no interval.
    estimate = Estimate(lead_count, lead_count, lead_count) if lead_count else Estimate(lead_count)
    measure = "Classes where gabor leads with Holm’s p under 0.05; at least 1"
    return Claim("Texture beats colour for some concepts", measure, (0, math.inf), lambda _: estimate)


def _build_settings_table(results: GroupResults, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for feature, distance, combine, size in product(FEATURES, DISTANCES, COMBINES, results.sizes):
        setting = SearchSetting(feature, distance, combine)
        after, before = results.get_paired_measures(setting, size)
        means = after.mean(axis=0)
        untested = {**Estimate(np.nan).to_cells("gain %"), "p": np.nan}
        table.append(
            {
                **setting._asdict(), "examples": size, "groups": len(after), "P@20": means[P20], "mAP": means[AP],
                **dict(zip(CURVE_NAMES, means[CURVE], strict=True)), "mAP one at a time": before[:, AP].mean(),
                **(_compare_paired(after[:, AP], before[:, AP], bootstrap) if size > 1 else untested),
            }
        )  # fmt: skip
    return ReportTable("sweep", "Every setting", "", add_holm_column(table), is_visible=False)
