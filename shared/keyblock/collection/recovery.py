"""Replacing a damaged or missing manifest by the latest readable copy in the history, plus salvaged changes."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import batched

import numpy as np

from keyblock.collection import handle, history
from keyblock.collection.handle import CollectionHandle, ManifestVersion
from keyblock.collection.image_records import ImageRecord, read_image_records, write_image_bundles
from keyblock.collection.integrity import iter_readable_segments
from keyblock.collection.manifest import GarbageCollection, Manifest
from keyblock.collection.problems import Problem
from keyblock.collection.records import IMAGE_ID_INDEX_BITS
from keyblock.collection.salvage import ObjectInventory
from keyblock.collection.segment_record import Segment
from keyblock.collection.segments import MAX_SEGMENT_ROW_COUNT, write_live_mask
from keyblock.errors import Damaged
from keyblock.storage.checksums import strip_checksum
from keyblock.storage.store import Store

_LATEST_REVISION_REASON = "the manifest was damaged or missing, so it is recovered from its history"
_EARLIER_REVISION_REASON = (
    "the manifest and its latest copy were damaged, so revision {revision} is recovered, and {image_count:,} later "
    "images are salvaged; fields, settings and jobs that changed after it are lost"
)
_SALVAGE_REASON = (
    "the manifest and its history were lost, so {image_count:,} images are salvaged from the stored objects; the "
    "model settings, encoder, calibrations and jobs are lost: run `keyblock train` and `keyblock encoder add` "
    "with your options, and repeat unfinished imports"
)
_UNLISTED_WARNING = (
    "; {count:,} images had no intact record: check their fields, and whether you had removed them"
)


def recover_manifest(store: Store, name: str) -> list[Problem]:
    """Publish a manifest for `name` if the stored one is unreadable, and return the report of that repair."""
    for _ in handle.attempt_commits(name):
        stored = store.get_versioned(handle.MANIFEST_PREFIX + name)
        with suppress(Damaged):
            with suppress(handle.OutdatedFormat):
                handle.read_manifest(store, name)
            break
        manifest, problem = _rebuild_manifest(store, name)
        if handle.swap_manifest(store, manifest, stored.version if stored else None):
            return [problem]
    return []


def _rebuild_manifest(store: Store, name: str) -> tuple[Manifest, Problem]:
    manifest, written_at, is_latest = _read_base_manifest(store, name)
    image_count, unlisted_count = 0, 0
    if not manifest.is_deleted:
        collection = CollectionHandle.from_manifest(store, manifest)
        inventory = ObjectInventory(collection)
        # Objects that are newer than the copy belong to commits that the history lacks.
        live_records = _apply_removals(collection, manifest, inventory, written_at)
        candidates = (
            replace(record, fields=inventory.fields.get(record.id, {}))
            for record, modified in inventory.records
            if modified >= written_at and not inventory.is_removed(record)
        )
        image_count = _add_images(collection, manifest, live_records, candidates)
        ids = [record.id for record, _ in inventory.records] + [id_ for id_, _ in inventory.removal_times]
        manifest.sequence = max(manifest.sequence, max(ids, default=0) >> IMAGE_ID_INDEX_BITS) + 1
        if written_at == -math.inf:
            unlisted = inventory.iter_unlisted_records(manifest.sequence << IMAGE_ID_INDEX_BITS)
            unlisted_count = _add_images(collection, manifest, live_records, unlisted)
            manifest.sequence = max([manifest.sequence, *(r.id >> IMAGE_ID_INDEX_BITS for r in live_records)])
    if is_latest:
        return manifest, Problem(name="manifest", status="indexed", reason=_LATEST_REVISION_REASON)
    template = _SALVAGE_REASON if written_at == -math.inf else _EARLIER_REVISION_REASON
    reason = template.format(revision=manifest.revision, image_count=image_count + unlisted_count)
    reason += _UNLISTED_WARNING.format(count=unlisted_count) if unlisted_count else ""
    return manifest, Problem(name="manifest", status="failed", reason=reason)


def _read_base_manifest(store: Store, name: str) -> tuple[Manifest, float, bool]:
    """Return the latest readable copy, its modification time, and whether no later copy exists.

    Without a copy of the incarnation that has objects, the manifest is empty and the time is -inf.
    """
    listing = list(store.list(f"data/{name}/"))
    staged = {handle.get_incarnation(info) for info in listing if handle.is_staging_marker(info)}
    newest = max(
        listing, key=lambda i: (handle.get_incarnation(i) not in staged, i.modified_at), default=None
    )
    incarnation = handle.get_incarnation(newest) if newest else None
    for index, info in enumerate(history.list_history(store, name)):
        with suppress(Damaged):
            manifest = ManifestVersion(strip_checksum(store.get(info.key), info.key), "").manifest
            if index == 0 or manifest.incarnation == incarnation:
                return manifest, info.modified_at, index == 0
    manifest = Manifest(name=name, is_deleted=not listing, last_gc=GarbageCollection(started_at=time.time()))
    manifest.incarnation = incarnation or manifest.incarnation
    return manifest, -math.inf, False


def _apply_removals(
    collection: CollectionHandle, manifest: Manifest, inventory: ObjectInventory, since: float
) -> list[ImageRecord]:
    """Delete the rows that masks written at or after `since` remove, and return the remaining live records."""
    live_records = []
    for segment, files, rows in iter_readable_segments(collection, manifest.segments):
        records, live = read_image_records(files), np.zeros(segment.row_count, np.bool_)
        for row in rows.tolist():
            live[row] = (
                inventory.removal_times.get((records[row].id, records[row].original), -math.inf) < since
            )
        if removed_count := len(rows) - int(live.sum()):
            manifest.change_count += removed_count
            write_live_mask(collection, segment, live)
        live_records += [records[row] for row in np.flatnonzero(live)]
    manifest.segments = [segment for segment in manifest.segments if segment.live_count]
    return live_records


def _add_images(
    collection: CollectionHandle,
    manifest: Manifest,
    live: list[ImageRecord],
    candidates: Iterable[ImageRecord],
) -> int:
    """Add the `candidates` whose name and id are free to `live` and `manifest`. Maintenance extracts features."""
    taken: set[int | str] = {key for record in live for key in (record.id, record.name)}
    start = len(live)
    for record in candidates:
        if taken.isdisjoint((record.id, record.name)):
            taken.update((record.id, record.name))
            live.append(record)
    for records in batched(live[start:], MAX_SEGMENT_ROW_COUNT, strict=False):
        bundles = write_image_bundles(collection, records)
        manifest.segments.append(Segment(row_count=len(records), bundles=bundles))
    manifest.change_count += len(live) - start
    return len(live) - start
