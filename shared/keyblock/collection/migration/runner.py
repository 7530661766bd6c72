"""Running at most one migration per collection in a process, however many requests wait for it."""

import logging
import threading
import time
from concurrent.futures import Future

from keyblock.errors import Unavailable
from keyblock.storage.store import Store

_LOG_INTERVAL_SECONDS = 3

log = logging.getLogger(__name__)


class MigrationRunner:
    """Thread-safe. A server sets `timeout_seconds`, so that no request waits longer than that."""

    def __init__(self, store: Store) -> None:
        self.timeout_seconds: float | None = None
        self._store = store
        self._lock = threading.Lock()
        self._futures: dict[str, Future[None]] = {}
        self._progress: dict[str, str] = {}

    def wait_for_migration(self, name: str) -> None:
        """Start the migration of `name` unless it is running, and wait. It continues after a timeout."""
        with self._lock:
            future = self._futures.get(name)
            if future is None or future.done():
                future = self._futures[name] = Future()
                self._progress[name] = f"'{name}' is being migrated to format 2"
                threading.Thread(target=self._run_migration, args=(name, future), daemon=True).start()
        try:
            future.result(self.timeout_seconds)
        except TimeoutError:
            raise Unavailable(f"{self._progress[name]}; try again shortly", "migrating") from None

    def _run_migration(self, name: str, future: Future[None]) -> None:
        logged_at = time.monotonic()

        def report_progress(message: str) -> None:
            nonlocal logged_at
            self._progress[name] = f"'{name}' is being migrated to format 2: {message}"
            if time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                log.warning("%s", self._progress[name])

        try:
            from keyblock.collection.migration.upgrade import migrate_collection

            migrate_collection(self._store, name, report_progress)
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)
