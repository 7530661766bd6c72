"""Starting batches of queries, and reading their results."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from keyblock.api.handlers.access_level import is_read_only_caller
from keyblock.api.handlers.jobs import get_job, load_job, open_finished_job, start_job
from keyblock.api.schemas.base import Download, Upload
from keyblock.api.schemas.batches import GetResults, StartBatch
from keyblock.api.schemas.jobs import GetJob, JobInfo
from keyblock.api.service import Service
from keyblock.collection.catalog import write_pin
from keyblock.collection.records import generate_id
from keyblock.errors import Conflict, Invalid, NotFound
from keyblock.evaluation.result_files import check_trec_ids, format_results_csv, format_results_trec
from keyblock.imaging.chunking import split_into_chunks
from keyblock.imaging.items import SourceFile
from keyblock.jobs import quota
from keyblock.jobs.chunks import write_chunk
from keyblock.jobs.job_types import BatchJob
from keyblock.jobs.step_types import BatchStep
from keyblock.jobs.transaction import read_transaction
from keyblock.tables.decoding import get_legacy_encoding
from keyblock.tables.json_lines import get_batch_encoding, read_batch_lines

_LINES_PER_STEP = 256


def start_batch(service: Service, request: StartBatch, files: Sequence[Upload]) -> JobInfo:
    """The lines are stored as they are; workers parse them, so an invalid line fails alone."""
    stream = files[0].stream
    digest = request.kind + hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    service.get_searchable_snapshot(request.collection)
    collection = service.catalog.open_collection(request.collection)
    key = request.idempotency_key
    job_id = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16] if key else generate_id()
    with suppress(NotFound):
        if key and getattr(load_job(service, collection, job_id), "digest", None) != digest:
            raise Conflict("this Idempotency-Key came with another batch before", "idempotency_key_reused")
        if key:
            return get_job(service, GetJob(job=f"{collection.name}.{job_id}"))
    encoding = get_batch_encoding(stream, request.encoding)
    # This first pass refuses a batch past the limits before any of it is stored.
    byte_count = sum(len(line) for _, line in read_batch_lines(stream, encoding))
    if not byte_count:
        raise Invalid("the batch has no lines")
    job = BatchJob(
        id=job_id, query_kind=request.kind, digest=digest, legacy_encoding=get_legacy_encoding(encoding)
    )
    job.quota_bytes = byte_count if is_read_only_caller() else None
    quota.check_job_quota(read_transaction(service.catalog, collection), job)
    lines = (SourceFile(str(number), line) for number, line in read_batch_lines(stream, encoding))
    chunks = split_into_chunks(lines, lambda line: len(line.data), _LINES_PER_STEP)
    job.steps = [
        BatchStep(pack_key=write_chunk(collection, chunk), unit_count=len(chunk)) for chunk in chunks
    ]
    collection.refresh()
    job.snapshot_key = write_pin(collection)
    return start_job(service, collection, job)


def get_results(service: Service, request: GetResults) -> Download:
    collection, job = open_finished_job(service, request.job, BatchJob)

    def read_outputs() -> Iterator[bytes]:
        return (collection.get_job_object(job.id, name) for name in sorted(job.output_names))

    filename = f"{request.job}.{request.format}"
    if request.format == "jsonl":
        return Download("application/jsonl", read_outputs(), filename)
    if request.format == "csv":
        return Download("text/csv", format_results_csv(read_outputs(), job.query_kind), filename)
    if job.query_kind != "search":
        raise Invalid("only searches have results in the TREC format")
    check_trec_ids(read_outputs())
    return Download("text/plain", format_results_trec(read_outputs()), filename)
