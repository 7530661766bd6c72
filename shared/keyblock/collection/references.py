"""Finding the objects that a manifest references."""

import numpy as np

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import CollectionState
from keyblock.collection.packs import EXTENT_COLUMNS
from keyblock.collection.segment_record import FILES
from keyblock.collection.snapshot import open_bundle


class ReferenceFinder:
    """Lists referenced keys. It caches the pack keys of each segment, which several versions may share."""

    def __init__(self, collection: CollectionHandle) -> None:
        self._collection = collection
        self._pack_keys: dict[str, set[str]] = {}

    def list_state_keys(self, state: CollectionState) -> set[str]:
        keys = set(state.model.list_object_keys())
        for segment in state.segments:
            keys.update(segment.bundles.values(), self.list_pack_keys(segment.bundles[FILES]))
            keys.update(segment.list_mask_keys())
        return keys

    def list_pack_keys(self, files_key: str) -> set[str]:
        if files_key not in self._pack_keys:
            files = open_bundle(self._collection, files_key)
            packs = np.unique(np.concatenate([files[column]["pack"] for column in EXTENT_COLUMNS]))
            self._pack_keys[files_key] = {pack.decode() for pack in packs.tolist() if pack}
        return self._pack_keys[files_key]
