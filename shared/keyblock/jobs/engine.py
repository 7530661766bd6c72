"""The state transitions of jobs. The store holds all state, and messages to workers are only hints."""

import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Literal

from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.records import ARCHIVED_RECORD_NAME
from keyblock.errors import KeyblockError
from keyblock.jobs import drafts, maintenance
from keyblock.jobs.job_types import JobRecord, MaintenanceJob
from keyblock.jobs.ordering import find_blocked_steps
from keyblock.jobs.quota import check_job_quota, is_read_token_job
from keyblock.jobs.runner import JobRunner, StepMessage
from keyblock.jobs.step_types import MaintenanceStep, Step
from keyblock.jobs.transaction import Transaction, read_transaction, run_transaction
from keyblock.storage.store import StoreRefused
from keyblock.validation import ErrorDetail

_MAX_FINISHED_JOB_COUNT = 20
_IDLE_IMPORT_TIMEOUT_SECONDS = 3600
_EXPORT_LEASE_SECONDS = 30
"""An export renews its job every few seconds, since the job keeps removed images from being purged."""


class StepObsolete(Exception):
    """Another run has completed the step, or its job has been stopped."""


def commit_change[T](catalog: Catalog, collection: CollectionHandle, change: Callable[[Transaction], T]) -> T:
    """Commit `change` together with its consequences: maintenance is planned, and finished jobs are closed."""

    def change_and_advance(transaction: Transaction) -> T:
        outcome = change(transaction)
        drafts.reset_if_empty(transaction.manifest)
        _update_open_jobs(transaction)
        _archive_finished_jobs(transaction)
        return outcome

    return run_transaction(catalog, collection, change_and_advance)


def update_step(
    catalog: Catalog,
    collection: CollectionHandle,
    job_id: str,
    step_id: str,
    change: Callable[[Transaction, JobRecord, Step], None],
) -> None:
    """Commit a change to a step of an open job. Raises `StepObsolete` if there is no such step."""

    def change_step(transaction: Transaction) -> None:
        job, step = get_open_step(transaction, job_id, step_id)
        change(transaction, job, step)
        job.updated_at = time.time()

    commit_change(catalog, collection, change_step)


def get_open_step(transaction: Transaction, job_id: str, step_id: str) -> tuple[JobRecord, Step]:
    job = transaction.get_job(job_id)
    step = job.get_step(step_id) if job and job.state == "open" else None
    if job is None or step is None:
        raise StepObsolete
    return job, step


def replace_step(job: JobRecord, step: Step, replacements: Sequence[Step]) -> None:
    index = job.steps.index(step)
    job.steps[index : index + 1] = [replacement.model_copy(deep=True) for replacement in replacements]


def add_job(transaction: Transaction, job: JobRecord) -> None:
    """Add a copy of `job`, unless a job with its id exists."""
    if not transaction.get_job(job.id):
        check_job_quota(transaction, job)
        now = time.time()
        transaction.jobs.append(job.model_copy(update={"created_at": now, "updated_at": now}, deep=True))


def stop_job(
    transaction: Transaction,
    job: JobRecord,
    state: Literal["failed", "cancelled"],
    error: KeyblockError | None = None,
) -> None:
    """End a job early. It keeps its steps for a retry."""
    maintenance.abort_maintenance(transaction.manifest, job)
    job.state, job.is_sealed, job.updated_at = state, True, time.time()
    job.error = ErrorDetail.from_error(error) if error else None


def list_runnable_steps(job: JobRecord) -> list[Step]:
    """Return the steps that no barrier of their own job blocks. They may still wait for earlier writes."""
    steps = job.steps if job.state == "open" else []
    unblocked = list(takewhile(lambda step: not step.is_barrier, steps)) or steps[:1]
    return [step for step in unblocked if not isinstance(step, MaintenanceStep)]


