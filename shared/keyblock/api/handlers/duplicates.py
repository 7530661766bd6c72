"""Finding, listing and removing copies."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from keyblock.api.handlers.cursors import decode_cursor, encode_cursor
from keyblock.api.handlers.jobs import open_finished_job, start_job
from keyblock.api.handlers.maintenance import add_tidy_job
from keyblock.api.schemas.duplicates import (
    DuplicateGroup,
    DuplicateImage,
    DuplicatePage,
    FindDuplicates,
    ListDuplicates,
    Relation,
    RemovedDuplicates,
    RemoveDuplicates,
    SkipCode,
    SkippedDuplicate,
)
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.collection.duplicate_results import LiveMember, read_results, resolve_copies, resolve_similar
from keyblock.collection.fields.conflict import FieldConflict
from keyblock.collection.fields.merging import merge_fields
from keyblock.collection.fields.writing import write_field_changes
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.imaging.names import clean_name
from keyblock.jobs import engine, ordering
from keyblock.jobs.job_types import DuplicatesJob
from keyblock.jobs.step_types import FindCandidatesStep, MaintenanceStep, ModelChanges
from keyblock.jobs.transaction import Transaction

_SKIP_REASONS: dict[SkipCode, str] = {
    "not_a_copy": "not a verified copy now: it or the image to keep was replaced or removed, or it was in no group",
    "no_copy_remains": "no image with all of its content would remain",
    "upload_pending": "an upload that is not indexed yet may replace an image of its group",
}


@dataclass
class _RemovalPlan:
    """The changes that one request makes to the current snapshot."""

    names: list[str] = field(default_factory=list)
    added_fields: dict[RowAddress, dict[str, str]] = field(default_factory=dict)
    skipped: list[SkippedDuplicate] = field(default_factory=list)
    discarded: list[FieldConflict] = field(default_factory=list)

    def skip_images(self, names: Sequence[str], code: SkipCode) -> None:
        self.skipped += [SkippedDuplicate(name=name, code=code, reason=_SKIP_REASONS[code]) for name in names]


def find_duplicates(service: Service, request: FindDuplicates) -> JobInfo:
    backfill_step = MaintenanceStep(model_changes=ModelChanges(enable=["fingerprint"]))
    job = DuplicatesJob(steps=[backfill_step, FindCandidatesStep()], includes_similar=request.similar)
    return start_job(service, service.catalog.open_collection(request.collection), job)


def list_duplicates(service: Service, request: ListDuplicates) -> DuplicatePage:
    collection, job = open_finished_job(service, request.job, DuplicatesJob)
    results, snapshot = read_results(collection, job.id), service.catalog.get_snapshot(collection)
    includes_similar = job.includes_similar if request.similar is None else request.similar
    copies = resolve_copies(snapshot, results)
    similar = resolve_similar(snapshot, results) if includes_similar else {}
    after = decode_cursor(request.cursor, int, str)
    keys = [key for key in (*copies, *similar) if after is None or key > after]
    page = keys[: request.limit]
    details = [_build_group_details(snapshot, copies[key]) for key in page if key in copies]
    return DuplicatePage(
        groups=[[image.name for image in group.images] for group in details],
        details=details,
        similar=[[member.name for member in similar[key]] for key in page if key in similar],
        total=len(copies),
        similar_total=len(similar),
        next_cursor=encode_cursor(*page[-1]) if len(keys) > len(page) else None,
    )


def remove_duplicates(service: Service, request: RemoveDuplicates) -> RemovedDuplicates:
    """Check the copies, merge their fields and remove them in one commit, so that no write can intervene."""
    collection, job = open_finished_job(service, request.job, DuplicatesJob)
    results = read_results(collection, job.id)
    requested = {clean_name(name) for name in request.names}

    def apply_removal(transaction: Transaction) -> RemovedDuplicates:
        snapshot, plan = service.catalog.get_snapshot(collection), _RemovalPlan()
        groups = [
            members
            for members in resolve_copies(snapshot, results).values()
            if any(member.name in requested for member in members)
        ]
        grouped = {member.name for members in groups for member in members}
        plan.skip_images(sorted(requested - grouped), "not_a_copy")
        pending = ordering.find_pending_names(transaction, grouped)
        for members in groups:
            _plan_group(plan, snapshot, members, requested, pending, request.discard_conflicts)
        # Fields are written first, because the removal may drop segments, which shifts their indices.
        write_field_changes(collection, transaction.manifest, snapshot, plan.added_fields)
        return RemovedDuplicates(
            removed=ordering.remove_names(transaction, plan.names),
            skipped=plan.skipped,
            discarded=plan.discarded,
            job=add_tidy_job(transaction) if plan.names else None,
        )

    return engine.commit_change(service.catalog, collection, apply_removal)


def _build_group_details(snapshot: Snapshot, members: Sequence[LiveMember]) -> DuplicateGroup:
    keep, *copies = members
    images = [
        DuplicateImage(
            name=member.name,
            relation=_get_relation(member, keep),
            width=int(snapshot.get_value(member.address, "width")),
            height=int(snapshot.get_value(member.address, "height")),
            bytes=snapshot.get_extent(member.address).length,
            sha256=member.sha256,
        )
        for member in members
    ]
    return DuplicateGroup(
        keep=keep.name, images=images, conflicts=merge_fields(snapshot, keep, copies).conflicts
    )


def _get_relation(member: LiveMember, keep: LiveMember) -> Relation:
    if member.sha256 == keep.sha256:
        return "keep" if member is keep else "identical"
    return "equivalent" if member.is_equivalent else "reduced"


def _plan_group(
    plan: _RemovalPlan,
    snapshot: Snapshot,
    members: Sequence[LiveMember],
    requested: Set[str],
    pending: Set[str],
    discard_conflicts: bool,
) -> None:
    copies = [member for member in members if member.name in requested]
    names = [copy.name for copy in copies]
    if any(member.name in pending for member in members):
        return plan.skip_images(names, "upload_pending")
    complete = (member for member in members if _get_relation(member, members[0]) != "reduced")
    keep = next((member for member in complete if member.name not in requested), None)
    if keep is None:
        return plan.skip_images(names, "no_copy_remains")
    merge = merge_fields(snapshot, keep, copies, discard_conflicts)
    reasons: defaultdict[str, list[str]] = defaultdict(list)
    if discard_conflicts:
        plan.discarded += merge.conflicts
    else:
        for conflict in merge.conflicts:
            reasons[conflict.name].append(str(conflict))
    plan.skipped += [
        SkippedDuplicate(name=name, code="field_conflict", reason="; ".join(reasons[name]))
        for name in reasons
    ]
    plan.names += [name for name in names if name not in reasons]
    if merge.added:
        plan.added_fields[keep.address] = merge.added
    return None
