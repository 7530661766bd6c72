"""Evaluating a `where` condition, such as `year>=1950`, on the distinct values of a field."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from keyblock.collection.fields.capture_dates import TAKEN
from keyblock.collection.fields.lookup import count_field_values, find_field, require_field
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import Invalid
from keyblock.tables.values import (
    ParsedColumn,
    fold_case,
    fold_text,
    get_day_range,
    parse_dates,
    parse_numbers,
)

_OPERATOR = re.compile(r"[!<>=]=|=[<>]|<>|[=<>≠≤≥]")
_ALIASES = {"==": "=", "=>": ">=", "=<": "<=", "<>": "!=", "≠": "!=", "≥": ">=", "≤": "<="}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_ISO_MONTH_OR_DAY = re.compile(r"\d{4}-\d\d(-\d\d)?")
_PLAIN_DECIMAL = re.compile(r"([+-]?\d+)[.,](\d+)")
_ZERO_PADDED = re.compile(r"0\d+")


@dataclass(frozen=True)
class ConditionResult:
    """The values of `field` that satisfy a condition, and notes on those that could not be compared."""

    field: str
    passing: set[str]
    notes: list[str]


@dataclass(frozen=True)
class _Condition:
    text: str
    field: str
    operator: str
    value: str


def evaluate_condition(snapshot: Snapshot, text: str) -> ConditionResult:
    """The condition's value determines whether cells are compared as dates, numbers or text."""
    condition = _parse_condition(snapshot, text)
    counts = count_field_values(snapshot, condition.field)
    condition = _resolve_operator(condition, counts)
    if condition.operator not in ("=", "!="):
        return _evaluate_range(condition, counts)
    equal, notes = _find_equal_cells(condition, counts)
    if not equal:
        notes.append(f"{text}: no image has the value {condition.value!r} in the field {condition.field}")
    passing = equal if condition.operator == "=" else {"", *counts} - equal
    return ConditionResult(condition.field, passing, notes)


def describe_cells(counts: Counter[str], cells: Collection[str]) -> str:
    """Return text such as `2 cells ('c. 1955', 'unknown')`."""
    total = sum(counts[cell] for cell in cells)
    examples = ", ".join(repr(cell[:40]) for cell in sorted(cells)[:3]) + (", ..." if len(cells) > 3 else "")
    return f"{total:,} {'cell' if total == 1 else 'cells'} ({examples})"


def _parse_condition(snapshot: Snapshot, text: str) -> _Condition:
    """A field's name may contain an operator, so the text is split where a known name ends."""
    splits = [(text[: match.start()].strip(), match) for match in _OPERATOR.finditer(text)]
    if not splits:
        raise Invalid(f"where: {text!r} is not a test such as place=Oslo or year>=1950")
    title, match = next((split for split in splits if find_field(snapshot, split[0])), splits[0])
    return _Condition(text, require_field(snapshot, title, "where"), match[0], text[match.end() :].strip())


def _resolve_operator(condition: _Condition, cells: Collection[str]) -> _Condition:
    """Apply aliases and remove quotes, unless a cell has that literal text, as `=1+1` does for `note==1+1`."""
    symbol, value = condition.operator, condition.value
    if symbol.startswith("=") and len(symbol) > 1 and fold_case(symbol[1:] + value) in map(fold_case, cells):
        return replace(condition, operator="=", value=symbol[1:] + value)
    if re.fullmatch(r"\".*\"|'.*'", value) and fold_case(value) not in map(fold_case, cells):
        value = value[1:-1]
    return replace(condition, operator=_ALIASES.get(symbol, symbol), value=value)


def _find_equal_cells(condition: _Condition, counts: Counter[str]) -> tuple[set[str], list[str]]:
    value = _normalize_text(condition.value)
    equal = {cell for cell in ("", *counts) if _normalize_text(cell) == value}
    # In other fields, 1952 may be a box and 1952/3 an accession number.
    is_date = fold_case(condition.field) == TAKEN or _ISO_MONTH_OR_DAY.fullmatch(value)
    if is_date and (limit := parse_dates([condition.value]).values.get(condition.value)):
        dates = parse_dates(counts)
        equal |= {cell for cell, date in dates.values.items() if _compare_dates(date, "=", limit)}
        return equal, list(_describe_ambiguous(condition, counts, dates))
    numbers = parse_numbers([value]).values or parse_numbers([condition.value]).values
    if not numbers:
        return equal, []
    [number] = numbers.values()
    column = parse_numbers(counts)
    same_number = {cell for cell, parsed in column.values.items() if parsed == number} - equal
    # Identifiers resemble numbers: 007 is not 7, and 1.10 is not 1.1 in a field that has both.
    identifiers = {
        cell
        for cell in same_number
        if _ZERO_PADDED.fullmatch(cell)
        or _ZERO_PADDED.fullmatch(value)
        or (equal and not number.is_integer() and _PLAIN_DECIMAL.fullmatch(cell))
        or (abs(number) >= 2**53)
    }
    notes = []
    if identifiers:
        notes.append(
            f"{condition.text}: {describe_cells(counts, identifiers)} with other digits for this number "
            "did not count as equal; use >= and <= to compare numerically"
        )
    if ambiguous := [c for c, pair in column.ambiguous.items() if number in pair and c not in equal]:
        notes.append(_format_ambiguity(condition, counts, column, ambiguous))
    return equal | (same_number - identifiers), notes


