"""Computing the columns that stored segments lack under a draft model."""

from typing import Any

import numpy as np

from keyblock.arrays import Columns, Pixels
from keyblock.collection.extraction import encode_group, extract_tagged_features, stack_rows
from keyblock.collection.manifest import CollectionState
from keyblock.collection.segment_record import Segment
from keyblock.collection.segments import interleave_rows, write_bundle
from keyblock.collection.snapshot import Snapshot
from keyblock.imaging.decode import decode_image
from keyblock.jobs.drafts import PIECE_ROW_COUNT, format_piece_tag
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_results import StepResult
from keyblock.jobs.step_types import BackfillStep, EncodeStep, Step
from keyblock.jobs.transaction import Transaction
from keyblock.storage.bundle import Bundle


class BundleResult(StepResult):
    """`bundles` has the segment id, tag and key of each new bundle. A complete bundle replaces its pieces."""

    bundles: list[tuple[str, str, str]]

    def apply_changes(self, transaction: Transaction, job: JobRecord, step: Step) -> None:
        for segment_id, tag, key in self.bundles:
            if segment := transaction.manifest.get_segment(segment_id):
                piece_prefix = format_piece_tag(tag, 0).removesuffix("0")
                segment.bundles = {t: k for t, k in segment.bundles.items() if not t.startswith(piece_prefix)}
                segment.bundles[tag] = key


def extract_rows(context: StepContext[BackfillStep]) -> None:
    """Extract the missing features of a range of a segment's rows from their originals."""
    bundles = []
    for segment in _copy_segments(context, [context.step.segment_id]):
        snapshot = _build_draft_snapshot(context, segment)
        images = [
            extract_tagged_features(_decode_row(snapshot, row_index), snapshot.model, segment.bundles)
            for row_index in range(segment.row_count)[context.step.span]
        ]
        for tag in images[0]:
            key = write_bundle(context.collection, stack_rows([image[tag] for image in images]))
            is_complete = len(images) == segment.row_count
            bundles.append(
                (segment.id, tag if is_complete else format_piece_tag(tag, context.step.start), key)
            )
    context.publish_result(BundleResult(bundles=bundles))


def encode_segments(context: StepContext[EncodeStep]) -> None:
    """Join the segments' pieces, and encode each missing group that the draft is already trained for."""
    bundles = []
    for segment in _copy_segments(context, context.step.segment_ids):
        model = _build_draft_snapshot(context, segment).model
        for group, tag in model.tags.items():
            if tag in segment.bundles:
                continue
            if group in model.record.get_pixel_tags():
                columns = _join_pieces(context, segment, tag)
            else:
                # A new snapshot includes the groups that this loop has already written.
                view = _build_draft_snapshot(context, segment).segments[0]
                columns = encode_group(model, group, view.get_column)
            segment.bundles[tag] = write_bundle(context.collection, columns)
            bundles.append((segment.id, tag, segment.bundles[tag]))
    context.publish_result(BundleResult(bundles=bundles))


def _decode_row(snapshot: Snapshot, row_index: int) -> Pixels:
    """Return a placeholder for a deleted row, whose original may be lost."""
    if (live_mask := snapshot.live_masks[0]) is not None and not live_mask[row_index]:
        return np.zeros((1, 1, 3), np.uint8)
    return decode_image(next(snapshot.read_originals([(0, row_index)]))).pixels


def _join_pieces(context: StepContext[Any], segment: Segment, tag: str) -> Columns:
    starts = range(0, segment.row_count, PIECE_ROW_COUNT)
    keys = [context.collection.prefix + segment.bundles[format_piece_tag(tag, start)] for start in starts]
    target_rows = np.split(np.arange(segment.row_count), starts[1:])
    pieces = [Bundle(context.collection.store, key) for key in keys]
    return interleave_rows(pieces, [np.arange(len(rows)) for rows in target_rows], target_rows)


def _copy_segments(context: StepContext[Any], segment_ids: list[str]) -> list[Segment]:
    """Return mutable copies of the segments, except those whose images have all been removed."""
    segments = context.collection.manifest.segments
    return [segment.model_copy(deep=True) for segment in segments if segment.id in segment_ids]


def _build_draft_snapshot(context: StepContext[Any], segment: Segment) -> Snapshot:
    state = CollectionState(segments=[segment])
    return context.catalog.build_snapshot(context.collection, state, context.collection.manifest.draft)
