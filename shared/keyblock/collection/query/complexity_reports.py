"""The complexity of a request's examples, measured against a snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.counting import count_collection
from keyblock.collection.query.examples import ExtractedExample, convert_nan_to_none, extract_examples
from keyblock.collection.query.models import BlockGrid, ComplexityQuery, ComplexityResult, ExampleReport
from keyblock.collection.snapshot import Snapshot
from keyblock.complexity import perplexity
from keyblock.complexity.nblocks import NBlockCounts

_EMPTY_COLLECTION_REPORT = ExampleReport(
    complexity=None, percentile=None, reason="The collection has no images yet."
)
_TEXT_REPORT = ExampleReport(complexity=None, percentile=None, reason="A text has no blocks to measure.")


def measure_complexity(snapshot: Snapshot, request: ComplexityQuery) -> ComplexityResult:
    examples = extract_examples(snapshot, request.examples, ())
    variant_options = request.model_dump(include={"nblock", "order", "smoothing"}, exclude_none=True)
    reports = build_example_reports(snapshot, examples, request.blocks, variant_options)
    return ComplexityResult(examples=reports, model_version=snapshot.model.version)


def build_example_reports(
    snapshot: Snapshot,
    examples: Sequence[ExtractedExample],
    with_blocks: bool,
    variant_options: Mapping[str, Any] | None = None,
) -> list[ExampleReport]:
    """Return one report per example. `variant_options` override the model's n-block settings."""
    if not snapshot.segments:
        return [_EMPTY_COLLECTION_REPORT] * len(examples)
    variant = replace(snapshot.model.variant, **variant_options or {})
    if variant == snapshot.model.variant:
        counts, reference = snapshot.model.counts, snapshot.model.reference
    else:
        counts, reference = snapshot.memoize(variant, lambda: count_collection(snapshot, variant))
    reason = snapshot.model.record.explain_missing_complexity()
    return [
        _TEXT_REPORT
        if extracted.example.text
        else _build_example_report(extracted.columns["codes"], counts, reference, reason, with_blocks)
        for extracted in examples
    ]


def _build_example_report(
    codes: Array, counts: NBlockCounts, reference: Array, reason: str | None, with_blocks: bool
) -> ExampleReport:
    """With a `reason`, the report has keyblocks but no complexity and no surprise."""
    value = np.full(1, np.nan) if reason else perplexity.compute_complexity(codes[None], counts)
    if not reason and np.isnan(value[0]):
        reason = "The collection has no other distinct image to measure this one against. Add more images."
    blocks = None
    if with_blocks:
        bits = np.full(len(codes), np.nan) if reason else perplexity.compute_surprise(codes[None], counts)[0]
        surprise = [convert_nan_to_none(block_bits) for block_bits in bits.tolist()]
        blocks = BlockGrid(grid=counts.grid, keyblocks=codes.tolist(), surprise=surprise)
    return ExampleReport(
        complexity=convert_nan_to_none(value.item()),
        percentile=convert_nan_to_none(perplexity.compute_percentiles(value, reference).item()),
        reason=reason,
        blocks=blocks,
    )
