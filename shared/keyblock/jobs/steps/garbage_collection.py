"""Garbage collection. One run marks the unreferenced objects, and the next, a grace period later, deletes them."""

import json
import time
from collections.abc import Callable
from contextlib import suppress

from keyblock.collection.catalog import read_pin
from keyblock.collection.handle import CollectionHandle, delete_former_data
from keyblock.collection.history import prune_history
from keyblock.collection.manifest import GarbageCollection
from keyblock.collection.packs import encode_pack, read_files, read_pack_index
from keyblock.collection.problems import Problem
from keyblock.collection.records import ARCHIVED_RECORD_NAME, RECORD_VERSION_PREFIX
from keyblock.collection.references import ReferenceFinder
from keyblock.collection.segment_record import FILES
from keyblock.errors import Damaged
from keyblock.jobs import engine
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.purge_policy import plan_immediate_purge
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_results import RESULTS_PREFIX
from keyblock.jobs.step_types import CollectGarbageStep, IngestStep, MaintenanceStep
from keyblock.jobs.transaction import Transaction, read_transaction

_SECONDS_PER_DAY = 86_400
_MIN_AGE_SECONDS = 60
_IMMEDIATE_GRACE_SECONDS = 3
"""The grace period of `keyblock purge`. A write that takes longer is refused by its commit, and a read is retried."""
_PINNED_REASON = "this open job still holds removed images; purge again when it has ended, or cancel it"


def collect_garbage(context: StepContext[CollectGarbageStep]) -> None:
    if context.step.is_immediate:
        _purge_immediately(context)
    else:
        _mark_and_delete(context, context.commit_effect)


def list_referenced_keys(transaction: Transaction, finder: ReferenceFinder) -> set[str]:
    """Return the keys that the collection, its draft, and its open or retryable jobs need."""
    manifest = transaction.manifest
    keys = finder.list_state_keys(manifest) | set(manifest.draft.list_object_keys() if manifest.draft else ())
    for job in transaction.jobs:
        keys.update(job.list_pinned_keys())
        if job.snapshot_key:
            keys.add(job.snapshot_key)
            # A damaged version is useless to its job, and must not block garbage collection.
            with suppress(Damaged):
                keys |= finder.list_state_keys(read_pin(transaction.collection, job.snapshot_key))
    return keys


def is_transient_job_object(key: str) -> bool:
    """Record versions, step results and partial files are deleted as a job advances, unless their writer dies."""
    return any(part in key for part in (f"/{RECORD_VERSION_PREFIX}", f"/{RESULTS_PREFIX}", "~"))


def _purge_immediately(context: StepContext[CollectGarbageStep]) -> None:
    """Run two collections. The step completes afterwards, so that a finished purge has deleted its objects."""
    catalog, collection, job = context.catalog, context.collection, context.job
    incomplete = collection.manifest.list_incomplete_segments()
    # A compaction is abandoned if the fields of its segment change while it runs.
    if unpurged := [
        segment
        for segment in collection.manifest.segments
        if segment.deleted_count
        and (segment.first_deleted_at or 0) <= job.created_at
        and segment not in incomplete
    ]:
        return context.commit_effect(next_steps=plan_immediate_purge(unpurged))

    def commit_marks(mark: Callable[[Transaction, JobRecord], None]) -> None:
        engine.update_step(catalog, collection, job.id, context.step.id, lambda t, own, _: mark(t, own))

    grace_seconds = min(catalog.settings.grace_seconds, _IMMEDIATE_GRACE_SECONDS)
    for _ in range(2):
        if time.time() - collection.refresh().last_gc.started_at < grace_seconds:
            time.sleep(grace_seconds)
            collection.refresh()
        _mark_and_delete(context, commit_marks)
    current = read_transaction(catalog, collection)
    pinning_jobs = _list_jobs_with_purged_packs(current, ReferenceFinder(collection))
    for other in current.list_open_jobs():
        if any(isinstance(s, IngestStep) and None in s.name_overrides.values() for s in other.steps):
            pinning_jobs.append(other)
    problems = [
        Problem(name=f"job {collection.name}.{j.id}", status="failed", reason=_PINNED_REASON)
        for j in pinning_jobs
    ]
    report_names = write_report(collection, job.id, problems)
    return context.commit_effect(lambda _, own_job: own_job.report_names.extend(report_names))


