"""The collections of one store, with caches of what this process has loaded from them."""

import resource
import threading
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from cachetools import LRUCache

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle, ManifestVersion, OutdatedFormat
from keyblock.collection.manifest import CollectionState
from keyblock.collection.migration.runner import MigrationRunner
from keyblock.collection.model import LoadedModel
from keyblock.collection.model_record import Model
from keyblock.collection.segment_record import FILES, Segment
from keyblock.collection.snapshot import SegmentView, Snapshot, get_or_create, open_bundle
from keyblock.errors import Conflict, Damaged, NotFound
from keyblock.settings import Settings
from keyblock.storage.store import Store

if TYPE_CHECKING:
    from keyblock.descriptors.encoders.encoder import Encoder

_OPEN_FILE_LIMIT = 16_384


class Catalog:
    """A thread-safe cache. Cached objects are immutable in the store, so no entry can become stale."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self.migrations = MigrationRunner(store)
        self._lock = threading.Lock()
        self._manifests: LRUCache[str, ManifestVersion] = LRUCache(64)
        self._snapshots: LRUCache[Hashable, Snapshot] = LRUCache(8)
        self._models: LRUCache[tuple[str, str], LoadedModel] = LRUCache(8)
        self._encoders: LRUCache[tuple[str, str], Encoder] = LRUCache(2)
        self._views: WeakValueDictionary[Hashable, SegmentView] = WeakValueDictionary()
        self._masks: WeakValueDictionary[str, Array] = WeakValueDictionary()
        self._handles: LRUCache[str, CollectionHandle] = LRUCache(64)
        """By prefix, a handle through which `release_obsolete` detects garbage collections."""
        _raise_open_file_limit()

    def open_collection(self, name: str) -> CollectionHandle:
        """Read the latest manifest of `name`, which is migrated first if it has an earlier format."""
        with self._lock:
            cached = self._manifests.get(name)
        try:
            collection = CollectionHandle.open(self.store, name, cached)
        except OutdatedFormat:
            self.migrations.wait_for_migration(name)
            collection = CollectionHandle.open(self.store, name)
        with self._lock:
            self._manifests[name] = collection.manifest_version
        return collection

    def create_collection(self, name: str) -> CollectionHandle:
        """Open the collection `name`, and create it first if it does not exist."""
        with suppress(NotFound):
            return self.open_collection(name)
        return CollectionHandle.create(self.store, name)

    def get_snapshot(self, collection: CollectionHandle) -> Snapshot:
        """Return the version that the handle last read."""
        with self._lock:
            snapshot = self._snapshots.get(collection.name)
        if snapshot is None or snapshot.state is not collection.manifest:
            snapshot = self.build_snapshot(collection, collection.manifest)
            with self._lock:
                self._snapshots[collection.name] = snapshot
        return snapshot

    def get_current_snapshot(self, name: str) -> Snapshot:
        return self.get_snapshot(self.open_collection(name))

    def evict_collection(self, collection: CollectionHandle) -> None:
        """Unmap the files of a deleted incarnation, so that their memory and disk space are freed."""
        with self._lock:
            self._manifests.pop(collection.name, None)
            self._handles.pop(collection.prefix, None)
            for cache in (self._models, self._encoders):
                for key in [key for key in cache if key[0] == collection.prefix]:
                    del cache[key]
        self._evict_snapshots(collection, current_keys=set())

    def release_obsolete(self) -> None:
        """Unmap what any process has deleted: whole collections, and garbage-collected segments."""
        with self._lock:
            handles = list(self._handles.values())
        for collection in handles:
            generation = collection.manifest.last_gc.generation
            try:
                manifest = collection.refresh()
            except NotFound, Damaged, Conflict:
                self.evict_collection(collection)
                continue
            if manifest.last_gc.generation != generation:
                self._evict_snapshots(collection, {segment.bundles[FILES] for segment in manifest.segments})

    def _evict_snapshots(self, collection: CollectionHandle, current_keys: set[str]) -> None:
        """Evict the snapshots of `collection` that map a `FILES` bundle other than `current_keys`."""
        with self._lock:
            for key, snapshot in list(self._snapshots.items()):
                mapped_keys = {segment.bundles[FILES] for segment in snapshot.state.segments}
                is_current = mapped_keys and mapped_keys <= current_keys
                if snapshot.collection.prefix == collection.prefix and not is_current:
                    del self._snapshots[key]

    def get_pinned_snapshot(self, collection: CollectionHandle, pin: str) -> Snapshot:
        def build_pinned() -> Snapshot:
            return self.build_snapshot(collection, read_pin(collection, pin))

        return get_or_create(self._lock, self._snapshots, (collection.prefix, pin), build_pinned)

    def build_snapshot(
        self, collection: CollectionHandle, state: CollectionState, record: Model | None = None
    ) -> Snapshot:
        """Open the segments of `state` under its own model, or under `record`, such as the draft."""
        model = self.load_model(collection, record or state.model)
        segments = [self._get_segment_view(collection, segment, model) for segment in state.segments]
        live_masks = [self._get_live_mask(collection, segment) for segment in state.segments]
        return Snapshot(collection, state, model, segments, live_masks)

    def load_model(self, collection: CollectionHandle, record: Model) -> LoadedModel:
        prefix, version = collection.prefix, collection.manifest_version
        get_or_create(self._lock, self._handles, prefix, lambda: CollectionHandle(self.store, version))
        encoder_cache = partial(get_or_create, self._lock, self._encoders)
        load = partial(LoadedModel, self.store, prefix, record.model_copy(), encoder_cache)
        return get_or_create(self._lock, self._models, (prefix, record.model_dump_json()), load)

    def _get_segment_view(
        self, collection: CollectionHandle, segment: Segment, model: LoadedModel
    ) -> SegmentView:
        key = (collection.prefix, *segment.bundles.values(), *model.tags.values())
        return self._views.get(key) or self._views.setdefault(key, SegmentView(collection, segment, model))

    def _get_live_mask(self, collection: CollectionHandle, segment: Segment) -> Array | None:
        if (key := segment.mask_key) is None:
            return None
        if (live := self._masks.get(key)) is None:
            live = self._masks[key] = open_bundle(collection, key)["live"].copy()
        return live


def write_pin(collection: CollectionHandle) -> str:
    """Store the version that the handle last read as the input of a job, and return its key."""
    state = collection.manifest.model_dump_json(include=set(CollectionState.model_fields))
    return collection.put_checksummed(state.encode())


def read_pin(collection: CollectionHandle, pin: str) -> CollectionState:
    return CollectionState.model_validate_json(collection.get_checksummed(pin))


def _raise_open_file_limit() -> None:
    """Each mapped bundle holds a file descriptor. A million images need hundreds, and macOS allows 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILE_LIMIT)
    if soft != resource.RLIM_INFINITY and soft < limit:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