def _normalize_text(text: str) -> str:
    """A decimal comma equals a decimal point, except before three digits, where it may separate thousands."""
    return re.sub(r"^([+-]?\d+),(?!\d{3}$)(\d+)$", r"\1.\2", fold_text(text))


def _evaluate_range(condition: _Condition, counts: Counter[str]) -> ConditionResult:
    value, symbol = condition.value, condition.operator
    limit_number, limit_date = parse_numbers([value]), parse_dates([value])
    for limit in (limit_number, limit_date):
        if limit.ambiguous:
            raise Invalid(f"where: {limit.describe_ambiguity(value)}; write one of these")
    if not limit_number.values and not limit_date.values:
        raise Invalid(f"where: {value!r} is not a number such as 1950 or 2.5, or a date such as 1952-03-25")
    outcomes: dict[str, bool | None] = {}
    columns: list[ParsedColumn[Any]] = []
    if limit_number.values:
        columns.append(numbers := parse_numbers(counts))
        outcomes |= {
            c: _COMPARISONS[symbol](n, limit_number.values[value]) for c, n in numbers.values.items()
        }
    if limit_date.values:  # A year is both a number and a date.
        columns.append(dates := parse_dates([cell for cell in counts if cell not in outcomes]))
        outcomes |= {c: _compare_dates(d, symbol, limit_date.values[value]) for c, d in dates.values.items()}
    notes = [note for column in columns for note in _describe_ambiguous(condition, counts, column)]
    kind = "number" if limit_number.values else "date"
    unparsed = set(counts).difference(outcomes, *(column.ambiguous for column in columns))
    if unparsed and not outcomes:
        raise Invalid(
            f"{condition.field}: no value is a {kind}; the field has {describe_cells(counts, unparsed)}"
        )
    if unparsed:
        is_single = sum(counts[cell] for cell in unparsed) == 1
        verb = f"is not a {kind} and was" if is_single else f"are not {kind}s and were"
        notes.append(f"{condition.text}: {describe_cells(counts, unparsed)} {verb} left out")
    if imprecise := [cell for cell, outcome in outcomes.items() if outcome is None]:
        notes.append(
            f"{condition.text}: left out {describe_cells(counts, imprecise)} with too imprecise a date"
        )
    return ConditionResult(condition.field, {cell for cell, outcome in outcomes.items() if outcome}, notes)


def _compare_dates(date: str, symbol: str, limit: str) -> bool | None:
    """Return None if the result differs between the first and last day of `date`."""
    if "T" in limit:
        return None if "T" not in date and limit.startswith(date) else _COMPARISONS[symbol](date, limit)
    start, end = get_day_range(limit)
    first, last = (_COMPARISONS[symbol]((day > end) - (day < start), 0) for day in get_day_range(date))
    return first if first == last else None


def _describe_ambiguous(
    condition: _Condition, counts: Counter[str], column: ParsedColumn[Any]
) -> Iterator[str]:
    """Yield a note on ambiguous cells. If they are half of the column, an answer without them would mislead."""
    if not column.ambiguous:
        return
    cause = column.describe_ambiguity(min(column.ambiguous))
    if sum(counts[cell] for cell in column.ambiguous) >= sum(counts[cell] for cell in column.values):
        raise Invalid(f"{condition.field}: {cause}; write the field's values in that form, and set it again")
    yield _format_ambiguity(condition, counts, column, column.ambiguous)


def _format_ambiguity(
    condition: _Condition, counts: Counter[str], column: ParsedColumn[Any], cells: Collection[str]
) -> str:
    cause = column.describe_ambiguity(min(cells))
    return f"{condition.text}: left out {describe_cells(counts, cells)} as ambiguous: {cause}"
