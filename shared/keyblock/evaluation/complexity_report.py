"""Shen's Experiment 1 (Fig. 1): the complexity of each concept as the grid grows finer."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.evaluation import plots
from keyblock.evaluation.complexity_experiment import MODELS, RETRIEVAL_GRID
from keyblock.evaluation.experiment_dataset import GRIDS, ExperimentDataset
from keyblock.evaluation.models import Row
from keyblock.evaluation.report_content import (
    POSITIVE,
    Claim,
    ReportContent,
    ReportFigure,
    ReportTable,
    build_claim,
    build_claims_tables,
)
from keyblock.evaluation.statistics import Bootstrap, Estimate, compute_mean

_COARSEST, _FINEST = GRIDS[0], GRIDS[-1]
_MAX_STABLE_RATIO = 1.5
_MAX_PLOTTED_CLASSES = 6 * plots.MAX_LINE_COUNT
_GROWTH = f"the geometric mean growth from {_COARSEST}×{_COARSEST} to {_FINEST}×{_FINEST}"


class _ClassComplexities:
    """The labelled images by class, the simplest first under the bi-block model, over all grids.

    A class's complexity is a geometric mean, as one image with unseen keyblocks can decide an arithmetic one.
    """

    def __init__(self, dataset: ExperimentDataset, grids: Mapping[int, Columns]) -> None:
        self.grids = grids
        used = np.union1d(dataset.database, dataset.queries)
        members = {name: used[dataset.labels[used] == label] for label, name in enumerate(dataset.classes)}
        overall = np.log([self.get_values("bi", grid) for grid in GRIDS]).sum(axis=0)
        present = [(name, rows) for name, rows in members.items() if len(rows)]
        self.members = dict(sorted(present, key=lambda item: overall[item[1]].mean()))
        self.rows = np.concatenate(list(self.members.values()))
        self.ranks = np.repeat(np.arange(len(present)), list(map(len, self.members.values())))

    def get_values(self, model: str, grid: int) -> Array:
        return self.grids[grid][model].astype(np.float64)

    def get_logarithms(self, model: str, grid: int) -> Array:
        """Return the logarithm of the complexity of each of `rows`."""
        return np.asarray(np.log(self.get_values(model, grid)[self.rows]))

    def compute_curve(self, model: str, name: str) -> Array:
        return _compute_geometric_mean(np.log([self.get_values(model, g)[self.members[name]] for g in GRIDS]))


def build_complexity_report(
    dataset: ExperimentDataset, grids_by_seed: Sequence[Mapping[int, Columns]], setup: Row, seed: int
) -> ReportContent:
    classes_by_seed = [_ClassComplexities(dataset, grids) for grids in grids_by_seed]
    classes = classes_by_seed[0]
    sections: list[ReportTable | ReportFigure] = [
        *build_claims_tables([_build_claims(seed_classes) for seed_classes in classes_by_seed], seed),
        *(_plot_model(classes, model) for model in ("bi", "uni", "tri")),
        _build_grids_table(classes),
        _build_classes_table(classes),
        _build_values_table(classes, Bootstrap(seed)),
    ]
    title = "Complexity as the grid grows (Shen and Cheng, Fig. 1)"
    return ReportContent("complexity", title, setup, sections)


def _build_claims(classes: _ClassComplexities) -> list[Claim]:
    ranks, count = classes.ranks, len(classes.members)
    third = max(1, round(count / 3))
    simplest, most_complex = ranks < third, ranks >= count - third
    fine, coarse = classes.get_logarithms("bi", _FINEST), classes.get_logarithms("bi", _COARSEST)
    log_growth = fine - coarse
    uni_log_growth = classes.get_logarithms("uni", _FINEST) - classes.get_logarithms("uni", _COARSEST)
    slowest = ranks == np.argmin(np.bincount(ranks, uni_log_growth) / np.bincount(ranks))
    singletons = float(classes.grids[RETRIEVAL_GRID]["singletons"][0])
    return [
        build_claim(
            "Complex concepts grow more complex as the grid grows finer",
            f"Bi-block, the most complex third of the classes: {_GROWTH}; above 1", (1, math.inf),
            _compute_geometric_mean, log_growth[most_complex],
        ),
        build_claim(
            "Simple concepts keep a stable complexity",
            f"The same for the simplest third; within a factor of {_MAX_STABLE_RATIO} of 1",
            (1 / _MAX_STABLE_RATIO, _MAX_STABLE_RATIO), _compute_geometric_mean, log_growth[simplest],
        ),
        build_claim(
            "Complex concepts grow faster than simple ones", "The first growth over the second; above 1",
            (1, math.inf), _compute_relative_growth, log_growth, most_complex, simplest,
        ),
        build_claim(
            "A finer grid tells concepts apart better",
            f"Separation (ω²) at {_FINEST}×{_FINEST} less that at {_COARSEST}×{_COARSEST}; above 0", POSITIVE,
            lambda f, c, labels: _compute_separation(f, labels) - _compute_separation(c, labels), fine, coarse, ranks,
        ),
        build_claim(
            "Under the uni-block model every concept’s complexity rises steeply",
            f"Uni-block, the class that grows least: the same growth; above {_MAX_STABLE_RATIO}",
            (_MAX_STABLE_RATIO, math.inf), _compute_geometric_mean, uni_log_growth[slowest],
        ),
        Claim(
            "Tri-blocks are sparse",
            "The share of the distinct tri-blocks that occur once at 6×6, counted exactly; above 0.5",
            (0.5, math.inf), lambda _: Estimate(singletons, singletons, singletons),
        ),
    ]  # fmt: skip


def _compute_geometric_mean(logarithms: Array) -> Array:
    return np.asarray(np.exp(compute_mean(logarithms)))


def _compute_relative_growth(log_growth: Array, first: Array, second: Array) -> Array:
    return np.asarray(np.exp(log_growth.mean(axis=-1, where=first) - log_growth.mean(axis=-1, where=second)))


def _compute_separation(values: Array, labels: Array) -> Array:
    """Return ω², the fraction of the variance that lies between classes, corrected for chance."""
    fractions = []
    for sample, sample_labels in zip(np.atleast_2d(values), np.atleast_2d(labels), strict=True):
        centered, sizes = sample - sample.mean(), np.bincount(sample_labels)
        total, count = centered @ centered, np.count_nonzero(sizes)
        between = (np.bincount(sample_labels, centered) ** 2 / np.maximum(sizes, 1)).sum()
        within = (total - between) / max(len(sample) - count, 1)
        fractions.append((between - (count - 1) * within) / (total + within) if total > 0 else np.nan)
    return np.reshape(fractions, values.shape[:-1])


def _plot_model(classes: _ClassComplexities, model: str) -> ReportFigure:
    names = list(classes.members)
    plotted = np.linspace(0, len(names) - 1, min(len(names), _MAX_PLOTTED_CLASSES)).round().astype(int)
    panels = []
    panel_count = min(len(plotted), 3 if len(plotted) <= _MAX_PLOTTED_CLASSES // 2 else 6)
    for ranks in np.array_split(plotted, panel_count):
        lines = [plots.Line(names[r], np.array(GRIDS), classes.compute_curve(model, names[r])) for r in ranks]
        span = f"Classes {ranks[0] + 1} to {ranks[-1] + 1}" if len(ranks) > 1 else f"Class {ranks[0] + 1}"
        panels.append(plots.Panel(f"{span} of {len(names)}", lines))
    coarse, fine = (classes.grids[grid]["size"][0] for grid in (_COARSEST, _FINEST))
    note = (
        "Each class’s geometric mean, on a logarithmic scale; the simplest under the bi-block model first. "
        f"Complexity also rises with the codebook’s size, which runs from {coarse:,} to {fine:,}."
    )
    title = f"The {model}-block model"
    return plots.plot_panels(title, note, panels, "blocks along each side", "complexity", "y", GRIDS)


def _build_grids_table(classes: _ClassComplexities) -> ReportTable:
    rows = classes.rows
    table: list[Row] = [
        {
            "grid": grid,
            "codebook size": int(classes.grids[grid]["size"][0]),
            **{f"{m}-block median": float(np.median(classes.get_values(m, grid)[rows])) for m in MODELS},
            "separation": float(_compute_separation(classes.get_logarithms("bi", grid), classes.ranks)),
            "tri-blocks seen once": float(classes.grids[grid]["singletons"][0]),
        }
        for grid in GRIDS
    ]
    note = (
        "An image of the database is measured without its own n-blocks. Separation is the share of the "
        "variance in log bi-block complexity that lies between classes (ω²)."
    )
    return ReportTable("grids", "Grids", note, table)


def _build_classes_table(classes: _ClassComplexities) -> ReportTable:
    table: list[Row] = []
    for name, rows in classes.members.items():
        curve = classes.compute_curve("bi", name)
        cells = {f"{grid}×{grid}": value for grid, value in zip(GRIDS, curve, strict=True)}
        table.append({"class": name, "images": len(rows), **cells})
    note = (
        "The geometric mean of bi-block complexity. The file of values has every model, with 95% intervals, "
        "and the arithmetic mean that the paper takes, which a single unusual image can decide."
    )
    return ReportTable("classes", "Classes", note, table)


def _build_values_table(classes: _ClassComplexities, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = []
    for model in MODELS:
        for grid in GRIDS:
            values = classes.get_values(model, grid)
            for name, rows in classes.members.items():
                average = bootstrap.build_cells(
                    "geometric mean", _compute_geometric_mean, np.log(values[rows])
                )
                averages = {"mean": values[rows].mean(), "median": np.median(values[rows])}
                table.append({"model": model, "grid": grid, "class": name, **average, **averages})
    return ReportTable("values", "Values", "", table, is_visible=False)
