"""The background thread of every server and worker: it resumes jobs, and deletes orphaned objects."""

import logging
import threading
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import delete_former_data, list_collection_names
from keyblock.errors import KeyblockError, NotFound
from keyblock.jobs.engine import advance_jobs
from keyblock.jobs.runner import JobRunner
from keyblock.storage.store import Store

_VISIT_INTERVAL_SECONDS = 3
_MAX_LISTING_INTERVAL_SECONDS = 900

log = logging.getLogger(__name__)


@dataclass
class _ListingSchedule:
    """When to list a collection's objects again. Objects are deleted, and late ones written, for some time
    after `generation` changes, so the listing is repeated at doubling intervals.
    """

    generation: tuple[str, int] | None
    """The incarnation and the generation of its last garbage collection; None for a deleted collection."""
    interval_seconds: float = _VISIT_INTERVAL_SECONDS / 2
    due_at: float = 0


class Scheduler:
    """Not thread-safe. Any number of processes may run a scheduler on one store."""

    def __init__(self, catalog: Catalog, runner: JobRunner) -> None:
        self._catalog = catalog
        self._runner = runner
        self._schedules: dict[str, _ListingSchedule] = {}

    def visit_all_collections(self) -> None:
        store = self._catalog.store
        cached_keys: dict[str, set[str]] = {}
        with _log_failure("list the cache"):
            for key in store.list_cached():
                cached_keys.setdefault("/".join(key.split("/")[:2]), set()).add(key)
        with _log_failure("list the collections"):
            for name in list_collection_names(store):
                with _log_failure(f"visit collection {name}"):
                    self.visit_collection(name, cached_keys.pop(f"data/{name}", set()))
            for keys in cached_keys.values():  # These keys belong to no existing collection.
                for key in keys:
                    store.evict_cached(key)
            self._catalog.release_obsolete()

    def visit_collection(self, name: str, cached_keys: Set[str] = frozenset()) -> None:
        """Advance a collection's jobs. When due, delete its orphaned objects and the obsolete `cached_keys`."""
        generation = None
        with suppress(NotFound):
            collection = self._catalog.open_collection(name)
            with _log_failure(f"advance the jobs of {name}"):
                advance_jobs(self._catalog, self._runner, collection)
            generation = (collection.manifest.incarnation, collection.manifest.last_gc.generation)
        schedule = self._schedules.get(name)
        if schedule is None or schedule.generation != generation:
            schedule = self._schedules[name] = _ListingSchedule(generation)
        is_due = time.monotonic() >= schedule.due_at
        if is_due:
            schedule.due_at = time.monotonic() + schedule.interval_seconds
            schedule.interval_seconds = min(2 * schedule.interval_seconds, _MAX_LISTING_INTERVAL_SECONDS)
        try:
            # Garbage collection does this too, so a live collection needs it only when it is idle.
            if is_due and (generation is None or schedule.interval_seconds == _MAX_LISTING_INTERVAL_SECONDS):
                delete_former_data(self._catalog.store, name)
        finally:
            if cached_keys and (is_due or generation is None):
                _evict_deleted_objects(self._catalog.store, name, cached_keys)


def run_scheduler(catalog: Catalog, runner: JobRunner, stopping: threading.Event) -> None:
    """Visit every collection at intervals, until `stopping` is set."""
    scheduler = Scheduler(catalog, runner)
    scheduler.visit_all_collections()
    while not stopping.wait(_VISIT_INTERVAL_SECONDS):
        scheduler.visit_all_collections()


def start_release_thread(catalog: Catalog) -> None:
    """Unmap deleted objects at intervals in a process that has no scheduler, such as one of a worker's pool."""

    def release_forever() -> None:
        while True:
            time.sleep(_VISIT_INTERVAL_SECONDS)
            with suppress(KeyblockError):  # The process that runs the scheduler logs outages.
                catalog.release_obsolete()

    threading.Thread(target=release_forever, daemon=True).start()


def _evict_deleted_objects(store: Store, name: str, cached_keys: Set[str]) -> None:
    """`cached_keys` must have been listed before this call, so that each of them once existed in the store."""
    for key in cached_keys - {item.key for item in store.list(f"data/{name}/")}:
        store.evict_cached(key)


@contextmanager
def _log_failure(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("cannot %s: %s", action, error)
