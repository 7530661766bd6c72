"""Migrating a collection in place.

New objects are written beside the old ones, one compare-and-swap of the manifest publishes them, and only then
are the old bundles deleted. A checkpoint per segment lets a killed migration resume, and lets processes share one.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress

from keyblock.collection.handle import MANIFEST_PREFIX, CollectionHandle, attempt_commits, swap_manifest
from keyblock.collection.manifest import GarbageCollection, Manifest
from keyblock.collection.migration.format_1 import ManifestV1
from keyblock.collection.migration.jobs import convert_jobs
from keyblock.collection.migration.model import build_model_record, convert_calibrations, convert_model
from keyblock.collection.migration.segments import convert_segment
from keyblock.collection.segment_record import Segment
from keyblock.errors import Damaged, KeyblockError, StorageFull
from keyblock.storage.checksums import compute_checksum, prepend_checksum, strip_checksum
from keyblock.storage.store import Store, StoreRefused

_CHECKPOINT_PREFIX = "migration/"


class _ManifestChanged(Exception):
    """Another process has written the manifest that is being migrated."""


def migrate_collection(store: Store, name: str, report_progress: Callable[[str], None]) -> None:
    """Migrate `name` if its manifest has format 1. `report_progress` is called before each segment."""
    for _ in attempt_commits(name):
        stored = store.get_versioned(MANIFEST_PREFIX + name)
        if stored is None or not (text := strip_checksum(stored.data, name)).startswith(b'{"format":1,'):
            return
        try:
            with suppress(_ManifestChanged):
                _migrate_version(store, ManifestV1.model_validate_json(text), stored.version, report_progress)
                return
        except (StorageFull, StoreRefused) as error:
            raise type(error)(f"cannot migrate '{name}' to format 2, so it is unchanged: {error}") from error


def convert_collection(
    collection: CollectionHandle,
    old: ManifestV1,
    manifest: Manifest,
    report_progress: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the objects of `old` in the current format, and set the fields of the new `manifest`."""
    old_tags = build_model_record(old.model).get_tags()
    segments: dict[int, Segment] = {}
    # In a random order, concurrent processes convert different segments and use each other's checkpoints.
    for index in random.sample(range(len(old.segments)), len(old.segments)):
        report_progress(f"{len(segments):,} of {len(old.segments):,} segments are converted")
        # After a garbage collection by the earlier release, a checkpoint's objects may no longer exist.
        identity = repr((index, old.segments[index], old_tags, old.sweep["number"]))
        checkpoint_key = f"{_CHECKPOINT_PREFIX}{compute_checksum(identity.encode()):016x}"
        try:
            segments[index] = Segment.model_validate_json(collection.get_checksummed(checkpoint_key))
        except Damaged:
            segments[index] = convert_segment(
                collection, old.segments[index], index + 1, {*old_tags.values()}
            )
            checkpoint = prepend_checksum(segments[index].model_dump_json().encode())
            collection.store.put(collection.prefix + checkpoint_key, checkpoint)
    manifest.model = convert_model(collection, old)
    new_tags = {old_tags[group]: tag for group, tag in manifest.model.get_tags().items()}
    manifest.segments = [segment for _, segment in sorted(segments.items())]
    for segment in manifest.segments:
        segment.bundles = {new_tags.get(tag, tag): key for tag, key in segment.bundles.items()}
    manifest.change_count, manifest.sequence = old.changes, len(segments)
    convert_calibrations(old, manifest)
    convert_jobs(collection, old, manifest)


def delete_converted_objects(collection: CollectionHandle, old: ManifestV1, manifest: Manifest) -> None:
    """Delete the checkpoints, and the bundles of `old` that `manifest` does not reference."""
    keys = {key for segment in old.segments for key in (*segment.bundles.values(), segment.mask)}
    keys |= {artifact.key for artifact in (old.model.codebook, old.model.counts) if artifact}
    keys |= {info.key for info in collection.list_objects(_CHECKPOINT_PREFIX)}
    keys -= {key for segment in manifest.segments for key in (*segment.bundles.values(), segment.mask_key)}
    keys -= set(manifest.model.list_object_keys())
    collection.store.delete([collection.prefix + key for key in keys if key])


def _migrate_version(
    store: Store, old: ManifestV1, version: str, report_progress: Callable[[str], None]
) -> None:
    def check_version_and_report(message: str) -> None:
        stored = store.get_versioned(MANIFEST_PREFIX + old.name)
        if stored is None or stored.version != version:
            raise _ManifestChanged
        report_progress(message)

    manifest = Manifest(
        name=old.name,
        incarnation=old.incarnation,
        is_deleted=old.deleted,
        revision=old.revision + 1,
        last_gc=GarbageCollection(started_at=time.time()),
    )
    collection = CollectionHandle.from_manifest(store, manifest)
    convert_collection(collection, old, manifest, check_version_and_report)
    if not swap_manifest(store, manifest, version):
        raise _ManifestChanged
    with suppress(KeyblockError):  # Garbage collection deletes whatever remains.
        delete_converted_objects(collection, old, manifest)
