"""Receiving files: they are packed into chunks and stored, and a step is recorded for each chunk."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from keyblock.api.handlers.jobs import change_job, open_job, start_job
from keyblock.api.schemas.base import JobRequest, Upload
from keyblock.api.schemas.imports import AddPart, CheckedFiles, CheckFiles, CheckPart, FileDigest, StartImport
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import Manifest
from keyblock.collection.problems import Problem
from keyblock.errors import Conflict, Invalid, NotFound
from keyblock.imaging import takeout
from keyblock.imaging.chunking import split_files_into_chunks
from keyblock.imaging.dates import parse_capture_time
from keyblock.imaging.items import RejectedFile, SourceFile, SourceItem
from keyblock.imaging.names import clean_name
from keyblock.imaging.sources import unpack_upload
from keyblock.jobs import engine, ordering
from keyblock.jobs.chunks import write_ingest_step
from keyblock.jobs.claims import record_claims
from keyblock.jobs.import_plan import ChunkFile, plan_chunk
from keyblock.jobs.job_types import ImportJob
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_types import MaintenanceStep
from keyblock.jobs.transaction import Transaction, read_transaction

_COUNT_NAMES = ("indexed", "unchanged", "skipped", "failed", "duplicate_count")


def start_import(service: Service, request: StartImport) -> JobInfo:
    return start_job(service, service.catalog.create_collection(request.collection), _build_job(request))


def add_part(service: Service, request: AddPart, files: Sequence[Upload]) -> JobInfo:
    """Each chunk is recorded as soon as it is stored, so a large archive is indexed while it is unpacked."""
    collection, job = open_job(service, request.job)
    names = [file.name for file in files] if request.names is None else request.names
    if len(names) != len(files):
        raise Invalid(f"names: there are {len(names)} names for {len(files)} files")
    if any(problem.status == "indexed" for problem in request.rejected):
        raise Invalid("rejected: a file that is left out is either skipped or failed")
    items = (
        item
        for name, file, taken in zip(names, files, _resolve_capture_times(request, names, files), strict=True)
        for item in unpack_upload(name, file.stream, skip_system_files=request.skip_system_files, taken=taken)
    )
    chunks = split_files_into_chunks(items)
    info = _accept_chunk(service, collection, job.id, request, 0, next(chunks, []))
    for chunk_index, chunk in enumerate(chunks, 1):
        info = _accept_chunk(service, collection, job.id, request, chunk_index, chunk)
    return info


def seal_import(service: Service, request: JobRequest) -> JobInfo:
    collection, requested = open_job(service, request.job)

    def seal_job(transaction: Transaction) -> None:
        if job := transaction.get_job(requested.id):
            job.is_sealed = True

    return change_job(service, collection, requested.id, seal_job)


def add_images(service: Service, request: StartImport, files: Sequence[Upload]) -> JobInfo:
    if not files:
        raise Invalid("there is no file to add; send each as a `file` part of the form")
    job_id = start_import(service, request).id
    try:
        add_part(service, AddPart(job=job_id), files)
    finally:
        sealed = seal_import(service, JobRequest(job=job_id))
    return sealed


def check_files(service: Service, request: CheckFiles) -> CheckedFiles:
    try:
        collection = service.catalog.open_collection(request.collection)
    except NotFound:
        collection = CollectionHandle.from_manifest(service.catalog.store, Manifest(name=request.collection))
    return _check_digests(read_transaction(service.catalog, collection), _build_job(request), request.files)


def check_part(service: Service, request: CheckPart) -> CheckedFiles:
    collection, requested = open_job(service, request.job)

    def check_and_claim_files(transaction: Transaction) -> CheckedFiles:
        job = _get_unsealed_job(transaction, requested.id)
        checked = _check_digests(transaction, job, request.files)
        record_claims(
            collection, job, (outcome.name for outcome in compress(checked.outcomes, checked.unchanged))
        )
        return checked

    return engine.commit_change(service.catalog, collection, check_and_claim_files)


def _resolve_capture_times(request: AddPart, names: Sequence[str], files: Sequence[Upload]) -> list[str]:
    """Return each file's time from `request.taken`, or else from a Takeout sidecar among `files`, or ""."""
    declared_times = [None] * len(files) if request.taken is None else request.taken
    if len(declared_times) != len(files):
        raise Invalid(f"taken: there are {len(declared_times)} times for {len(files)} files")
    if invalid := [text for text in declared_times if text and not parse_capture_time(text)]:
        raise Invalid(f"taken: {invalid[0]!r} is not a date such as 2016-02-03 or 2016-02-03T10:30:00")
    sidecar_times = {
        name: takeout.parse_sidecar(file.stream)
        for name, file in zip(names, files, strict=True)
        if name.endswith(".json")
    }
    return [
        parse_capture_time(text)
        if text
        else takeout.find_sidecar_time(name, lambda key: sidecar_times.get(key, ""))
        for name, text in zip(names, declared_times, strict=True)
    ]


