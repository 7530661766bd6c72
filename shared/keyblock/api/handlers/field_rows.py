"""Matching the rows of a table of fields to a collection's images."""

from dataclasses import dataclass

from keyblock.collection.fields.name_matching import SnapshotMatcher, require_unique
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.errors import Invalid
from keyblock.imaging.names import clean_name
from keyblock.tables.files import TableFile
from keyblock.tables.key_column import Table, find_tables
from keyblock.tables.rows import Row
from keyblock.tables.values import fold_case


@dataclass(frozen=True)
class MatchedTable:
    """A table's header, the row of each image that it names, and the names of its other rows."""

    header: list[str]
    key_index: int
    rows: dict[RowAddress, Row]
    unknown_names: list[str]
    notes: list[str]


def match_table(snapshot: Snapshot, file: TableFile, key: str | None) -> MatchedTable:
    """Raise `Invalid` unless some row names an image."""
    matcher = SnapshotMatcher(snapshot)
    tables = find_tables(file.sheets, matcher.match_all, key)
    if not tables:
        raise _build_no_match_error(snapshot, file, None)
    table = tables[0]
    header = _validate_header(table)
    cells = [row.get_cell(table.key_index) for row in table.rows]
    matches = matcher.match_all(cells)
    exact_names = {cell for cell, names in zip(cells, matches, strict=True) if names == (cell,)}
    rows: dict[str, Row] = {}
    unknown_names = []
    for row, cell, names in zip(table.rows, cells, matches, strict=True):
        name = require_unique(cell, names, row.line)
        # If another row has the exact name 07.jpg, then old/07.jpg and 7.jpg are images that the collection lacks.
        if name is None or (cell != name and name in exact_names and not _is_abbreviation(cell, name)):
            unknown_names.append(cell or f"(line {row.line} has no name)")
        elif (first := rows.setdefault(name, row)) is not row and _have_different_values(
            first, row, table.key_index
        ):
            raise Invalid(f"line {row.line} gives other values for {name} than line {first.line}")
    if not rows:
        raise _build_no_match_error(snapshot, file, table)
    notes = [
        f"only the sheet {table.sheet_name!r} was read, though {other.sheet_name!r} also names images"
        for other in tables[1:]
    ]
    by_address = dict(zip(snapshot.require_addresses(list(rows)), rows.values(), strict=True))
    return MatchedTable(header, table.key_index, by_address, unknown_names, notes)


def _validate_header(table: Table) -> list[str]:
    if all(row.count_values() < 2 for row in table.rows) and table.header is None:
        raise Invalid("the table has no column besides the image names; separate cells by commas, ; or tabs")
    if table.header is None:
        raise Invalid("the table has no header row; add one above the first image, such as name,place,year")
    header = table.header.cells
    untitled = [index for index, title in enumerate(header) if not title and index != table.key_index]
    if 0 in untitled and all(row.cells[0].isdecimal() for row in table.rows):
        untitled.remove(0)  # The row numbers that pandas and R write.
    for row in table.rows:
        if len(row.cells) > len(header):
            raise Invalid(
                f"line {row.line} has more cells than the header's {len(header)}; "
                "title every column, and quote values that hold the separator"
            )
        for index in untitled:
            if index < len(row.cells) and row.cells[index]:
                raise Invalid(f"column {index + 1} has a value on line {row.line} but no title")
    return header


def _is_abbreviation(cell: str, name: str) -> bool:
    return fold_case(f"/{clean_name(cell)}") in fold_case(f"/{name}")


def _have_different_values(first: Row, second: Row, key_index: int) -> bool:
    return any(
        first.get_cell(index) != second.get_cell(index)
        for index in range(max(len(first.cells), len(second.cells)))
        if index != key_index
    )


def _build_no_match_error(snapshot: Snapshot, file: TableFile, table: Table | None) -> Invalid:
    if table and not table.rows:
        return Invalid("the table has a header but no rows")
    if not any(sheet.rows for sheet in file.sheets):
        return Invalid("the table is empty")
    if not snapshot.segments:
        return Invalid(f"'{snapshot.collection.name}' has no images yet; add them before their fields")
    example = snapshot.get_name((0, int(snapshot.get_live_rows(0)[0])))
    found = (
        f"the column {table.key_title!r} has names such as {table.rows[0].get_cell(table.key_index)[:200]!r}"
        if table
        else "no column has a title such as name, or names of images"
    )
    encoding = (
        f", or the encoding with --encoding (read as {file.legacy_encoding})" if file.legacy_encoding else ""
    )
    return Invalid(
        f"the table matches no image: {found}, whereas one image is named {example!r}; "
        f"correct the names, or name their column with --key{encoding}"
    )
