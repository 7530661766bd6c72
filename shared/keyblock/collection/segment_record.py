"""The manifest's record of a segment."""

from pydantic import Field

from keyblock.collection.records import Record, generate_id

FILES = "files"
"""The tag of the image records: ids, names, metadata and extents."""
SPARE_FILES = "spare-files"
"""A second copy of `FILES`, which cannot be rebuilt, and without which no original can be found."""
FIELDS = "fields"


class Segment(Record):
    """Images that are stored together, one row each, in any order.

    `bundles` maps a tag to the key of a bundle. A tag names a group of columns and all that their values depend
    on, as in `blocks:6` or `codes:<codebook key>`. The mask of deleted rows is stored twice, like `FILES`.
    """

    id: str = Field(default_factory=generate_id)
    row_count: int
    bundles: dict[str, str]
    deleted_count: int = 0
    first_deleted_at: float | None = None
    mask_key: str | None = None
    spare_mask_key: str | None = None

    @property
    def live_count(self) -> int:
        return self.row_count - self.deleted_count

    def list_mask_keys(self) -> list[str]:
        return [key for key in (self.mask_key, self.spare_mask_key) if key]
