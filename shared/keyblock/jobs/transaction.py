"""Reading and changing a manifest together with the records of its jobs.

Each version of a job's record is an immutable object. The manifest references the current one, so a single
compare-and-swap commits a step's effect on the collection and its completion in the record.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache

from keyblock.collection.catalog import Catalog
from keyblock.collection.handle import CollectionHandle, attempt_commits, read_manifest
from keyblock.collection.manifest import JobReference, Manifest
from keyblock.collection.records import RECORD_VERSION_PREFIX, generate_id
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import Damaged, KeyblockError, StorageFull
from keyblock.jobs.job_types import JobRecord, parse_job
from keyblock.storage.checksums import prepend_checksum
from keyblock.validation import ErrorDetail

DAMAGED_RECORD_CODE = "job_record_damaged"


@dataclass
class Transaction:
    """One version of a collection with its jobs. Only `run_transaction` supplies one that may be changed."""

    catalog: Catalog
    collection: CollectionHandle
    manifest: Manifest
    jobs: list[JobRecord]
    _changed_snapshot: Snapshot | None = None

    def get_job(self, job_id: str) -> JobRecord | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def list_open_jobs(self) -> list[JobRecord]:
        return [job for job in self.jobs if job.state == "open"]

    def get_snapshot(self) -> Snapshot:
        """Return the images as this transaction has changed them so far."""
        if self.manifest.segments == self.collection.manifest.segments:
            return self.catalog.get_snapshot(self.collection)
        # The previous snapshot keeps its bundles mapped, so a group commit opens each new segment once.
        state = self.manifest.model_copy(deep=True)
        self._changed_snapshot = self.catalog.build_snapshot(self.collection, state)
        return self._changed_snapshot


@dataclass(frozen=True)
class _LoadedRecord:
    name: str
    text: bytes
    job: JobRecord


class _StaleManifest(Exception):
    """A later commit has replaced and deleted a record that the manifest references."""


_records_by_job: LRUCache[tuple[str, str], _LoadedRecord] = LRUCache(4096)
_cache_lock = threading.Lock()


def read_transaction(catalog: Catalog, collection: CollectionHandle) -> Transaction:
    """Return the version that the handle last read, or a later one. It is shared, and must not be changed."""
    attempts = attempt_commits(collection.name)
    while True:
        next(attempts)
        with suppress(_StaleManifest):
            jobs = [_load_record(collection, reference).job for reference in collection.manifest.jobs]
            return Transaction(catalog, collection, collection.manifest, jobs)
        collection.refresh()


def run_transaction[T](
    catalog: Catalog, collection: CollectionHandle, change: Callable[[Transaction], T]
) -> T:
    """Commit what `change` does to a private copy of the newest version. `change` may run several times."""
    written_keys: list[str] = []
    replaced_keys: set[str] = set()
    obsolete_keys: list[str] = []

    def change_manifest(manifest: Manifest) -> T:
        obsolete_keys.extend(written_keys)  # The attempt that wrote them has lost its compare-and-swap.
        written_keys.clear()
        replaced_keys.clear()
        replaced_keys.update(reference.key for reference in manifest.jobs)
        records = {reference.id: _load_record(collection, reference) for reference in manifest.jobs}
        jobs = [parse_job(record.text) for record in records.values()]
        outcome = change(transaction := Transaction(catalog, collection, manifest, jobs))
        manifest.jobs = []
        for job in transaction.jobs:
            record = records.get(job.id)
            if record is None or record.job != job:
                record = _write_record(collection, job)
                written_keys.append(f"jobs/{job.id}/{record.name}")
            summary = job.model_dump(include=set(JobReference.model_fields))
            manifest.jobs.append(JobReference(**summary, record_name=record.name))
        replaced_keys.difference_update(reference.key for reference in manifest.jobs)
        return outcome

    attempts = attempt_commits(collection.name)
    try:
        while True:
            next(attempts)
            with suppress(_StaleManifest):
                outcome = collection.commit(change_manifest)
                obsolete_keys.extend(replaced_keys)
                return outcome
    finally:
        with suppress(KeyblockError):  # Garbage collection deletes whatever remains.
            collection.store.delete([collection.prefix + key for key in obsolete_keys])


def _load_record(collection: CollectionHandle, reference: JobReference) -> _LoadedRecord:
    """A damaged record loads as a failed job, so that it is reported and blocks no other write."""
    with _cache_lock:
        record = _records_by_job.get((collection.prefix, reference.id))
    if record and record.name == reference.record_name:
        return record
    try:
        text = collection.get_checksummed(reference.key)
    except Damaged:
        newest = read_manifest(collection.store, collection.name)
        if newest is None or reference not in newest.manifest.jobs:
            raise _StaleManifest from None
        message = f"the record of job {collection.name}.{reference.id} is damaged; start the job again"
        failure = {"state": "failed", "error": ErrorDetail(code=DAMAGED_RECORD_CODE, message=message)}
        job = parse_job(reference.model_dump() | failure)
        return _LoadedRecord(reference.record_name, job.model_dump_json().encode(), job)
    return _cache_record(collection, reference.record_name, text)


def _write_record(collection: CollectionHandle, job: JobRecord) -> _LoadedRecord:
    name, text = RECORD_VERSION_PREFIX + generate_id(), job.model_dump_json().encode()
    try:
        collection.put_job_object(job.id, name, text)
    except StorageFull:
        # Only a compare-and-swap may use the store's reserved space, which lets a job fail on a full disk.
        key = f"{collection.prefix}jobs/{job.id}/{name}"
        if not collection.store.compare_and_swap(key, prepend_checksum(text), None):
            raise
    return _cache_record(collection, name, text)


def _cache_record(collection: CollectionHandle, name: str, text: bytes) -> _LoadedRecord:
    record = _LoadedRecord(name, text, parse_job(text))
    with _cache_lock:
        _records_by_job[collection.prefix, record.job.id] = record
    return record
