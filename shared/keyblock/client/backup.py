"""Exporting, importing, checking and purging in the Python API."""

import hashlib
import os
import shutil
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from keyblock.api import operations as ops
from keyblock.api.schemas.backup import CheckReport, OriginalsReport, PurgeReport
from keyblock.api.schemas.base import Download, Upload
from keyblock.api.schemas.collections import CollectionInfo
from keyblock.api.schemas.images import ImageInfo
from keyblock.client.arguments import create_directory, require_callback, require_path
from keyblock.client.handle import CollectionBase
from keyblock.client.jobs import Job, ProgressCallback
from keyblock.collection.problems import Problem
from keyblock.errors import Damaged, Invalid, NotFound, Unavailable
from keyblock.imaging.names import clean_name, resolve_collision
from keyblock.storage.directory import open_spool_file
from keyblock.storage.local_files import PathLike, open_file, save_file


class BackupMethods(CollectionBase):
    """The methods of `Collection` that copy, verify and erase stored data."""

    def export(self) -> Download:
        """Return the collection as a tar archive. Reading it raises `Unavailable` if the transfer ends early."""
        download = self._call(ops.EXPORT_COLLECTION)
        return replace(download, chunks=_require_archive_end(download.chunks))

    def export_file(self, path: PathLike) -> None:
        """Write the archive atomically to the private file `path`, compressed if its suffix is such as `.gz`."""
        from keyblock.imaging.compression import compress_chunks, get_codec_for_name

        codec = get_codec_for_name(require_path("path", path).name)
        chunks = _require_archive_end(self._call(ops.EXPORT_COLLECTION).chunks)
        # If writing fails, closing the generator releases the download, which ends the export's job at once.
        with closing(chunks):
            save_file(compress_chunks(chunks, codec) if codec else chunks, path, private=True)

    def import_archive(self, path: PathLike) -> CollectionInfo:
        """Create the collection from the exported archive `path` (`-` is standard input), and return its info.

        Raises `Conflict` if the collection has images or open jobs, or if the archive has a newer format.
        """
        require_path("path", path)
        with ExitStack() as stack:
            file = sys.stdin.buffer if os.fspath(path) == "-" else stack.enter_context(open_file(path))
            if file.isatty():
                raise Invalid("standard input is a terminal; pipe an archive into it, or name a file")
            if not file.seekable():  # An upload needs its length in advance.
                spool = stack.enter_context(open_spool_file())
                shutil.copyfileobj(file, spool)
                file = spool
            return self._call(ops.IMPORT_COLLECTION, [Upload("archive.tar", file)])

    def export_originals(self, directory: PathLike) -> OriginalsReport:
        """Write every original below `directory`, and return a report. No file is overwritten; a rerun resumes."""
        self.info()
        root, written_count, unchanged_count, problems = create_directory(directory), 0, 0, []
        pages = self.connection.iter_pages(ops.LIST_IMAGES, collection=self.name)
        for image in (image for page in pages for image in page.images):
            try:
                file_name = self._write_original(root, image)
            except (Damaged, NotFound, OSError) as error:
                reason = f"cannot write it: {error.strerror}" if isinstance(error, OSError) else error.message
                problems.append(Problem(name=image.name, status="failed", reason=reason))
                continue
            written_count += file_name is not None
            unchanged_count += file_name is None
            if file_name not in (None, image.name):
                reason = f"another file has this name, so it is written as {file_name}"
                problems.append(Problem(name=image.name, status="indexed", reason=reason))
        failed_count = sum(problem.status == "failed" for problem in problems)
        return OriginalsReport(
            written=written_count, unchanged=unchanged_count, failed=failed_count, problems=problems
        )

    def check(self, repair: bool = False, progress: ProgressCallback | None = None) -> CheckReport:
        """Verify every stored object, and return a report. `repair` also rebuilds or recovers what is damaged."""
        require_callback(progress)
        try:
            job = Job(self.connection, self._call(ops.CHECK, repair=repair).id)
        except Damaged as error:
            problem = Problem(name="manifest", status="failed", reason=error.message)
            return CheckReport(collection=self.name, damaged=1, problems=[problem])
        counts = job.wait(progress).counts
        problems = sorted(job.problems(), key=lambda problem: problem.name)
        return CheckReport(collection=self.name, **counts, problems=problems)

    def purge(self, progress: ProgressCallback | None = None) -> PurgeReport:
        """Erase the bytes of removed images now. The returned report lists the open jobs that still keep some."""
        job = Job(self.connection, self._run_job(ops.PURGE, progress).id)
        return PurgeReport(collection=self.name, problems=list(job.problems()))

    def _write_original(self, root: Path, image: ImageInfo) -> str | None:
        """Return the name of the written file, or None if `root` already has the image."""
        file_name = resolve_collision(
            clean_name(image.name), image.sha256, lambda name: _hash_file(root / name)
        )
        if os.path.lexists(path := root / file_name):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        download = self.connection.call_with_retry(ops.GET_ORIGINAL, collection=self.name, name=image.name)
        save_file(download.chunks, path, private=True)
        return file_name


def _require_archive_end(chunks: Iterable[bytes]) -> Generator[bytes]:
    from keyblock.collection.backup.archive import encode_archive_end

    expected, tail = encode_archive_end(), b""
    for chunk in chunks:
        tail = (tail + chunk[-len(expected) :])[-len(expected) :]
        yield chunk
    if tail != expected:
        raise Unavailable(
            "the exported archive is incomplete; try again, and if this recurs, run `keyblock check`"
        )


def _hash_file(path: Path) -> str | None:
    """Return the SHA-256 of a regular file, an empty string for any other entry, and None if `path` is unused."""
    if not path.is_file():
        return "" if os.path.lexists(path) else None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
