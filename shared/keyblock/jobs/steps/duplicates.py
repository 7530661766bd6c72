"""The duplicates job: find candidates by fingerprint, verify them on the originals, and store the groups."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import cast

import numpy as np

from keyblock.collection.catalog import write_pin
from keyblock.collection.duplicate_results import RESULTS_OBJECT, DuplicateResults, Member, read_results
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.errors import Conflict, Damaged
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_results import StepResult
from keyblock.jobs.step_types import FindCandidatesStep, MergeDuplicatesStep, VerifyCandidatesStep
from keyblock.jobs.transaction import Transaction
from keyblock.search.corpus import Corpus
from keyblock.search.verify.candidates import find_similar_groups
from keyblock.search.verify.copy_groups import MAX_FILE_COUNT, group_copies
from keyblock.search.verify.copy_verification import ImageFile

type IdenticalFiles = list[RowAddress]
"""Images with one SHA-256."""

type Candidates = list[IdenticalFiles]
"""Distinct files that may be copies of each other."""

_MIN_STEP_IMAGE_COUNT = 64
_MAX_STEP_COUNT = 256  # Every commit rewrites all the pending steps.

_COPY_NAME_PATTERN = re.compile(
    r"(?<![^\W\d_])(?:copy|copie|c[oó]pia|kopi[ea]?|копия)(?![^\W\d_])|のコピー|副本|\(\d{1,2}\)\.\w+$",
    re.IGNORECASE,
)
"""Matches the markers that file managers and browsers add to the name of a second file."""


def find_candidates(context: StepContext[FindCandidatesStep]) -> None:
    """Group the images by hash and by fingerprint, and plan the steps that verify the groups."""
    if context.job.snapshot_key is None:
        return _pin_snapshot(context)
    snapshot = context.get_pinned_snapshot()
    candidate_groups = _group_candidates(snapshot, context.report_progress)
    steps = []
    for index, batch in enumerate(_split_into_batches(candidate_groups)):
        ids = [[list(map(snapshot.get_image_id, identical)) for identical in group] for group in batch]
        context.collection.put_job_object(context.job.id, f"candidates-{index}", json.dumps(ids).encode())
        steps.append(VerifyCandidatesStep(batch_index=index, unit_count=sum(map(_count_images, batch))))
    merge_step = MergeDuplicatesStep(batch_count=len(steps))
    return context.commit_effect(next_steps=[*steps, merge_step])


def verify_candidates(context: StepContext[VerifyCandidatesStep]) -> None:
    """Verify one batch of candidate groups."""
    snapshot, index = context.get_pinned_snapshot(), context.step.batch_index
    results, done_count = DuplicateResults(), 0
    id_groups = json.loads(context.collection.get_job_object(context.job.id, f"candidates-{index}"))
    ids = [image_id for group in id_groups for identical in group for image_id in identical]
    # The ids come from the same pinned snapshot, so each has an address.
    addresses = cast(dict[int, RowAddress], dict(zip(ids, snapshot.find_addresses_by_id(ids), strict=True)))
    for id_group in id_groups:
        candidates = [[addresses[image_id] for image_id in identical] for identical in id_group]
        image_count = _count_images(candidates)

        def report_progress(fraction: float, start: int = done_count, count: int = image_count) -> None:
            context.report_progress((start + fraction * count) / context.step.unit_count)

        groups = _verify_group(snapshot, candidates, report_progress)
        results.copies += [group for group in groups if len(group) > 1]
        if len(groups) > 1:
            results.similar.append(sorted((group[0] for group in groups), key=lambda member: member.name))
        done_count += image_count
    context.collection.put_job_object(context.job.id, f"verified-{index}", results.model_dump_json().encode())
    context.publish_result(StepResult())


def merge_results(context: StepContext[MergeDuplicatesStep]) -> None:
    """Join the batches' groups, the largest first, into the one object that requests read."""
    results = DuplicateResults()
    for index in range(context.step.batch_count):
        batch = read_results(context.collection, context.job.id, f"verified-{index}")
        results.copies += batch.copies
        results.similar += batch.similar
    for groups in (results.copies, results.similar):
        groups.sort(key=lambda group: (-len(group), group[0].name))
    context.collection.put_job_object(context.job.id, RESULTS_OBJECT, results.model_dump_json().encode())

    def record_results(transaction: Transaction, job: JobRecord) -> None:
        job.output_names.append(RESULTS_OBJECT)
        job.add_counts(groups=len(results.copies))

    context.commit_effect(record_results)


