"""Building a draft model beside the one in use: when it is due, which steps remain, and its activation."""

import time
from collections.abc import Iterator
from itertools import batched, islice

from keyblock.collection.manifest import Manifest
from keyblock.collection.model_record import MIN_COMPLEXITY_IMAGE_COUNT, Model, ModelArtifact
from keyblock.collection.model_settings import ModelSettings
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES, Segment
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_types import (
    BackfillStep,
    CountStep,
    EncodeStep,
    IngestStep,
    ModelChanges,
    Step,
    TrainStep,
)
from keyblock.jobs.transaction import Transaction

PIECE_ROW_COUNT = 128

_MAX_FAST_TRAINING_IMAGE_COUNT = 5000
"""Up to this many images, training takes seconds, so it is done whenever a recount would be."""
_IMPORT_IDLE_SECONDS = 60
_MAX_PLANNED_STEP_COUNT = 256
_SMALL_SEGMENTS_PER_STEP = 8


def format_piece_tag(tag: str, start: int) -> str:
    return f"{tag}#{start}"


def list_active_imports(transaction: Transaction) -> list[JobRecord]:
    """Return the imports that have pending files, or have recently received some and may get more."""
    idle_before = time.time() - _IMPORT_IDLE_SECONDS
    imports = (job for job in transaction.list_open_jobs() if job.kind == "import")
    return [
        job
        for job in imports
        if _has_pending_files(job) or (not job.is_sealed and job.updated_at > idle_before)
    ]


def is_training_due(manifest: Manifest) -> bool:
    codebook = manifest.model.codebook
    if codebook is None:
        return bool(manifest.segments)
    is_fast = codebook.image_count <= _MAX_FAST_TRAINING_IMAGE_COUNT
    return _has_changed(manifest, codebook, 0.1 if is_fast else 1)


def is_recount_due(manifest: Manifest) -> bool:
    """Counts are also rebuilt when the collection reaches the minimum size for complexity."""
    counts = manifest.model.counts
    return counts is not None and (
        _has_changed(manifest, counts, 0.1)
        or counts.image_count < MIN_COMPLEXITY_IMAGE_COUNT <= manifest.image_count
    )


def create_draft(transaction: Transaction, changes: ModelChanges, is_requested: bool) -> Model | None:
    """Return the draft that `changes` or the collection's growth require. It keeps all that is still valid.

    Maintenance that a user's job has requested also finalizes a provisional model. A `seed` among the settings
    forces a cold start, even if it is the stored one.
    """
    manifest, model = transaction.manifest, transaction.manifest.model
    descriptors = sorted({*model.settings.descriptors, *changes.enable} - {*changes.disable})
    settings = ModelSettings.parse({**dict(model.settings), **changes.settings, "descriptors": descriptors})
    draft = model.model_copy(update={"settings": settings})
    if changes.new_encoder or changes.removes_encoder:
        draft.encoder = changes.new_encoder
    changed_names = {name for name, value in settings if value != getattr(model.settings, name)}
    draft.is_cold_start = "seed" in changes.settings or bool(changed_names & {"grid", "codebook_size"})
    imports = [job for job in transaction.list_open_jobs() if job.id in model.provisional_job_ids]
    can_finalize = (
        is_requested and bool(model.provisional_job_ids) and not any(map(_has_pending_files, imports))
    )
    is_outdated = can_finalize and model.codebook and manifest.change_count > model.codebook.change_count
    has_new_inputs = not draft.get_training_inputs() <= model.get_training_inputs()
    if changes.retrains or draft.is_cold_start or is_outdated or has_new_inputs or is_training_due(manifest):
        draft.codebook = None
    elif can_finalize and all(job.is_sealed for job in imports):
        draft.provisional_job_ids = []  # It was trained on all their images, so later trainings start from it.
    if not draft.codebook or is_recount_due(manifest) or changed_names & {"nblock", "order", "smoothing"}:
        draft.counts = None
    has_work = (
        draft != model or (manifest.segments and not draft.counts) or manifest.list_incomplete_segments()
    )
    return draft if has_work else None


def plan_draft_steps(manifest: Manifest, job: JobRecord, draft: Model) -> list[Step]:
    """Return the next steps that build `draft`, or none if it can be activated."""
    if not manifest.segments:
        return []
    backfill_steps = (step for segment in manifest.segments for step in _plan_backfill(segment, draft))
    steps = list(islice(backfill_steps, _MAX_PLANNED_STEP_COUNT))
    job.unplanned_unit_count = sum(step.unit_count for step in backfill_steps)
    if steps:
        return steps
    if draft.codebook is None:
        return [TrainStep()]
    tags = set(draft.get_tags().values())
    if incomplete := [segment for segment in manifest.segments if not tags <= segment.bundles.keys()]:
        return [EncodeStep(segment_ids=segment_ids) for segment_ids in _group_segment_ids(incomplete)]
    return [] if draft.counts else [CountStep()]


def activate_draft(manifest: Manifest, draft: Model) -> None:
    draft.built_at, draft.is_cold_start = time.time(), False
    manifest.model = draft
    discard_draft(manifest)


def discard_draft(manifest: Manifest) -> None:
    """Remove the draft, and the references to bundles that the model in use does not need."""
    manifest.draft = None
    tags = {FILES, SPARE_FILES, FIELDS, *manifest.model.get_tags().values()}
    for segment in manifest.segments:
        segment.bundles = {tag: key for tag, key in segment.bundles.items() if tag in tags}


def reset_if_empty(manifest: Manifest) -> None:
    """Discard what was trained on images that have all been removed."""
    for model in manifest.list_models() if not manifest.segments else ():
        model.codebook, model.counts, model.keyblock_count, model.provisional_job_ids = None, None, 0, []


def _has_pending_files(job: JobRecord) -> bool:
    return any(isinstance(step, IngestStep) for step in job.steps)


def _has_changed(manifest: Manifest, artifact: ModelArtifact, fraction: float) -> bool:
    return manifest.change_count - artifact.change_count >= fraction * artifact.image_count


def _plan_backfill(segment: Segment, draft: Model) -> Iterator[Step]:
    """Yield the steps that extract a segment's missing features in pieces, and then one that joins the pieces."""
    tags = [tag for tag in draft.get_pixel_tags().values() if tag not in segment.bundles]
    starts = [
        start
        for start in range(0, segment.row_count if tags else 0, PIECE_ROW_COUNT)
        if any(format_piece_tag(tag, start) not in segment.bundles for tag in tags)
    ]
    for start in starts:
        unit_count = min(PIECE_ROW_COUNT, segment.row_count - start)
        yield BackfillStep(segment_id=segment.id, start=start, unit_count=unit_count)
    if tags and not starts:
        yield EncodeStep(segment_ids=[segment.id])


def _group_segment_ids(segments: list[Segment]) -> Iterator[list[str]]:
    """Small segments share a step, since its commit would cost more than its work."""
    yield from ([segment.id] for segment in segments if segment.row_count > PIECE_ROW_COUNT)
    small_ids = (segment.id for segment in segments if segment.row_count <= PIECE_ROW_COUNT)
    yield from map(list, batched(small_ids, _SMALL_SEGMENTS_PER_STEP, strict=False))
