"""Base classes of requests and replies, and the types of uploaded and downloaded files."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, BinaryIO

from pydantic import Field

from keyblock import limits
from keyblock.validation import COLLECTION_NAME_PATTERN, ErrorDetail, Request, Schema, with_error_message

JobId = Annotated[
    str,
    Field(pattern=rf"^{COLLECTION_NAME_PATTERN}\.[0-9a-f]{{16}}$"),
    with_error_message("expected a job id such as photos.0123456789abcdef"),
]


class JobRequest(Request):
    """A request about one job."""

    job: JobId


class PageRequest(Request):
    """The pagination parameters of a list."""

    cursor: str | None = Field(
        default=None, max_length=8192, description="`next_cursor` of the previous page."
    )
    limit: int = Field(default=100, ge=1, le=limits.PAGE_SIZE)


class Page(Schema):
    """One page of a list."""

    next_cursor: str | None = Field(default=None, description="Null on the last page.")


class ErrorReply(Schema):
    """The body of every reply with a status of 400 or more."""

    error: ErrorDetail


@dataclass(frozen=True)
class Upload:
    """A file that is sent with a request. `stream` is seekable."""

    name: str
    stream: BinaryIO


@dataclass(frozen=True)
class Download:
    """A downloaded file. `chunks` streams its content once, and `version` changes when the content does."""

    media_type: str
    chunks: Iterable[bytes]
    filename: str | None = None
    version: str | None = None

    def read(self) -> bytes:
        """Return the whole content. Raises `Unavailable` if the download is truncated."""
        return b"".join(self.chunks)
