"""Planning a collection's maintenance: compaction, then a new model if one is due, then garbage collection.

One job at a time does maintenance. `Manifest.maintenance_job_id` names it.
"""

import time
from collections.abc import Iterator
from itertools import accumulate

from keyblock.collection.manifest import Manifest
from keyblock.collection.segment_record import Segment
from keyblock.collection.segments import MAX_SEGMENT_ROW_COUNT
from keyblock.jobs import drafts
from keyblock.jobs.job_types import CheckJob, JobRecord
from keyblock.jobs.purge_policy import is_cleanup_due, plan_cleanup
from keyblock.jobs.step_types import CompactStep, MaintenanceStep, Step
from keyblock.jobs.transaction import Transaction

_MAX_SMALL_SEGMENT_COUNT = 8
_IMPORT_MAINTENANCE_INTERVAL_SECONDS = 20
"""During an import, maintenance runs this often, which makes the images searchable as they arrive."""
_FAILURE_BACKOFF_SECONDS = 600


def plan_maintenance(transaction: Transaction, job: JobRecord, step: MaintenanceStep) -> None:
    """Insert the next steps before `step`, which is the first of `job`, or remove `step` if none is left."""
    manifest = transaction.manifest
    steps: list[Step] = []
    if step.phase == "compact":
        step.phase = "draft"
        steps = [CompactStep(segment_ids=[s.id for s in group]) for group in _find_merge_groups(manifest)]
    if step.phase == "draft" and not steps:
        step.phase = "build"
        is_requested = job.kind != "upkeep"
        manifest.draft = drafts.create_draft(transaction, step.model_changes, is_requested)
    if step.phase == "build" and not steps:
        steps = drafts.plan_draft_steps(manifest, job, manifest.draft) if manifest.draft else []
        if not steps:
            if manifest.draft:
                drafts.activate_draft(manifest, manifest.draft)
            step.phase, steps = "end", plan_cleanup(transaction, step.purges)
    manifest.maintenance_job_id = job.id if steps else None
    job.steps = steps + job.steps if steps else job.steps[1:]


def abort_maintenance(manifest: Manifest, job: JobRecord) -> None:
    """Discard the maintenance of a job that is being stopped, so that a retry starts it again."""
    if manifest.maintenance_job_id == job.id:
        manifest.maintenance_job_id, job.unplanned_unit_count = None, 0
        drafts.discard_draft(manifest)
        step = next(step for step in job.steps if isinstance(step, MaintenanceStep))
        step.phase, job.steps = "compact", job.steps[job.steps.index(step) :]


def has_lost_owner(transaction: Transaction) -> bool:
    """Return whether the job that was doing maintenance has ended without releasing it, as by damage."""
    owner_id = transaction.manifest.maintenance_job_id
    return owner_id is not None and all(job.id != owner_id for job in transaction.list_open_jobs())


def is_backfilling(manifest: Manifest) -> bool:
    return manifest.draft is not None and manifest.draft.get_pixel_tags() != manifest.model.get_pixel_tags()


def is_maintenance_due(transaction: Transaction) -> bool:
    """Return whether maintenance should start in a job of its own."""
    manifest, now = transaction.manifest, time.time()
    failure_times = [j.updated_at for j in transaction.jobs if (j.kind, j.state) == ("upkeep", "failed")]
    if manifest.maintenance_job_id or now - max(failure_times, default=0) < _FAILURE_BACKOFF_SECONDS:
        return False
    if any(isinstance(job, CheckJob) and job.repairs for job in transaction.list_open_jobs()):
        return False  # Maintenance would fail on the damage, and the repair ends with its own.
    if imports := drafts.list_active_imports(transaction):
        first_import_at = min(job.created_at for job in imports)
        last_run = max(manifest.model.built_at, manifest.last_gc.started_at, first_import_at)
        if now - last_run < _IMPORT_MAINTENANCE_INTERVAL_SECONDS:
            return False
    return (
        drafts.is_training_due(manifest)
        or drafts.is_recount_due(manifest)
        or bool(manifest.list_incomplete_segments())
        or any(_find_merge_groups(manifest))
        or is_cleanup_due(transaction)
    )


def _find_merge_groups(manifest: Manifest) -> Iterator[list[Segment]]:
    """Group the smallest segments, up to the last that has at most twice the rows of all smaller ones.

    A row is then rewritten only when its segment grows by half or more.
    """
    small = [segment for segment in manifest.segments if segment.live_count < MAX_SEGMENT_ROW_COUNT // 2]
    if len(small) <= _MAX_SMALL_SEGMENT_COUNT:
        return
    small.sort(key=lambda segment: segment.live_count)
    smaller_row_counts = list(accumulate((segment.live_count for segment in small), initial=0))
    last_index = max((i for i, s in enumerate(small) if s.live_count <= 2 * smaller_row_counts[i]), default=0)
    group: list[Segment] = []
    row_count = 0
    for segment in small[: last_index + 1]:
        if row_count + segment.live_count > MAX_SEGMENT_ROW_COUNT:
            yield group
            group, row_count = [], 0
        group.append(segment)
        row_count += segment.live_count
    if len(group) > 1:
        yield group
