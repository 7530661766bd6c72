"""Reading users' fields across the segments of a snapshot."""

from collections import Counter

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.snapshot import SegmentView, Snapshot
from keyblock.errors import Invalid
from keyblock.tables.values import fold_case


def get_field_names(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(field for segment in snapshot.segments for field in segment.fields))


def find_field(snapshot: Snapshot, title: str) -> str | None:
    """Return the stored spelling of a field's name, which `title` may give in any letter case."""
    return next((field for field in get_field_names(snapshot) if fold_case(field) == fold_case(title)), None)


def require_field(snapshot: Snapshot, title: str, option: str) -> str:
    """Like `find_field`, but an unknown `title` is an error that names the request's `option`."""
    if field := find_field(snapshot, title):
        return field
    known = ", ".join(get_field_names(snapshot)) or "none; set them with `keyblock fields`"
    raise Invalid(f"{option}: there is no field {title!r} (the fields are: {known})", "unknown_field")


def factorize_field(segment: SegmentView, field: str) -> tuple[list[str], Array]:
    """Return the distinct values of `field`, with "" for no value, and the index of each row's value."""
    if field not in segment.fields:
        return [""], np.zeros(segment.row_count, np.int32)
    column = segment.fields[field]
    runs = column.values.dictionary_encode(null_encoding="encode")
    indices = np.from_dlpack(runs.indices).repeat(np.diff(np.from_dlpack(column.run_ends), prepend=0))
    return [value or "" for value in runs.dictionary.to_pylist()], indices


def count_field_values(snapshot: Snapshot, field: str) -> Counter[str]:
    """Count the live images that have each non-empty value of `field`."""
    counts: Counter[str] = Counter()
    for segment, live in zip(snapshot.segments, snapshot.live_masks, strict=True):
        values, indices = factorize_field(segment, field)
        totals = np.bincount(indices if live is None else indices[live], minlength=len(values)).tolist()
        counts.update({value: total for value, total in zip(values, totals, strict=True) if value and total})
    return counts
