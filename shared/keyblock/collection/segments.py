"""Writing the bundles of segments, and deleting rows from them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import Manifest
from keyblock.collection.segment_record import FILES, Segment
from keyblock.collection.snapshot import RowAddress, Snapshot, open_bundle
from keyblock.descriptors.registry import get_layout
from keyblock.storage.bundle import encode_bundle
from keyblock.storage.columns import RaggedArray

MAX_SEGMENT_ROW_COUNT = 16_384


def write_bundle(collection: CollectionHandle, columns: Mapping[str, Any]) -> str:
    return collection.put(encode_bundle(columns))


def interleave_rows(
    bundles: Sequence[Mapping[str, Any]], rows: Sequence[Array], targets: Sequence[Array]
) -> dict[str, Any]:
    """Join bundles, copying `rows[i]` of bundle i to `targets[i]`. An absent Arrow column is null."""
    row_count = sum(map(len, rows))
    joined: dict[str, Any] = {}
    for name in dict.fromkeys(name for bundle in bundles for name in bundle):
        sources = [(b[name], r, t) for b, r, t in zip(bundles, rows, targets, strict=True) if name in b]
        first = sources[0][0]
        if isinstance(first, np.ndarray):
            dtype = max((column.dtype for column, _, _ in sources), key=lambda dtype: dtype.itemsize)
            is_bin_major = get_layout(name) == "bin-major"
            joined[name] = np.zeros((row_count, *first.shape[1:]), dtype, "F" if is_bin_major else "C")
            for column, source_rows, target_rows in sources:
                joined[name][target_rows] = column[source_rows]
            continue
        is_ragged = isinstance(first, RaggedArray)
        cells: list[Any] = [None] * row_count
        for column, source_rows, target_rows in sources:
            values = column if is_ragged else column.to_pylist()
            for source, target in zip(source_rows.tolist(), target_rows.tolist(), strict=True):
                cells[target] = values[source]
        joined[name] = RaggedArray.from_rows(cells) if is_ragged else pa.array(cells, first.type)
    return joined


def write_live_mask(collection: CollectionHandle, segment: Segment, live: Array) -> None:
    """The mask also identifies the deleted images, so that a salvage without a manifest does not restore them."""
    segment.deleted_count = segment.row_count - int(live.sum())
    if not segment.deleted_count:
        segment.mask_key = segment.spare_mask_key = segment.first_deleted_at = None
        return
    files = open_bundle(collection, segment.bundles[FILES])
    mask = {"live": live, "deleted_id": files["id"][~live], "deleted_original": files["original"][~live]}
    segment.mask_key, segment.spare_mask_key = write_bundle(collection, mask), write_bundle(collection, mask)
    if segment.first_deleted_at is None:
        segment.first_deleted_at = time.time()


def delete_rows(
    collection: CollectionHandle, manifest: Manifest, snapshot: Snapshot, addresses: Iterable[RowAddress]
) -> None:
    """Mask rows in `manifest`, whose segments must be those of `snapshot`. A later purge frees their bytes."""
    rows_by_segment: defaultdict[int, set[int]] = defaultdict(set)
    for index, row in addresses:
        rows_by_segment[index].add(row)
    for index, rows in rows_by_segment.items():
        live = snapshot.build_live_mask(index)
        live[list(rows)] = False
        write_live_mask(collection, manifest.segments[index], live)
        manifest.change_count += len(rows)
    manifest.segments = [segment for segment in manifest.segments if segment.live_count]
