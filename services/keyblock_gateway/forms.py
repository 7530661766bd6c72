"""Multipart forms. Each part is a range of the received body, so that no part is copied."""

import io
from dataclasses import dataclass
from functools import partial
from typing import IO, BinaryIO, cast

import multipart

from keyblock import limits
from keyblock.errors import Invalid, TooLarge

BLOCK_BYTES = 1 << 18

_MAX_PART_COUNT = 2 * limits.UPLOAD_FILES + 100
"""Each file may be accompanied by a `names` field."""


@dataclass(slots=True)
class FormPart:
    """One part of a form, as a range of the request's body."""

    name: str
    filename: str | None
    body: IO[bytes]
    start: int = 0
    size: int = 0

    def read(self) -> bytes:
        self.body.seek(self.start)
        return self.body.read(self.size)

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _PartReader(self))


class _PartReader(io.BufferedIOBase):
    """A part as a seekable file with no buffer of its own."""

    def __init__(self, part: FormPart) -> None:
        self._part = part
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._part.size)[whence], 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        remaining_bytes = self._part.size - self._position
        if remaining_bytes <= 0:
            return b""
        self._part.body.seek(self._part.start + self._position)
        data = self._part.body.read(
            remaining_bytes if size is None or size < 0 else min(size, remaining_bytes)
        )
        self._position += len(data)
        return data

    read1 = read


def read_form(body: IO[bytes], boundary: str) -> list[FormPart]:
    """Return the parts of a seekable `body`, in order.

    Werkzeug's own parser compiles two patterns for each new boundary, which costs more than the rest of a request.
    """
    parts: list[FormPart] = []
    try:
        parser = multipart.PushMultipartParser(
            boundary, max_segment_count=_MAX_PART_COUNT, header_charset="latin-1"
        )
        for event in parser.parse_blocking(body.read, BLOCK_BYTES):
            if isinstance(event, multipart.MultipartSegment):
                filename = event.filename and _decode_header_text(event.filename)
                parts.append(FormPart(_decode_header_text(event.name or ""), filename, body))
            elif event:
                parts[-1].size += len(event)
    except multipart.MultipartError:
        if len(parts) == _MAX_PART_COUNT:
            raise build_too_many_files_error() from None
        raise Invalid("the multipart form is malformed or truncated", "invalid_form") from None
    _locate_parts(body, boundary, parts)
    return parts


def _locate_parts(body: IO[bytes], boundary: str, parts: list[FormPart]) -> None:
    """Set each part's `start`. The parser has validated the form and given the sizes, but it reports no offsets."""
    delimiter_line = f"--{boundary}\r\n".encode("latin-1")
    lines = iter(partial(body.readline, BLOCK_BYTES), b"")
    body.seek(0)
    for part in parts:
        # Each test consumes the lines up to its match: the part's delimiter, then the blank line after its headers.
        if delimiter_line not in lines or b"\r\n" not in lines:
            raise Invalid("the multipart form has a malformed delimiter", "invalid_form")
        part.start = body.tell()
        body.seek(part.size, io.SEEK_CUR)


def build_too_many_files_error() -> TooLarge:
    return TooLarge(f"one request can hold {limits.UPLOAD_FILES:,} files; send the rest in another")


def _decode_header_text(header_text: str) -> str:
    """Decode like a file system name, so that a name which is not UTF-8 does not fail the whole form."""
    return header_text.encode("latin-1").decode(errors="surrogateescape")
