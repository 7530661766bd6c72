"""Detecting damage. Verification reads from the store itself, because a cache can hide a lost object."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import build_name_index
from keyblock.collection.manifest import CollectionState
from keyblock.collection.model_record import Model
from keyblock.collection.packs import Extent, group_rows_by_pack, parse_extent_column, read_files
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES, Segment
from keyblock.collection.snapshot import open_bundle
from keyblock.errors import Damaged
from keyblock.storage.bundle import Bundle, read_in_pieces, read_verified_bundle
from keyblock.storage.checksums import compute_stream_checksum
from keyblock.storage.columns import take_text

MASK = "mask"
SPARE_MASK = "spare-mask"


def find_damaged_artifacts(collection: CollectionHandle, model: Model) -> list[str]:
    """Return those of `codebook`, `counts` and `encoder` that are damaged."""
    artifacts = {"codebook": model.codebook, "counts": model.counts}
    damaged = [
        name for name, record in artifacts.items() if record and not _is_intact(collection, record.key)
    ]
    if (encoder := model.encoder) and any(
        _compute_object_checksum(collection, key) != encoder.checksums.get(name)
        for name, key in encoder.files.items()
    ):
        damaged.append("encoder")
    return damaged


def find_damaged_tags(collection: CollectionHandle, segment: Segment, model: Model) -> list[str]:
    """Return the tags whose bundles are damaged or missing, including `MASK` and `SPARE_MASK`."""
    optional = [tag for tag in (SPARE_FILES, FIELDS) if tag in segment.bundles]
    keys = {tag: segment.bundles.get(tag) for tag in (FILES, *optional, *model.get_tags().values())}
    keys |= {MASK: segment.mask_key, SPARE_MASK: segment.spare_mask_key} if segment.deleted_count else {}
    return [tag for tag, key in keys.items() if not key or not _is_intact(collection, key, segment.row_count)]


def find_damaged_rows(collection: CollectionHandle, extents: Array) -> list[int]:
    """Return the indices into `extents` of the files that are damaged."""
    damaged = []
    for rows in group_rows_by_pack(extents):
        pack_extents = parse_extent_column(extents[rows])
        if not _are_readable(collection, pack_extents):
            pairs = zip(rows.tolist(), pack_extents, strict=True)
            damaged += [row for row, extent in pairs if not _are_readable(collection, [extent])]
    return sorted(damaged)


def find_misindexed_names(collection: CollectionHandle, state: CollectionState) -> list[str]:
    """Return the names that are live twice, or in a row at which the segment's name index is wrong."""
    counts: Counter[str] = Counter()
    for _, files, rows in iter_readable_segments(collection, state.segments):
        is_wrong = np.any([files[name] != column for name, column in build_name_index(files).items()], axis=0)
        counts.update(take_text(files["name"], np.concatenate([rows, rows[is_wrong[rows]]])))
    return sorted(name for name, count in counts.items() if count > 1)


def iter_readable_segments(
    collection: CollectionHandle, segments: Sequence[Segment]
) -> Iterator[tuple[Segment, Bundle[Any], Array]]:
    """Yield each segment that has an intact `FILES` bundle, that bundle, and its live rows (all, without a mask)."""
    for segment in segments:
        if files := open_intact_files(collection, segment):
            live = read_intact_mask(collection, segment)
            yield segment, files, np.arange(segment.row_count) if live is None else np.flatnonzero(live)


def open_intact_files(collection: CollectionHandle, segment: Segment) -> Bundle[Any] | None:
    for key in filter(None, map(segment.bundles.get, (FILES, SPARE_FILES))):
        with suppress(Damaged):
            files = open_bundle(collection, key)
            if all(len(column) == segment.row_count for column in files.values()):
                return files
    return None


def read_intact_mask(collection: CollectionHandle, segment: Segment) -> Array | None:
    for key in segment.list_mask_keys():
        with suppress(Damaged):
            return np.array(open_bundle(collection, key)["live"])
    return None


def _is_intact(collection: CollectionHandle, key: str, row_count: int | None = None) -> bool:
    try:
        columns = read_verified_bundle(collection.store, collection.prefix + key)
    except Damaged:
        return False
    names = ["live"] if "live" in columns else columns
    return row_count is None or all(len(columns[name]) == row_count for name in names)


def _compute_object_checksum(collection: CollectionHandle, key: str) -> int | None:
    with suppress(Damaged):
        return compute_stream_checksum(read_in_pieces(collection.store, collection.prefix + key))
    return None


def _are_readable(collection: CollectionHandle, extents: Sequence[Extent]) -> bool:
    with suppress(Damaged):
        return all(read_files(collection, extents))
    return False
