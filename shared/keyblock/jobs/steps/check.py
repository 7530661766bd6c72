"""Checking a collection: its model, its jobs' objects and each segment, then its names, and then every file."""

from collections.abc import Callable, Sequence

from keyblock.collection import integrity, repair
from keyblock.collection.catalog import read_pin, write_pin
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.integrity import MASK, SPARE_MASK
from keyblock.collection.manifest import CollectionState
from keyblock.collection.packs import EXTENT_COLUMNS
from keyblock.collection.problems import Problem
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES
from keyblock.errors import Damaged
from keyblock.jobs.job_types import CheckJob
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import CheckStep, MaintenanceStep, Step
from keyblock.jobs.steps.garbage_collection import is_transient_job_object
from keyblock.jobs.transaction import DAMAGED_RECORD_CODE, Transaction
from keyblock.storage.columns import take_text

type _Context = StepContext[CheckStep, CheckJob]

_FILES_PER_STEP = 1024
_MAX_LISTED_NAME_COUNT = 3

_BUNDLE_DESCRIPTIONS = {
    FILES: "the list of files",
    SPARE_FILES: "the spare list of files",
    FIELDS: "the table of fields",
    MASK: "the record of removals",
    SPARE_MASK: "the spare record of removals",
}
_LOSS_DESCRIPTIONS = {
    FIELDS: "its values are dropped; set them again with `keyblock fields`",
    "encoder": "it is removed; add it again with `keyblock encoder add`",
}
_MASK_LOSS = "removed images among these may be back; remove them again"
_IMAGE_LOSS = "the image is dropped; add it again"
_SEGMENT_LOSS = "the images are dropped; add your directories again, which restores only these"


def build_check_job(collection: CollectionHandle, repairs: bool, problems: Sequence[Problem]) -> CheckJob:
    """Return a job that checks the version that the handle last read. Its report starts with `problems`."""
    steps: list[Step] = [CheckStep(target="model"), CheckStep(target="jobs")]
    steps += [CheckStep(target="segment", segment_id=segment.id) for segment in collection.manifest.segments]
    job = CheckJob(
        steps=[*steps, CheckStep(target="names", is_barrier=True)],
        repairs=repairs,
        snapshot_key=write_pin(collection),
        unplanned_unit_count=collection.manifest.image_count,
        counts={"images": 0, **_count_problems(problems)},
    )
    job.report_names = write_report(collection, job.id, problems)
    return job


def run_check(context: _Context) -> None:
    assert context.job.snapshot_key is not None
    _CHECKS_BY_TARGET[context.step.target](context, read_pin(context.collection, context.job.snapshot_key))


def _check_model(context: _Context, state: CollectionState) -> None:
    parts = integrity.find_damaged_artifacts(context.collection, state.model)
    problems = [
        _build_problem(context, "every image", f"the model's {part} is damaged", _LOSS_DESCRIPTIONS.get(part))
        for part in parts
    ]

    def request_model_changes(transaction: Transaction, job: CheckJob) -> None:
        if {"codebook", "counts"}.intersection(parts):
            job.model_changes.retrains = True
        if "encoder" in parts and transaction.manifest.model.encoder == state.model.encoder:
            job.model_changes.removes_encoder = True

    _commit_findings(context, problems, request_model_changes)


def _check_jobs(context: _Context, state: CollectionState) -> None:
    """Verify the reports and results of finished jobs."""
    collection = context.collection
    finished = [job for job in context.initial.jobs if job.state != "open"]
    keys = {f"jobs/{job.id}/{name}" for job in finished for name in (*job.report_names, *job.output_names)}
    keys |= {info.key for info in collection.list_objects("jobs/") if not is_transient_job_object(info.key)}
    damaged_ids = {job.id for job in finished if job.error and job.error.code == DAMAGED_RECORD_CODE}
    for key in keys:
        try:
            collection.get_checksummed(key)
        except Damaged:
            damaged_ids.add(key.split("/")[1])
    # A job that has expired since the listing is not damaged.
    stored_ids = {info.key.split("/")[1] for info in collection.list_objects("jobs/")}
    damaged_ids &= stored_ids | {job.id for job in collection.refresh().jobs}
    damaged_ids -= {job.id for job in collection.manifest.list_open_jobs()}
    problems = [
        _build_problem(
            context, f"job {collection.name}.{id_}", "its results are damaged", None, "it is deleted"
        )
        for id_ in sorted(damaged_ids)
    ]

    def delete_jobs(transaction: Transaction, own_job: CheckJob) -> None:
        transaction.jobs = [
            job for job in transaction.jobs if job.id not in damaged_ids or job.state == "open"
        ]
        for job_id in damaged_ids - {job.id for job in transaction.jobs}:
            listing = collection.list_objects(f"jobs/{job_id}/")
            collection.store.delete([collection.prefix + info.key for info in listing])

    _commit_findings(context, problems, delete_jobs)


