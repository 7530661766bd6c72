"""Turning the columns of a matched table into new values of fields."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

from keyblock import limits
from keyblock.api.handlers.field_rows import MatchedTable
from keyblock.api.handlers.gallery import BUILT_IN_COLUMNS, describe_images
from keyblock.collection.fields.capture_dates import TAKEN
from keyblock.collection.fields.conditions import describe_cells
from keyblock.collection.fields.lookup import get_field_names
from keyblock.collection.fields.writing import FieldChanges
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.errors import Invalid, TooLarge
from keyblock.tables.values import ParsedColumn, fold_case, parse_dates

_MODEL_COLUMNS = ("complexity", "percentile")
_COMPARISON_BATCH_SIZE = 1000


@dataclass(frozen=True)
class FieldEdit:
    """The fields that a table sets, and the values that differ from the stored ones."""

    fields: list[str]
    changes: FieldChanges
    notes: list[str]


def plan_field_edit(snapshot: Snapshot, table: MatchedTable) -> FieldEdit:
    built_in = _find_built_in_columns(snapshot, table)
    column_indices = _assign_fields(snapshot, table, built_in)
    notes = []
    if ignored := [table.header[index] for index in built_in if fold_case(table.header[index]) != TAKEN]:
        notes.append(f"ignored the built-in columns {', '.join(ignored)}; rename one to store it as a field")
    changes_by_address: defaultdict[RowAddress, dict[str, str]] = defaultdict(dict)
    fields = []
    for field, index in column_indices.items():
        changes = dict(_find_changes(snapshot, table, field, index))
        if fold_case(field) == TAKEN:
            changes = _normalize_dates(snapshot, table, field, index, changes, notes)
        if changes or fold_case(field) != TAKEN or field in get_field_names(snapshot):
            fields.append(field)
        for address, value in changes.items():
            changes_by_address[address][field] = value
    return FieldEdit(fields, changes_by_address, notes)


def _find_built_in_columns(snapshot: Snapshot, table: MatchedTable) -> list[int]:
    """Return the indices of columns that come from an export. A user's own `format` or `camera` is a field."""
    titles = list(map(fold_case, table.header))
    indices = {title: titles.index(title) for title in BUILT_IN_COLUMNS if title in titles}
    is_whole_export = len(indices) == len(BUILT_IN_COLUMNS)
    # `taken` is editable. An export by version 0.1.0 has it twice: the file's date, and then the field.
    indices = {
        t: i for t, i in indices.items() if i != table.key_index and (t != TAKEN or titles.count(t) > 1)
    }
    if is_whole_export:
        return list(indices.values())
    existing = set(map(fold_case, get_field_names(snapshot)))
    indices = {
        title: index for title, index in indices.items() if title not in existing or titles.count(title) > 1
    }
    copied = [title for title, index in indices.items() if _equals_built_in(snapshot, table, title, index)]
    # Training changes the values of `_MODEL_COLUMNS`, so they count as built-in if another column does.
    return [
        index for title, index in indices.items() if title in copied or (copied and title in _MODEL_COLUMNS)
    ]


def _equals_built_in(snapshot: Snapshot, table: MatchedTable, title: str, index: int) -> bool:
    """Return whether the column is not empty and equals the built-in column `title` for every image."""
    return any(row.get_cell(index) for row in table.rows.values()) and all(
        table.rows[address].get_cell(index)
        == ("" if (value := getattr(image, title)) is None else str(value))
        for addresses in batched(table.rows, _COMPARISON_BATCH_SIZE, strict=False)
        for address, image in zip(addresses, describe_images(snapshot, addresses), strict=True)
    )


def _assign_fields(snapshot: Snapshot, table: MatchedTable, built_in: list[int]) -> dict[str, int]:
    """Return each field's column index. A title takes the spelling that the collection already has for it."""
    spellings = {fold_case(name): name for name in get_field_names(snapshot)}
    existing_count = len(spellings)
    indices: dict[str, int] = {}
    for index, title in enumerate(table.header):
        if len(title.encode()) > limits.FIELD_BYTES:
            raise TooLarge(f"the title of column {index + 1} is longer than {limits.FIELD_BYTES} bytes")
        if title and index != table.key_index and index not in built_in:
            field = spellings.setdefault(fold_case(title), unicodedata.normalize("NFC", title))
            if indices.setdefault(field, index) != index:
                raise Invalid(f"two columns have the title {title!r}; rename one")
    # An export always has `taken`, and must load into a collection that is at the limit.
    field_count = len(spellings.keys() - {TAKEN})
    if field_count > limits.FIELDS and len(spellings) > existing_count:
        raise TooLarge(
            f"a collection can have {limits.FIELDS} fields, and this table would make {field_count}"
        )
    return indices


def _get_stored_value(snapshot: Snapshot, field: str, address: RowAddress) -> str:
    readers = snapshot.segments[address[0]].field_readers
    return readers[field](address[1]) if field in readers else ""


def _find_changes(
    snapshot: Snapshot, table: MatchedTable, field: str, index: int
) -> Iterator[tuple[RowAddress, str]]:
    for address, row in table.rows.items():
        value = unicodedata.normalize("NFC", row.get_cell(index))
        if value != unicodedata.normalize("NFC", _get_stored_value(snapshot, field, address)):
            if len(value.encode()) > limits.FIELD_BYTES:
                raise TooLarge(f"line {row.line}: {field} is longer than {limits.FIELD_BYTES} bytes")
            yield address, value


def _normalize_dates(
    snapshot: Snapshot,
    table: MatchedTable,
    field: str,
    index: int,
    changes: dict[RowAddress, str],
    notes: list[str],
) -> dict[RowAddress, str]:
    """Convert dates to ISO 8601 by the table's day and month order. A date equal to the file's is not stored."""
    dates: ParsedColumn[str] = parse_dates(
        {*changes.values(), *(row.get_cell(index) for row in table.rows.values())}
    )
    normalized = {}
    for address, cell in changes.items():
        value = dates.values.get(cell, cell)
        value = "" if value == snapshot.get_text(address, TAKEN) else value
        if value != _get_stored_value(snapshot, field, address):
            normalized[address] = value
    if unparsed := Counter(cell for cell in changes.values() if cell and cell not in dates.values):
        hint = ""
        if ambiguous := unparsed.keys() & dates.ambiguous:
            hint = f"; {dates.describe_ambiguity(min(ambiguous))}, so write one of these"
        elif any(re.fullmatch(r"\d{5}([.,]\d+)?", cell) for cell in unparsed):
            hint = "; format a spreadsheet's day numbers as dates before saving"
        cells = describe_cells(unparsed, unparsed)
        notes.append(f"{field}: stored {cells} as text, which date filters ignore{hint}")
    return normalized
