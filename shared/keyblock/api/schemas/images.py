"""Listing, filtering, fetching and removing a collection's images."""

from typing import Annotated

from pydantic import Field

from keyblock import limits
from keyblock.api.schemas.base import Page, PageRequest
from keyblock.api.schemas.options import Sort
from keyblock.collection.fields.filter_model import ImageFilter
from keyblock.validation import CollectionRequest, ImageName, Schema, ShortText


class SelectImages(CollectionRequest, ImageFilter):
    """The images that pass a filter, in order."""

    sort: Sort = Field(default="name", description="A leading `-` reverses the order.")


class ListImages(SelectImages, PageRequest):
    """A page of the images that pass a filter."""


class ImageInfo(Schema):
    """The metadata and fields of one image."""

    name: str
    width: int
    height: int
    bytes: int
    format: str
    sha256: str
    taken: str | None
    camera: str | None
    complexity: float | None
    percentile: float | None
    complexity_reason: str | None = Field(default=None, description="Why complexity is null.")
    fields: dict[str, str]


class ImagePage(Page):
    """A page of images."""

    images: list[ImageInfo]
    total: int = Field(description="The number of images that pass the filter.")
    notes: list[str] = Field(default=[], description="What the filter could not compare or find.")


class GetImage(CollectionRequest):
    """One image, by name."""

    name: ImageName


class GetThumbnail(GetImage):
    """A JPEG of one image, upright and without EXIF."""

    size: int = Field(default=320, ge=16, le=480, description="The maximum length of the long side.")


class RemoveImages(CollectionRequest):
    """Images to remove. If one is unknown, none is removed."""

    names: list[ImageName] = Field(min_length=1, max_length=limits.BATCH_LINES)


class RemovalResult(Schema):
    """The number of images that were removed."""

    removed: int
    job: str | None = Field(default=None, description="The maintenance job that the removal started, if any.")


class FacetCount(Schema):
    """A value, and the number of images that have it."""

    value: str
    images: int


class ComplexityBin(Schema):
    """A bin of the complexity histogram."""

    low: float
    high: float
    images: int


class Facets(Schema):
    """The values that filters can use. Long lists keep their most common values."""

    folders: list[FacetCount]
    cameras: list[FacetCount]
    fields: list[str]
    complexity: list[ComplexityBin] = Field(description="Bins of equal width on a logarithmic scale.")


class SetFields(CollectionRequest):
    """Set fields from a CSV, .xlsx or .ods table with a header row and a column of image names."""

    key: ShortText | None = Field(
        default=None, description="The header of the column with the image names. Null detects it."
    )
    encoding: ShortText | None = Field(
        default=None, description="The encoding of a text file, such as `cp1251`. Null detects it."
    )


class DeleteField(CollectionRequest):
    """Delete a field from every image."""

    field: Annotated[ShortText, Field(min_length=1)] = Field(description="Its name, in any letter case.")


class DeletedField(Schema):
    """A field that was deleted."""

    field: str
    updated: int = Field(description="The number of images that had a value in it.")


class FieldsReport(Schema):
    """The outcome of setting fields from a table."""

    updated: int = Field(description="The number of images that the table names.")
    fields: list[str]
    unknown: int = Field(description="The number of rows that name no stored image.")
    unknown_names: list[str] = Field(description="The first of those names.")
    changed: int | None = Field(default=None, description="The number of images whose values changed.")
    key: str | None = Field(default=None, description="The header of the column with the image names.")
    encoding: str | None = Field(default=None, description="The encoding of a text file, unless it is UTF.")
    notes: list[str] = Field(default=[], description="The columns, sheets and values that were not used.")
