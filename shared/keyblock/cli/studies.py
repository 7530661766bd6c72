"""Commands that measure retrieval against judgments."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from keyblock import limits
from keyblock.cli.app import CollectionArgument, EncodingOption, JsonOption, RerankOption, app, get_collection
from keyblock.cli.output import format_for_terminal, print_note, print_table, show_progress
from keyblock.errors import Invalid
from keyblock.evaluation.options import CodebookSizes, Study
from keyblock.search.options import Combine, Distance

if TYPE_CHECKING:
    from keyblock.client.studies import StudyResult
    from keyblock.collection.problems import Problem
    from keyblock.evaluation.models import Report

Queries = Annotated[
    Path | None, Argument(metavar="[QUERIES]", help="A directory or archive of query images.", readable=False)
]
Labels = Annotated[Path | None, Option(help="A table of image names and class labels.")]
LabelField = Annotated[str | None, Option(help="The field or --labels column with the labels.")]
Key = Annotated[str | None, Option(help="The name column of --labels. By default, detected.")]
Sample = Annotated[int, Option(help="The number of stored images to use as queries.")]
Seed = Annotated[int, Option(help="The seed of every random choice.")]
OutputDirectory = Annotated[Path | None, Option("--output", "-o", help="A directory for the report files.")]

_MAX_PRINTED_NAME_COUNT = 3


@app.command("evaluate")
def evaluate_methods(
    collection: CollectionArgument,
    queries: Queries = None,
    labels: Labels = None,
    field: LabelField = None,
    key: Key = None,
    encoding: EncodingOption = None,
    qrels: Annotated[Path | None, Option(help="TREC judgments, or a query,relevant table.")] = None,
    topics: Annotated[Path | None, Option(help="Each topic's example images: XML, CSV or text.")] = None,
    method: Annotated[list[str] | None, Option(help="Repeatable. By default, auto.")] = None,
    combine: Annotated[Combine, Option(help="For topics of several examples.")] = "sum",
    distance: Annotated[Distance | None, Option(help="By default, each method's own.")] = None,
    rerank: RerankOption = None,
    k: Annotated[list[int] | None, Option("-k", help="A cutoff. By default, 10, 20 and 100.")] = None,
    depth: Annotated[int, Option(help="The number of matches to score per query.")] = limits.MATCHES,
    sample: Sample = 1000,
    seed: Seed = 0,
    trec: Annotated[bool, Option("--trec", help="Also write TREC runs, as --qrels does.")] = False,
    output: OutputDirectory = None,
    as_json: JsonOption = False,
) -> None:
    """Score ranking methods against class directories, labels or qrels."""
    if trec and output is None:
        raise Invalid("--trec writes files; name their directory with --output")
    cutoffs = k or sorted({min(cutoff, max(depth, 1)) for cutoff in (10, 20, 100)})
    _run_study(
        get_collection(collection).evaluate, output, as_json, queries=queries, labels=labels, field=field,
        key=key, encoding=encoding, qrels=qrels, topics=topics, methods=method or (), combine=combine,
        distance=distance, rerank=rerank, cutoffs=cutoffs, depth=depth, sample=sample, seed=seed, trec=trec,
    )  # fmt: skip


@app.command("calibrate")
def calibrate_confidence(
    collection: CollectionArgument,
    labels: Labels = None,
    field: LabelField = None,
    key: Key = None,
    encoding: EncodingOption = None,
    method: Annotated[
        list[str] | None, Option(help="Repeatable. By default, all that the collection has.")
    ] = None,
    sample: Sample = 1000,
    seed: Seed = 0,
    output: OutputDirectory = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the expected P@20 to labels, so that search results state it."""
    _run_study(
        get_collection(collection).calibrate, output, as_json, labels=labels, field=field,
        key=key, encoding=encoding, methods=method or (), sample=sample, seed=seed,
    )  # fmt: skip


@app.command("experiment")
def run_experiment(
    study: Annotated[
        Study,
        Argument(
            metavar="STUDY",
            help="complexity (Shen, Fig. 1), precision (Shen, Fig. 2), examples (Tahaghoghi) or all.",
        ),
    ],
    collection: CollectionArgument,
    queries: Queries = None,
    labels: Labels = None,
    field: LabelField = None,
    key: Key = None,
    encoding: EncodingOption = None,
    codebook: Annotated[
        CodebookSizes, Option(help="paper: Table 1's sizes; rule: scaled to the collection.")
    ] = "paper",
    seed: Seed = 0,
    repeats: Annotated[int, Option(help="The number of codebooks to compare, from --seed upwards.")] = 1,
    output: OutputDirectory = None,
    as_json: JsonOption = False,
) -> None:
    """Rerun the papers' experiments on your images."""
    _run_study(
        get_collection(collection).experiment, output, as_json, study=study, queries=queries, labels=labels,
        field=field, key=key, encoding=encoding, codebook=codebook, seed=seed, repeats=repeats,
    )  # fmt: skip


def _run_study(run: Callable[..., StudyResult], output: Path | None, as_json: bool, **options: Any) -> None:
    from keyblock.client.arguments import create_directory

    if output:
        create_directory(output)  # An unwritable directory is reported before the long job starts.
    with show_progress() as progress:
        findings = run(progress=progress, **options)
    pages = [path for path in findings.save(output) if path.suffix == ".html"] if output else []
    for report in findings.reports:
        if as_json:
            print(report.model_dump_json())
        else:
            _print_report(report)
    _print_problems(findings.reports[0].problems)
    hint = f"open {', '.join(map(str, pages))}" if pages else "--output DIR saves the report with its plots"
    print_note(f"{hint} (job {findings.job.id})")


def _print_report(report: Report) -> None:
    print(report.title)
    print(
        ", ".join(f"{name}: {format_for_terminal(value)}" for name, value in report.setup.items()), end="\n\n"
    )
    rows = next(iter(report.tables.values()))
    if "claim" in rows[0]:
        header = ["verdict", "value", "low", "high", "claim"]
        pairs = (
            ([_round_cell(row[name]) for name in header], [*[""] * 4, f"  {row['measure']}"]) for row in rows
        )
        print_table(header, (line for pair in pairs for line in pair))
    else:
        print_table(list(rows[0]), ([_round_cell(cell) for cell in row.values()] for row in rows))
    if spread := report.tables.get("seeds"):
        print("\nAcross codebook seeds")
        print_table(list(spread[0]), ([_round_cell(cell) for cell in row.values()] for row in spread))
    if predictors := report.tables.get("predictors"):
        by_method: defaultdict[object, dict[str, object]] = defaultdict(dict)
        for row in predictors:
            by_method[row["method"]][str(row["predictor"])] = _round_cell(row["Kendall"])
        print("\nKendall's tau with average precision")
        header = ["method", *by_method[rows[0]["method"]]]
        print_table(header, ([method, *taus.values()] for method, taus in by_method.items()))
    print()


def _round_cell(cell: object) -> object:
    return f"{cell:.3f}" if isinstance(cell, float) else cell


def _print_problems(problems: Sequence[Problem]) -> None:
    names_by_reason = defaultdict(list)
    for problem in problems:
        names_by_reason[problem.reason].append(problem.name)
    for reason, names in names_by_reason.items():
        omitted_count = len(names) - _MAX_PRINTED_NAME_COUNT
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        print_note(f"{', '.join(names[:_MAX_PRINTED_NAME_COUNT])}{suffix}: {reason}")
