"""Setting users' fields from a table, and deleting them."""

import functools
from collections.abc import Sequence

from keyblock.api.handlers.field_columns import plan_field_edit
from keyblock.api.handlers.field_rows import MatchedTable, match_table
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.images import DeletedField, DeleteField, FieldsReport, SetFields
from keyblock.api.service import Service
from keyblock.collection.fields.lookup import count_field_values, require_field
from keyblock.collection.fields.writing import write_field_changes
from keyblock.collection.image_records import write_field_bundle
from keyblock.collection.segment_record import FIELDS
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import Invalid
from keyblock.jobs import engine
from keyblock.jobs.transaction import Transaction
from keyblock.jobs.waiting import wait_for_pending_files
from keyblock.tables.decoding import read_limited
from keyblock.tables.delimited import TableHints
from keyblock.tables.files import read_table_file
from keyblock.tables.key_column import NAME_TITLES

_MAX_UNKNOWN_NAMES = 20


def set_fields(service: Service, request: SetFields, files: Sequence[Upload]) -> FieldsReport:
    """Set the table's columns as fields of the images that it names. An empty cell clears the field."""
    collection = service.catalog.open_collection(request.collection)
    hints = TableHints([request.key] if request.key else NAME_TITLES)
    file = read_table_file(read_limited(files[0].stream), hints, request.encoding)

    @functools.lru_cache(1)
    def match_rows(snapshot: Snapshot) -> MatchedTable:
        return match_table(snapshot, file, request.key)

    # An image that was uploaded just before the table may not be indexed yet.
    try:
        if match_rows(service.catalog.get_snapshot(collection)).unknown_names:
            wait_for_pending_files(service.catalog, service.runner, collection)
    except Invalid:
        if not wait_for_pending_files(service.catalog, service.runner, collection):
            raise
    collection.refresh()

    def apply_table(transaction: Transaction) -> FieldsReport:
        manifest, snapshot = transaction.manifest, transaction.get_snapshot()
        matched = match_rows(snapshot)
        edit = plan_field_edit(snapshot, matched)
        write_field_changes(collection, manifest, snapshot, edit.changes, edit.fields)
        return FieldsReport(
            updated=len(matched.rows),
            changed=len(edit.changes),
            fields=edit.fields,
            unknown=len(matched.unknown_names),
            unknown_names=matched.unknown_names[:_MAX_UNKNOWN_NAMES],
            key=matched.header[matched.key_index],
            encoding=file.legacy_encoding,
            notes=[*matched.notes, *edit.notes],
        )

    return engine.commit_change(service.catalog, collection, apply_table)


def delete_field(service: Service, request: DeleteField) -> DeletedField:
    collection = service.catalog.open_collection(request.collection)

    def drop_columns(transaction: Transaction) -> DeletedField:
        manifest, snapshot = transaction.manifest, transaction.get_snapshot()
        field = require_field(snapshot, request.field, "field")
        for record, segment in zip(manifest.segments, snapshot.segments, strict=True):
            if field in segment.fields:
                remaining = {name: column for name, column in segment.fields.items() if name != field}
                record.bundles[FIELDS] = write_field_bundle(collection, segment.get_column("id"), remaining)
        return DeletedField(field=field, updated=count_field_values(snapshot, field).total())

    return engine.commit_change(service.catalog, collection, drop_columns)
