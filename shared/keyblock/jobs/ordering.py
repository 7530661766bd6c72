"""Write ordering: the writes to an image name take effect in the order in which they were accepted.

An upload is accepted as an ingest step and takes effect later, so it is *pending* in between. Three rules order it:

1. A step runs only after the earlier steps of open jobs that have a name in common with it.
2. A step that takes effect overrides the earlier steps of stopped jobs, which a retry could still run.
3. A removal takes effect at once, and overrides the pending files that would have had the name.
"""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache, cached

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.naming import NameResolver
from keyblock.collection.packs import Extent, read_files
from keyblock.collection.segments import delete_rows
from keyblock.errors import Damaged, NotFound
from keyblock.imaging.names import clean_name
from keyblock.jobs.chunks import list_chunk
from keyblock.jobs.claims import get_import_scope
from keyblock.jobs.job_types import ImportJob, JobRecord
from keyblock.jobs.name_conflicts import ConflictFilter, list_ancestors
from keyblock.jobs.step_types import IngestStep
from keyblock.jobs.transaction import Transaction

_UNKNOWN_HASH = "0" * 64


@dataclass(frozen=True)
class PendingFile:
    """A file of an ingest step. `index` is its position in the step's chunk."""

    job: ImportJob
    step: IngestStep
    index: int
    name: str
    extent: Extent


def assign_sequence(transaction: Transaction, step: IngestStep, names: Sequence[str]) -> IngestStep:
    """Return a copy of a new step that is ordered after every accepted write. `names` are its files' names."""
    pending = [earlier for _, earlier in _list_ingest_steps(transaction)]
    conflicting_indices = ConflictFilter(names).match_steps(transaction.collection, pending)
    predecessors = sorted({pending[index].sequence for index in conflicting_indices})
    transaction.manifest.sequence += 1
    return step.model_copy(update={"sequence": transaction.manifest.sequence, "predecessors": predecessors})


def get_open_sequences(transaction: Transaction) -> set[int]:
    return {step.sequence for step in _list_open_steps(transaction)}


def find_blocked_steps(transaction: Transaction) -> set[str]:
    """Return the ids of the steps that must wait for an earlier write.

    The parts of a split step share a sequence number, and run in their job's order.
    """
    open_sequences, seen_sequences, blocked_ids = get_open_sequences(transaction), set(), set()
    for step in _list_open_steps(transaction):
        if step.sequence in seen_sequences or not open_sequences.isdisjoint(step.predecessors):
            blocked_ids.add(step.id)
        seen_sequences.add(step.sequence)
    return blocked_ids


def find_pending_names(transaction: Transaction, names: Iterable[str]) -> set[str]:
    """Return those of `names` that a pending file has, in an open or a stopped job."""
    candidates = set(names)
    return candidates & {file.name for file in _list_pending_files(transaction, candidates)}


def find_pending_replacements(
    transaction: Transaction, names: Iterable[str], other_than: JobRecord
) -> set[str]:
    """Return those of `names` that a pending file may replace, in any job but `other_than`."""
    candidates = set(names)
    files = _list_pending_files(transaction, candidates)
    return candidates & {file.name for file in files if file.job is not other_than and file.job.replaces}


def override_predecessors(
    transaction: Transaction, job: JobRecord, step: IngestStep, written_names: Mapping[str, bool]
) -> None:
    """Keep earlier pending files from replacing the names that `step` has written or found unchanged.

    `written_names` is true for a name that `step` had the right to replace. The earlier file is then skipped;
    otherwise it only loses its own right to replace.
    """
    for file in _list_pending_files(transaction, written_names.keys()) if step.predecessors else ():
        is_earlier = file.step.sequence < step.sequence and file.job is not job
        if is_earlier and file.job.replaces and file.name in written_names:
            is_superseded = written_names[file.name] and file.index not in file.step.name_overrides
            file.step.name_overrides[file.index] = None if is_superseded else file.name


def remove_names(transaction: Transaction, names: Sequence[str]) -> int:
    """Remove images, indexed or pending, and return their count. Raises `NotFound` if a name is neither."""
    collection, snapshot = transaction.collection, transaction.get_snapshot()
    given_names = {clean_name(name): name for name in names}
    resolver = NameResolver(snapshot, list(given_names))
    _override_removed_files(transaction, resolver, given_names.keys())
    for name, given_name in given_names.items():
        if resolver.get_hash(name) is None:
            raise NotFound(f"'{collection.name}' has no image named {given_name!r}", "image_not_found")
    addresses = filter(None, map(resolver.get_address, given_names))
    delete_rows(collection, transaction.manifest, snapshot, addresses)
    return len(given_names)


def _override_removed_files(
    transaction: Transaction, resolver: NameResolver, removed_names: Set[str]
) -> None:
    """Replay the pending files on `resolver`, to learn which name each would have had before the removal."""
    files = sorted(_list_pending_files(transaction, removed_names), key=lambda file: file.step.sequence)
    scopes = {file.job.id: get_import_scope(transaction.collection, file.job) for file in files}
    open_step_ids = {step.id for step in _list_open_steps(transaction)}
    name_counts = Counter(file.name for file in files)
    for file in files:
        overrides, scope = file.step.name_overrides, scopes[file.job.id]
        may_replace, sha256 = file.index not in overrides, _UNKNOWN_HASH
        # A file's bytes matter only if it collides, or if another pending file may be compared with it.
        is_contested = name_counts[file.name] > 1 or any(n in name_counts for n in list_ancestors(file.name))
        if is_contested or resolver.resolve_name(file.name, sha256, scope, may_replace).name != file.name:
            with suppress(Damaged):  # A damaged file can never be indexed, so it must not block the removal.
                sha256 = _read_hash(transaction.collection, file.extent)
        resolution = resolver.resolve_name(file.name, sha256, scope, may_replace)
        if file.step.id in open_step_ids:
            resolver.record_name(resolution.name, sha256, scope)
        if resolution.name in removed_names:
            overrides[file.index] = None
        elif resolution.name != file.name:
            # The removal may free the name that this file collided with.
            overrides[file.index] = resolution.name


@cached(LRUCache(65_536), key=lambda collection, extent: extent, lock=threading.Lock())
def _read_hash(collection: CollectionHandle, extent: Extent) -> str:
    """The result is cached, since a commit that loses a race is repeated."""
    return hashlib.sha256(next(read_files(collection, [extent]))).hexdigest()


def _list_pending_files(transaction: Transaction, names: Iterable[str]) -> Iterator[PendingFile]:
    """Yield the pending files that may resolve to one of `names`, or collide with one."""
    if not (pending := _list_ingest_steps(transaction)):
        return
    conflicts = ConflictFilter(names)
    for step_index in conflicts.match_steps(transaction.collection, [step for _, step in pending]):
        job, step = pending[step_index]
        listing = []
        with suppress(Damaged):
            listing = list_chunk(transaction.collection, step)[step.span]
        for index, (listed_name, extent) in enumerate(listing, step.start):
            name = step.name_overrides.get(index, listed_name)
            if name is not None and conflicts.matches_name(name):
                yield PendingFile(job, step, index, name, extent)


def _list_ingest_steps(transaction: Transaction) -> list[tuple[ImportJob, IngestStep]]:
    jobs = (job for job in transaction.jobs if isinstance(job, ImportJob))
    return [(job, s) for job in jobs for s in (*job.retry_steps, *job.steps) if isinstance(s, IngestStep)]


def _list_open_steps(transaction: Transaction) -> list[IngestStep]:
    return [s for job in transaction.list_open_jobs() for s in job.steps if isinstance(s, IngestStep)]
