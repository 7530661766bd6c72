"""Selecting the images that pass a filter."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.fields.capture_dates import get_capture_dates
from keyblock.collection.fields.conditions import describe_cells, evaluate_condition
from keyblock.collection.fields.filter_model import ImageFilter
from keyblock.collection.fields.lookup import factorize_field
from keyblock.collection.snapshot import SegmentView, Snapshot
from keyblock.imaging.names import clean_name
from keyblock.storage.columns import ArrowArray, build_text_column
from keyblock.tables.values import fold_case, get_day_range

_MAX_SUGGESTION_CANDIDATES = 5000


@dataclass(frozen=True)
class _Selection:
    """A mask for each segment, and notes on what the masks exclude."""

    masks: list[Array]
    notes: list[str]


def get_allowed_masks(snapshot: Snapshot, filter: ImageFilter | None) -> Sequence[Array | None]:
    """Return for each segment a mask of the live rows that pass `filter`, or None if all rows do."""
    return (
        _get_selection(snapshot, filter).masks if filter and get_filter_key(filter) else snapshot.live_masks
    )


def get_filter_notes(snapshot: Snapshot, filter: ImageFilter | None) -> list[str]:
    """Return one line for each value that `filter` could not compare or find, such as an unknown `folder`."""
    return list(_get_selection(snapshot, filter).notes) if filter and get_filter_key(filter) else []


def get_filter_key(filter: ImageFilter | None) -> tuple[tuple[str, Any], ...]:
    """Return a key that is equal for equal filters, and empty for one without conditions."""
    values = ((name, getattr(filter, name)) for name in ImageFilter.model_fields) if filter else ()
    return tuple((name, value) for name, value in values if value not in (None, "", ()))


def _get_selection(snapshot: Snapshot, filter: ImageFilter) -> _Selection:
    return snapshot.memoize(("filter", get_filter_key(filter)), lambda: _select_rows(snapshot, filter))


def _select_rows(snapshot: Snapshot, filter: ImageFilter) -> _Selection:
    masks = [
        np.logical_and.reduce([snapshot.build_live_mask(index), *_evaluate_properties(segment, filter)])
        for index, segment in enumerate(snapshot.segments)
    ]
    notes = []
    reason = snapshot.model.record.explain_missing_complexity()
    if reason and (filter.min_complexity, filter.max_complexity) != (None, None):
        notes.append(f"No image has a complexity to filter by. {reason}")
    for selection in _evaluate_conditions(snapshot, filter):
        masks = [mask & other for mask, other in zip(masks, selection.masks, strict=True)]
        notes += selection.notes
    return _Selection(masks, notes)


def _evaluate_properties(segment: SegmentView, filter: ImageFilter) -> Iterator[Array]:
    for column, text in (("name", filter.contains), ("camera", filter.camera)):
        if text:
            yield _match_text(_get_folded_column(segment, column), "match_substring", fold_case(text))
    for quantity in ("width", "height", "bytes", "complexity"):
        for bound, compare in (("min", operator.ge), ("max", operator.le)):
            if (limit := getattr(filter, f"{bound}_{quantity}")) is not None:
                is_size = quantity == "bytes"
                values = segment.get_column("original")["length"] if is_size else segment.get_column(quantity)
                yield compare(values, np.float64(limit))


def _match_text(column: ArrowArray, kernel: str, pattern: str) -> Array:
    """Return the mask that an Arrow string `kernel` computes. The import is deferred to keep plain searches fast."""
    import pyarrow.compute

    return np.from_dlpack(getattr(pyarrow.compute, kernel)(column, pattern).cast("uint8")).view(np.bool_)


def _evaluate_conditions(snapshot: Snapshot, filter: ImageFilter) -> Iterator[_Selection]:
    """Yield the conditions that depend on the whole collection."""
    folders = [filter.folder] if isinstance(filter.folder, str) else filter.folder or ()
    if folders and all(folder.strip("./\\") for folder in folders):
        selections = [_select_folder(snapshot, clean_name(folder)) for folder in dict.fromkeys(folders)]
        yield _Selection(
            [np.logical_or.reduce(masks) for masks in zip(*(s.masks for s in selections), strict=True)],
            [note for selection in selections for note in selection.notes],
        )
    if filter.taken_from or filter.taken_to:
        yield _select_dates(snapshot, filter.taken_from or "0001", filter.taken_to or "9999")
    passing_by_field: dict[str, set[str]] = {}
    for condition in dict.fromkeys(filter.where):
        result = evaluate_condition(snapshot, condition)
        notes, passing_so_far = list(result.notes), passing_by_field.get(result.field, result.passing)
        passing_by_field[result.field] = passing_so_far & result.passing
        if passing_so_far and result.passing and not passing_by_field[result.field]:
            notes.append(
                f"no value of {result.field} passes all of its tests, and an image must pass every test"
            )
        factorized = (factorize_field(segment, result.field) for segment in snapshot.segments)
        yield _Selection(
            [np.array([v in result.passing for v in values])[i] for values, i in factorized], notes
        )


def _select_folder(snapshot: Snapshot, folder: str) -> _Selection:
    """Ignore letter case unless a folder has exactly this name."""
    masks = [_match_text(s.get_text_column("name"), "starts_with", f"{folder}/") for s in snapshot.segments]
    if _count_live_rows(snapshot, masks):
        return _Selection(masks, [])
    prefix = f"{fold_case(folder)}/"
    masks = [_match_text(_get_folded_column(s, "name"), "starts_with", prefix) for s in snapshot.segments]
    if _count_live_rows(snapshot, masks):
        note = f"there is no folder {folder!r} in that letter case, so the case was ignored"
        return _Selection(masks, [note])
    suggestion = _suggest_folder(snapshot, folder)
    hint = f"; did you mean {suggestion!r}?" if suggestion else ""
    return _Selection(masks, [f"there is no folder {folder!r} in '{snapshot.collection.name}'{hint}"])


def _suggest_folder(snapshot: Snapshot, folder: str) -> str | None:
    """Return a folder whose last component is that of `folder`, or resembles it."""
    import difflib

    by_basename = snapshot.memoize("folders", lambda: _index_folders(snapshot))
    closest = difflib.get_close_matches(fold_case(PurePosixPath(folder).name), by_basename, n=1, cutoff=0.75)
    return by_basename[closest[0]] if closest else None


def _index_folders(snapshot: Snapshot) -> dict[str, str]:
    parents = {name.rpartition("/")[0] for name in snapshot.iter_live_text("name")}
    return {
        fold_case(path.name): str(path)
        for parent in sorted(parents)[:_MAX_SUGGESTION_CANDIDATES]
        for path in PurePosixPath(parent, "image").parents[:-1]
    }


def _select_dates(snapshot: Snapshot, taken_from: str, taken_to: str) -> _Selection:
    """An image that is dated only to a year or a month passes if all of that period does."""
    start, end = get_day_range(taken_from)[0].encode(), get_day_range(taken_to)[1].encode()
    dates = get_capture_dates(snapshot)
    inside, overlapping = [], []
    for column in dates.columns:
        first_days = column.astype("S10")
        last_days = first_days.copy()
        lengths = np.strings.str_len(first_days)
        is_period = (lengths > 0) & (lengths < 10)
        periods, inverse = np.unique(first_days[is_period], return_inverse=True)
        ranges = np.array([get_day_range(period.decode()) for period in periods.tolist()], "S10")
        first_days[is_period], last_days[is_period] = ranges.reshape(-1, 2)[inverse].T
        inside.append((first_days >= start) & (last_days <= end))
        overlapping.append((last_days >= start) & (first_days <= end) & ~inside[-1])
    notes = []
    if count := _count_live_rows(snapshot, overlapping):
        notes.append(
            f"taken: left out {count:,} dated only to a year or month that is partly outside the range"
        )
    if not _count_live_rows(snapshot, [column != b"" for column in dates.columns]):
        notes.append("no image has a date; set a field titled taken with `keyblock fields`")
    if dates.unparsed:
        cells = describe_cells(dates.unparsed, dates.unparsed)
        notes.append(f"taken: ignored {cells} without an unambiguous date, and used the file's date if any")
    return _Selection(inside, notes)


def _count_live_rows(snapshot: Snapshot, masks: Sequence[Array]) -> int:
    pairs = zip(masks, snapshot.live_masks, strict=True)
    return sum(int(np.count_nonzero(mask if live is None else mask & live)) for mask, live in pairs)


def _get_folded_column(segment: SegmentView, column: str) -> ArrowArray:
    key = f"folded:{column}"
    if key not in segment.memo:
        segment.memo[key] = build_text_column(map(fold_case, segment.get_text_column(column).to_pylist()))
    return segment.memo[key]
