"""Converting the segments of format 1. Packs are not copied, and no image is decoded.

A damaged object keeps its key in the converted record, so `keyblock check` reports and repairs it as before.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import compress, repeat

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import ImageRecord, write_image_bundles
from keyblock.collection.migration.format_1 import FIELD_PREFIX, SegmentV1, parse_bundle
from keyblock.collection.packs import parse_extent_column
from keyblock.collection.records import IMAGE_ID_INDEX_BITS
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES, Segment
from keyblock.collection.segments import write_bundle, write_live_mask
from keyblock.errors import Damaged


def read_old_bundle(collection: CollectionHandle, key: str | None) -> dict[str, Array]:
    """Return the arrays of a format-1 bundle, or an empty dictionary if `key` is None or the bundle is damaged."""
    with suppress(Damaged):
        if key:
            return parse_bundle(collection.store.get(collection.prefix + key), key)
    return {}


def read_old_files(collection: CollectionHandle, old: SegmentV1) -> dict[str, Array]:
    files = read_old_bundle(collection, old.bundles.get("files"))
    return files or read_old_bundle(collection, old.bundles.get("spare-files"))


def read_live_rows(collection: CollectionHandle, old: SegmentV1) -> Array:
    """Return the indices of the live rows; of all rows if the mask is damaged."""
    return np.flatnonzero(read_old_bundle(collection, old.mask).get("live", np.ones(old.rows)))


def build_image_records(files: Columns, fields: Columns, first_id: int) -> Iterator[ImageRecord]:
    originals, previews = parse_extent_column(files["original"]), parse_extent_column(files["preview"])
    for row, (original, preview) in enumerate(zip(originals, previews, strict=True)):
        yield ImageRecord(
            id=first_id + row,
            sha256=bytes(files["sha256"][row]).hex(),
            original=original,
            preview=preview,
            fields={k.removeprefix(FIELD_PREFIX): v[row].decode() for k, v in fields.items() if v[row]},
            **{column: files[column][row].decode() for column in ("name", "format", "taken", "camera")},
            **{column: files[column][row].item() for column in ("width", "height", "added")},
        )


def convert_segment(collection: CollectionHandle, old: SegmentV1, sequence: int, tags: Set[str]) -> Segment:
    """Write the bundles of `tags` in the current format. Image ids derive from `sequence`."""
    bundles = {tag: key for tag, key in old.bundles.items() if tag in {FILES, SPARE_FILES, FIELDS, *tags}}
    segment = Segment(
        id=old.id, row_count=old.rows, bundles=bundles, deleted_count=old.deleted, mask_key=old.mask
    )
    if not (files := read_old_files(collection, old)):
        return segment
    fields = read_old_bundle(collection, old.bundles.get("fields"))
    if fields:
        del segment.bundles[FIELDS]
    records = list(build_image_records(files, fields, sequence << IMAGE_ID_INDEX_BITS))
    segment.bundles |= write_image_bundles(collection, records)
    for tag in tags & bundles.keys():
        if columns := read_old_bundle(collection, bundles[tag]):
            segment.bundles[tag] = write_bundle(collection, columns)
    if mask := read_old_bundle(collection, old.mask):
        write_live_mask(collection, segment, mask["live"])
        segment.first_deleted_at = 0  # Format 1 purged at the next maintenance, which its user still expects.
    return segment


def salvage_old_records(collection: CollectionHandle, keys: Iterable[str]) -> Iterator[ImageRecord]:
    """Yield the images that the format-1 bundles among `keys` list, newest first if `keys` are.

    Only the row count links a mask or fields to a list of files, so they apply only if that count is unique.
    """
    file_lists: dict[bytes, Columns] = {}
    masks: dict[int, Iterable[object]] = {}
    fields: dict[int, Columns] = {}
    for key in keys:
        if re.match(rb"(?s).{4}[0-9a-f]{16}\n\{", collection.store.get(collection.prefix + key, 0, 22)):
            columns = read_old_bundle(collection, key)
            if "original" in columns:
                file_lists[columns["original"].tobytes()] = columns
            elif "live" in columns:
                masks.setdefault(len(columns["live"]), columns["live"])
            elif (first := next(iter(columns), "")).startswith(FIELD_PREFIX):
                fields.setdefault(len(columns[first]), columns)
    row_counts = Counter(len(files["name"]) for files in file_lists.values())
    for files in file_lists.values():
        row_count = len(files["name"]) if row_counts[len(files["name"])] == 1 else 0
        yield from compress(
            build_image_records(files, fields.get(row_count, {}), 0), masks.get(row_count, repeat(1))
        )
