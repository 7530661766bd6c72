"""Repairing the damage that a check has found. Damaged descriptors are only dropped: maintenance rebuilds them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import read_image_records, write_file_bundles
from keyblock.collection.integrity import (
    MASK,
    SPARE_MASK,
    iter_readable_segments,
    open_intact_files,
    read_intact_mask,
)
from keyblock.collection.manifest import Manifest
from keyblock.collection.packs import Extent, build_extent_column, parse_extent_column, read_files, write_pack
from keyblock.collection.salvage import ObjectInventory
from keyblock.collection.segment_record import FILES, SPARE_FILES, Segment
from keyblock.collection.segments import delete_rows, write_live_mask
from keyblock.errors import Damaged
from keyblock.imaging import thumbnails
from keyblock.imaging.decode import decode_image
from keyblock.storage.bundle import Bundle
from keyblock.storage.columns import take_text


def repair_segment(
    collection: CollectionHandle, manifest: Manifest, checked: Segment, tags: Sequence[str]
) -> None:
    """Repair the bundles `tags`, which were damaged in `checked`, an earlier version of a segment."""
    segment = manifest.get_segment(checked.id)
    if segment is None:
        return
    files = open_intact_files(collection, segment)
    if files is None:
        manifest.change_count += segment.live_count
        manifest.segments.remove(segment)
        return
    damaged_keys = {checked.bundles.get(tag) for tag in tags}
    segment.bundles = {tag: key for tag, key in segment.bundles.items() if key not in damaged_keys}
    if not {FILES, SPARE_FILES} <= segment.bundles.keys():
        segment.bundles |= write_file_bundles(collection, files)
    if {MASK, SPARE_MASK}.intersection(tags) and segment.mask_key == checked.mask_key:
        live = read_intact_mask(collection, segment)
        live = _infer_live_mask(collection, manifest, segment, files) if live is None else live
        manifest.change_count += abs(int(live.sum()) - segment.live_count)
        write_live_mask(collection, segment, live)
        manifest.segments = [other for other in manifest.segments if other.live_count]


def _infer_live_mask(
    collection: CollectionHandle, manifest: Manifest, segment: Segment, files: Bundle[Any]
) -> Array:
    """Without a mask, a row is known to be deleted if an earlier mask removes it, or a live image has its name."""
    live_names: set[str] = set()
    for other, other_files, rows in iter_readable_segments(collection, manifest.segments):
        # The rows of a segment that has also lost its masks are not known to be live.
        if other is not segment and len(rows) == other.live_count:
            live_names.update(take_text(other_files["name"], rows))
    inventory, records = ObjectInventory(collection), read_image_records(files)
    return np.array([not (record.name in live_names or inventory.is_removed(record)) for record in records])


def drop_images(
    catalog: Catalog, collection: CollectionHandle, manifest: Manifest, lost: Mapping[str, bytes]
) -> None:
    """Remove the `lost` images, given by name and SHA-256, unless they have since been replaced."""
    snapshot = catalog.get_snapshot(collection)
    found = zip(snapshot.find_addresses(list(lost)), lost.values(), strict=True)
    addresses = [
        address for address, digest in found if address and snapshot.get_sha256(address) == digest.hex()
    ]
    delete_rows(collection, manifest, snapshot, addresses)


def regenerate_previews(
    collection: CollectionHandle, files: Bundle[Any], damaged_rows: Array
) -> dict[Extent, Extent]:
    """Render all previews that share a pack with `damaged_rows` again, and map their old extents to the new."""
    replacements: dict[Extent, Extent] = {}
    for pack in np.unique(files["preview"]["pack"][damaged_rows]):
        rows = np.flatnonzero(files["preview"]["pack"] == pack)
        previews = [_render_preview(collection, e) for e in parse_extent_column(files["original"][rows])]
        extents = write_pack(collection, previews, take_text(files["name"], rows), "previews")
        replacements |= zip(parse_extent_column(files["preview"][rows]), extents, strict=True)
    return replacements


def _render_preview(collection: CollectionHandle, original: Extent) -> bytes:
    with suppress(Damaged):
        return thumbnails.encode_thumbnail(decode_image(next(read_files(collection, [original]))).pixels)
    return b""


def replace_previews(
    collection: CollectionHandle, manifest: Manifest, replacements: Mapping[Extent, Extent]
) -> None:
    for segment, files, _ in iter_readable_segments(collection, manifest.segments if replacements else []):
        previews = parse_extent_column(files["preview"])
        if not replacements.keys().isdisjoint(previews):
            column = build_extent_column([replacements.get(preview, preview) for preview in previews])
            segment.bundles |= write_file_bundles(collection, {**files, "preview": column})
