"""The result of reading one file of a source: its content, or a rejection with a reason."""

import hashlib
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Literal

from keyblock import limits
from keyblock.errors import Invalid, KeyblockError, TooLarge
from keyblock.imaging import formats
from keyblock.imaging.exclusion import NamePredicate
from keyblock.imaging.names import clean_name, format_display_name


@dataclass(frozen=True)
class SourceFile:
    """A file with an image signature. `taken` is the capture time from its sidecar, or ""."""

    name: str
    data: bytes = field(repr=False)
    taken: str = ""

    def compute_sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@dataclass(frozen=True)
class RejectedFile:
    """A file that is ignored on purpose ("skipped"), or that cannot be read ("failed")."""

    name: str
    status: Literal["skipped", "failed"]
    reason: str


EXCLUDED_REASON = "matches an exclude pattern"

type SourceItem = SourceFile | RejectedFile
type Opener = Callable[[], AbstractContextManager[IO[bytes]]]
type ArchiveExpander = Callable[[str, IO[bytes], str], Iterator[SourceItem]]
"""Yields the items of an archive, given its name, its stream and its format."""

# zipfile and tarfile raise built-in exceptions for a malformed header.
READ_ERRORS = (
    KeyblockError, OSError, EOFError, ValueError, OverflowError, RuntimeError, IndexError, MemoryError,
    zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstd.ZstdError,
)  # fmt: skip


def read_file_items(
    raw_name: str,
    open_file: Opener,
    size: int,
    is_excluded: NamePredicate,
    find_capture_time: Callable[[], str],
    reserve_bytes: Callable[[int], None] = lambda size: None,
    *,
    expand_archive: ArchiveExpander,
    skip_system_files: bool = True,
) -> Iterator[SourceItem]:
    """Yield one item for the file, or those of `expand_archive` if it is an archive.

    `reserve_bytes` is called with the size of an image before it is read, and may raise to reject it.
    """
    try:
        name = clean_name(raw_name)
        if is_excluded(name):
            yield RejectedFile(name, "skipped", EXCLUDED_REASON)
            return
        if skip_system_files and formats.is_system_file(name):
            yield RejectedFile(name, "skipped", "a system file")
            return
        with open_file() as stream:
            head = stream.read(formats.HEAD_BYTES)
            stream.seek(0)
            if reason := formats.get_skip_reason(name, head):
                yield RejectedFile(name, "skipped", reason)
            elif formats.detect_image_format(head):
                check_file_size(size)
                reserve_bytes(size)
                yield SourceFile(name, stream.read(size), find_capture_time())
            elif container := formats.detect_archive_format(head):
                yield from expand_archive(name, stream, container)
            else:
                yield reject_unknown_content(name, is_empty=not head)
    except READ_ERRORS as error:
        yield build_failure(raw_name, error)


def check_file_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise TooLarge(f"the file has {size:,} bytes and the limit is {limits.FILE_BYTES:,}; save it smaller")


def reject_unknown_content(name: str, is_empty: bool = False) -> RejectedFile:
    """Reject content of an unknown type. It is a failure if `name` has an image or archive extension."""
    if formats.has_image_extension(name):
        return RejectedFile(name, "failed", formats.explain_not_an_image(is_empty))
    if formats.has_archive_extension(name):
        return RejectedFile(name, "failed", "not a zip or tar archive")
    return RejectedFile(name, "skipped", "not an image")


def build_rejection(raw_name: str, status: Literal["skipped", "failed"], reason: str) -> RejectedFile:
    """Return a rejection with the cleaned name, or with a display name if `raw_name` is invalid."""
    try:
        return RejectedFile(clean_name(raw_name), status, reason)
    except Invalid:
        return RejectedFile(format_display_name(raw_name), status, reason)


def build_failure(raw_name: str, error: Exception) -> RejectedFile:
    """Return the item for a file whose reading raised one of `READ_ERRORS`."""
    if isinstance(error, KeyblockError):
        reason = error.message
    elif isinstance(error, MemoryError):
        reason = "too large for the available memory; save it smaller"
    elif isinstance(error, OSError) and error.strerror:
        reason = f"cannot be read: {error.strerror.lower()}"
    else:
        reason = f"the archive is damaged or truncated ({format_display_name(str(error))}); copy it again"
    return build_rejection(raw_name, "failed", reason)
