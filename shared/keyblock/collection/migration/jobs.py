"""Converting the jobs of format 1. Records are built as JSON, since their classes are in a higher layer.

Imports and maintenance resume. Any other unfinished job fails, because the version that it pinned is not converted.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import accumulate
from typing import Any

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import JobReference, Manifest
from keyblock.collection.migration.format_1 import JobV1, ManifestV1, StepV1
from keyblock.collection.migration.segments import read_live_rows, read_old_files
from keyblock.collection.packs import Extent, encode_pack, read_files
from keyblock.collection.records import ARCHIVED_RECORD_NAME, RECORD_VERSION_PREFIX, generate_id
from keyblock.errors import Damaged

type _Json = dict[str, Any]

_RESUMABLE_KINDS = ("import", "tidy", "upkeep")
_INTERRUPTION_ERROR = {
    "code": "job_interrupted",
    "message": "the upgrade to format 2 ended this job; start it again",
}
_FIELD_NAMES = {
    "sealed": "is_sealed", "done": "done_unit_count", "reports": "report_names", "outputs": "output_names",
    "files": "file_names", "parts": "part_labels", "created": "created_at", "updated": "updated_at",
}  # fmt: skip
_OPTION_NAMES = {
    "replace": "replaces", "skip_duplicates": "skips_duplicates", "claims": "claim_names", "kind": "query_kind",
    "digest": "digest", "encoding": "legacy_encoding", "stored_bytes": "quota_bytes", "repair": "repairs",
    "similar": "includes_similar", "request": "request",
}  # fmt: skip


def convert_jobs(collection: CollectionHandle, old: ManifestV1, manifest: Manifest) -> None:
    """Write the records of the archived jobs and of those of `old`, and add the latter to `manifest`."""
    for info in sorted(collection.list_objects("jobs/"), key=lambda info: info.modified_at):
        if info.key.endswith("/record"):
            with suppress(Damaged):  # `keyblock check` reports the object.
                job = JobV1.model_validate_json(collection.get_checksummed(info.key))
                _write_record(collection, old, job, ARCHIVED_RECORD_NAME, {})
    jobs = [job for job in old.jobs if job.kind != "export"]
    ingest_steps = _convert_ingest_steps(collection, old, manifest)
    for job in jobs:
        steps = [ingest_steps[id(step)] for step in job.steps if step.action == "ingest"]
        changes: _Json = {"retry_steps": [ingest_steps[id(step)] for step in job.retries]}
        if job.kind in _RESUMABLE_KINDS and (job.steps or job.state == "open"):
            changes |= {
                "steps": [*steps, {"type": "maintenance", "id": generate_id()}],
                "unplanned_unit_count": 0,
            }
        elif job.state == "open":
            changes |= {"state": "failed", "is_sealed": True, "error": _INTERRUPTION_ERROR}
        record_name = RECORD_VERSION_PREFIX + generate_id()
        record = _write_record(collection, old, job, record_name, changes)
        manifest.jobs.append(JobReference.model_validate(record | {"record_name": record_name}))


def _write_record(
    collection: CollectionHandle, old: ManifestV1, job: JobV1, name: str, changes: _Json
) -> _Json:
    record = {
        _FIELD_NAMES.get(key, key): value for key, value in job if key not in ("steps", "retries", "args")
    }
    record |= {new_key: job.args[key] for key, new_key in _OPTION_NAMES.items() if key in job.args}
    record["unplanned_unit_count"] = record.pop("unplanned") + sum(step.units for step in job.steps)
    if (job.kind, job.state, job.outputs) == ("duplicates", "done", []):
        with suppress(Damaged):
            _convert_duplicate_groups(collection, old, job.id)
        record |= {"output_names": ["verified-groups"], "includes_similar": True}
    collection.put_job_object(job.id, name, json.dumps(record | changes).encode())
    return record | changes


def _convert_duplicate_groups(collection: CollectionHandle, old: ManifestV1, job_id: str) -> None:
    """The first release did not verify its groups, so they become groups of similar images."""
    groups = json.loads(collection.get_job_object(job_id, "groups"))
    names = {name for group in groups for name in group}
    hashes = {name: bytes(value).hex() for name, value in _find_values(collection, old, names, "sha256")}
    similar = [
        [{"name": name, "sha256": hashes[name]} for name in group if name in hashes] for group in groups
    ]
    # A faster process may have written the object, and then deleted the bundles that `hashes` come from.
    if all(
        info.key != f"jobs/{job_id}/verified-groups" for info in collection.list_objects(f"jobs/{job_id}/")
    ):
        collection.put_job_object(job_id, "verified-groups", json.dumps({"similar": similar}).encode())


def _convert_ingest_steps(
    collection: CollectionHandle, old: ManifestV1, manifest: Manifest
) -> dict[int, _Json]:
    """Return the pending and retryable steps by the `id` of the old step, renumbered in their write order."""
    pending = [(job, s) for job in old.jobs for s in (*job.retries, *job.steps) if s.action == "ingest"]
    chunks = {tuple(step.args["listing"]): step for _, step in pending}
    packs = {listing: _convert_chunk(collection, step) for listing, step in chunks.items()}
    all_names = {name for _, names in packs.values() for name in names}
    added_times = dict(_find_values(collection, old, all_names, "added"))
    sequences_by_name: defaultdict[str, set[int]] = defaultdict(set)
    converted = {}
    for job, step in sorted(pending, key=lambda item: item[1].sequence):
        manifest.sequence += 1
        pack_key, names = packs[tuple(step.args["listing"])]
        overrides, predecessors = dict(step.name_overrides), set()
        for index, name in list(enumerate(names))[step.start : step.start + step.units]:
            # The first release had no sequence numbers, and never replaced an image of a later import.
            if not step.sequence and added_times.get(name, 0) > job.created:
                overrides[index] = name
            predecessors |= sequences_by_name[name]
            sequences_by_name[name].add(manifest.sequence)
        converted[id(step)] = {
            "type": "ingest",
            "id": generate_id(),
            "pack_key": pack_key,
            "start": step.start,
            "unit_count": step.units,
            "sequence": manifest.sequence,
            "predecessors": sorted(predecessors - {manifest.sequence}),
            "name_overrides": overrides,
            "capture_times": step.args.get("taken", []),
            "report_names": step.args.get("reports", []),
        }
    return converted


def _convert_chunk(collection: CollectionHandle, step: StepV1) -> tuple[str, list[str]]:
    """Return the key and the names of an indexed copy of the step's pack. A damaged pack keeps its key."""
    listing_extent = Extent(*step.args["listing"])
    with suppress(Damaged):
        names, lengths, checksums = zip(
            *json.loads(next(read_files(collection, [listing_extent]))), strict=True
        )
        entries = zip(accumulate(lengths, initial=0), lengths, checksums, strict=False)
        files = list(read_files(collection, [Extent(listing_extent.pack, *entry) for entry in entries]))
        return collection.put(encode_pack(files, names, "upload")), list(names)
    return listing_extent.pack, []


def _find_values(
    collection: CollectionHandle, old: ManifestV1, names: Set[str], column: str
) -> Iterator[tuple[str, Any]]:
    """Yield each of `names` that is live, with its value in a column of the files bundle."""
    for segment in old.segments if names else ():
        if files := read_old_files(collection, segment):
            rows = read_live_rows(collection, segment)
            pairs = zip(
                map(bytes.decode, files["name"][rows].tolist()), files[column][rows].tolist(), strict=True
            )
            yield from (pair for pair in pairs if pair[0] in names)
