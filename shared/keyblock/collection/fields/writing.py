"""Writing changes to users' fields."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.image_records import build_field_column, write_field_bundle
from keyblock.collection.manifest import Manifest
from keyblock.collection.segment_record import FIELDS
from keyblock.collection.snapshot import RowAddress, Snapshot

type FieldChanges = Mapping[RowAddress, Mapping[str, str]]
"""New values by row address and field name. An empty value clears the field."""


def write_field_changes(
    collection: CollectionHandle,
    manifest: Manifest,
    snapshot: Snapshot,
    changes: FieldChanges,
    field_order: Sequence[str] = (),
) -> None:
    """Apply `changes` to `manifest`, whose segments must be those of `snapshot`.

    Fields that are new to a segment are appended in `field_order`, or else in the order of `changes`.
    """
    rows_by_segment: defaultdict[int, list[int]] = defaultdict(list)
    for index, row in changes:
        rows_by_segment[index].append(row)
    for index, rows in rows_by_segment.items():
        segment = snapshot.segments[index]
        columns = dict(segment.fields)
        changed_fields = dict.fromkeys(field for row in rows for field in changes[index, row])
        for field in filter(changed_fields.__contains__, dict.fromkeys(field_order) | changed_fields):
            values = columns[field].to_pylist() if field in columns else [None] * segment.row_count
            for row in rows:
                values[row] = changes[index, row].get(field, values[row])
            columns[field] = build_field_column(values)
        manifest.segments[index].bundles[FIELDS] = write_field_bundle(
            collection, segment.get_column("id"), columns
        )
