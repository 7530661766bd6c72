"""The child process of `workbooks`, run with the arguments PATH, MEMORY_BYTES and CPU_SECONDS.

It writes a JSON line `[sheet, line, cells]` for each non-blank row.
On failure the last line is `{"error": [status, code, message]}`.
"""

import json
import os
import resource
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from keyblock import limits
from keyblock.errors import Invalid, KeyblockError, TooLarge, serialize_error
from keyblock.tables.rows import check_table_size

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type _CellRange = tuple[tuple[int, int], tuple[int, int]]


def main() -> None:
    memory_bytes, cpu_seconds = map(int, sys.argv[2:])
    resource_limits = {
        resource.RLIMIT_AS: memory_bytes,
        resource.RLIMIT_CPU: cpu_seconds,
        resource.RLIMIT_CORE: 0,
    }
    for resource_id, limit in resource_limits.items():
        with suppress(ValueError):  # The hard limit is lower already, or the system lacks this limit.
            resource.setrlimit(resource_id, (limit, resource.getrlimit(resource_id)[1]))
    try:
        for record in _read_records(Path(sys.argv[1])):
            _write_message(record)
    except MemoryError:
        os.abort()  # Calamine does the same, so the parent sees one status for exhausted memory.
    except Exception as error:  # Both zipfile and calamine raise many types for a damaged file.
        _write_message({"error": serialize_error(_convert_error(error))})


def _convert_error(error: Exception) -> KeyblockError:
    if isinstance(error, KeyblockError):
        return error
    if isinstance(error, calamine.PasswordError):
        return Invalid("the workbook has a password; save a copy without one")
    if "limit exceeded" in str(error):
        return TooLarge(
            f"a sheet spans more than {limits.TABLE_CELLS:,} cells; split it, or delete stray cells"
        )
    return Invalid(
        f"the file is not a readable .xlsx, .xls or .ods workbook ({str(error)[:200]}); save it as CSV"
    )


def _write_message(message: object) -> None:
    sys.stdout.buffer.write(json.dumps(message, ensure_ascii=False).encode() + b"\n")


def _read_records(path: Path) -> Iterator[tuple[str, int, list[str]]]:
    _check_expansion(path)
    workbook = calamine.CalamineWorkbook.from_path(path)
    for metadata in workbook.sheets_metadata:
        if (metadata.typ, metadata.visible) == (
            calamine.SheetTypeEnum.WorkSheet,
            calamine.SheetVisibleEnum.Visible,
        ):
            try:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                merged_ranges = sheet.merged_cell_ranges
            except calamine.MergedCellsNotSupported:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                merged_ranges = _read_ods_merged_ranges(path).get(sheet.name, [])
            yield from ((sheet.name, line, cells) for line, cells in _read_rows(sheet, merged_ranges))


@cache
def _read_ods_merged_ranges(path: Path) -> dict[str, list[_CellRange]]:
    """Return each sheet's ranges that span rows. Calamine reads them only from Excel's formats."""
    ranges: dict[str, list[_CellRange]] = {}
    sheet_ranges: list[_CellRange] = []
    row = 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == f"{_ODS}table-row":
                column = 0
                for cell in element:
                    if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                        sheet_ranges.append(((row, column), (row + span - 1, column)))
                    column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                row += int(element.get(f"{_ODS}number-rows-repeated", 1))
                element.clear()
            elif element.tag == f"{_ODS}table":
                ranges[element.get(f"{_ODS}name", "")], sheet_ranges, row = sheet_ranges, [], 0
    return ranges


def _check_expansion(path: Path) -> None:
    if zipfile.is_zipfile(path):
        size = sum(member.file_size for member in zipfile.ZipFile(path).infolist())
        if size > max(limits.ARCHIVE_FREE_BYTES, limits.ARCHIVE_EXPANSION * path.stat().st_size):
            raise TooLarge(
                f"the workbook expands to over {limits.ARCHIVE_EXPANSION} times its size; save it as CSV"
            )


def _read_rows(
    sheet: calamine.CalamineSheet, merged_ranges: list[_CellRange]
) -> Iterator[tuple[int, list[str]]]:
    """Yield line numbers with cells, from the first used column. A merged cell's value applies to all its rows."""
    if sheet.start is None:
        return
    check_table_size(sheet.height, sheet.height * sheet.width)
    merges_by_row = defaultdict(list)
    for (top, left), (bottom, _) in merged_ranges:
        if 0 <= (column := left - sheet.start[1]) < sheet.width:
            merges_by_row[top].append((column, bottom))
    open_merges: dict[int, tuple[int, str]] = {}
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, values in enumerate(rows):
        if values.count("") == len(values):
            continue
        cells = list(map(_format_value, values))
        open_merges |= {column: (bottom, cells[column]) for column, bottom in merges_by_row.get(index, ())}
        for column, (bottom, value) in open_merges.items():
            if index <= bottom:
                cells[column] = value
        while cells and not cells[-1]:
            cells.pop()
        yield index + 1, cells


def _format_value(value: object) -> str:
    """Format a value as a spreadsheet's General format does, and a date in ISO 8601."""
    match value:
        case bool():
            return "TRUE" if value else "FALSE"
        case float():
            return format(Decimal(f"{value:.15g}"), "f" if 1e-9 <= abs(value) < 1e21 else "G")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case calamine.CellError():
            return value.value
    return str(value).replace("\0", "")


if __name__ == "__main__":
    main()
