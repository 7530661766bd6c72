"""Reconstructing images from the objects of a collection, without its manifest.

Superseded objects stay in the store for the grace period, so they list removed images too. A mask is newer than
every object that holds the images which it removes, so garbage collection never deletes it earlier.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import ImageRecord, read_fields_by_id, read_image_records
from keyblock.collection.migration.segments import salvage_old_records
from keyblock.collection.packs import NO_FILE, Extent, parse_extent_column, read_files, read_pack_index
from keyblock.collection.records import KEY_PATTERN, RECORD_VERSION_PREFIX
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES
from keyblock.errors import Damaged, TooLarge, UnreadableImage
from keyblock.imaging.decode import decode_image
from keyblock.storage.bundle import Bundle

_ARROW_MAGIC = b"ARROW1"


class ObjectInventory:
    """The image records, fields and removals that the readable bundles of a collection hold, newest first."""

    def __init__(self, collection: CollectionHandle) -> None:
        self._collection = collection
        self.records: list[tuple[ImageRecord, float]] = []
        """Each record comes with the modification time of its bundle."""
        self.fields: dict[int, dict[str, str]] = {}
        self.removal_times: dict[tuple[int, Extent], float] = {}
        """By image id and original: the modification time of the newest mask that removes it."""
        self._listed_packs: set[str] = set()
        self._other_objects: dict[str, float] = {}
        self._job_packs: set[str] = set()
        bundles = (item for segment in collection.manifest.segments for item in segment.bundles.items())
        descriptor_keys = {key for tag, key in bundles if tag not in (FILES, SPARE_FILES, FIELDS)}
        for info in sorted(collection.list_objects(), key=lambda info: -info.modified_at):
            if info.key not in descriptor_keys:
                with suppress(Damaged):
                    self._read_object(info.key, info.modified_at)

    def _read_object(self, key: str, modified: float) -> None:
        store, prefix = self._collection.store, self._collection.prefix
        if f"/{RECORD_VERSION_PREFIX}" in key:
            job = json.loads(self._collection.get_checksummed(key))
            self._job_packs.update(s.get("pack_key") for s in job.get("steps", []) + job["retry_steps"])
        if not re.fullmatch(KEY_PATTERN, key) or key in self._listed_packs:
            return
        if store.get(prefix + key, 0, len(_ARROW_MAGIC)) != _ARROW_MAGIC:
            self._other_objects[key] = modified
        elif "deleted_id" in (bundle := Bundle(store, prefix + key)):
            originals = parse_extent_column(bundle["deleted_original"])
            for removal in zip(bundle["deleted_id"].tolist(), originals, strict=True):
                self.removal_times.setdefault(removal, modified)
        elif "original" in bundle:
            for record in read_image_records(bundle):
                self.records.append((record, modified))
                self._listed_packs.update((record.original.pack, record.preview.pack))
        elif "id" in bundle:
            for image_id, fields in read_fields_by_id(bundle).items():
                self.fields.setdefault(image_id, fields)

    def is_removed(self, record: ImageRecord) -> bool:
        """Return whether any mask removes this image, also at another extent to which compaction has moved it."""
        versions = ((record.id, record.original.checksum, added) for added in (record.added, None))
        return not self._removed_versions.isdisjoint(versions)

    @cached_property
    def _removed_versions(self) -> set[tuple[int, int, float | None]]:
        """A replacement inherits an id, and may restore earlier bytes, so `added` is part of the identity."""
        added_times = {(record.id, record.original): record.added for record, _ in self.records}
        return {(id_, extent.checksum, added_times.get((id_, extent))) for id_, extent in self.removal_times}

    def iter_unlisted_records(self, first_id: int) -> Iterator[ImageRecord]:
        """Yield the originals that only a pack's index or a bundle of format 1 lists, with new ids."""
        checksums = {record.original.checksum for record, _ in self.records}
        checksums |= {extent.checksum for _, extent in self.removal_times}
        excluded_keys = self._listed_packs | self._job_packs
        keys = [key for key in self._other_objects if key not in excluded_keys]
        records = [
            r for r in salvage_old_records(self._collection, keys) if r.original.checksum not in checksums
        ]
        for key in keys:
            with suppress(Damaged):
                kind, names, extents = read_pack_index(self._collection, key)
                for name, extent in zip(names, extents, strict=True):
                    if kind in ("originals", "upload") and extent.checksum not in checksums:
                        records += self._decode_record(name, extent, self._other_objects[key])
        return (replace(record, id=image_id) for image_id, record in enumerate(records, first_id))

    def _decode_record(self, name: str, original: Extent, added: float) -> Iterator[ImageRecord]:
        """Yield the record of `original`, unless it is damaged or is no image."""
        with suppress(Damaged, UnreadableImage, TooLarge):
            data = next(read_files(self._collection, [original]))
            metadata = {key: value for key, value in vars(decode_image(data)).items() if key != "pixels"}
            sha256 = hashlib.sha256(data).hexdigest()
            yield ImageRecord(
                id=0,
                name=name,
                sha256=sha256,
                added=added,
                original=original,
                preview=NO_FILE,
                fields={},
                **metadata,
            )
