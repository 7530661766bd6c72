"""Parsing the numbers and dates in users' fields. One cell may determine the format of its whole column."""

import calendar
import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

_CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20c0฿円元]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|INR|RUB|BRL"
    r"|HKD|SGD|TWD|KRW|THB|MXN|ZAR|TRY|HUF|RON|UAH|ILS|ISK|AED|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?|DM|lei|грн\.?|원"
    r"|\u0440\u0443\u0431\.?)"
)
_AMOUNT = re.compile(rf"([+-]?){_CURRENCY} ?(.+)|(.+?) ?{_CURRENCY}")
_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.*\d)-")
_YEAR = re.compile(r"(1\d{3}|2[01]\d\d)(?:[.,]0+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d)?", re.ASCII)
_EXIF_OR_CJK_DATE = re.compile(r"^(\d{4})(?::|[年년] ?)(\d\d?)(?::|[月월] ?)(\d\d?)[日일]?")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_INDIAN_GROUPING = re.compile(r"[+-]?[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?")
_MAX_DATE_LENGTH = 64
# dateutil copies absent components from its default, so two different defaults reveal which are absent.
_DEFAULT_DATES = (datetime(4, 1, 1, 0), datetime(8, 3, 2, 1))


@dataclass(frozen=True)
class ParsedColumn[T]:
    """The value of each cell that has exactly one, and both values of each cell that is ambiguous."""

    values: dict[str, T]
    ambiguous: dict[str, tuple[T, T]]

    def describe_ambiguity(self, cell: str) -> str:
        first, second = (f"{v:.15g}" if isinstance(v, float) else v for v in self.ambiguous[cell])
        return f"{cell!r} may be {first} or {second}"


def fold_case(text: str) -> str:
    """Return the same string for texts that differ only in letter case or Unicode normalization form."""
    return unicodedata.normalize("NFC", text.casefold())


def fold_text(text: str) -> str:
    """Fold the case, and also normalize spacing, character width, typographic punctuation and a final period."""
    normalized = fold_case(unicodedata.normalize("NFKC", text)).translate(_PLAIN_PUNCTUATION)
    return " ".join(normalized.split()).removesuffix(".") or normalized.strip()


def parse_numbers(cells: Collection[str]) -> ParsedColumn[float]:
    """Parse numbers with a decimal point or comma, any thousands separator and an optional currency sign."""
    has_comma = any("," in cell and any(value is not None for value in _parse_number(cell)) for cell in cells)
    return _parse_column(cells, lambda cell: _parse_number(cell, has_comma))


def parse_dates(cells: Collection[str]) -> ParsedColumn[str]:
    """Parse dates with a four-digit year into ISO 8601 at their own precision, from `1952` to `1952-03-25T10:30:00`."""
    return _parse_column(cells, _parse_date)


def get_day_range(iso_date: str) -> tuple[str, str]:
    """Return the first and last day of an ISO 8601 year, month, day or time."""
    if len(iso_date) == 4:
        return f"{iso_date}-01-01", f"{iso_date}-12-31"
    if len(iso_date) == 7:
        return f"{iso_date}-01", f"{iso_date}-{calendar.monthrange(int(iso_date[:4]), int(iso_date[5:]))[1]}"
    return iso_date[:10], iso_date[:10]


def _parse_column[T](
    cells: Collection[str], parse: Callable[[str], tuple[T | None, T | None]]
) -> ParsedColumn[T]:
    """`parse` returns a cell's value in each of two formats. Cells that fit only one select it for the rest."""
    values: dict[str, T] = {}
    ambiguous: dict[str, tuple[T, T]] = {}
    formats_in_use = set()
    for cell in cells:
        first, second = parse(cell)
        if first is not None and second is not None and first != second:
            ambiguous[cell] = first, second
        elif (value := second if first is None else first) is not None:
            values[cell] = value
            if first != second:
                formats_in_use.add(int(first is None))
    if len(formats_in_use) != 1:
        return ParsedColumn(values, ambiguous)
    [format_index] = formats_in_use
    return ParsedColumn(values | {cell: pair[format_index] for cell, pair in ambiguous.items()}, {})


def _parse_number(cell: str, column_has_comma: bool = True) -> tuple[float | None, float | None]:
    """Return the values with a decimal point and with a decimal comma."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    # Accountants write (3.50) or 3.50- for a negative amount, but (1955) and 1950- are inexact years.
    if (negative := _ACCOUNTING_NEGATIVE.fullmatch(text)) and not _YEAR.fullmatch(negative[1] or negative[2]):
        text = f"-{negative[1] or negative[2]}"
    if amount := _AMOUNT.fullmatch(text):
        text = re.sub(r"[.,][-–]$", "", amount[3] or amount[1] + amount[2])  # "12,-" is a whole amount.
    if _INDIAN_GROUPING.fullmatch(text):
        return float(text.replace(",", "")), None
    with_point, with_comma = _parse_decimal(text, ".", ","), _parse_decimal(text, ",", ".")
    if with_point is not None and with_comma is not None:
        # "$1,250" has a thousands separator, and "1.250" a decimal point unless the column suggests otherwise.
        is_point_format = "," in text if amount else not column_has_comma
        if is_point_format:
            return with_point, with_point
    return with_point, with_comma


def _parse_decimal(text: str, decimal_mark: str, thousands_mark: str) -> float | None:
    separator = rf"[{thousands_mark} '’]"
    integer = rf"([1-9]\d{{0,2}}({separator}\d{{3}})+|\d+)"
    if not re.fullmatch(rf"[+-]?({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)([eE][+-]?\d+)?", text):
        return None
    return float(re.sub(separator, "", text).replace(decimal_mark, "."))


def _parse_date(cell: str) -> tuple[str | None, str | None]:
    """Return the values with the day before the month and after it."""
    if len(cell) > _MAX_DATE_LENGTH or not re.search(r"\d{4}", cell):
        return None, None
    text = _EXIF_OR_CJK_DATE.sub(r"\1-\2-\3", unicodedata.normalize("NFKC", cell))
    if year := _YEAR.fullmatch(text):
        return year[1], year[1]
    if _ISO_DATE.fullmatch(text):  # 100 times faster than dateutil.
        try:
            datetime.fromisoformat(text)
        except ValueError:
            return None, None
        return text, text
    numeric = re.match(r"(\d\d?)\W+\d\d?\W+\d{4}", text)
    if not numeric:
        return (value := _parse_free_form_date(text)), value
    # dateutil swaps day and month where it must, which would hide the column's format.
    day_first, month_first = (_parse_free_form_date(text, dayfirst=flag) for flag in (True, False))
    leading = f"{int(numeric[1]):02}"
    return (
        day_first if day_first and day_first[8:10] == leading else None,
        month_first if month_first and month_first[5:7] == leading else None,
    )


def _parse_free_form_date(text: str, **options: Any) -> str | None:
    from dateutil import parser

    try:
        first, second = (parser.parse(text, default=d, ignoretz=True, **options) for d in _DEFAULT_DATES)
    except ValueError, ArithmeticError:
        return None
    # dateutil also finds a date in "1950-55" and "25/03/52 1030", so the year must be written out.
    if first.year != second.year or first.month != second.month or f"{first.year:04}" not in text:
        return None
    length = 7 if first.day != second.day else 10 if first.hour != second.hour else 19
    return str(first.isoformat()[:length])