def advance_jobs(catalog: Catalog, runner: JobRunner, collection: CollectionHandle) -> None:
    """Start any maintenance that is due, and submit every step that can run. This is idempotent."""
    current = read_transaction(catalog, collection)
    if _needs_commit(current):
        commit_change(catalog, collection, _close_abandoned_jobs_and_start_maintenance)
        current = read_transaction(catalog, collection)
    blocked_step_ids = find_blocked_steps(current)
    for job in current.list_open_jobs():
        messages = [
            StepMessage(collection.name, job.id, step.id, step.spec.queue, step.spec.task_name)
            for step in list_runnable_steps(job)
            if step.id not in blocked_step_ids
        ]
        try:
            if messages:
                runner.submit(messages)
        except StoreRefused as error:
            _fail_refused_job(catalog, collection, job.id, error)


def is_abandoned(job: JobRecord) -> bool:
    """Return whether `job` is an import or an export whose client has stopped sending or reading."""
    timeout_seconds = _EXPORT_LEASE_SECONDS if job.kind == "export" else _IDLE_IMPORT_TIMEOUT_SECONDS
    return job.state == "open" and not job.is_sealed and time.time() - job.updated_at > timeout_seconds


def _needs_commit(transaction: Transaction) -> bool:
    return (
        any(map(is_abandoned, transaction.jobs))
        or maintenance.is_maintenance_due(transaction)
        or maintenance.has_lost_owner(transaction)
    )


def _close_abandoned_jobs_and_start_maintenance(transaction: Transaction) -> None:
    for job in list(filter(is_abandoned, transaction.jobs)):
        if job.kind == "export":
            transaction.jobs.remove(job)
        else:
            job.is_sealed = True
    if maintenance.is_maintenance_due(transaction):
        now = time.time()
        transaction.jobs.append(
            MaintenanceJob(kind="upkeep", steps=[MaintenanceStep()], created_at=now, updated_at=now)
        )


def _fail_refused_job(
    catalog: Catalog, collection: CollectionHandle, job_id: str, error: StoreRefused
) -> None:
    """Record the failure that a worker could not. If this write is refused too, the caller gets that error."""

    def fail_job(transaction: Transaction) -> None:
        if (job := transaction.get_job(job_id)) and job.state == "open":
            stop_job(transaction, job, "failed", error)

    commit_change(catalog, collection, fail_job)


def _update_open_jobs(transaction: Transaction) -> None:
    manifest = transaction.manifest
    if maintenance.has_lost_owner(transaction):
        manifest.maintenance_job_id = None
        drafts.discard_draft(manifest)
    # The job that is doing maintenance comes first, since its completion unblocks the others.
    for job in sorted(transaction.list_open_jobs(), key=lambda job: job.id != manifest.maintenance_job_id):
        if job.is_sealed and job.steps and isinstance(step := job.steps[0], MaintenanceStep):
            if manifest.maintenance_job_id in (None, job.id):
                maintenance.plan_maintenance(transaction, job, step)
            elif job.kind == "import" and manifest.is_searchable and maintenance.is_backfilling(manifest):
                job.steps = []  # The import's images are searchable, and a back-fill may take hours.
        if job.is_sealed and not job.steps:
            job.state, job.updated_at = "done", time.time()
            job.release_inputs()
    transaction.jobs = [job for job in transaction.jobs if (job.kind, job.state) != ("upkeep", "done")]


def _archive_finished_jobs(transaction: Transaction) -> None:
    """Remove all but the latest finished jobs from the manifest. They can still be read, but not retried.

    Retryable jobs are counted separately, so that other jobs do not displace them. The read-only token's jobs
    stay, since its quota is computed from them.
    """
    finished = [job for job in transaction.jobs if job.state != "open" and not is_read_token_job(job)]
    finished.sort(key=lambda job: job.updated_at)
    retryable = [job for job in finished if job.can_retry]
    final = [job for job in finished if not job.can_retry]
    for job in (*retryable[:-_MAX_FINISHED_JOB_COUNT], *final[:-_MAX_FINISHED_JOB_COUNT]):
        transaction.jobs.remove(job)
        job.unplanned_unit_count += sum(step.unit_count for step in job.steps)
        job.steps, job.retry_steps = [], []
        transaction.collection.put_job_object(job.id, ARCHIVED_RECORD_NAME, job.model_dump_json().encode())
