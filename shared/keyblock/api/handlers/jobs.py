"""Starting, inspecting, cancelling and retrying jobs."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from mimetypes import guess_type

from keyblock.api.handlers.access_level import is_read_only_caller
from keyblock.api.handlers.collections import open_collections
from keyblock.api.handlers.cursors import decode_cursor, encode_cursor
from keyblock.api.schemas.base import Download, JobRequest
from keyblock.api.schemas.jobs import (
    DeletedJob,
    GetJob,
    GetJobFile,
    JobInfo,
    JobPage,
    JobPageRequest,
    JobState,
    ListJobs,
    ProblemPage,
)
from keyblock.api.service import Service
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import Manifest
from keyblock.collection.problems import Problem
from keyblock.collection.records import ARCHIVED_RECORD_NAME
from keyblock.errors import Conflict, Forbidden, NotFound, Unavailable
from keyblock.jobs import engine
from keyblock.jobs.job_types import BatchJob, JobRecord, parse_job
from keyblock.jobs.quota import is_read_token_job
from keyblock.jobs.reports import read_report
from keyblock.jobs.step_types import IngestStep, MaintenanceStep
from keyblock.jobs.transaction import Transaction, read_transaction
from keyblock.jobs.waiting import wait_until
from keyblock.jobs.worker_info import WorkerList
from keyblock.storage.store import ObjectNotFound
from keyblock.validation import Request

_STALL_TIMEOUT_SECONDS = 60


def start_job(service: Service, collection: CollectionHandle, job: JobRecord) -> JobInfo:
    """Commit a new job, and only then notify the workers."""
    return change_job(service, collection, job.id, lambda transaction: engine.add_job(transaction, job))


def change_job(
    service: Service, collection: CollectionHandle, job_id: str, change: Callable[[Transaction], None]
) -> JobInfo:
    # The broker is contacted first, so that its outage refuses the request before anything is committed.
    workers = service.runner.list_workers()
    engine.commit_change(service.catalog, collection, change)
    with suppress(Unavailable):
        engine.advance_jobs(service.catalog, service.runner, collection)
    return _build_job_info(collection, load_job(service, collection, job_id), workers)


def open_job(service: Service, public_id: str) -> tuple[CollectionHandle, JobRecord]:
    name, _, job_id = public_id.rpartition(".")
    try:
        collection = service.catalog.open_collection(name)
    except NotFound:
        raise _build_not_found_error(public_id) from None
    return collection, load_job(service, collection, job_id)


def load_job(service: Service, collection: CollectionHandle, job_id: str) -> JobRecord:
    """Return a job that the manifest references, or else an archived one."""
    job = read_transaction(service.catalog, collection).get_job(job_id)
    try:
        return job or parse_job(collection.get_job_object(job_id, ARCHIVED_RECORD_NAME))
    except ObjectNotFound:
        raise _build_not_found_error(f"{collection.name}.{job_id}") from None


def open_finished_job[J: JobRecord](
    service: Service, public_id: str, job_type: type[J]
) -> tuple[CollectionHandle, J]:
    """Open a job whose result is requested."""
    collection, job = open_job(service, public_id)
    if not isinstance(job, job_type):
        expected_kind = job_type.model_fields["kind"].default
        raise NotFound(f"job {public_id} is of the kind '{job.kind}', not '{expected_kind}'", "job_not_found")
    if job.state != "done":
        remedy = "wait for it" if job.state == "open" else "retry it"
        raise Conflict(f"job {public_id} is {job.state}, so it has no result; {remedy} first", "job_not_done")
    return collection, job


def get_job(service: Service, request: GetJob) -> JobInfo:
    collection, job = open_job(service, request.job)

    def has_ended(manifest: Manifest) -> bool:
        return all(reference.id != job.id for reference in manifest.list_open_jobs())

    if job.state == "open":
        wait_until(service.catalog, service.runner, collection, has_ended, request.wait)
        job = load_job(service, collection, job.id)
    return _build_job_info(collection, job, service.runner.list_workers() if job.state == "open" else None)


def list_jobs(service: Service, request: ListJobs) -> JobPage:
    """Archived jobs come last, ordered by the time of archiving, so that only one page of them is read."""
    name = request.collection
    collections_by_key: dict[tuple[int, float, str], CollectionHandle] = {}
    for collection in [service.catalog.open_collection(name)] if name else open_collections(service)[0]:
        current = read_transaction(service.catalog, collection)
        # Without a server, the job of a killed export stays in the manifest until the next write.
        jobs = [job for job in current.jobs if not (job.kind == "export" and engine.is_abandoned(job))]
        collections_by_key |= {(1, job.created_at, job.id): collection for job in jobs}
        for item in collection.list_objects("jobs/"):
            _, job_id, object_name = item.key.split("/", 2)
            if object_name == ARCHIVED_RECORD_NAME and not current.get_job(job_id):
                collections_by_key[0, item.modified_at, job_id] = collection
    last_key = decode_cursor(request.cursor, int, float, str)
    keys = sorted((key for key in collections_by_key if last_key is None or key < last_key), reverse=True)
    page_keys, workers, infos = keys[: request.limit], service.runner.list_workers(), []
    for key in page_keys:
        collection = collections_by_key[key]
        with suppress(NotFound):  # Loading may refresh the handle, to a version in which the job has ended.
            infos.append(_build_job_info(collection, load_job(service, collection, key[2]), workers))
    return JobPage(
        jobs=infos, next_cursor=encode_cursor(*page_keys[-1]) if len(keys) > len(page_keys) else None
    )


def list_problems(service: Service, request: JobPageRequest) -> ProblemPage:
    collection, job = open_job(service, request.job)
    report_index, start = map(abs, decode_cursor(request.cursor, int, int) or (0, 0))
    problems: list[Problem] = []
    while report_index < len(job.report_names) and len(problems) < request.limit:
        report = read_report(collection, job.id, job.report_names[report_index])
        stop = start + request.limit - len(problems)
        problems += report[start:stop]
        report_index, start = (report_index, stop) if stop < len(report) else (report_index + 1, 0)
    has_more = report_index < len(job.report_names)
    return ProblemPage(
        problems=problems, next_cursor=encode_cursor(report_index, start) if has_more else None
    )


def get_job_file(service: Service, request: GetJobFile) -> Download:
    collection, job = open_job(service, request.job)
    if request.name not in job.file_names:
        raise NotFound(f"job {request.job} has no file {request.name!r}", "file_not_found")
    # A large file is stored in pieces, one from each step.
    piece_names = sorted(name for name in job.output_names if name.startswith(f"{request.name}.part-"))
    content = (collection.get_job_object(job.id, name) for name in piece_names or [request.name])
    return Download(guess_type(request.name)[0] or "text/plain", content, request.name)


def cancel_job(service: Service, request: JobRequest) -> JobInfo:
    collection, requested = open_job(service, request.job)

    def stop_open_job(transaction: Transaction) -> None:
        if (job := transaction.get_job(requested.id)) and job.state == "open":
            engine.stop_job(transaction, job, "cancelled")

    return change_job(service, collection, requested.id, stop_open_job)


def retry_job(service: Service, request: JobRequest) -> JobInfo:
    collection, requested = open_job(service, request.job)

    def reopen_job(transaction: Transaction) -> None:
        job = transaction.get_job(requested.id)
        if job is None or not job.can_retry:
            raise Conflict(f"job {request.job} has nothing that can be tried again", "nothing_to_retry")
        for retry_step in job.retry_steps:
            job.add_counts(failed=-retry_step.unit_count)
            job.done_unit_count -= retry_step.unit_count
            job.report_names = [name for name in job.report_names if name not in retry_step.report_names]
        # A barrier step must not precede a step that it waits for.
        job.steps = sorted(
            [*job.retry_steps, *(job.steps or [MaintenanceStep()])],
            key=lambda step: step.sequence if isinstance(step, IngestStep) else inf,
        )
        for step in job.steps:
            step.crash_count = 0
        job.state, job.error, job.retry_steps, job.updated_at = "open", None, [], time.time()

    return change_job(service, collection, requested.id, reopen_job)


def delete_job(service: Service, request: JobRequest) -> DeletedJob:
    collection, requested = open_job(service, request.job)
    if is_read_only_caller() and not is_read_token_job(requested):
        raise Forbidden(f"job {request.job} was not started with the read-only token", "read_only")

    def remove_job_record(transaction: Transaction) -> None:
        job = transaction.get_job(requested.id)
        if job and job.state == "open" and job.kind != "batch":
            raise Conflict(
                f"job {request.job} is not finished; wait for it, or cancel it first", "job_not_done"
            )
        transaction.jobs = [other for other in transaction.jobs if other is not job]

    engine.commit_change(service.catalog, collection, remove_job_record)
    objects = collection.list_objects(f"jobs/{requested.id}/")
    collection.store.delete([collection.prefix + item.key for item in objects])
    return DeletedJob(id=request.job)


def list_workers(service: Service, request: Request) -> WorkerList:
    return service.runner.list_workers()


def _build_not_found_error(public_id: str) -> NotFound:
    return NotFound(f"there is no job {public_id}; it may have expired", "job_not_found")


def _build_job_info(collection: CollectionHandle, job: JobRecord, workers: WorkerList | None) -> JobInfo:
    public_id, steps = f"{collection.name}.{job.id}", engine.list_runnable_steps(job)
    idle_stage = "waiting for another job" if job.is_sealed else "receiving files"
    return JobInfo(
        id=public_id,
        collection=collection.name,
        kind=job.kind,
        state=_get_open_job_state(public_id, job, workers) if job.state == "open" else job.state,
        stage=steps[0].spec.stage if steps else idle_stage if job.state == "open" else job.state,
        done=job.done_unit_count + sum(step.done_unit_count for step in job.steps),
        total=job.done_unit_count + job.unplanned_unit_count + sum(step.unit_count for step in job.steps),
        counts={name: count for name, count in job.counts.items() if name != "duplicate_count"},
        duplicate_count=job.counts.get("duplicate_count"),
        encoding=job.legacy_encoding if isinstance(job, BatchJob) else None,
        files=job.file_names,
        error=job.error,
        can_retry=job.can_retry,
        created=datetime.fromtimestamp(job.created_at, UTC),
        updated=datetime.fromtimestamp(job.updated_at, UTC),
    )


def _get_open_job_state(public_id: str, job: JobRecord, workers: WorkerList | None) -> JobState:
    queues = {step.spec.queue for step in engine.list_runnable_steps(job)}
    if not queues:
        return "queued" if job.is_sealed else "stalled" if engine.is_abandoned(job) else "running"
    eligible = [
        worker for worker in (workers.workers if workers else ()) if queues.intersection(worker.queues)
    ]
    if not eligible:
        return "no_workers"
    if any(public_id in worker.jobs for worker in eligible):
        return "running"
    if time.time() - job.updated_at > _STALL_TIMEOUT_SECONDS and not any(worker.jobs for worker in eligible):
        return "stalled"
    return "running" if job.done_unit_count else "queued"
