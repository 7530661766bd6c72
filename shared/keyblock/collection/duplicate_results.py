"""The stored results of a duplicates job, and their resolution against a later snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.records import Record
from keyblock.collection.snapshot import RowAddress, Snapshot

RESULTS_OBJECT = "verified-groups"


class Member(Record):
    """An image in the job's snapshot. An equivalent member also has all the content of its group's first member."""

    name: str
    sha256: str
    is_equivalent: bool = False


class DuplicateResults(Record):
    """Each group of `copies` starts with the image to keep, and every other member was verified against it."""

    copies: list[list[Member]] = []
    similar: list[list[Member]] = []


@dataclass(frozen=True)
class LiveMember:
    """A member whose name still refers to the same bytes as in the job's snapshot."""

    name: str
    sha256: str
    is_equivalent: bool
    address: RowAddress


type GroupKey = tuple[int, str]
"""The index of a stored group, and a hash that distinguishes the groups into which it has been split."""


def read_results(collection: CollectionHandle, job_id: str, name: str = RESULTS_OBJECT) -> DuplicateResults:
    return DuplicateResults.model_validate_json(collection.get_job_object(job_id, name))


def resolve_copies(snapshot: Snapshot, results: DuplicateResults) -> dict[GroupKey, list[LiveMember]]:
    """Return the groups of two or more images that are still verified copies."""
    groups: defaultdict[GroupKey, list[LiveMember]] = defaultdict(list)
    for index, members in enumerate(_resolve_members(snapshot, results.copies)):
        has_original = bool(members) and members[0].sha256 == results.copies[index][0].sha256
        for member in members:
            # The copies were not compared with each other, so without the original only identical files remain.
            groups[index, "" if has_original else member.sha256].append(member)
    return {key: members for key, members in sorted(groups.items()) if len(members) > 1}


def resolve_similar(snapshot: Snapshot, results: DuplicateResults) -> dict[GroupKey, list[LiveMember]]:
    groups = enumerate(_resolve_members(snapshot, results.similar), len(results.copies))
    return {(index, ""): members for index, members in groups if len(members) > 1}


def _resolve_members(snapshot: Snapshot, groups: Sequence[Sequence[Member]]) -> Iterator[list[LiveMember]]:
    addresses = iter(snapshot.find_addresses([member.name for group in groups for member in group]))
    for group in groups:
        yield [
            LiveMember(member.name, member.sha256, member.is_equivalent, address)
            for member in group
            if (address := next(addresses)) and member.sha256 == snapshot.get_sha256(address)
        ]
