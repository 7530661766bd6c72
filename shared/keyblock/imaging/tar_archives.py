"""Sequential reading of a plain or compressed tar archive, in bounded memory."""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from keyblock.imaging import formats
from keyblock.imaging.compression import CODECS, ExpansionBudget, check_member_count

_MAX_HEADER_BYTES = 1 << 20


class NotTarArchive(tarfile.ReadError):
    """The stream, once decompressed, does not start with a tar header."""


def read_tar_members(
    stream: IO[bytes], budget: ExpansionBudget
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each member of a seekable archive, with a reader if it is a regular file.

    A reader is valid until the next member is requested. Raises if the archive is damaged or truncated.
    """
    if codec := CODECS.get(_detect_format(stream)):
        stream = codec.open_reader(stream)
    if _detect_format(stream) != "tar":
        raise NotTarArchive
    guarded = _GuardedStream(stream)
    with tarfile.open(fileobj=cast(IO[bytes], guarded), mode="r:", encoding="utf-8") as archive:
        for member_count, member in enumerate(iter(archive.next, None), 1):
            check_member_count(member_count)
            if member.size < 0 or archive.offset <= member.offset:
                raise tarfile.ReadError("a member has a negative size")
            # Even a member that is skipped must be decompressed to reach the next.
            budget.consume(max(member.size, archive.offset - member.offset))
            archive.members.clear()  # type: ignore[attr-defined]
            guarded.readable_bytes = member.size + _MAX_HEADER_BYTES
            yield member, archive.extractfile(member) if member.isfile() else None
            guarded.readable_bytes = _MAX_HEADER_BYTES
    if not guarded.at_end_marker:
        raise tarfile.ReadError("no end marker")
    # A compressed stream is checked against its checksum only once it is read to the end.
    while padding := stream.read(_MAX_HEADER_BYTES):
        budget.consume(len(padding))


def _detect_format(stream: IO[bytes]) -> str:
    stream.seek(0)
    head = stream.read(formats.HEAD_BYTES)
    stream.seek(0)
    return formats.detect_archive_format(head) or ""


class _GuardedStream:
    """Limits reads and detects the end marker. tarfile reads headers of any length, and stops at a corrupt one."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.seek, self.tell, self._read = stream.seek, stream.tell, stream.read
        self.readable_bytes = _MAX_HEADER_BYTES
        self.at_end_marker = False

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.readable_bytes:
            raise tarfile.ReadError("a header is too long")
        self.readable_bytes -= size
        data = self._read(size)
        self.at_end_marker = data == bytes(tarfile.BLOCKSIZE)
        return data
