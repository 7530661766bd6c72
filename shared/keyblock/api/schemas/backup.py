"""The schemas for checking and purging a collection, and for exporting its originals."""

from pydantic import Field

from keyblock.collection.problems import Problem
from keyblock.validation import CollectionRequest, Schema


class Check(CollectionRequest):
    """Read every object of a collection, and compare it with its checksum."""

    repair: bool = Field(
        default=False,
        description="Recover the manifest, and rebuild damaged objects.",
    )


class CheckReport(Schema):
    """The result of a check. A problem is `indexed` if it was repaired without loss, and otherwise `failed`."""

    collection: str
    images: int = Field(default=0, description="The number of originals that were read.")
    damaged: int = Field(default=0, description="Faults that remain, or whose repair lost data.")
    repaired: int = Field(default=0, description="Faults that were repaired without loss.")
    problems: list[Problem] = []


class PurgeReport(Schema):
    """The result of a purge. Each problem is an open job whose pinned version still keeps removed images."""

    collection: str
    problems: list[Problem]


class OriginalsReport(Schema):
    """The result of writing originals to a directory. An `indexed` problem is a file that was renamed."""

    written: int
    unchanged: int = Field(description="Files that the directory already had.")
    failed: int
    problems: list[Problem]
