"""Parsing CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from keyblock import limits
from keyblock.errors import Invalid
from keyblock.tables.rows import Row, RowBuilder, check_table_size, has_file_extension, normalize_title

_SEPARATORS = ("\t", ",", ";", "|")
_WHITESPACE = " "
_SAMPLE_LINE_COUNT = 200
_SAMPLE_CHARACTER_COUNT = 1 << 18
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n"]?)[^\r\n]*', re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"(?!\S)|((?:, (?=\S)|\S)++)')
_ANY_SEPARATOR = re.compile(r"[\t,;|]")
_COMMENT_PREFIXES = ("# ", "##", "```")


@dataclass(frozen=True)
class TableHints:
    """A caller's expectations of a table, which help to detect the separator.

    `titles` are column titles that a header may have, and `is_record` recognizes a well-formed data row.
    With `trec_style`, whitespace may separate the cells, and lines that start with `# ` are comments.
    """

    titles: Collection[str]
    trec_style: bool = False
    is_record: Callable[[Sequence[str]], bool] | None = None


def parse_delimited(text: str, hints: TableHints) -> list[Row]:
    if "\0" in text:
        raise Invalid("the file contains a NUL character, so it is damaged or not CSV; save it again as CSV")
    declaration = _SEPARATOR_LINE.match(text)
    start = declaration.end() if declaration else 0
    separator = _detect_separator(
        text[start : start + _SAMPLE_CHARACTER_COUNT], declaration and declaration[1], hints
    )
    # Counting characters rejects an oversized table before any row is allocated.
    line_count = max(text.count("\n"), text.count("\r"))
    check_table_size(line_count, line_count + (0 if separator == _WHITESPACE else text.count(separator)))
    return RowBuilder().build_rows(_split_records(_iterate_lines(text, start, hints), separator, strict=True))


def _iterate_lines(text: str, start: int, hints: TableHints) -> Iterator[str]:
    """A comment becomes a blank line, which preserves the line numbers."""
    for match in _LINE.finditer(text, start):
        yield "\n" if hints.trec_style and match[0].startswith(_COMMENT_PREFIXES) else match[0]


def _split_records(lines: Iterable[str], separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    if separator == _WHITESPACE:
        yield from enumerate(map(_split_words, lines), 1)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Invalid(f"line {line} is not valid CSV ({error}); check its quotation marks") from None


def _split_words(line: str) -> list[str]:
    """Split at whitespace, except inside quotation marks and after a comma, as in `Paris, France`."""
    if '"' not in line and ", " not in line:
        return line.split(maxsplit=limits.TABLE_COLUMNS)
    return [match[2] or match[1] for match in islice(_WORD.finditer(line), limits.TABLE_COLUMNS + 1)]


def _detect_separator(sample: str, declared: str | None, hints: TableHints) -> str:
    """Rank separators by the header row, then by a `sep=` line, then by the number of plausibly split rows."""
    lines = list(islice(filter(str.strip, _iterate_lines(sample, 0, hints)), _SAMPLE_LINE_COUNT))
    titles = set(map(normalize_title, hints.titles))

    def score_separator(separator: str) -> tuple[int, ...]:
        rows = [cells for cells in _split_sample(lines, separator) if len(cells) > 1]
        has_file_name = [any(map(has_file_extension, cells)) for cells in rows]
        has_header = separator != _WHITESPACE and any(
            _is_header(cells, titles) for cells in rows[:-1] or rows
        )
        return (
            has_header,
            separator == declared,
            len(rows) + sum(has_file_name) + (sum(map(hints.is_record, rows)) if hints.is_record else 0),
            separator != _WHITESPACE,
            max(Counter(map(len, rows)).values(), default=0),
            separator == "\t",
            -len(rows[-1][0]) if rows else 0,  # The first cell is usually a name, which has no separator.
        )

    candidates = [
        *_SEPARATORS,
        *([declared] if declared else []),
        *([_WHITESPACE] if hints.trec_style else []),
    ]
    return max(candidates, key=score_separator)


def _is_header(cells: Sequence[str], titles: set[str]) -> bool:
    """A row with a file name is data, though it may list a keyword such as `photo`."""
    return not titles.isdisjoint(map(normalize_title, cells)) and not any(
        has_file_extension(part) for cell in cells for part in _ANY_SEPARATOR.split(cell)
    )


def _split_sample(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    """Yield each record's non-empty cells. The sample may end inside a quoted cell."""
    with suppress(Invalid):
        for _, cells in _split_records(lines, separator, strict=False):
            yield list(filter(None, map(str.strip, cells)))
