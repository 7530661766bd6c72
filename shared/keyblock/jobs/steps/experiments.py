"""The steps of an experiment: feature extraction, parallel measurements, and the report."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from keyblock.arrays import Columns
from keyblock.collection.problems import Problem
from keyblock.collection.segments import write_bundle
from keyblock.errors import Invalid, TooLarge, UnreadableImage
from keyblock.evaluation import complexity_experiment, examples_experiment
from keyblock.evaluation.complexity_experiment import RETRIEVAL_GRID, measure_irm_precision
from keyblock.evaluation.experiment_dataset import (
    FEATURES,
    GRIDS,
    ExperimentDataset,
    extract_experiment_features,
    list_studies,
)
from keyblock.evaluation.models import Experiment, Row
from keyblock.jobs.job_types import StudyJob
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import (
    CombineExamplesStep,
    ExtractStudyFeaturesStep,
    MatchRegionsStep,
    MeasureGridStep,
    PlanMeasurementsStep,
    ReportExperimentStep,
    Step,
)
from keyblock.jobs.steps.studies import (
    build_artifact_result,
    build_crash_problem,
    get_artifact_keys,
    load_plan,
    write_report_files,
)
from keyblock.storage.bundle import Bundle

_MEASUREMENT_UNITS = 50
"""The progress units of one measurement per 1,000 images. Extracting one image's features is one unit."""
_IRM_QUERIES_PER_STEP = 512
_MIN_DATABASE_SIZE = 3


def extract_study_features(context: StepContext[ExtractStudyFeaturesStep, StudyJob]) -> None:
    _, images = load_plan(context)
    study, features, problems = _parse_request(context).study, [], []
    for image_index in range(len(images.names))[context.step.span]:
        if context.keeps_crashing:
            problems.append(build_crash_problem(images.names[image_index]))
            continue
        try:
            features.append(extract_experiment_features(images, image_index, study))
        except (UnreadableImage, TooLarge) as error:
            problems.append(Problem(name=images.names[image_index], status="failed", reason=error.message))
    columns = {name: np.stack([image[name] for image in features]) for name in (features or [{}])[0]}
    _publish_columns(context, f"images-{context.step.start:09}", columns, problems)


