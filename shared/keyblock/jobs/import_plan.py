"""What an import does with each file of a chunk. Indexing, upload checks and dry runs all decide it here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

from keyblock.collection.content_lookup import find_names_by_hash
from keyblock.collection.naming import NameResolver
from keyblock.collection.records import Record
from keyblock.jobs.claims import get_import_scope
from keyblock.jobs.file_outcome import FileOutcome
from keyblock.jobs.job_types import ImportJob
from keyblock.jobs.ordering import find_pending_replacements
from keyblock.jobs.step_types import IngestStep
from keyblock.jobs.transaction import Transaction


@dataclass(frozen=True)
class ChunkFile:
    """A file as it was sent. `index` is its position in the chunk."""

    index: int
    name: str
    sha256: str


class ReplacedImage(Record):
    """What a replacement inherits from the image that it replaces."""

    id: int
    fields: dict[str, str]


class ChunkPlan(Record):
    """Each file, by chunk index, has an outcome, or has failed, or is superseded by a later write.

    `claimed_names` are the existing images that unchanged and skipped files correspond to.
    """

    outcomes: dict[int, FileOutcome] = {}
    failed_indices: list[int] = []
    superseded_indices: list[int] = []
    replaced_images: dict[int, ReplacedImage] = {}
    claimed_names: list[str] = []

    @property
    def indexed(self) -> dict[int, FileOutcome]:
        return {index: outcome for index, outcome in self.outcomes.items() if outcome.is_indexed}


def plan_chunk(
    transaction: Transaction,
    job: ImportJob,
    step: IngestStep | None,
    files: Sequence[ChunkFile],
    is_readable: Callable[[int], bool] = lambda index: True,
) -> ChunkPlan:
    """Resolve `files` in order. `is_readable` is called with the index of each file that would be indexed."""
    plan, snapshot, overrides = ChunkPlan(), transaction.get_snapshot(), step.name_overrides if step else {}
    scope = get_import_scope(transaction.collection, job)
    resolver = NameResolver(snapshot, [overrides.get(file.index) or file.name for file in files])
    names_by_hash = find_names_by_hash(snapshot, (file.sha256 for file in files))
    # Another job may be about to replace one of these images, so no file is skipped as its duplicate.
    existing_names = chain.from_iterable(names_by_hash.values()) if job.skips_duplicates else ()
    unstable_names = find_pending_replacements(transaction, existing_names, other_than=job)
    for file in files:
        if (name := overrides.get(file.index, file.name)) is None:
            plan.superseded_indices.append(file.index)
            continue
        resolution = resolver.resolve_name(name, file.sha256, scope, may_replace=file.index not in overrides)
        copy_names = (n for n in names_by_hash[file.sha256] if resolver.get_hash(n) == file.sha256)
        duplicate_of = None if resolution.action == "unchanged" else next(copy_names, None)
        has_stable_copy = duplicate_of is not None and duplicate_of not in unstable_names
        # A replacement is never skipped, since its name would keep the outdated bytes.
        is_skipped = job.skips_duplicates and resolution.action == "add" and has_stable_copy
        action = "skip" if is_skipped else resolution.action
        outcome = FileOutcome(name=resolution.name, action=action, duplicate_of=duplicate_of)
        if outcome.is_indexed and not is_readable(file.index):
            plan.failed_indices.append(file.index)
            continue
        plan.outcomes[file.index] = outcome
        if action == "replace" and (address := resolver.get_address(outcome.name)):
            inherited = ReplacedImage(id=snapshot.get_image_id(address), fields=snapshot.get_fields(address))
            plan.replaced_images[file.index] = inherited
        stored_name = duplicate_of if is_skipped and duplicate_of else outcome.name
        resolver.record_name(stored_name, file.sha256, scope)
        (names_by_hash[file.sha256] if outcome.is_indexed else plan.claimed_names).append(stored_name)
    return plan
