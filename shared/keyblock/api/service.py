"""The service that executes operations, on the store and the job runner that the settings select."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from keyblock.api.operations import Operation
from keyblock.api.schemas.base import Upload
from keyblock.collection.catalog import Catalog
from keyblock.collection.snapshot import Snapshot
from keyblock.settings import Settings
from keyblock.storage.directory import DirectoryStore
from keyblock.storage.store import ObjectNotFound, Store
from keyblock.validation import Request

if TYPE_CHECKING:
    from keyblock.api.search_dispatcher import SearchDispatcher
    from keyblock.jobs.runner import JobRunner


def open_store(settings: Settings) -> Store:
    if settings.is_clustered:
        from keyblock.storage.s3 import S3Store

        return S3Store(settings)
    return DirectoryStore(settings.store_directory)


class Service:
    """Executes operations. Thread-safe."""

    def __init__(self, settings: Settings, store: Store | None = None) -> None:
        self.settings = settings
        self.catalog = Catalog(store or open_store(settings), settings)
        self._runner: JobRunner | None = None
        self._runner_pid = os.getpid()
        self._dispatcher: SearchDispatcher | None = None
        self._lock = threading.Lock()

    @property
    def runner(self) -> JobRunner:
        """The runner is created on first use, and again in a forked process, which lacks its threads."""
        with self._lock:
            if self._runner is None or self._runner_pid != os.getpid():
                self._runner, self._runner_pid = self._open_runner(), os.getpid()
            return self._runner

    def call[Q: Request, R](self, operation: Operation[Q, R], request: Q, files: Sequence[Upload] = ()) -> R:
        if operation.on_worker and self.settings.is_clustered:
            return self._get_dispatcher().dispatch(operation, request)
        return self.call_locally(operation, request, files)

    def call_locally[Q: Request, R](
        self, operation: Operation[Q, R], request: Q, files: Sequence[Upload] = ()
    ) -> R:
        if operation.upload:
            return operation.handler(self, request, files)
        if not operation.writes:
            with suppress(
                ObjectNotFound
            ):  # A purge may delete an object of the snapshot that a read began with.
                return operation.handler(self, request)
        return operation.handler(self, request)

    def close(self) -> None:
        if self._runner and self._runner_pid == os.getpid():
            self._runner.close()
        if self._dispatcher:
            self._dispatcher.close()

    def _get_dispatcher(self) -> SearchDispatcher:
        from keyblock.api.search_dispatcher import SearchDispatcher

        with self._lock:
            self._dispatcher = self._dispatcher or SearchDispatcher(self.settings)
            return self._dispatcher

    def _open_runner(self) -> JobRunner:
        if self.settings.is_clustered:
            from keyblock.jobs.celery_runner import CeleryRunner

            return CeleryRunner(self.settings)
        from keyblock.jobs.local_runner import LocalRunner

        return LocalRunner(self.catalog)

    def get_searchable_snapshot(self, name: str) -> Snapshot:
        """Return the newest snapshot of a collection, after waiting for its first model if necessary."""
        collection = self.catalog.open_collection(name)
        if collection.manifest.is_searchable:
            return self.catalog.get_snapshot(collection)
        from keyblock.jobs.waiting import wait_for_first_model

        wait_for_first_model(self.catalog, self.runner, collection)
        return self.catalog.get_snapshot(collection)