def _pin_snapshot(context: StepContext[FindCandidatesStep]) -> None:
    """Pin the snapshot, which is possible only after the backfill has given every image a fingerprint."""
    manifest = context.collection.manifest
    if "fingerprint" not in manifest.model.settings.descriptors:
        raise Conflict("the fingerprint descriptor was disabled during the job; look for duplicates again")
    snapshot_key = write_pin(context.collection)

    def record_snapshot_key(transaction: Transaction, job: JobRecord) -> None:
        job.snapshot_key = snapshot_key

    context.commit_effect(
        record_snapshot_key, next_steps=[FindCandidatesStep(unit_count=manifest.image_count)]
    )


def _group_candidates(snapshot: Snapshot, progress: Callable[[float], None]) -> list[Candidates]:
    """Group identical files by hash first, because fingerprints stored by different releases may differ."""
    if not snapshot.segments:
        return []
    by_hash: defaultdict[bytes, IdenticalFiles] = defaultdict(list)
    for segment_index, segment in enumerate(snapshot.segments):
        hashes = segment.get_column("sha256")
        for row in snapshot.get_live_rows(segment_index).tolist():
            by_hash[hashes[row].tobytes()].append((segment_index, row))
    by_first = {identical[0]: identical for identical in by_hash.values()}
    is_first = [np.zeros(segment.row_count, bool) for segment in snapshot.segments]
    for segment_index, row in by_first:
        is_first[segment_index][row] = True
    similar_groups = find_similar_groups(Corpus(snapshot.segments, is_first, snapshot.model.idf), progress)
    candidate_groups = [
        [by_first.pop(address) for address in batch]
        for group in similar_groups
        for batch in batched(group, MAX_FILE_COUNT, strict=False)
    ]
    return candidate_groups + [[identical] for identical in by_first.values() if len(identical) > 1]


def _count_images(candidates: Candidates) -> int:
    return sum(map(len, candidates))


def _split_into_batches(candidate_groups: Sequence[Candidates]) -> Iterator[list[Candidates]]:
    batch_size = max(_MIN_STEP_IMAGE_COUNT, sum(map(_count_images, candidate_groups)) / _MAX_STEP_COUNT)
    start = image_count = 0
    for stop, candidates in enumerate(candidate_groups, 1):
        image_count += _count_images(candidates)
        if image_count >= batch_size or stop == len(candidate_groups):
            yield list(candidate_groups[start:stop])
            start, image_count = stop, 0


def _verify_group(
    snapshot: Snapshot, candidates: Candidates, progress: Callable[[float], None]
) -> list[list[Member]]:
    """Return one group for each distinct picture, with the image to keep first."""

    def rank_image(address: RowAddress) -> tuple[bool, bool, float, int, str]:
        """Sort the likely original first: not named as a copy, with fields, added earlier, with a shorter name."""
        name, fields = snapshot.get_name(address), snapshot.get_fields(address)
        added_at = float(snapshot.get_value(address, "added"))
        return bool(_COPY_NAME_PATTERN.search(name)), not fields, added_at, len(name), name

    def is_intact(address: RowAddress) -> bool:
        progress(0)
        try:
            next(snapshot.read_originals([address]))
        except Damaged:
            return False
        return True

    def list_members(index: int, is_equivalent: bool) -> list[Member]:
        return [
            Member(
                name=snapshot.get_name(address),
                sha256=snapshot.get_sha256(address),
                is_equivalent=is_equivalent,
            )
            for address in ranked[index]
        ]

    # An original that fails its checksum must not be kept in place of an intact copy.
    intact = (sorted(filter(is_intact, identical), key=rank_image) for identical in candidates)
    ranked = sorted(filter(None, intact), key=lambda identical: rank_image(identical[0]))
    return [
        list_members(group.keep, True)
        + [member for index in sorted(group.copies) for member in list_members(index, group.copies[index])]
        for group in group_copies([_open_file(snapshot, identical[0]) for identical in ranked], progress)
    ]


def _open_file(snapshot: Snapshot, address: RowAddress) -> ImageFile:
    return ImageFile(
        read=lambda: next(snapshot.read_originals([address])),
        width=int(snapshot.get_value(address, "width")),
        height=int(snapshot.get_value(address, "height")),
        format=snapshot.get_text(address, "format"),
        taken=snapshot.get_text(address, "taken"),
        camera=snapshot.get_text(address, "camera"),
    )
