"""Restoring a collection from an archive. It is verified in the store, and published only if it is intact."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from pydantic import ValidationError

from keyblock.collection import integrity
from keyblock.collection.backup import archive
from keyblock.collection.backup.staging import stage_collection
from keyblock.collection.handle import STAGING_MARKER, CollectionHandle, ManifestVersion, OutdatedFormat
from keyblock.collection.manifest import GarbageCollection, Manifest
from keyblock.collection.migration.format_1 import ManifestV1
from keyblock.collection.packs import EXTENT_COLUMNS
from keyblock.collection.records import generate_id
from keyblock.collection.references import ReferenceFinder
from keyblock.errors import Damaged
from keyblock.imaging.formats import BACKUP_MANIFEST
from keyblock.storage.checksums import strip_checksum
from keyblock.storage.columns import take_text
from keyblock.storage.directory import translate_disk_errors
from keyblock.storage.store import Store

_MAX_IN_MEMORY_BYTES = 64 << 20


def restore_collection(store: Store, name: str, stream: IO[bytes]) -> None:
    members = archive.read_members(stream)
    with archive.translate_read_errors():
        exported = _read_manifest(next(members)[1])
    manifest = exported if isinstance(exported, Manifest) else Manifest(name=name)
    manifest.name, manifest.incarnation, manifest.revision = name, generate_id(), 0
    manifest.last_gc = GarbageCollection(started_at=time.time())
    with stage_collection(store, manifest) as collection:
        with archive.translate_read_errors():
            for key, content in members:
                _put_member(store, collection.prefix + key, content)
        if isinstance(exported, ManifestV1):
            _convert_members(collection, exported, manifest)
        if fault := _find_fault(collection, manifest):
            raise archive.build_archive_error(f"the archive is damaged: {fault}")


def _read_manifest(content: IO[bytes]) -> Manifest | ManifestV1:
    manifest: Manifest | ManifestV1
    try:
        text = strip_checksum(content.read(_MAX_IN_MEMORY_BYTES), BACKUP_MANIFEST)
        try:
            manifest = ManifestVersion(text, "").manifest
            is_export = not (manifest.is_deleted or manifest.draft or manifest.maintenance_job_id)
        except OutdatedFormat:
            manifest = ManifestV1.model_validate_json(text)
            is_export = not manifest.deleted
    except Damaged, ValidationError:
        raise archive.build_archive_error("the archive's manifest is damaged") from None
    if manifest.jobs or not is_export:
        raise archive.build_archive_error("the archive's manifest is not that of an export")
    return manifest


def _convert_members(collection: CollectionHandle, exported: ManifestV1, manifest: Manifest) -> None:
    from keyblock.collection.migration.upgrade import convert_collection, delete_converted_objects

    try:
        convert_collection(collection, exported, manifest)
    except (ValueError, LookupError, TypeError) as error:  # Valid checksums do not imply valid content.
        raise archive.build_archive_error(f"the archive is damaged: {error!r:.200}") from error
    delete_converted_objects(collection, exported, manifest)


def _put_member(store: Store, key: str, content: IO[bytes]) -> None:
    first_block = content.read(_MAX_IN_MEMORY_BYTES)
    if len(first_block) < _MAX_IN_MEMORY_BYTES:
        return store.put(key, first_block)
    with translate_disk_errors(Path(tempfile.gettempdir())), tempfile.NamedTemporaryFile() as copy:
        copy.write(first_block)
        copy.writelines(_read_blocks(content))
        copy.flush()
        return store.put(key, Path(copy.name))


def _read_blocks(content: IO[bytes]) -> Iterator[bytes]:
    """A damaged gzip stream raises OSError, which must not be reported as a failure of the disk."""
    with archive.translate_read_errors():
        yield from iter(lambda: content.read(_MAX_IN_MEMORY_BYTES), b"")


def _find_fault(collection: CollectionHandle, manifest: Manifest) -> str | None:
    """Describe the first fault of the staged objects. A key is read only after it is known to be a member's."""
    keys = {info.key for info in collection.list_objects()} - {STAGING_MARKER}
    bundle_keys = {key for segment in manifest.segments for key in segment.bundles.values()}
    has_masks = any(segment.list_mask_keys() or segment.deleted_count for segment in manifest.segments)
    if has_masks or not {*bundle_keys, *manifest.model.list_object_keys()} <= keys:
        return "it lacks objects that its manifest references"
    if parts := integrity.find_damaged_artifacts(collection, manifest.model):
        return f"the model's {parts[0]} fails its checksum"
    for segment in manifest.segments:
        if tags := integrity.find_damaged_tags(collection, segment, manifest.model):
            return f"the object {segment.bundles.get(tags[0], tags[0])} fails its checksum"
    if ReferenceFinder(collection).list_state_keys(manifest) != keys:
        return "its members are not those that its manifest references"
    for _, files, _ in integrity.iter_readable_segments(collection, manifest.segments):
        for column in EXTENT_COLUMNS:
            if rows := integrity.find_damaged_rows(collection, files[column]):
                return f"the {column} of {take_text(files['name'], np.array(rows))[0]} fails its checksum"
    names = integrity.find_misindexed_names(collection, manifest)
    return f"the name {names[0]} is duplicated or missing from the name index" if names else None