def plan_measurements(context: StepContext[PlanMeasurementsStep, StudyJob]) -> None:
    """Add a step for each measurement, once it is known which images are readable."""
    dataset, studies = _load_dataset(context), list_studies(_parse_request(context).study)
    if not len(dataset.queries) or len(dataset.database) < _MIN_DATABASE_SIZE:
        raise Invalid(
            f"too few images are left for an experiment ({len(dataset.queries)} queries and "
            f"{len(dataset.database)} in the database); the job's problems list the others"
        )
    steps: list[Step] = []
    codebooks = [(grid, False) for grid in reversed(GRIDS) if studies != ["examples"]]
    if "precision" in studies:
        codebooks.insert(0, (RETRIEVAL_GRID, True))
        steps += [MatchRegionsStep(start=s) for s in range(0, len(dataset.queries), _IRM_QUERIES_PER_STEP)]
    for repeat in range(_parse_request(context).repeats):
        steps += [
            MeasureGridStep(grid=grid, has_large_codebook=is_large, repeat_index=repeat)
            for grid, is_large in codebooks
        ]
    if "examples" in studies:
        settings = product(FEATURES, examples_experiment.DISTANCES)
        steps += [CombineExamplesStep(feature=f, distance=d) for f, d in settings]
    unit_count = max(1, _MEASUREMENT_UNITS * len(dataset.names) // 1000)
    steps = [step.model_copy(update={"unit_count": unit_count}) for step in steps]
    context.commit_effect(lambda _, job: job.add_counts(queries=len(dataset.queries)), steps)


def measure_grid(context: StepContext[MeasureGridStep, StudyJob]) -> None:
    dataset, request, step = _load_dataset(context), _parse_request(context), context.step
    grid, large, repeat = step.grid, step.has_large_codebook, step.repeat_index
    size = complexity_experiment.choose_codebook_size(dataset, grid, "large" if large else request.codebook)
    with_precision = grid == RETRIEVAL_GRID and not large and request.study != "complexity"
    measured = complexity_experiment.measure_grid(dataset, grid, size, request.seed + repeat, with_precision)
    _publish_columns(context, _format_result_name("large" if large else f"grid-{grid}", repeat), measured)


def _format_result_name(codebook_name: str, repeat: int) -> str:
    return f"{codebook_name}#{repeat}" if repeat else codebook_name


def match_regions(context: StepContext[MatchRegionsStep, StudyJob]) -> None:
    dataset, start = _load_dataset(context), context.step.start
    precisions = measure_irm_precision(dataset, dataset.queries[start : start + _IRM_QUERIES_PER_STEP])
    _publish_columns(context, f"regions-{start:09}", {"irm": precisions})


def combine_examples(context: StepContext[CombineExamplesStep, StudyJob]) -> None:
    feature, distance = context.step.feature, context.step.distance
    measures = examples_experiment.measure_feature(_load_dataset(context), feature, distance)
    _publish_columns(context, f"examples {feature} {distance}", measures)


def report_experiment(context: StepContext[ReportExperimentStep, StudyJob]) -> None:
    from keyblock.evaluation.complexity_report import build_complexity_report
    from keyblock.evaluation.examples_report import build_examples_report
    from keyblock.evaluation.precision_report import build_precision_report

    dataset, request, bundles = _load_dataset(context), _parse_request(context), _open_bundles(context, "")
    studies, seed, setup = list_studies(request.study), request.seed, _build_setup(context, dataset)
    repeats = range(request.repeats if studies != ["examples"] else 0)
    grids = [
        {grid: bundles[_format_result_name(f"grid-{grid}", repeat)] for grid in GRIDS} for repeat in repeats
    ]
    sizes: Row = {"codebook sizes": "Table 1’s" if request.codebook == "paper" else "scaled to the database"}
    contents = []
    if "complexity" in studies:
        contents.append(build_complexity_report(dataset, grids, setup | sizes, seed))
    if "precision" in studies:
        regions = np.concatenate([bundle["irm"] for bundle in _open_bundles(context, "regions-").values()])
        large = [bundles[_format_result_name("large", repeat)] for repeat in repeats]
        contents.append(build_precision_report(dataset, grids, large, regions, setup | sizes, seed))
    if "examples" in studies:
        settings = product(FEATURES, examples_experiment.DISTANCES)
        groups = examples_experiment.QueryGroups(dataset)
        results = examples_experiment.GroupResults(
            groups, {(f, d): bundles[f"examples {f} {d}"] for f, d in settings}
        )
        counts: Row = {"queries": len(groups.rows), "depth": dataset.depth}
        contents.append(build_examples_report(results, dataset.classes, setup | counts, seed))
    files = [name for content in contents for name in write_report_files(context, content)]
    context.commit_effect(lambda _, job: job.file_names.extend(files))


def _parse_request(context: StepContext[Any, StudyJob]) -> Experiment:
    return Experiment.parse(context.job.request)


def _open_bundles(context: StepContext[Any, StudyJob], prefix: str) -> dict[str, Bundle]:
    store, key_prefix = context.collection.store, context.collection.prefix
    return {name: Bundle(store, key_prefix + key) for name, key in get_artifact_keys(context, prefix).items()}


def _load_dataset(context: StepContext[Any, StudyJob]) -> ExperimentDataset:
    plan, images = load_plan(context)
    return ExperimentDataset(
        plan, images.names, list(filter(None, _open_bundles(context, "images-").values()))
    )


def _publish_columns(
    context: StepContext[Any, StudyJob], name: str, columns: Columns, problems: Sequence[Problem] = ()
) -> None:
    key = write_bundle(context.collection, columns)
    context.publish_result(build_artifact_result(context, name, key, problems))


def _build_setup(context: StepContext[Any, StudyJob], dataset: ExperimentDataset) -> Row:
    plan, request = load_plan(context)[0], _parse_request(context)
    return {
        "collection": request.collection,
        "Keyblock version": version("keyblock"),
        "database images": len(dataset.database),
        "classes": len(np.unique(dataset.labels[dataset.queries])),
        "queries": len(dataset.queries),
        "query images": plan.queries,
        "judgments": plan.judgments,
        "seed": request.seed,
    }
