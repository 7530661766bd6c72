"""The rows of a table, whatever its file format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from keyblock import limits
from keyblock.errors import TooLarge
from keyblock.tables.csv_output import unescape_formula
from keyblock.tables.values import fold_case

_FILE_EXTENSION = re.compile(r"[^.]\.(?:[a-z]{3,4}|[a-z]{2}\d)\Z", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Row:
    """Stripped cells up to the last non-empty one, and the 1-based line on which they start."""

    line: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def count_values(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class Sheet:
    """The non-blank rows of a worksheet, or of a text file, whose `name` is empty."""

    name: str
    rows: list[Row]


class RowBuilder:
    """Cleans the rows of one file, and enforces the limits on their total."""

    def __init__(self) -> None:
        self._row_count = 0
        self._cell_count = 0

    def build_rows(self, records: Iterable[tuple[int, Sequence[str]]]) -> list[Row]:
        """`records` are line numbers with raw cells. Blank ones are dropped."""
        rows = []
        for line, raw_cells in records:
            cells = [unescape_formula(cell).strip() if "'" in cell else cell.strip() for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > limits.TABLE_COLUMNS:
                raise TooLarge(f"line {line} has more than {limits.TABLE_COLUMNS:,} columns; remove some")
            self._row_count += 1
            self._cell_count += len(raw_cells)
            check_table_size(self._row_count, self._cell_count)
            if cells:
                rows.append(Row(line, cells))
        return rows


def check_table_size(line_count: int, cell_count: int) -> None:
    if line_count > limits.TABLE_LINES:
        raise TooLarge(f"the table has more than {limits.TABLE_LINES:,} lines; split it")
    if cell_count > limits.TABLE_CELLS:
        raise TooLarge(
            f"the table spans more than {limits.TABLE_CELLS:,} cells; split it, or delete stray cells"
        )


def normalize_title(title: str) -> str:
    """Return the same string for column titles that differ only in case, spacing or punctuation."""
    return "".join(filter(str.isalnum, fold_case(title)))


def has_file_extension(cell: str) -> bool:
    return bool(_FILE_EXTENSION.search(cell[-6:]))
