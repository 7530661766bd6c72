"""Exporting a collection as one archive, and importing it."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from keyblock.api.handlers.collections import get_collection
from keyblock.api.schemas.base import Download, Upload
from keyblock.api.schemas.collections import CollectionInfo
from keyblock.api.service import Service
from keyblock.collection.backup.exporting import stream_archive
from keyblock.collection.backup.restoring import restore_collection
from keyblock.collection.catalog import Catalog, write_pin
from keyblock.collection.handle import CollectionHandle
from keyblock.errors import KeyblockError, NotFound, StorageFull, Unavailable
from keyblock.jobs import drafts, engine
from keyblock.jobs.job_types import ExportJob
from keyblock.jobs.transaction import Transaction, run_transaction
from keyblock.storage.store import StoreRefused
from keyblock.validation import CollectionRequest

_HEARTBEAT_SECONDS = 5
_STALL_TIMEOUT_SECONDS = 3600
"""An export whose reader has paused for this long is no longer pinned."""


def export_collection(service: Service, request: CollectionRequest) -> Download:
    collection = service.catalog.open_collection(request.collection)
    return Download(
        "application/x-tar", _stream_archive(service.catalog, collection), f"{request.collection}.tar"
    )


def import_collection(
    service: Service, request: CollectionRequest, files: Sequence[Upload]
) -> CollectionInfo:
    with suppress(NotFound):  # An existing manifest of format 1 must be migrated before it is replaced.
        service.catalog.open_collection(request.collection)
    restore_collection(service.catalog.store, request.collection, files[0].stream)
    return get_collection(service, request)


def _stream_archive(catalog: Catalog, collection: CollectionHandle) -> Iterator[bytes]:
    version = collection.refresh().model_copy(deep=True)
    drafts.discard_draft(version)
    with _pin_version(catalog, collection) as progressed:
        for chunk in stream_archive(collection, version):
            yield chunk
            progressed.set()


@contextmanager
def _pin_version(catalog: Catalog, collection: CollectionHandle) -> Iterator[threading.Event]:
    """Protect the handle's version from garbage collection by an open job, which expires unless a thread renews it.

    The caller sets the yielded event whenever the export progresses.
    """
    job = ExportJob(is_sealed=False)
    progressed, finished = threading.Event(), threading.Event()

    def renew_lease(transaction: Transaction) -> None:
        if record := transaction.get_job(job.id):
            record.updated_at = time.time()
        else:  # The first write, or the lease expired during an outage.
            engine.add_job(transaction, job)

    def release_lease(transaction: Transaction) -> None:
        transaction.jobs = [other for other in transaction.jobs if other.id != job.id]

    def renew_until_finished(handle: CollectionHandle) -> None:
        last_progress = time.monotonic()
        while not finished.wait(_HEARTBEAT_SECONDS):
            if progressed.is_set():
                progressed.clear()
                last_progress = time.monotonic()
            if job.snapshot_key and time.monotonic() - last_progress < _STALL_TIMEOUT_SECONDS:
                with suppress(KeyblockError):
                    run_transaction(catalog, handle, renew_lease)

    handle = CollectionHandle(collection.store, collection.manifest_version)
    heartbeat = threading.Thread(target=renew_until_finished, args=(handle,), daemon=True)
    heartbeat.start()
    try:
        # A full or read-only store must still be backed up. Without a pin, a deleted object is an error.
        with suppress(StorageFull, StoreRefused, Unavailable):
            job.snapshot_key = write_pin(collection)
            run_transaction(catalog, collection, renew_lease)
        yield progressed
    finally:
        finished.set()
        # An unfinished generator may be closed after daemon threads have stopped.
        if not sys.is_finalizing():
            heartbeat.join()
        with suppress(KeyblockError):
            run_transaction(catalog, collection, release_lease)
