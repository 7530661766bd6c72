"""The capture date of each image: the value of the user's `taken` field, or else the date in its file."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.fields.lookup import count_field_values, factorize_field, find_field
from keyblock.collection.snapshot import Snapshot
from keyblock.tables.values import parse_dates

TAKEN = "taken"


@dataclass(frozen=True)
class CaptureDates:
    """`columns` has each segment's ISO 8601 dates, and `unparsed` counts the field's values that are not dates."""

    columns: list[Array]
    unparsed: Counter[str]
    has_field: bool


def get_capture_dates(snapshot: Snapshot) -> CaptureDates:
    return snapshot.memoize("capture dates", lambda: _merge_dates(snapshot))


def _merge_dates(snapshot: Snapshot) -> CaptureDates:
    embedded = [segment.get_column(TAKEN) for segment in snapshot.segments]
    field = find_field(snapshot, TAKEN)
    if field is None:
        return CaptureDates(embedded, Counter(), has_field=False)
    counts = count_field_values(snapshot, field)
    dates = parse_dates(counts).values
    columns = []
    for segment, from_file in zip(snapshot.segments, embedded, strict=True):
        cells, indices = factorize_field(segment, field)
        from_field = np.array([dates.get(cell, "") for cell in cells], np.bytes_)[indices]
        columns.append(np.where(from_field != b"", from_field, from_file))
    unparsed = Counter({cell: count for cell, count in counts.items() if cell not in dates})
    return CaptureDates(columns, unparsed, has_field=True)
