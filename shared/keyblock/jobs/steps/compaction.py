"""The step that replaces segments by one merged segment."""

import numpy as np

from keyblock.collection.compaction import merge_segments
from keyblock.collection.manifest import CollectionState
from keyblock.collection.segments import write_live_mask
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import CompactStep
from keyblock.jobs.transaction import Transaction


def compact_segments(context: StepContext[CompactStep]) -> None:
    collection, state = context.collection, context.collection.manifest
    sources = [segment for segment in state.segments if segment.id in context.step.segment_ids]
    if not sources or any(segment in sources for segment in state.list_incomplete_segments()):
        return context.commit_effect()
    snapshot = context.catalog.build_snapshot(
        collection, CollectionState(model=state.model, segments=sources)
    )
    merged, targets = merge_segments(snapshot)

    def replace_segments(transaction: Transaction, job: JobRecord) -> None:
        manifest = transaction.manifest
        current = [segment for source in sources if (segment := manifest.get_segment(source.id))]
        if [segment.bundles for segment in current] != [source.bundles for source in sources]:
            return  # A concurrent write set fields or emptied a segment. The next maintenance run retries.
        # Rows that were deleted during the merge must stay deleted.
        live = np.ones(merged.row_count, np.bool_)
        masks = context.catalog.build_snapshot(collection, CollectionState(segments=current)).live_masks
        for index, (mask, target_rows) in enumerate(zip(masks, targets, strict=True)):
            live[target_rows] = True if mask is None else mask[snapshot.get_live_rows(index)]
        segment = merged.model_copy(deep=True)
        write_live_mask(collection, segment, live)
        manifest.segments = [*(other for other in manifest.segments if other not in current), segment]

    return context.commit_effect(replace_segments)
