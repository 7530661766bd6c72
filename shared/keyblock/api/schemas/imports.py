"""Requests and replies of imports, which add images."""

from typing import Annotated

from pydantic import Field

from keyblock import limits
from keyblock.api.schemas.base import JobRequest
from keyblock.collection.problems import Problem
from keyblock.jobs.file_outcome import FileOutcome
from keyblock.validation import CollectionRequest, ImageName, Request, Schema


class StartImport(CollectionRequest):
    """Begin adding images. The collection is created if it is missing."""

    replace: bool = Field(default=False, description="Let new bytes replace an image of the same name.")
    skip_duplicates: bool = Field(
        default=False, description="Skip a file whose bytes the collection holds under another name."
    )


class AddPart(JobRequest):
    """Files for an open import."""

    part: str | None = Field(
        default=None, max_length=64, description="A part sent twice under one label counts once."
    )
    names: list[str] | None = Field(
        default=None,
        max_length=limits.UPLOAD_FILES,
        description="The files' names, in order, overriding their part names.",
    )
    skip_system_files: bool = Field(
        default=True, description="Skip files whose paths are in a recycle bin, snapshot or thumbnail cache."
    )
    taken: list[Annotated[str, Field(max_length=64)] | None] | None = Field(
        default=None,
        max_length=limits.UPLOAD_FILES,
        description="The files' capture times, in order, as ISO 8601 or null. A date inside a file has priority.",
    )
    unchanged: int = Field(
        default=0, ge=0, le=limits.UPLOAD_FILES, description="Files left out as already present."
    )
    rejected: list[Problem] = Field(
        default=[],
        max_length=limits.UPLOAD_FILES,
        description="Files that the sender skipped or could not read.",
    )


class FileDigest(Request):
    """A file's name and content hash."""

    name: ImageName
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class CheckFiles(StartImport):
    """Ask what an import with these options would do with some files. Nothing is changed."""

    files: list[FileDigest] = Field(max_length=limits.UPLOAD_FILES)


class CheckPart(JobRequest):
    """Ask which files of an open import need no upload. The import then never replaces those images."""

    files: list[FileDigest] = Field(max_length=limits.UPLOAD_FILES)


class CheckedFiles(Schema):
    """One entry for each file of the request, in order."""

    unchanged: list[bool] = Field(description="Whether the file needs no upload.")
    outcomes: list[FileOutcome] = Field(description="Uploads that are not indexed yet are not considered.")


class AddReport(Schema):
    """The outcome of an import. The first four counts add up to the number of files."""

    indexed: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: int = 0
    duplicate_count: int = Field(
        default=0, description="The number of indexed files with the bytes of an image of another name."
    )
    problems: list[Problem] = []
