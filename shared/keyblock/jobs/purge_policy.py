"""When removed images are purged from their segments, and when garbage is collected."""

import time
from collections.abc import Sequence

from keyblock.collection.segment_record import Segment
from keyblock.jobs.step_types import CollectGarbageStep, CompactStep, Step
from keyblock.jobs.transaction import Transaction

_MAX_DELETED_SHARE = 0.25
"""A purge rewrites a whole segment, so at this share it writes at most three rows for each that it frees."""
_GRACE_PERIODS_TO_DELETE = 3
"""A purge waits for one garbage collection, which marks the old objects; the next or the one after deletes them."""


def is_cleanup_due(transaction: Transaction) -> bool:
    manifest, last_gc, now = transaction.manifest, transaction.manifest.last_gc, time.time()
    has_work = (
        manifest.revision > last_gc.revision
        or last_gc.marked_list_key is not None
        or now > (last_gc.next_job_expiry or now)
        or bool(_list_due_segments(transaction))
    )
    return has_work and now - last_gc.started_at >= transaction.catalog.settings.grace_seconds


def plan_cleanup(transaction: Transaction, is_forced: bool) -> list[Step]:
    if is_forced:
        return plan_immediate_purge([s for s in transaction.manifest.segments if s.deleted_count])
    if not is_cleanup_due(transaction):
        return []
    return [*(CompactStep(segment_ids=[s.id]) for s in _list_due_segments(transaction)), CollectGarbageStep()]


def plan_immediate_purge(segments: Sequence[Segment]) -> list[Step]:
    return [*(CompactStep(segment_ids=[s.id]) for s in segments), CollectGarbageStep(is_immediate=True)]


def _list_due_segments(transaction: Transaction) -> list[Segment]:
    """Return the segments with a high share of deleted rows, or with a deletion whose deadline is near."""
    settings = transaction.catalog.settings
    max_age_seconds = settings.purge_hours * 3600 - _GRACE_PERIODS_TO_DELETE * settings.grace_seconds
    return [
        segment
        for segment in transaction.manifest.segments
        if segment.deleted_count >= _MAX_DELETED_SHARE * segment.row_count
        or (segment.deleted_count and time.time() - (segment.first_deleted_at or 0) >= max_age_seconds)
    ]
