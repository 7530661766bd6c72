"""Shen's Experiment 2 (Fig. 2): a query's bi-block complexity against its P@20."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from scipy.stats import rankdata

from keyblock.arrays import Array, Columns
from keyblock.evaluation import plots, statistics
from keyblock.evaluation.complexity_experiment import KEYBLOCK_METHODS, RETRIEVAL_GRID
from keyblock.evaluation.experiment_dataset import GRIDS, ExperimentDataset
from keyblock.evaluation.models import Row
from keyblock.evaluation.report_content import (
    NEGATIVE,
    Claim,
    ReportContent,
    ReportFigure,
    ReportTable,
    build_claim,
    build_claims_tables,
)
from keyblock.evaluation.statistics import Bootstrap

_SMOOTHING_WINDOW_FRACTION = 0.2


def build_precision_report(
    dataset: ExperimentDataset,
    grids_by_seed: Sequence[Mapping[int, Columns]],
    large_by_seed: Sequence[Columns],
    regions: Array,
    setup: Row,
    seed: int,
) -> ReportContent:
    """`large_by_seed` are the measurements with 1,000 codes, and `regions` the queries' P@20 under `irm`."""
    runs = zip(grids_by_seed, large_by_seed, strict=True)
    results = [_select_query_results(dataset.queries, grids, large, regions) for grids, large in runs]
    grids, (precisions, by_grid, large) = grids_by_seed[0], results[0]
    retrieval, bootstrap, labels = grids[RETRIEVAL_GRID], Bootstrap(seed), dataset.labels[dataset.queries]
    codebooks = {
        f"retrieval, {retrieval['size'][0]:,} codes": by_grid[RETRIEVAL_GRID],
        f"large, {large_by_seed[0]['size'][0]:,} codes": large,
    }
    sections: list[ReportTable | ReportFigure] = [
        *build_claims_tables([_build_claims(*result) for result in results], seed),
        _plot_scatter(codebooks, precisions),
        _build_correlations_table(codebooks, precisions, bootstrap),
        _build_classes_table(codebooks, precisions, labels, bootstrap),
        _build_grids_table(grids, by_grid, precisions, bootstrap),
        _build_queries_table(dataset, by_grid[RETRIEVAL_GRID], large, precisions),
    ]
    title = "Complexity against precision (Shen and Cheng, Fig. 2)"
    return ReportContent("precision", title, setup, sections)


def _select_query_results(
    queries: Array, grids: Mapping[int, Columns], large: Columns, regions: Array
) -> tuple[Columns, dict[int, Array], Array]:
    """Return the queries' P@20 by method, and their complexity by grid and under the large codebook."""
    precisions: dict[str, Array] = {method: grids[RETRIEVAL_GRID][method] for method in KEYBLOCK_METHODS}
    by_grid = {grid: results["bi"][queries].astype(np.float64) for grid, results in grids.items()}
    return precisions | {"irm": regions}, by_grid, large["bi"][queries].astype(np.float64)


def _pool_precisions(precisions: Columns) -> Array:
    """Return each query's P@20, averaged over the methods. It is rounded to whole matches to preserve ties."""
    return np.asarray(np.rint(20 * np.sum(list(precisions.values()), axis=0)) / (20 * len(precisions)))


def _build_claims(precisions: Columns, by_grid: Mapping[int, Array], large: Array) -> list[Claim]:
    retrieval, pooled = by_grid[RETRIEVAL_GRID], _pool_precisions(precisions)
    return [
        *(
            build_claim(
                f"Precision under {method} falls as complexity rises",
                "Spearman’s ρ, with complexity from the retrieval codebook; below 0", NEGATIVE,
                statistics.compute_spearman, retrieval, precision,
            )
            for method, precision in precisions.items()
        ),
        build_claim(
            "A codebook of 1,000 makes the trend clearer",
            "ρ with the methods’ mean P@20, less that with the retrieval codebook; below 0", NEGATIVE,
            _compute_correlation_change, large, retrieval, pooled,
        ),
        build_claim(
            "A finer grid makes the trend clearer", "The same ρ at 10×10, less that at 2×2; below 0", NEGATIVE,
            _compute_correlation_change, by_grid[GRIDS[-1]], by_grid[GRIDS[0]], pooled,
        ),
    ]  # fmt: skip