def _build_job(request: StartImport) -> ImportJob:
    return ImportJob(
        is_sealed=False,
        steps=[MaintenanceStep()],
        replaces=request.replace,
        skips_duplicates=request.skip_duplicates,
        counts=dict.fromkeys(_COUNT_NAMES, 0),
    )


def _get_unsealed_job(transaction: Transaction, job_id: str) -> ImportJob:
    job = transaction.get_job(job_id)
    if not isinstance(job, ImportJob) or job.is_sealed:
        public_id = f"{transaction.manifest.name}.{job_id}"
        raise Conflict(f"job {public_id} takes no more files; start another import", "import_closed")
    return job


def _check_digests(transaction: Transaction, job: ImportJob, digests: Sequence[FileDigest]) -> CheckedFiles:
    """A file needs an upload, to be ordered as a write, if an earlier pending file or upload has its name."""
    files = [ChunkFile(index, clean_name(digest.name), digest.sha256) for index, digest in enumerate(digests)]
    outcomes = list(plan_chunk(transaction, job, None, files).outcomes.values())
    name_sets = [{file.name, outcome.name} for file, outcome in zip(files, outcomes, strict=True)]
    written_names, unchanged = ordering.find_pending_names(transaction, set().union(*name_sets)), []
    for names, outcome in zip(name_sets, outcomes, strict=True):
        unchanged.append(outcome.action == "unchanged" and written_names.isdisjoint(names))
        if not unchanged[-1]:
            written_names |= names
    return CheckedFiles(unchanged=unchanged, outcomes=outcomes)


def _accept_chunk(
    service: Service,
    collection: CollectionHandle,
    job_id: str,
    part: AddPart,
    chunk_index: int,
    items: Sequence[SourceItem],
) -> JobInfo:
    """The files that the sender has left out are counted with the part's first chunk."""
    label = part.part and f"{part.part}/{chunk_index}"
    unchanged_count, problems = (0, []) if chunk_index else (part.unchanged, list(part.rejected))
    problems += [
        Problem(name=i.name, status=i.status, reason=i.reason) for i in items if isinstance(i, RejectedFile)
    ]
    files = [item for item in items if isinstance(item, SourceFile)]
    step = write_ingest_step(collection, files) if files else None
    report_names = write_report(collection, job_id, problems)

    def record_chunk(transaction: Transaction) -> None:
        job = _get_unsealed_job(transaction, job_id)
        if label in job.part_labels:
            return
        job.part_labels += [label] if label else []
        if step:
            job.steps.insert(-1, ordering.assign_sequence(transaction, step, [file.name for file in files]))
        job.report_names += report_names
        job.done_unit_count += unchanged_count + len(problems)
        job.add_counts(unchanged=unchanged_count, **Counter[str](problem.status for problem in problems))
        job.updated_at = time.time()

    return change_job(service, collection, job_id, record_chunk)
