"""Rewriting segments as one, without their deleted rows."""

from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.image_records import PACK_KINDS, write_field_bundle, write_file_bundles
from keyblock.collection.packs import build_extent_column, parse_extent_column, read_files, write_pack
from keyblock.collection.segment_record import FIELDS, FILES, Segment
from keyblock.collection.segments import interleave_rows, write_bundle
from keyblock.collection.snapshot import Snapshot
from keyblock.storage.columns import take_text


def merge_segments(snapshot: Snapshot) -> tuple[Segment, list[Array]]:
    """Write the live rows of `snapshot` as one segment. Also return each source's target row indices."""
    collection, segments = snapshot.collection, snapshot.segments
    rows = [snapshot.get_live_rows(index) for index in range(len(segments))]
    # Name order is not required, but it makes a listing read consecutive rows, and shortens the fields.
    ranks = np.array(snapshot.list_names(), object).argsort().argsort()
    targets = np.split(ranks, np.cumsum(list(map(len, rows)))[:-1])
    files = interleave_rows([segment.get_bundle(FILES) for segment in segments], rows, targets)
    for column in PACK_KINDS:
        _repack_files(snapshot, files, column)
    keys = write_file_bundles(collection, files)
    if fields := interleave_rows([segment.fields for segment in segments], rows, targets):
        keys[FIELDS] = write_field_bundle(collection, files["id"], fields)
    for group, tag in snapshot.model.tags.items():
        bundles = [segment.get_bundle(group) for segment in segments]
        keys[tag] = write_bundle(collection, interleave_rows(bundles, rows, targets))
        for bundle in bundles:
            bundle.release_pages()
    return Segment(row_count=len(ranks), bundles=keys), targets


def _repack_files(snapshot: Snapshot, files: dict[str, Any], column: str) -> None:
    """Move the live files out of every pack that also holds a deleted image, so that it can be deleted."""
    extents = files[column]
    for segment, live in zip(snapshot.segments, snapshot.live_masks, strict=True):
        for pack in () if live is None else np.unique(segment.get_column(column)["pack"][~live]):
            if pack and len(rows := np.flatnonzero(extents["pack"] == pack)):
                contents = list(read_files(snapshot.collection, parse_extent_column(extents[rows])))
                names = take_text(files["name"], rows)
                moved = write_pack(snapshot.collection, contents, names, PACK_KINDS[column])
                extents[rows] = build_extent_column(moved)
