"""Listing and reading images, and editing their fields, in the Python API."""

from collections.abc import Iterator

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Download, Upload
from keyblock.api.schemas.images import Facets, FieldsReport, ImageInfo
from keyblock.api.schemas.options import Sort
from keyblock.client.arguments import FilterLike, NameLike, get_filter_fields, get_image_name, require_path
from keyblock.client.handle import CollectionBase
from keyblock.storage.local_files import PathLike, open_file


class ImageMethods(CollectionBase):
    """The methods of `Collection` that read images and edit their fields."""

    def images(self, filter: FilterLike = None, sort: Sort = "name") -> Iterator[ImageInfo]:
        """Yield the images that pass `filter`, ordered by `sort`, in which a leading `-` reverses the order."""
        fields = get_filter_fields(filter)
        for page in self.connection.iter_pages(ops.LIST_IMAGES, collection=self.name, sort=sort, **fields):
            yield from page.images

    def images_csv(self, filter: FilterLike = None, sort: Sort = "name") -> Download:
        """Return the listing that `images` gives for `filter` and `sort`, as a CSV file."""
        return self._call(ops.EXPORT_IMAGES, sort=sort, **get_filter_fields(filter))

    def get_filter_notes(self, filter: FilterLike) -> list[str]:
        """Return warnings about what `filter` cannot compare or find, such as values that are not numbers."""
        if not (fields := get_filter_fields(filter)):
            return []
        return self._call(ops.LIST_IMAGES, limit=1, **fields).notes

    def facets(self) -> Facets:
        """Return the directories, cameras, fields and complexity histogram that filters can use."""
        return self._call(ops.GET_FACETS)

    def image(self, name: NameLike) -> ImageInfo:
        """Return the metadata and fields of the image `name`, which may also be a match."""
        return self._call(ops.GET_IMAGE, name=get_image_name(name))

    def original(self, name: NameLike) -> bytes:
        """Return the file of the image `name` as it was added. Raises `Damaged` if its checksum fails."""
        return self._call(ops.GET_ORIGINAL, name=get_image_name(name)).read()

    def thumbnail(self, name: NameLike, size: int = 320) -> bytes:
        """Return an upright JPEG of the image `name`, with at most `size` pixels (16 to 480) on its long side."""
        return self._call(ops.GET_THUMBNAIL, name=get_image_name(name), size=size).read()

    def set_fields(
        self, table: PathLike, *, key: str | None = None, encoding: str | None = None
    ) -> FieldsReport:
        """Set fields from `table`, a CSV, .xlsx or .ods file, and return what changed.

        `key` is the header of the column with the image names. It and a text file's `encoding` are detected by
        default. Raises `Invalid` for an ambiguous table.
        """
        with open_file(require_path("table", table)) as file:
            return self._call(ops.SET_FIELDS, [Upload("table", file)], key=key, encoding=encoding)

    def delete_field(self, field: str) -> int:
        """Delete `field` from every image, and return the number of images that had a value in it."""
        return self._call(ops.DELETE_FIELD, field=field).updated
