"""Access to one collection in the store: its manifest, and the immutable objects that the manifest references."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from keyblock.collection.history import get_next_revision, prune_history, write_history
from keyblock.collection.manifest import FORMAT, GarbageCollection, Manifest
from keyblock.collection.model_record import Model
from keyblock.collection.records import generate_id
from keyblock.errors import Conflict, Damaged, KeyblockError, NotFound, Overloaded
from keyblock.storage.checksums import prepend_checksum, strip_checksum
from keyblock.storage.store import Content, ObjectInfo, ObjectNotFound, Store
from keyblock.validation import COLLECTION_NAME_PATTERN

MANIFEST_PREFIX = "manifests/"
STAGING_MARKER = "staged"
_MAX_COMMIT_ATTEMPTS = 200
_STAGING_TIMEOUT_SECONDS = 3600


class OutdatedFormat(Conflict):
    """The manifest has an earlier format, so the collection must be migrated before it is opened."""

    code = "outdated_format"


class ManifestVersion:
    """One version of a manifest. `manifest` is shared between readers, which must not modify it."""

    def __init__(self, text: bytes, version: str) -> None:
        self.text = text
        self.version = version
        # The format is the first key, so that it can be read whatever a later release puts after it.
        match = re.match(rb'\{"format":(\d+)', text)
        stored_format = int(match[1]) if match else 0
        if stored_format < 1:
            raise Damaged("the manifest states no format")
        if stored_format > FORMAT:
            raise Conflict(
                f"the collection has format {stored_format}, from a newer Keyblock; upgrade to open it",
                "newer_format",
            )
        if stored_format < FORMAT:
            raise OutdatedFormat(f"the collection has format {stored_format}; open it to migrate it")
        self.manifest = Manifest.model_validate_json(text)


def list_collection_names(store: Store, prefix: str = MANIFEST_PREFIX) -> list[str]:
    """Return the names that have a manifest, or another object below `prefix`. Deleted collections count."""
    names = {info.key.split("/")[1] for info in store.list(prefix)}
    return sorted(name for name in names if re.fullmatch(COLLECTION_NAME_PATTERN, name))


def read_manifest(store: Store, name: str, cached: ManifestVersion | None = None) -> ManifestVersion | None:
    """Read the manifest or tombstone of `name`, or return None if the name is unused.

    `cached` is returned without parsing if it is still current.
    """
    stored = store.get_versioned(MANIFEST_PREFIX + name)
    if stored is None and not any(store.list(f"data/{name}/")):
        return None
    # A manifest is written before its objects, so a second read detects a concurrent creation.
    stored = stored or store.get_versioned(MANIFEST_PREFIX + name)
    if stored and cached and cached.version == stored.version:
        return cached
    if stored:
        with suppress(Damaged):
            return ManifestVersion(strip_checksum(stored.data, name), stored.version)
    raise Damaged(
        f"the manifest of '{name}' is {'damaged' if stored else 'missing'}; "
        f"run `keyblock check {name} --repair` to recover it"
    )


def serialize_manifest(manifest: Manifest) -> bytes:
    body = manifest.model_dump_json(exclude={"format"}).encode()
    return prepend_checksum(b'{"format":%d,' % manifest.format + body[1:])


def swap_manifest(store: Store, manifest: Manifest, previous: ManifestVersion | str | None) -> bool:
    """Write `manifest` as the next revision, with its history copy, if the stored one is still `previous`.

    `previous` is only a version token for a manifest that cannot be parsed, and None for an absent one.
    """
    name = manifest.name
    if isinstance(previous, ManifestVersion):
        manifest.revision, previous = previous.manifest.revision + 1, previous.version
    else:
        manifest.revision = max(manifest.revision, get_next_revision(store, name))
    data = serialize_manifest(manifest)
    is_written = store.compare_and_swap(MANIFEST_PREFIX + name, data, previous)
    if is_written:
        write_history(store, name, manifest.revision, data)
    return is_written


def write_tombstone(store: Store, name: str, version: str | None) -> bool:
    """Replace the manifest at `version` by a tombstone, unless another writer has already replaced it."""
    return swap_manifest(store, Manifest(name=name, is_deleted=True), version)


def attempt_commits(name: str) -> Iterator[None]:
    """Yield once for each attempt at a compare-and-swap, with backoff, and raise when none is left."""
    for attempt in range(_MAX_COMMIT_ATTEMPTS):
        yield
        time.sleep(random.uniform(0, min(0.05, 0.001 * attempt)))
    raise Overloaded(f"too many writers are changing '{name}' at once; try again")


def _build_not_found_error(name: str) -> NotFound:
    return NotFound(
        f"there is no collection named '{name}'; `keyblock list` shows them", "collection_not_found"
    )


class CollectionHandle:
    """A handle on one collection, for one request or one step. Keys are relative to `prefix`."""

    def __init__(self, store: Store, manifest_version: ManifestVersion) -> None:
        self.store = store
        self.manifest_version = manifest_version
        self.name = manifest_version.manifest.name
        self.prefix = f"data/{self.name}/{manifest_version.manifest.incarnation}/"
        self._uncommitted_generation: int | None = None
        """The garbage collection generation in which the oldest uncommitted object was written."""
        self._has_written_objects = False

    @classmethod
    def open(cls, store: Store, name: str, cached: ManifestVersion | None = None) -> Self:
        current = read_manifest(store, name, cached)
        if current is None or current.manifest.is_deleted:
            raise _build_not_found_error(name)
        return cls(store, current)

    @classmethod
    def create(cls, store: Store, name: str) -> Self:
        """Open the collection `name`, and create it first if it does not exist."""
        attempts = attempt_commits(name)
        while (current := read_manifest(store, name)) is None or current.manifest.is_deleted:
            next(attempts)
            manifest = Manifest(name=name, last_gc=GarbageCollection(started_at=time.time()))
            swap_manifest(store, manifest, current)
        return cls(store, current)

    @classmethod
    def from_manifest(cls, store: Store, manifest: Manifest) -> Self:
        """Return a handle on the objects of a manifest that is not published. It cannot commit."""
        return cls(store, ManifestVersion(strip_checksum(serialize_manifest(manifest), manifest.name), ""))

    @property
    def manifest(self) -> Manifest:
        """The manifest as last read, which the caller must not modify."""
        return self.manifest_version.manifest

    def refresh(self) -> Manifest:
        current = read_manifest(self.store, self.name, self.manifest_version)
        if (
            not current
            or current.manifest.is_deleted
            or current.manifest.incarnation != self.manifest.incarnation
        ):
            if self._has_written_objects:  # They may have been written after the deletion listed the objects.
                self._has_written_objects = False
                with suppress(KeyblockError):
                    delete_former_data(self.store, self.name)
            raise _build_not_found_error(self.name)
        self.manifest_version = current
        return current.manifest

    def commit[T](self, change: Callable[[Manifest], T]) -> T:
        """Apply `change` to a private copy of the latest manifest, and write that by compare-and-swap.

        `change` runs again after each lost race. If it changes nothing, nothing is written.
        """
        attempts = attempt_commits(self.name)
        while True:
            next(attempts)
            previous = self.refresh()
            generation = previous.last_gc.generation
            # One garbage collection marks an unreferenced object, and the next deletes it.
            if self._uncommitted_generation is not None and generation > self._uncommitted_generation + 1:
                raise Overloaded("garbage collection may have deleted the objects of this write; try again")
            manifest = Manifest.model_validate_json(self.manifest_version.text)
            try:
                result = change(manifest)
            except ObjectNotFound:
                if self.refresh().last_gc.generation == generation:
                    raise
                continue  # Garbage collection has deleted an object of the version that `change` was reading.
            is_changed = manifest != previous
            if not is_changed or swap_manifest(self.store, manifest, self.manifest_version):
                self._uncommitted_generation = None
                if is_changed and not manifest.is_deleted:
                    self.refresh()
                return result

    def put(self, content: Content) -> str:
        """Store an object under a new key. It is garbage unless a commit through this handle references it."""
        if self._uncommitted_generation is None:
            self._uncommitted_generation = self.manifest.last_gc.generation
        key = generate_id()
        self._has_written_objects = True
        self.store.put(self.prefix + key, content)
        return key

    def put_checksummed(self, data: bytes) -> str:
        return self.put(prepend_checksum(data))

    def get_checksummed(self, key: str) -> bytes:
        return strip_checksum(self.store.get(self.prefix + key), self.prefix + key)

    def put_job_object(self, job_id: str, name: str, data: bytes) -> None:
        """Store an object that is kept for as long as its job's record."""
        self._has_written_objects = True
        self.store.put(f"{self.prefix}jobs/{job_id}/{name}", prepend_checksum(data))

    def get_job_object(self, job_id: str, name: str) -> bytes:
        return self.get_checksummed(f"jobs/{job_id}/{name}")

    def list_objects(self, key_prefix: str = "") -> Iterator[ObjectInfo]:
        for info in self.store.list(self.prefix + key_prefix):
            yield ObjectInfo(info.key.removeprefix(self.prefix), info.modified_at)

    def delete(self) -> None:
        """Delete the collection. A tombstone remains, since a conditional write cannot detect a deleted key."""

        def mark_deleted(manifest: Manifest) -> None:
            manifest.is_deleted, manifest.model, manifest.draft = True, Model(), None
            manifest.segments, manifest.jobs, manifest.calibrations = [], [], {}

        _delete_staging_markers(self.store, self.name)
        self.commit(mark_deleted)
        delete_former_data(self.store, self.name)


