"""Conversion of extracted examples to the form that ranking takes, with their novelty to the collection."""

from keyblock.collection.query.examples import ExtractedExample
from keyblock.collection.snapshot import Snapshot
from keyblock.search.corpus import RankingExample


def build_ranking_example(
    snapshot: Snapshot, extracted: ExtractedExample, percentile: float | None
) -> RankingExample:
    """`percentile` is the example's complexity percentile, if it has one."""
    example, columns = extracted.example, extracted.columns
    # A stored image is part of the collection's profile, and reading its views would fetch a whole bundle.
    has_views = bool(snapshot.segments) and (example.image is not None or example.crop is not None)
    novelty = snapshot.model.profile.measure_novelty(columns["views"]) if has_views else None
    is_text = bool(example.text)
    return RankingExample(
        columns, example.weight, example.negative, extracted.address, percentile, is_text, novelty
    )
