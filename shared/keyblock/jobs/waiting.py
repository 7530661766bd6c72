"""Waiting for jobs, while advancing them: without a server, no other process would."""

import time
from collections.abc import Callable

from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import Manifest
from keyblock.collection.model import NotTrained
from keyblock.errors import Conflict
from keyblock.jobs import engine, ordering
from keyblock.jobs.job_types import MaintenanceJob
from keyblock.jobs.runner import JobRunner
from keyblock.jobs.step_types import MaintenanceStep
from keyblock.jobs.transaction import Transaction, read_transaction

_PENDING_FILES_TIMEOUT_SECONDS = 30
_CLUSTER_TRAINING_TIMEOUT_SECONDS = 2
_EMBEDDED_TRAINING_TIMEOUT_SECONDS = 120


def wait_until(
    catalog: Catalog,
    runner: JobRunner,
    collection: CollectionHandle,
    predicate: Callable[[Manifest], bool],
    timeout_seconds: float,
) -> bool:
    """Poll until `predicate` holds for the handle's manifest, and return False on timeout."""
    started_at, last_advance = time.monotonic(), None
    while not predicate(collection.manifest):
        elapsed = time.monotonic() - started_at
        if last_advance != (collection.manifest.revision, int(elapsed)):
            last_advance = (collection.manifest.revision, int(elapsed))
            engine.advance_jobs(catalog, runner, collection)
        if elapsed >= timeout_seconds:
            return predicate(collection.manifest)
        time.sleep(min(0.002 + elapsed / 20, 0.1 if catalog.settings.is_clustered else 0.02))
        collection.refresh()
    return True


def wait_for_pending_files(catalog: Catalog, runner: JobRunner, collection: CollectionHandle) -> bool:
    """Wait until the uploads that have been accepted so far are indexed, and return whether there were any."""
    collection.refresh()
    sequences = ordering.get_open_sequences(read_transaction(catalog, collection))

    def are_indexed(_: Manifest) -> bool:
        return sequences.isdisjoint(ordering.get_open_sequences(read_transaction(catalog, collection)))

    if not wait_until(catalog, runner, collection, are_indexed, _PENDING_FILES_TIMEOUT_SECONDS):
        raise Conflict(
            f"uploads to '{collection.name}' are not indexed after {_PENDING_FILES_TIMEOUT_SECONDS} s, so nothing "
            "was changed; repeat the request when `keyblock jobs` shows that the import has finished",
            "import_pending",
        )
    return bool(sequences)


def wait_for_first_model(catalog: Catalog, runner: JobRunner, collection: CollectionHandle) -> None:
    """Train a collection that is queried before its first import has ended. Raises `NotTrained` on timeout."""

    def has_stopped_training(manifest: Manifest) -> bool:
        return manifest.is_searchable or not manifest.maintenance_job_id

    def start_training(transaction: Transaction) -> None:
        if not (transaction.manifest.is_searchable or transaction.manifest.maintenance_job_id):
            engine.add_job(transaction, MaintenanceJob(kind="upkeep", steps=[MaintenanceStep()]))

    engine.commit_change(catalog, collection, start_training)
    timeout_seconds = _EMBEDDED_TRAINING_TIMEOUT_SECONDS
    if catalog.settings.is_clustered:
        timeout_seconds = _CLUSTER_TRAINING_TIMEOUT_SECONDS
    wait_until(catalog, runner, collection, has_stopped_training, timeout_seconds)
    if not collection.manifest.is_searchable:
        raise NotTrained
