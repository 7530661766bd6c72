"""Writing CSV in which a spreadsheet runs no cell as a formula."""

import csv
import io
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv_line(cells: Iterable[object]) -> str:
    """Return one CSV line, ending in CRLF. Text that a spreadsheet would run as a formula gets a leading `'`."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{c}" if isinstance(c, str) and _needs_escape(c) else c for c in cells)
    return line.getvalue()


def unescape_formula(cell: str) -> str:
    """Remove the `'` that `format_csv_line` adds."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell[1:]) else cell


def _needs_escape(text: str) -> bool:
    """Text that already looks escaped is escaped again, so that `unescape_formula` restores it exactly."""
    unescaped = text.lstrip("'")
    return unescaped.startswith(_FORMULA_PREFIXES) and not _NUMBER.fullmatch(unescaped)
