"""Listing images. The cost of a page grows with the number of segments, not with the number of images."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from keyblock.api.handlers.cursors import decode_cursor, encode_cursor
from keyblock.api.schemas.base import Download
from keyblock.api.schemas.images import GetImage, ImageInfo, ImagePage, ListImages, SelectImages
from keyblock.api.service import Service
from keyblock.arrays import Array
from keyblock.collection.fields.capture_dates import TAKEN, get_capture_dates
from keyblock.collection.fields.filters import get_allowed_masks, get_filter_key, get_filter_notes
from keyblock.collection.fields.lookup import find_field, get_field_names
from keyblock.collection.query.examples import convert_nan_to_none
from keyblock.collection.snapshot import RowAddress, SegmentView, Snapshot
from keyblock.complexity.perplexity import compute_percentiles
from keyblock.tables import format_csv_line

BUILT_IN_COLUMNS = tuple(
    name for name in ImageInfo.model_fields if name not in ("complexity_reason", "fields")
)
"""The columns of an export that precede the user's fields."""

type _SortKey = tuple[float | str, str]
"""A sort value, and the image name, which breaks ties."""

_EXPORT_BATCH_SIZE = 1000


@dataclass(frozen=True)
class _SortColumn:
    """A segment's sort values, and its row indices in their order. A missing value sorts lowest."""

    values: Array
    order: Array


def list_images(service: Service, request: ListImages) -> ImagePage:
    snapshot = _get_snapshot(service, request)
    after = decode_cursor(request.cursor, float if "complexity" in request.sort else str, str)
    found = list(islice(_iter_sorted_images(snapshot, request, after), request.limit + 1))
    page = found[: request.limit]
    return ImagePage(
        images=describe_images(snapshot, [address for _, address in page]),
        total=sum(map(len, _get_selected_rows(snapshot, request))),
        next_cursor=encode_cursor(*page[-1][0]) if len(found) > len(page) else None,
        notes=get_filter_notes(snapshot, request),
    )


def export_images(service: Service, request: SelectImages) -> Download:
    snapshot = _get_snapshot(service, request)
    addresses = (address for _, address in _iter_sorted_images(snapshot, request, None))
    taken_field = find_field(snapshot, TAKEN)
    fields = [field for field in get_field_names(snapshot) if field != taken_field]

    def format_row(image: ImageInfo) -> str:
        cells = {name: getattr(image, name) for name in BUILT_IN_COLUMNS}
        # One `taken` column has the user's value as it is stored, or else the file's date.
        cells[TAKEN] = image.fields.get(taken_field or "", image.taken)
        return format_csv_line([*cells.values(), *map(image.fields.get, fields)])

    def stream_lines() -> Iterator[bytes]:
        yield format_csv_line([*BUILT_IN_COLUMNS, *fields]).encode("utf-8-sig")
        while images := describe_images(snapshot, list(islice(addresses, _EXPORT_BATCH_SIZE))):
            yield "".join(map(format_row, images)).encode()

    return Download("text/csv", stream_lines(), f"{request.collection}.csv")


def get_image(service: Service, request: GetImage) -> ImageInfo:
    snapshot = service.catalog.get_current_snapshot(request.collection)
    return describe_images(snapshot, snapshot.require_addresses([request.name]))[0]


def _get_snapshot(service: Service, request: SelectImages) -> Snapshot:
    """Only a request that uses complexity waits for the first model."""
    if "complexity" in request.sort or (request.min_complexity, request.max_complexity) != (None, None):
        return service.get_searchable_snapshot(request.collection)
    return service.catalog.get_current_snapshot(request.collection)


def _get_selected_rows(snapshot: Snapshot, request: SelectImages) -> list[Array]:
    """Return for each segment the row indices that pass the filter, in ascending order of their sort keys."""
    column = request.sort.removeprefix("-")

    def select_rows() -> list[Array]:
        orders = (sort_column.order for sort_column in _get_sort_columns(snapshot, column))
        masks = get_allowed_masks(snapshot, request)
        return [rows if mask is None else rows[mask[rows]] for rows, mask in zip(orders, masks, strict=True)]

    return snapshot.memoize((column, get_filter_key(request)), select_rows)


def _get_sort_columns(snapshot: Snapshot, column: str) -> list[_SortColumn]:
    def sort_rows(segment: SegmentView, values: Array) -> _SortColumn:
        order = np.empty(segment.row_count, np.int32)
        order[segment.name_ranks] = np.arange(segment.row_count)
        values = np.nan_to_num(values) if column == "complexity" else values
        return _SortColumn(values, order if column == "name" else order[values[order].argsort(kind="stable")])

    key = f"sorted:{column}"
    if column == TAKEN and (dates := get_capture_dates(snapshot)).has_field:
        # How a field's date is parsed depends on the other segments, so no segment may cache it.
        return snapshot.memoize(
            key, lambda: list(map(sort_rows, snapshot.segments, dates.columns, strict=True))
        )
    for segment in snapshot.segments:
        if key not in segment.memo:
            segment.memo[key] = sort_rows(
                segment, segment.get_column("name_rank" if column == "name" else column)
            )
    return [segment.memo[key] for segment in snapshot.segments]


def _iter_sorted_images(
    snapshot: Snapshot, request: SelectImages, after: Any
) -> Iterator[tuple[_SortKey, RowAddress]]:
    """Merge the segments' selected rows, starting after the sort key `after` if it is given."""
    is_descending, column = request.sort.startswith("-"), request.sort.removeprefix("-")
    selected_rows, sort_columns = _get_selected_rows(snapshot, request), _get_sort_columns(snapshot, column)

    def iter_segment(index: int) -> Iterator[tuple[_SortKey, RowAddress]]:
        rows, values = selected_rows[index], sort_columns[index].values
        get_text = snapshot.segments[index].get_text

        def get_sort_key(row: Any) -> _SortKey:
            name = get_text(row, "name")
            value = name if column == "name" else values.item(row)
            return value.decode() if isinstance(value, bytes) else value, name

        if after:
            split = (bisect_left if is_descending else bisect_right)(rows, tuple(after), key=get_sort_key)
            rows = rows[:split] if is_descending else rows[split:]
        for row in map(int, rows[::-1] if is_descending else rows):
            yield get_sort_key(row), (index, row)

    return heapq.merge(*map(iter_segment, range(len(selected_rows))), reverse=is_descending)


def describe_images(snapshot: Snapshot, addresses: Sequence[RowAddress]) -> list[ImageInfo]:
    dates = get_capture_dates(snapshot).columns
    complexity_reason = snapshot.model.record.explain_missing_complexity()
    values = percentiles = np.full(len(addresses), math.nan)
    if addresses and snapshot.state.is_searchable:
        values = np.array([snapshot.get_value(address, "complexity") for address in addresses])
        percentiles = compute_percentiles(values, snapshot.model.reference)
    return [
        ImageInfo(
            name=snapshot.get_name(address),
            width=int(snapshot.get_value(address, "width")),
            height=int(snapshot.get_value(address, "height")),
            bytes=int(snapshot.get_value(address, "original")["length"]),
            format=snapshot.get_text(address, "format"),
            sha256=snapshot.get_sha256(address),
            taken=dates[address[0]][address[1]].decode() or None,
            camera=snapshot.get_text(address, "camera") or None,
            complexity=convert_nan_to_none(value),
            percentile=convert_nan_to_none(rank),
            complexity_reason=complexity_reason,
            fields=snapshot.get_fields(address),
        )
        for address, value, rank in zip(addresses, values.tolist(), percentiles.tolist(), strict=True)
    ]
