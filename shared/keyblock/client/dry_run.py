"""Predicting an import's report without changing the collection."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched

from keyblock import limits
from keyblock.api import operations as ops
from keyblock.api.schemas.imports import AddReport, FileDigest, StartImport
from keyblock.client.adding import CollisionRenamer
from keyblock.client.connection import Connection
from keyblock.collection.problems import Problem
from keyblock.imaging.items import RejectedFile, SourceItem
from keyblock.jobs.file_outcome import FileOutcome

_COUNTERS_BY_ACTION = {"add": "indexed", "replace": "indexed", "unchanged": "unchanged", "skip": "skipped"}


def predict_import(connection: Connection, request: StartImport, items: Iterable[SourceItem]) -> AddReport:
    """Files are hashed but not decoded, so a damaged image is counted as indexed."""
    counts: Counter[str] = Counter()
    problems: list[Problem] = []
    digests: list[FileDigest] = []
    renamer = CollisionRenamer()
    for item in renamer.rename_collisions(items) if request.replace else items:
        if isinstance(item, RejectedFile):
            counts[item.status] += 1
            problems.append(Problem(**vars(item)))
        else:
            digests.append(FileDigest(name=item.name, sha256=item.compute_sha256()))
    for digest, outcome in zip(digests, _fetch_outcomes(connection, request, digests), strict=True):
        counts[_COUNTERS_BY_ACTION[outcome.action]] += 1
        counts["duplicate_count"] += outcome.is_indexed and outcome.duplicate_of is not None
        if problem := outcome.build_problem(renamer.original_names.get(digest.name, digest.name)):
            problems.append(problem)
    return AddReport(**counts, problems=sorted(problems, key=lambda problem: problem.name))


def _fetch_outcomes(
    connection: Connection, request: StartImport, digests: list[FileDigest]
) -> Iterator[FileOutcome]:
    """Requests are independent, so each repeats the first indexed file that has each of its names and hashes."""
    first_indices: dict[str, int] = {}
    for batch in batched(enumerate(digests), limits.UPLOAD_FILES // 3, strict=False):
        keys = {key for _, digest in batch for key in (digest.name, digest.sha256)}
        earlier_indices = sorted({first_indices[key] for key in keys & first_indices.keys()})
        files = [digests[index] for index in earlier_indices] + [digest for _, digest in batch]
        reply = connection.call(ops.CHECK_FILES, **dict(request), files=files)
        for (index, digest), outcome in zip(batch, reply.outcomes[len(earlier_indices) :], strict=True):
            if outcome.is_indexed:
                first_indices.setdefault(digest.name, index)
                first_indices.setdefault(digest.sha256, index)
            yield outcome