def _compute_correlation_change(after: Array, before: Array, precision: Array) -> Array:
    return np.asarray(
        statistics.compute_spearman(after, precision) - statistics.compute_spearman(before, precision)
    )


def _plot_scatter(codebooks: Columns, precisions: Columns) -> ReportFigure:
    panels = [
        _build_panel(f"{method} (codebook: {name})", complexities, precision)
        for name, complexities in codebooks.items()
        for method, precision in precisions.items()
    ]
    note = "Each dot is a query. The curve is the paper’s adjacent averaging, over a fifth of the queries at a time."
    return plots.plot_panels("Complexity and P@20", note, panels, "complexity", "P@20", "x")


def _build_panel(title: str, complexities: Array, precision: Array) -> plots.Panel:
    order = np.argsort(complexities, kind="stable")
    width = max(1, round(_SMOOTHING_WINDOW_FRACTION * len(precision)))
    x, y = (np.convolve(v[order], np.ones(width) / width, "valid") for v in (np.log(complexities), precision))
    return plots.Panel(title, [plots.Line("", np.exp(x), y)], (complexities, precision))


def _build_correlations_table(codebooks: Columns, precisions: Columns, bootstrap: Bootstrap) -> ReportTable:
    table: list[Row] = [
        {
            "codebook": name,
            "method": method,
            "P@20": precision.mean(),
            **bootstrap.build_cells("Pearson", statistics.compute_pearson, np.log(complexities), precision),
            **bootstrap.build_cells("Spearman", statistics.compute_spearman, complexities, precision),
            **bootstrap.build_cells("Kendall", statistics.compute_kendall, complexities, precision),
        }
        for name, complexities in codebooks.items()
        for method, precision in precisions.items()
    ]
    note = "Pearson’s r takes the logarithm of complexity. Low and high bound a 95% bootstrap interval."
    return ReportTable("correlations", "Correlations", note, table)


def _build_classes_table(
    codebooks: Columns, precisions: Columns, labels: Array, bootstrap: Bootstrap
) -> ReportTable:
    def center_ranks(values: Array) -> Array:
        ranks: Array = rankdata(values)
        return ranks - (np.bincount(labels, ranks) / np.maximum(np.bincount(labels), 1))[labels]

    table: list[Row] = []
    for (name, complexities), (method, precision) in product(codebooks.items(), precisions.items()):
        overall = bootstrap.estimate_by_class(statistics.compute_spearman, labels, complexities, precision)
        ranks = center_ranks(complexities), center_ranks(precision)
        within = bootstrap.build_cells("within classes", statistics.compute_pearson, *ranks)
        table.append({"codebook": name, "method": method, **overall.to_cells("Spearman"), **within})
    note = (
        "Queries of one class are alike. The first interval resamples whole classes, so it shows what other "
        "classes might give. The second correlation is of the ranks less their class’s mean: it shows whether "
        "complexity tells the easy queries of a class from its hard ones."
    )
    return ReportTable("classes", "How much is due to the classes", note, table)


def _build_grids_table(
    grids: Mapping[int, Columns], by_grid: Mapping[int, Array], precisions: Columns, bootstrap: Bootstrap
) -> ReportTable:
    pooled = _pool_precisions(precisions)
    table: list[Row] = []
    for grid, complexities in by_grid.items():
        cells = bootstrap.build_cells("Spearman", statistics.compute_spearman, complexities, pooled)
        table.append({"grid": grid, "codebook size": int(grids[grid]["size"][0]), **cells})
    note = "Complexity at each grid against the three methods’ mean P@20."
    return ReportTable("grids", "Grids", note, table)


def _build_queries_table(
    dataset: ExperimentDataset, retrieval: Array, large: Array, precisions: Columns
) -> ReportTable:
    table: list[Row] = [
        {
            "query": dataset.names[row],
            "class": dataset.classes[dataset.labels[row]],
            "complexity": retrieval[position],
            "complexity with the large codebook": large[position],
            **{f"{method} P@20": precision[position] for method, precision in precisions.items()},
        }
        for row, position in sorted(zip(dataset.queries.tolist(), range(len(retrieval)), strict=True))
    ]
    return ReportTable("queries", "Queries", "", table, is_visible=False)