def _check_segment(context: _Context, state: CollectionState) -> None:
    collection, segment = context.collection, state.get_segment(context.step.segment_id or "")
    assert segment is not None
    tags = integrity.find_damaged_tags(collection, segment, state.model)
    readable = next(integrity.iter_readable_segments(collection, [segment] if tags else []), None)
    names = sorted(take_text(readable[1]["name"], readable[2])) if readable else []
    subject = ", ".join(names[:_MAX_LISTED_NAME_COUNT]) or f"{segment.live_count:,} images of unknown names"
    if len(names) > _MAX_LISTED_NAME_COUNT:
        subject += f" and {len(names) - _MAX_LISTED_NAME_COUNT:,} more"
    losses = _LOSS_DESCRIPTIONS if names else dict.fromkeys(tags, _SEGMENT_LOSS)
    if names and MASK in tags and (SPARE_MASK in tags or not segment.spare_mask_key):
        losses = losses | dict.fromkeys((MASK, SPARE_MASK), _MASK_LOSS)
    problems = []
    for tag in tags:
        description = _BUNDLE_DESCRIPTIONS.get(tag, f"the {tag.partition(':')[0]} bundle")
        problems.append(_build_problem(context, subject, f"{description} is damaged", losses.get(tag)))

    def repair_segment(transaction: Transaction, job: CheckJob) -> None:
        repair.repair_segment(collection, transaction.manifest, segment, tags)

    _commit_findings(context, problems, repair_segment)


def _check_names(context: _Context, state: CollectionState) -> None:
    """Also plan the file checks. They read the latest version, since a repair may have changed the segments."""
    collection, manifest = context.collection, context.collection.manifest
    reason = "the name is duplicated or missing from the name index; remove the image, and add it again"
    names = integrity.find_misindexed_names(collection, manifest)
    problems = [Problem(name=name, status="failed", reason=reason) for name in names]
    report_names = write_report(collection, context.job.id, problems)
    steps: list[Step] = [
        CheckStep(
            target="files",
            segment_id=segment.id,
            start=start,
            unit_count=min(_FILES_PER_STEP, len(rows) - start),
        )
        for segment, _, rows in integrity.iter_readable_segments(collection, manifest.segments)
        for start in range(0, len(rows), _FILES_PER_STEP)
    ]
    if context.job.repairs:
        steps.append(MaintenanceStep(model_changes=context.job.model_changes))
    snapshot_key = write_pin(collection)

    def record_findings(transaction: Transaction, job: CheckJob) -> None:
        job.snapshot_key, job.unplanned_unit_count = snapshot_key, 0
        job.report_names += report_names
        job.add_counts(damaged=len(names))

    context.commit_effect(record_findings, steps)


def _check_files(context: _Context, state: CollectionState) -> None:
    collection, segment = context.collection, state.get_segment(context.step.segment_id or "")
    assert segment is not None
    readable = next(integrity.iter_readable_segments(collection, [segment]), None)
    if readable is None:
        raise Damaged(f"segment {segment.id} was damaged during the check; run `keyblock check` again")
    files, rows = readable[1], readable[2][context.step.span]
    original_rows, preview_rows = (
        rows[integrity.find_damaged_rows(collection, files[column][rows])] for column in EXTENT_COLUMNS
    )
    lost_names = take_text(files["name"], original_rows)
    lost_hashes = dict(zip(lost_names, map(bytes, files["sha256"][original_rows]), strict=True))
    problems = [_build_problem(context, name, "the original is damaged", _IMAGE_LOSS) for name in lost_names]
    problems += [
        _build_problem(context, name, "the preview is damaged")
        for name in take_text(files["name"], preview_rows)
        if name not in lost_hashes
    ]
    new_previews = repair.regenerate_previews(collection, files, preview_rows) if context.job.repairs else {}

    def repair_files(transaction: Transaction, job: CheckJob) -> None:
        repair.drop_images(context.catalog, collection, transaction.manifest, lost_hashes)
        repair.replace_previews(collection, transaction.manifest, new_previews)

    _commit_findings(context, problems, repair_files)


def _build_problem(
    context: _Context, name: str, fault: str, loss: str | None = None, outcome: str = "it is rebuilt"
) -> Problem:
    """`loss` tells the user what to do about a fault that a repair cannot undo."""
    if not context.job.repairs:
        return Problem(name=name, status="failed", reason=fault)
    return Problem(name=name, status="failed" if loss else "indexed", reason=f"{fault}, so {loss or outcome}")


def _count_problems(problems: Sequence[Problem]) -> dict[str, int]:
    repaired_count = sum(problem.status == "indexed" for problem in problems)
    return {"damaged": len(problems) - repaired_count, "repaired": repaired_count}


def _commit_findings(
    context: _Context, problems: Sequence[Problem], apply_repair: Callable[[Transaction, CheckJob], None]
) -> None:
    report_names = write_report(context.collection, context.job.id, problems)

    def record_findings(transaction: Transaction, job: CheckJob) -> None:
        if problems and job.repairs:
            apply_repair(transaction, job)
        job.report_names += report_names
        job.add_counts(images=context.step.unit_count, **_count_problems(problems))

    context.commit_effect(record_findings)


_CHECKS_BY_TARGET = {
    "model": _check_model,
    "jobs": _check_jobs,
    "segment": _check_segment,
    "names": _check_names,
    "files": _check_files,
}
