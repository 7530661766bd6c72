"""The n-block counts of a whole collection."""

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.model_record import MIN_COMPLEXITY_IMAGE_COUNT
from keyblock.collection.sampling import gather_rows, sample_by_content
from keyblock.collection.snapshot import Snapshot
from keyblock.complexity import nblocks, perplexity

MAX_REFERENCE_IMAGES = 20_000
"""A larger collection's quantiles come from a sample, with a standard error under 0.4 percentile points."""


def count_collection(
    snapshot: Snapshot, variant: nblocks.ComplexityVariant
) -> tuple[nblocks.NBlockCounts, Array]:
    """Return the counts of the live images, and the quantiles of their complexity under those counts."""
    record = snapshot.model.record
    counts = nblocks.count_nblocks(
        snapshot.iter_live_columns("codes"), record.keyblock_count, record.settings.grid, variant
    )
    counts = nblocks.index_near_copies(counts, snapshot.iter_live_columns("codes"))
    batches = snapshot.iter_live_columns("codes")
    if snapshot.state.image_count > MAX_REFERENCE_IMAGES:
        batches = iter([gather_rows(snapshot, "codes", sample_by_content(snapshot, MAX_REFERENCE_IMAGES))])
    complexities = [perplexity.compute_complexity(codes, counts) for codes in batches]
    return counts, perplexity.compute_quantiles(np.concatenate(complexities))


def is_too_small(counts: nblocks.NBlockCounts) -> bool:
    """Return whether `counts` has few code strings, and a keyblock that only one of them uses.

    Leaving that string out empties its keyblock, which cannot happen to an outside image.
    """
    assert counts.near_copy_index is not None
    if counts.string_count >= MIN_COMPLEXITY_IMAGE_COUNT:
        return False
    distinct_codes = np.concatenate([np.unique(string) for string in counts.near_copy_index.strings])
    return bool((np.bincount(distinct_codes) == 1).any())
