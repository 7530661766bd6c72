"""The steps of an evaluation or a calibration: parallel steps score topics, and the last writes the report."""

import json
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from keyblock.collection.problems import Problem
from keyblock.errors import Invalid
from keyblock.evaluation.models import Evaluate, Row
from keyblock.evaluation.plan import StudyImages, StudyPlan
from keyblock.jobs.job_types import JobRecord, StudyJob
from keyblock.jobs.reports import read_report, write_report
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_results import StepResult
from keyblock.jobs.step_types import CalibrateStep, ScoreTopicsStep, SummarizeStep
from keyblock.jobs.transaction import Transaction

if TYPE_CHECKING:
    from keyblock.evaluation.report_content import ReportContent


def score_topics(context: StepContext[ScoreTopicsStep, StudyJob]) -> None:
    from keyblock.evaluation.scoring import TopicScorer

    request, (plan, images) = Evaluate.parse(context.job.request), load_plan(context)
    topics = plan.topics[context.step.span]
    scorer = TopicScorer(images, plan, [] if context.keeps_crashing else topics, request)
    rows: list[Row] = []
    chunk_names = [_write_trec_chunk(context, "qrels.trec", scorer.format_qrels())] if request.trec else []
    for method_index, method in enumerate(request.methods):
        context.report_progress(method_index / len(request.methods))
        scored = list(scorer.score_method(method, with_predictors=context.job.kind == "evaluation"))
        rows += [row for row, _ in scored]
        if request.trec:
            chunk_names.append(
                _write_trec_chunk(context, f"run-{method}.trec", "".join(run for _, run in scored))
            )
    problems = (
        [build_crash_problem(topic.id) for topic in topics] if context.keeps_crashing else scorer.problems
    )
    if not context.step.start:
        problems = [*problems, *plan.list_single_image_labels()]
    rows_key = context.collection.put_checksummed(json.dumps(rows).encode())
    result = build_artifact_result(context, f"rows-{context.step.start:09}", rows_key, problems)
    result.output_names, result.counts["queries"] = chunk_names, len(rows) // len(request.methods)
    context.publish_result(result)


def summarize_evaluation(context: StepContext[SummarizeStep, StudyJob]) -> None:
    from keyblock.evaluation.evaluation_report import build_evaluation_report

    request, rows = Evaluate.parse(context.job.request), _read_rows_by_method(context)
    options: Row = {"combine": request.combine, "distance": request.distance or "each method’s own"}
    options["re-ranking"] = {None: "each method’s default", True: "on", False: "off"}[request.rerank]
    setup = _build_setup(context, request) | options
    setup["depth"] = min(request.depth, context.get_pinned_snapshot().state.image_count)
    files = write_report_files(context, build_evaluation_report(rows, setup, request.seed))
    files += ["qrels.trec", *(f"run-{method}.trec" for method in request.methods)] if request.trec else []
    context.commit_effect(lambda _, job: job.file_names.extend(files))


def fit_calibrations(context: StepContext[CalibrateStep, StudyJob]) -> None:
    from keyblock.evaluation.calibration import build_calibration_report, fit_calibration
    from keyblock.evaluation.report_content import get_column

    request, rows = Evaluate.parse(context.job.request), _read_rows_by_method(context)
    basis, calibrations = context.get_pinned_snapshot().state.get_calibration_basis(), {}
    for method, method_rows in rows.items():
        confidences, precisions = get_column(method_rows, "confidence"), get_column(method_rows, "P@20")
        calibrations[method] = fit_calibration(confidences, precisions, request.seed, basis)
    content = build_calibration_report(rows, calibrations, _build_setup(context, request))
    files = write_report_files(context, content)

    def store_calibrations(transaction: Transaction, job: JobRecord) -> None:
        transaction.manifest.calibrations |= calibrations
        job.file_names += files

    context.commit_effect(store_calibrations)


def load_plan(context: StepContext[Any, StudyJob]) -> tuple[StudyPlan, StudyImages]:
    plan = StudyPlan.model_validate_json(context.collection.get_checksummed(context.job.plan_key))
    return plan, StudyImages(context.get_pinned_snapshot(), plan.uploads)


def build_artifact_result(
    context: StepContext[Any, StudyJob], name: str, key: str, problems: Sequence[Problem] = ()
) -> StepResult:
    """Return the result that passes a step's object to later steps, and reports its problems."""
    report_names = write_report(context.collection, context.job.id, problems)
    return StepResult(
        counts={"problems": len(problems)}, report_names=report_names, artifact_keys={name: key}
    )


def get_artifact_keys(context: StepContext[Any, StudyJob], prefix: str) -> dict[str, str]:
    """Return the keys that earlier steps published under names with `prefix`, sorted by name."""
    return {name: key for name, key in sorted(context.job.artifact_keys.items()) if name.startswith(prefix)}


def build_crash_problem(name: str) -> Problem:
    return Problem(name=name, status="failed", reason="this image crashed its worker; export it again")


def write_report_files(context: StepContext[Any, StudyJob], content: ReportContent) -> list[str]:
    """Store a report's files, and return their names."""
    from keyblock.evaluation.report_files import render_report_files

    collection, job = context.collection, context.job
    problems = {problem for name in job.report_names for problem in read_report(collection, job.id, name)}
    files = render_report_files(content, sorted(problems, key=attrgetter("status", "reason", "name")))
    for name, data in files.items():
        collection.put_job_object(job.id, name, data)
    return list(files)


def _write_trec_chunk(context: StepContext[Any, StudyJob], file_name: str, text: str) -> str:
    name = f"{file_name}.part-{context.step.start:09}-{context.step.unit_count}"
    context.collection.put_job_object(context.job.id, name, text.encode())
    return name


def _read_rows_by_method(context: StepContext[Any, StudyJob]) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for key in get_artifact_keys(context, "rows-").values():
        for row in json.loads(context.collection.get_checksummed(key)):
            rows[row["method"]].append(row)
    if not rows:
        raise Invalid("none of the query images can be read; the job's problems say why")
    return dict(rows)


def _build_setup(context: StepContext[Any, StudyJob], request: Evaluate) -> Row:
    plan, images = load_plan(context)
    model = images.snapshot.model.record
    return {
        "collection": request.collection,
        "images": images.stored_count,
        "Keyblock version": version("keyblock"),
        "model version": images.snapshot.model.version,
        "encoder": model.encoder.name if model.encoder else "none",
        "grid": model.settings.grid,
        "codebook size": model.keyblock_count,
        "queries": context.job.counts["queries"],
        "query images": plan.queries,
        "judgments": plan.judgments,
        "seed": request.seed,
    }