def delete_unopened(store: Store, name: str) -> None:
    """Delete a collection without parsing its manifest, which may be damaged, missing or of an earlier format."""
    _delete_staging_markers(store, name)
    for _ in attempt_commits(name):
        stored = store.get_versioned(MANIFEST_PREFIX + name)
        if write_tombstone(store, name, stored.version if stored else None):
            break
    delete_former_data(store, name)


def delete_remnants(store: Store, name: str) -> bool:
    """Delete the objects under a name that has no collection, such as those of an interrupted import.

    Returns whether there were any.
    """
    current = read_manifest(store, name)
    if current is None or not current.manifest.is_deleted:
        return False
    has_objects = any(store.list(f"data/{name}/"))
    _delete_staging_markers(store, name)
    write_tombstone(store, name, current.version)
    delete_former_data(store, name)
    return has_objects


def delete_former_data(store: Store, name: str) -> None:
    """Delete the objects of every incarnation but the live one and those being staged, and all old versions."""
    listing = list(store.list(f"data/{name}/"))
    # Read after listing: an incarnation has a manifest, or is marked as staged, before it has other objects.
    current = read_manifest(store, name)
    recent = {get_incarnation(i) for i in listing if time.time() - i.modified_at < _STAGING_TIMEOUT_SECONDS}
    kept = recent & {get_incarnation(info) for info in listing if is_staging_marker(info)}
    if current and not current.manifest.is_deleted:
        kept.add(current.manifest.incarnation)
    else:
        prune_history(store, name)
    store.delete([info.key for info in listing if get_incarnation(info) not in kept])
    for prefix in (f"data/{name}/", MANIFEST_PREFIX + name):
        store.delete_old_versions(prefix)


def get_incarnation(info: ObjectInfo) -> str:
    return info.key.split("/")[2]


def is_staging_marker(info: ObjectInfo) -> bool:
    # The marker also counts while it is being written, under a longer name.
    return info.key.split("/")[3].startswith(STAGING_MARKER)


def _delete_staging_markers(store: Store, name: str) -> None:
    """Abort the imports into `name`. The caller must then write the manifest, before it deletes their objects.

    An import reads the manifest, checks its marker, and swaps. So one that has seen its marker either
    is published before that write, or loses its swap and then misses the marker.
    """
    store.delete([info.key for info in store.list(f"data/{name}/") if is_staging_marker(info)])
