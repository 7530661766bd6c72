"""Writing a whole collection under a new incarnation, which one manifest write then publishes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keyblock.collection.handle import (
    STAGING_MARKER,
    CollectionHandle,
    ManifestVersion,
    attempt_commits,
    delete_former_data,
    read_manifest,
    swap_manifest,
    write_tombstone,
)
from keyblock.collection.manifest import Manifest
from keyblock.errors import Conflict, Damaged, Invalid, KeyblockError
from keyblock.storage.store import ObjectNotFound, Store, StoreRefused


@contextmanager
def stage_collection(store: Store, manifest: Manifest) -> Iterator[CollectionHandle]:
    """Fill a new, unpublished incarnation. If the block succeeds, it replaces a missing or empty collection."""
    name = manifest.name
    collection = CollectionHandle.from_manifest(store, manifest)
    marker = collection.prefix + STAGING_MARKER
    if _read_replaceable_manifest(store, name) is None:
        # The scheduler visits only names that have a manifest.
        write_tombstone(store, name, None)
    with suppress(StoreRefused):  # Credentials that may not delete can still restore a backup.
        delete_former_data(store, name)
    try:
        store.put(marker, b"")
        try:
            yield collection
        except Invalid, Damaged:
            _check_not_aborted(store, marker, name)  # An abort deletes objects, which looks like damage.
            raise
        for _ in attempt_commits(name):
            replaced = _read_replaceable_manifest(store, name)
            _check_not_aborted(store, marker, name)
            if swap_manifest(store, manifest, replaced):
                break
    finally:
        with suppress(KeyblockError):
            store.delete([marker])
            delete_former_data(store, name)


def _check_not_aborted(store: Store, marker: str, name: str) -> None:
    try:
        store.get(marker)
    except ObjectNotFound:
        cause = f"'{name}' was deleted during the import, or the import paused for an hour; import it again"
        raise Conflict(cause, "import_aborted") from None


def _read_replaceable_manifest(store: Store, name: str) -> ManifestVersion | None:
    current = read_manifest(store, name)
    if current and (current.manifest.segments or current.manifest.list_open_jobs()):
        raise Conflict(
            f"'{name}' has images or open jobs; choose another name, or delete it first", "collection_exists"
        )
    return current