def _mark_and_delete(
    context: StepContext[CollectGarbageStep],
    commit: Callable[[Callable[[Transaction, JobRecord], None]], None],
) -> None:
    collection, settings, now = context.collection, context.catalog.settings, time.time()
    retention_seconds = settings.retention_days * _SECONDS_PER_DAY
    grace_seconds = 0 if context.step.is_immediate else settings.grace_seconds
    stopped_steps = _list_stopped_ingest_steps(read_transaction(context.catalog, collection))
    listed_revision, marked_keys = collection.manifest.revision, _take_marked_keys(collection)
    scrubbed_pack_keys = {step.id: _scrub_chunk(collection, step) for step in stopped_steps}
    write_times = {info.key: info.modified_at for info in collection.list_objects()}
    # An uncommitted write may reference a young object. Marking it now could shorten its later grace period.
    min_age_seconds = min(grace_seconds, _MIN_AGE_SECONDS)
    young_keys = {
        key for key, when in write_times.items() if min_age_seconds and now - when < min_age_seconds
    }
    archive_times = {
        _get_job_id(key): when
        for key, when in write_times.items()
        if key.endswith(f"/{ARCHIVED_RECORD_NAME}") and now - when < retention_seconds
    }
    finder = ReferenceFinder(collection)
    keys_to_delete: list[str] = []

    def mark_garbage(transaction: Transaction, own_job: JobRecord) -> None:
        manifest = transaction.manifest
        transaction.jobs = [
            job
            for job in transaction.jobs
            if job.state == "open" or (job.kind != "export" and now - job.updated_at < retention_seconds)
        ]
        for step in _list_stopped_ingest_steps(transaction):
            step.pack_key = scrubbed_pack_keys.get(step.id, step.pack_key)
        for job in _list_jobs_with_purged_packs(transaction, finder):
            if job.state != "open":  # The job loses its retry, which would keep removed images in the store.
                job.steps = []
                job.release_inputs()
        job_ids = {*archive_times, *(job.id for job in transaction.jobs)}
        garbage = {
            key
            for key in write_times.keys()
            - list_referenced_keys(transaction, finder)
            - {j.key for j in manifest.jobs}
            if _get_job_id(key) not in job_ids or is_transient_job_object(key)
        }
        # The oldest go first: while an object holds a removed image, a salvage needs the mask that removes it.
        keys_to_delete[:] = sorted(garbage & marked_keys, key=write_times.__getitem__)
        # Those keys stay marked, since this process may die before it has deleted them.
        marked_list = json.dumps(sorted(garbage - young_keys)).encode()
        end_times = [*archive_times.values(), *(j.updated_at for j in transaction.jobs if j.state != "open")]
        manifest.last_gc = GarbageCollection(
            generation=manifest.last_gc.generation + 1,
            started_at=now,
            revision=listed_revision + _retires_nothing_else(transaction),
            marked_list_key=collection.put_checksummed(marked_list) if garbage else None,
            next_job_expiry=min(end_times) + retention_seconds if end_times else None,
        )

    commit(mark_garbage)
    prune_history(collection.store, collection.name, written_before=time.time() - grace_seconds)
    collection.store.delete(collection.prefix + key for key in keys_to_delete)
    delete_former_data(collection.store, collection.name)


def _list_jobs_with_purged_packs(transaction: Transaction, finder: ReferenceFinder) -> list[JobRecord]:
    """Return the jobs whose pinned version references a pack that the collection no longer does."""
    current_keys, jobs = finder.list_state_keys(transaction.manifest), []
    for job in transaction.jobs:
        with suppress(Damaged):
            segments = read_pin(transaction.collection, job.snapshot_key).segments if job.snapshot_key else []
            if any(finder.list_pack_keys(segment.bundles[FILES]) - current_keys for segment in segments):
                jobs.append(job)
    return jobs


def _list_stopped_ingest_steps(transaction: Transaction) -> list[IngestStep]:
    steps = (
        step for job in transaction.jobs if job.state != "open" for step in (*job.steps, *job.retry_steps)
    )
    return [step for step in steps if isinstance(step, IngestStep)]


def _scrub_chunk(collection: CollectionHandle, step: IngestStep) -> str:
    """Return the key of a pack that has only the files of `step` which a retry can still add."""
    with suppress(Damaged):
        _, names, extents = read_pack_index(collection, step.pack_key)
        kept = {i for i in range(len(names))[step.span] if step.name_overrides.get(i, "") is not None}
        if any(extent.length for index, extent in enumerate(extents) if index not in kept):
            files = [next(read_files(collection, [e])) if i in kept else b"" for i, e in enumerate(extents)]
            names = [name if index in kept else "(purged)" for index, name in enumerate(names)]
            return collection.put(encode_pack(files, names, "upload"))
    return step.pack_key


def _retires_nothing_else(transaction: Transaction) -> bool:
    """This commit may resume the maintenance of a user's job, and what that retires needs another collection."""
    return all(
        job.kind == "upkeep"
        for job in transaction.list_open_jobs()
        if job.is_sealed and any(isinstance(step, MaintenanceStep) for step in job.steps)
    )


def _get_job_id(key: str) -> str | None:
    return key.split("/")[1] if key.startswith("jobs/") else None


def _take_marked_keys(collection: CollectionHandle) -> set[str]:
    """Read and delete the last run's marks. If the list were left as garbage, each run would cause another."""
    marked_keys: set[str] = set()
    if key := collection.manifest.last_gc.marked_list_key:
        with suppress(Damaged):
            marked_keys = set(json.loads(collection.get_checksummed(key)))
        collection.store.delete([collection.prefix + key])
    return marked_keys
