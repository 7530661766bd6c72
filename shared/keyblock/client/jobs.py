"""Jobs and their results in the Python API."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Download
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.schemas.options import ResultFormat
from keyblock.client.arguments import require_callback
from keyblock.client.connection import RETRY_TIMEOUT_SECONDS, Connection
from keyblock.collection.problems import Problem
from keyblock.collection.query.models import ComplexityResult, SearchResult
from keyblock.errors import Conflict, Invalid, KeyblockError
from keyblock.jobs.batch_lines import FailedLine
from keyblock.validation import format_value

type ProgressCallback = Callable[[JobInfo], None]
"""A callback that receives a job's status a few times a second."""

_POLL_SECONDS = 0.25


class WaitTimeout(Conflict, TimeoutError):
    """`Job.wait` reached its timeout. The job is not cancelled."""

    code = "wait_timeout"


class BatchSearchResult(SearchResult):
    """The `SearchResult` of the batch query `id`."""

    id: str | int
    error: None = None


class BatchComplexityResult(ComplexityResult):
    """The `ComplexityResult` of the batch query `id`."""

    id: str | int
    error: None = None


@dataclass(frozen=True)
class BatchResults(Download):
    """A batch's result file. Iterating over it yields one parsed result for each query, in input order."""

    def __iter__(self) -> Iterator[BatchSearchResult | BatchComplexityResult | FailedLine]:
        if self.media_type != "application/jsonl":
            raise Invalid(f"format: only 'jsonl' results can be iterated, got {self.media_type}; use read()")
        partial_line = b""
        for chunk in self.chunks:
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            for fields in map(json.loads, lines):
                result_type = BatchSearchResult if "matches" in fields else BatchComplexityResult
                yield FailedLine.parse(fields) if "error" in fields else result_type.parse(fields)


class Job:
    """A handle on the job `id`. The methods raise `NotFound` if it has expired or has been deleted."""

    def __init__(self, connection: Connection, job_id: str) -> None:
        self._connection = connection
        self.id = job_id

    def info(self) -> JobInfo:
        """Return the job's current status."""
        return self._connection.call(ops.GET_JOB, job=self.id)

    def wait(self, progress: ProgressCallback | None = None, *, timeout: float | None = None) -> JobInfo:
        """Wait until the job is done, and return its status. On one machine, this resumes a paused job.

        Raises `WaitTimeout`, a `TimeoutError`, after `timeout` seconds; `Conflict` if the job was cancelled; and a
        `KeyblockError` with the job's error code if it failed.
        """
        require_callback(progress)
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise Invalid(f"timeout: expected a number of seconds, got {format_value(timeout)}")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            while not (info := poll_job(self._connection, self.id, progress, deadline=deadline)).finished:
                if time.monotonic() >= deadline:
                    raise WaitTimeout(
                        f"job {self.id} is not done after {timeout} s; its state is {info.state}"
                    )
        except KeyboardInterrupt as interruption:
            interruption.add_note(explain_continuation(self._connection, self.id))
            raise
        return info

    def cancel(self) -> JobInfo:
        """Stop the job, keep the work that it has finished, and return its status."""
        return self._connection.call(ops.CANCEL_JOB, job=self.id)

    def retry(self) -> JobInfo:
        """Resume the job and retry its failed files; return its status. Raises `Conflict` unless `can_retry`."""
        return self._connection.call(ops.RETRY_JOB, job=self.id)

    def delete(self) -> None:
        """Delete the job with its results. Raises `Conflict` if it is unfinished, unless it is a batch."""
        self._connection.call(ops.DELETE_JOB, job=self.id)

    def problems(self) -> Iterator[Problem]:
        """Yield the files or lines that the job skipped, renamed or failed on."""
        for page in self._connection.iter_pages(ops.LIST_PROBLEMS, job=self.id):
            yield from page.problems

    def results(self, format: ResultFormat = "jsonl") -> BatchResults:
        """Return a batch's results as a file in `format`. Raises `Conflict` if the job is not done.

        Iterating over `jsonl` results yields each query's result with its `id`; `error` is None unless it failed.
        """
        return BatchResults(**vars(self._connection.call(ops.GET_RESULTS, job=self.id, format=format)))

    def file(self, name: str) -> Download:
        """Return the output file `name`, which is one of `info().files`."""
        return self._connection.call(ops.GET_JOB_FILE, job=self.id, name=name)


def poll_job(
    connection: Connection,
    job_id: str,
    progress: ProgressCallback | None = None,
    wait_seconds: float = _POLL_SECONDS,
    deadline: float = math.inf,
) -> JobInfo:
    """Wait up to `wait_seconds` for a job to finish. Raises if it has failed or has been cancelled."""
    timeout = min(max(deadline - time.monotonic(), 0), RETRY_TIMEOUT_SECONDS)
    info = connection.call_with_retry(ops.GET_JOB, (), timeout, job=job_id, wait=min(wait_seconds, timeout))
    if progress:
        progress(info)
    if info.error:
        raise KeyblockError(info.error.message, info.error.code)
    if info.state == "cancelled":
        raise Conflict(f"job {job_id} was cancelled", "job_cancelled")
    return info


def explain_continuation(connection: Connection, job_id: str) -> str:
    """Return a message that says what happens to an unfinished job when no client waits for it."""
    wait_command = f"`keyblock job wait {job_id}`"
    if connection.is_remote:
        outcome = f"continues on the server. {wait_command} follows it"
    else:
        outcome = (
            "is paused when this program exits, unless `keyblock serve` is running. "
            f"{wait_command} resumes it, as may the next write to its collection"
        )
    return f"Job {job_id} {outcome}; `keyblock job cancel {job_id}` stops it and keeps what is done"
