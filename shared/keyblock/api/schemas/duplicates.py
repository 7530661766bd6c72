"""Requests and replies of duplicate detection."""

from typing import Literal

from pydantic import Field

from keyblock.api.schemas.base import JobRequest, Page
from keyblock.api.schemas.jobs import JobPageRequest
from keyblock.collection.fields.conflict import FieldConflict
from keyblock.validation import CollectionRequest, ImageName, Schema

MAX_REMOVAL_NAME_COUNT = 10_000

Relation = Literal["keep", "identical", "equivalent", "reduced"]
SkipCode = Literal["not_a_copy", "no_copy_remains", "upload_pending", "field_conflict"]


class FindDuplicates(CollectionRequest):
    """A search for copies in one collection."""

    similar: bool = Field(default=False, description="Also list similar images, which are not copies.")


class ListDuplicates(JobPageRequest):
    """A page of groups: all those of copies, and then those of similar images."""

    similar: bool | None = Field(default=None, description="Overrides `similar` of the job.")


class DuplicateImage(Schema):
    """A member of a group of copies."""

    name: str
    relation: Relation = Field(
        description="The relation to the image to keep: `identical` has its bytes, `equivalent` all its content, and "
        "`reduced` a smaller area, resolution or bit depth."
    )
    width: int
    height: int
    bytes: int
    sha256: str


class DuplicateGroup(Schema):
    """The details of a group of copies."""

    keep: str = Field(description="The suggested image to keep. Every other member is a verified copy of it.")
    images: list[DuplicateImage]
    conflicts: list[FieldConflict]


class DuplicateGroups(Schema):
    """Groups of copies and of similar images, without the images removed or replaced since the job."""

    groups: list[list[str]] = Field(description="Verified copies only, with the image to keep first.")
    details: list[DuplicateGroup] = Field(description="One for each of `groups`.")
    similar: list[list[str]] = Field(description="Images that look alike but differ. Empty unless requested.")


class DuplicatePage(DuplicateGroups, Page):
    """A page of groups."""

    total: int = Field(description="The number of groups of copies on all pages.")
    similar_total: int


class DuplicateReport(DuplicateGroups):
    """All the groups that one job found."""

    job: str


class RemoveDuplicates(JobRequest):
    """Members of a job's groups of copies to remove."""

    names: tuple[ImageName, ...] = Field(min_length=1, max_length=MAX_REMOVAL_NAME_COUNT)
    discard_conflicts: bool = Field(
        default=False, description="Also remove copies with values that cannot be merged."
    )


class SkippedDuplicate(Schema):
    """An image that was not removed."""

    name: str
    code: SkipCode
    reason: str


class RemovedDuplicates(Schema):
    """The outcome of removing copies. Their fields are now on the images that were kept."""

    removed: int
    skipped: list[SkippedDuplicate]
    discarded: list[FieldConflict] = Field(description="The values that `discard_conflicts` dropped.")
    job: str | None = Field(default=None, description="The job that updates the model, if one is needed.")
