"""Uploading files to an import in concurrent parts, leaving out unchanged files."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.imports import AddReport, StartImport
from keyblock.api.schemas.jobs import JobInfo
from keyblock.client.connection import Connection
from keyblock.client.jobs import Job, ProgressCallback, explain_continuation, poll_job
from keyblock.errors import KeyblockError, Overloaded, Unavailable
from keyblock.imaging.chunking import MAX_CHUNK_FILE_COUNT, split_files_into_chunks
from keyblock.imaging.formats import is_system_file
from keyblock.imaging.items import RejectedFile, SourceFile, SourceItem
from keyblock.imaging.names import resolve_collision
from keyblock.jobs.file_outcome import FileOutcome

_CONCURRENT_UPLOADS = 4
_PENDING_CHUNKS_PER_PROCESS = 4
"""More pending chunks would lengthen the job's queue without speeding up the workers."""
_BACKPRESSURE_POLL_SECONDS = 0.15


def run_import(
    connection: Connection,
    request: StartImport,
    items: Iterable[SourceItem],
    progress: ProgressCallback | None,
) -> AddReport:
    """Upload `items`, and wait until they are indexed."""
    job = Job(connection, connection.call(ops.START_IMPORT, **dict(request)).id)
    renamer = CollisionRenamer()
    try:
        uploader = _Uploader(connection, request.collection, job.id, progress)
        uploader.upload_items(renamer.rename_collisions(items) if request.replace else items)
        connection.call_with_retry(ops.SEAL_IMPORT, job=job.id)
    except BaseException as error:
        sealed = None
        try:
            with suppress(KeyblockError):
                sealed = connection.call(ops.SEAL_IMPORT, job=job.id)
        finally:
            if isinstance(error, KeyboardInterrupt):
                error.add_note(_explain_interrupted_upload(connection, job.id, sealed))
        raise
    info = job.wait(progress)
    try:
        problems = list(job.problems())
    except KeyboardInterrupt as interruption:
        interruption.add_note(f"Job {job.id} is done; `keyblock job show {job.id}` reports on it")
        raise
    unindexed_names = {problem.name for problem in problems if problem.status != "indexed"}
    for name in (uploader.uploaded_names - unindexed_names) & renamer.original_names.keys():
        if problem := FileOutcome(name=name, action="add").build_problem(renamer.original_names[name]):
            problems.append(problem)
    problems.sort(key=lambda problem: problem.name)
    return AddReport(**info.counts, duplicate_count=info.duplicate_count or 0, problems=problems)


def _explain_interrupted_upload(connection: Connection, job_id: str, sealed: JobInfo | None) -> str:
    """`sealed` is None if the server could not be reached."""
    accepted = f"{sealed.total:,} files were accepted" if sealed else "Some files may have been accepted"
    has_ended = sealed and sealed.finished
    outcome = f"Job {job_id} has ended" if has_ended else explain_continuation(connection, job_id)
    return f"{accepted}; repeat the command to add any others. {outcome}"


class CollisionRenamer:
    """Reserves each name for the first file that has it. The server cannot, because parts arrive in any order."""

    def __init__(self) -> None:
        self.original_names: dict[str, str] = {}

    def rename_collisions(self, items: Iterable[SourceItem]) -> Iterator[SourceItem]:
        """Append hash digits to the name of a file if an earlier file had that name and other bytes."""
        hashes_by_name: dict[str, str] = {}
        for item in items:
            if isinstance(item, SourceFile):
                name = resolve_collision(item.name, sha256 := item.compute_sha256(), hashes_by_name.get)
                hashes_by_name[name] = sha256
                if name != item.name:
                    self.original_names[name] = item.name
                    item = replace(item, name=name)
            yield item


class _Uploader:
    """`uploaded_names` collects the names that the server did not report as unchanged."""

    def __init__(
        self, connection: Connection, collection: str, job_id: str, progress: ProgressCallback | None
    ) -> None:
        self.uploaded_names: set[str] = set()
        self._connection = connection
        self._job_id = job_id
        self._progress = progress
        self._has_images = connection.call_with_retry(ops.GET_COLLECTION, collection=collection).images > 0
        workers = connection.call_with_retry(ops.LIST_WORKERS).workers
        process_count = sum(worker.processes for worker in workers)
        self._max_pending_files = MAX_CHUNK_FILE_COUNT * _PENDING_CHUNKS_PER_PROCESS * max(process_count, 2)

    def upload_items(self, items: Iterable[SourceItem]) -> None:
        uploads: deque[Callable[[], JobInfo]] = deque()
        with ThreadPoolExecutor(_CONCURRENT_UPLOADS) as executor:
            for part_index, chunk in enumerate(split_files_into_chunks(items)):
                attempt = executor.submit(self._upload_part, self._connection.call, str(part_index), chunk)
                uploads.append(partial(self._finish_part, attempt, str(part_index), chunk))
                if len(uploads) == _CONCURRENT_UPLOADS:
                    self._apply_backpressure(uploads.popleft()())
            for finish_part in uploads:
                finish_part()

    def _finish_part(self, attempt: Future[JobInfo], label: str, items: Sequence[SourceItem]) -> JobInfo:
        """Retry in the calling thread, since Ctrl-C cannot interrupt a pool thread that is retrying."""
        try:
            return attempt.result()
        except Unavailable, Overloaded:
            return self._upload_part(self._connection.call_with_retry, label, items)

    def _apply_backpressure(self, info: JobInfo) -> None:
        if self._progress:
            self._progress(info)
        # The first poll does not wait: `info` may be stale, and waiting on it would leave the workers idle.
        wait_seconds = 0.0
        while info.total - info.done > self._max_pending_files:
            info = poll_job(self._connection, self._job_id, self._progress, wait_seconds)
            wait_seconds = _BACKPRESSURE_POLL_SECONDS

    def _upload_part(self, call: Callable[..., Any], label: str, items: Sequence[SourceItem]) -> JobInfo:
        files = [item for item in items if isinstance(item, SourceFile)]
        try:
            changed_files = self._drop_unchanged(call, files)
            self.uploaded_names.update(file.name for file in changed_files)
            capture_times = [file.taken or None for file in changed_files]
            info: JobInfo = call(
                ops.ADD_PART,
                [Upload("image", io.BytesIO(file.data)) for file in changed_files],
                job=self._job_id,
                part=label,
                names=[file.name for file in changed_files],
                # The source is already filtered, and the user may have named a system directory.
                skip_system_files=not any(is_system_file(file.name) for file in changed_files),
                taken=capture_times if any(capture_times) else None,
                unchanged=len(files) - len(changed_files),
                rejected=[vars(item) for item in items if isinstance(item, RejectedFile)],
            )
        except KeyblockError as error:
            if error.code == "import_closed":
                poll_job(self._connection, self._job_id)  # Raises the job's own error, if it has failed.
            raise
        return info

    def _drop_unchanged(self, call: Callable[..., Any], files: list[SourceFile]) -> list[SourceFile]:
        if not (self._has_images and files):
            return files
        digests = [{"name": file.name, "sha256": file.compute_sha256()} for file in files]
        unchanged = call(ops.CHECK_PART, job=self._job_id, files=digests).unchanged
        return [file for file, is_unchanged in zip(files, unchanged, strict=True) if not is_unchanged]
