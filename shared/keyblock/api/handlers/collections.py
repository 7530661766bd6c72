"""Creating, listing, describing and deleting collections."""

from collections.abc import Iterable

from keyblock.api.schemas.collections import CollectionInfo, CollectionList
from keyblock.api.schemas.images import RemovalResult
from keyblock.api.service import Service
from keyblock.collection.handle import (
    CollectionHandle,
    delete_remnants,
    delete_unopened,
    list_collection_names,
)
from keyblock.collection.history import HISTORY_PREFIX
from keyblock.errors import Conflict, Damaged, NotFound, StorageFull
from keyblock.search.methods import AUTO, list_available_methods
from keyblock.validation import CollectionRequest, Request


def open_collections(
    service: Service, further_names: Iterable[str] = ()
) -> tuple[list[CollectionHandle], list[str]]:
    """Return the handles of all collections, and the names of those that cannot be opened."""
    opened, damaged = [], []
    for name in sorted({*list_collection_names(service.catalog.store), *further_names}):
        try:
            opened.append(service.catalog.open_collection(name))
        except NotFound:
            continue
        except Damaged, Conflict:
            damaged.append(name)
    return opened, damaged


def list_collections(service: Service, request: Request) -> CollectionList:
    # A collection whose manifest is missing is found through its history.
    opened, damaged = open_collections(service, list_collection_names(service.catalog.store, HISTORY_PREFIX))
    return CollectionList(
        collections=[_build_collection_info(collection) for collection in opened], damaged=damaged
    )


def create_collection(service: Service, request: CollectionRequest) -> CollectionInfo:
    return _build_collection_info(service.catalog.create_collection(request.collection))


def get_collection(service: Service, request: CollectionRequest) -> CollectionInfo:
    return _build_collection_info(service.catalog.open_collection(request.collection))


def delete_collection(service: Service, request: CollectionRequest) -> RemovalResult:
    try:
        collection = service.catalog.open_collection(request.collection)
    except Damaged, StorageFull:  # A store may be too full to migrate the collection.
        delete_unopened(service.catalog.store, request.collection)
        return RemovalResult(removed=0)
    except NotFound:
        if not delete_remnants(service.catalog.store, request.collection):
            raise
        return RemovalResult(removed=0)
    removed = RemovalResult(removed=collection.manifest.image_count)
    collection.delete()
    service.catalog.evict_collection(collection)
    return removed


def _build_collection_info(collection: CollectionHandle) -> CollectionInfo:
    manifest, model = collection.manifest, collection.manifest.model
    return CollectionInfo(
        name=collection.name,
        images=manifest.image_count,
        settings=model.settings,
        keyblocks=model.keyblock_count,
        encoder=model.encoder.name if model.encoder else None,
        reads_text=bool(model.encoder and model.encoder.reads_text),
        methods=[AUTO, *list_available_methods(model.list_descriptors())],
        open_jobs=len(manifest.list_open_jobs()),
        revision=manifest.revision,
        model_version=model.compute_version(),
        complexity_reason=model.explain_missing_complexity(),
        calibrations=sorted(manifest.calibrations),
        dropped_calibrations=manifest.dropped_calibrations,
    )
