"""Finding a table's header row, and its key column, which holds the image names."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from keyblock.errors import Invalid
from keyblock.tables.rows import Row, Sheet, has_file_extension, normalize_title

NAME_TITLES = (
    "name", "image", "file", "filename", "path", "image name", "file path", "source file", "photo",
)  # fmt: skip
"""Titles that mark a key column, in order of preference."""

MAX_HEADER_ROWS = 100
_SAMPLE_ROW_COUNT = 300

type MatchCells = Callable[[Sequence[str]], Sequence[Sequence[str]]]
"""Returns for each cell the image names that it may refer to."""


@dataclass(frozen=True)
class Table:
    """The rows below `header`, which is None if the sheet has no header row."""

    sheet_name: str
    header: Row | None
    key_index: int
    rows: list[Row]

    @property
    def key_title(self) -> str:
        return self.header.get_cell(self.key_index) if self.header else ""


@dataclass(frozen=True)
class _ColumnCandidate:
    """A column, with counts over the sampled rows."""

    table: Table
    is_titled: bool
    cell_count: int
    image_count: int
    has_extensions: bool


def find_tables(
    sheets: Sequence[Sheet], match: MatchCells, key: str | None = None, titles: Collection[str] = NAME_TITLES
) -> list[Table]:
    """Return the table of each sheet that has a key column; those that name an image come first.

    `key` is the column's title. Without it, the column is the one whose cells name images.
    """
    candidates = [
        candidate
        for sheet in sheets
        if (candidate := _choose_column(sheet.name, sheet.rows, match, key, titles))
    ]
    if key and not candidates:
        first_rows = [row for sheet in sheets for row in sheet.rows[:MAX_HEADER_ROWS]]
        header = max(first_rows, key=Row.count_values, default=Row(0, []))
        raise Invalid(
            f"key: no column has the title {key!r} (the titles are: {', '.join(header.cells)[:300]})"
        )
    return [candidate.table for candidate in [c for c in candidates if c.image_count] or candidates[:1]]


def _choose_column(
    sheet_name: str, rows: list[Row], match: MatchCells, key: str | None, titles: Collection[str]
) -> _ColumnCandidate | None:
    normalize = _normalize_key if key else normalize_title
    ranks = {normalize(title): rank for rank, title in enumerate([key] if key else titles)}
    title_rows: dict[int, list[int]] = {}
    for index, row in enumerate(rows[:MAX_HEADER_ROWS]):
        for column, cell in enumerate(row.cells if row.count_values() > 1 else ()):
            if normalize(cell) in ranks:
                title_rows.setdefault(column, []).append(index)
    step = len(rows) // _SAMPLE_ROW_COUNT + 1
    sample = sorted({*range(min(len(rows), MAX_HEADER_ROWS)), *range(0, len(rows), step)})

    def evaluate_column(column: int) -> _ColumnCandidate:
        title_matches = title_rows.get(column, [])
        cells = {
            index: cell
            for index in sample
            if index not in title_matches and (cell := rows[index].get_cell(column))
        }
        matches = {
            index: names[0] for index, names in zip(cells, match(list(cells.values())), strict=True) if names
        }
        # Rows of export details may precede the header, so the last title above the data is the header's.
        titles_above = (
            [index for index in title_matches if index < min(matches)][-1:] if matches else title_matches[:1]
        )
        has_extensions = any(has_file_extension(cells[index]) for index in matches or cells)
        header = (
            titles_above[0] if titles_above else _find_untitled_header(rows, column, min(matches, default=0))
        )
        start = 0 if header is None else header + 1
        table = Table(sheet_name, None if header is None else rows[header], column, rows[start:])
        cell_count = sum(index >= start for index in cells)
        return _ColumnCandidate(
            table, bool(titles_above), cell_count, len(set(matches.values())), has_extensions
        )

    # Matching other columns builds the matcher's indexes, which is slow in a large collection.
    candidates = []
    for column in title_rows:
        candidates.append(candidate := evaluate_column(column))
        if (
            candidate.is_titled
            and 0 < candidate.image_count == candidate.cell_count
            and candidate.has_extensions
        ):
            return candidate
    if not key:
        width = max((len(rows[index].cells) for index in sample), default=0)
        candidates += [evaluate_column(column) for column in range(width) if column not in title_rows]
    candidates.sort(key=lambda candidate: ranks.get(normalize(candidate.table.key_title), len(ranks)))
    return _select_candidate(candidates)


def _select_candidate(candidates: Sequence[_ColumnCandidate]) -> _ColumnCandidate | None:
    """Years and row numbers match numbered images by accident, so a title or a file extension counts first."""
    title_matches = [candidate for candidate in candidates if candidate.is_titled]
    confident = [c for c in title_matches if c.image_count and c.has_extensions]
    if confident := confident or [
        c for c in candidates if c.image_count and (c.is_titled or c.has_extensions)
    ]:
        return max(confident, key=lambda candidate: candidate.image_count * (2 if candidate.is_titled else 1))
    plausible = [c for c in candidates if 2 * c.image_count > c.cell_count]
    if not plausible or any(candidate.has_extensions for candidate in title_matches):
        return title_matches[0] if title_matches else None
    if len(plausible) > 1:
        first, second = (c.table.key_title or f"column {c.table.key_index + 1}" for c in plausible[:2])
        if plausible[0].table.header:
            raise Invalid(
                f"both {first!r} and {second!r} match image names; name the right column with --key"
            )
    return plausible[0]


def _find_untitled_header(rows: Sequence[Row], column: int, first_match_index: int) -> int | None:
    """Return the index of the widest row above the first image whose key cell does not resemble a name."""
    name = rows[first_match_index].get_cell(column)
    has_extension = has_file_extension(name)

    def is_header(row: Row) -> bool:
        cell = row.get_cell(column)
        if not cell:  # Pandas and R leave the first column untitled.
            return column == 0
        if has_extension or name.isdecimal():
            return not has_file_extension(cell) and not cell.isdecimal()
        return not has_file_extension(cell) and not any(map(str.isdigit, cell))

    indices = [
        index
        for index, row in enumerate(rows[: min(first_match_index, MAX_HEADER_ROWS)])
        if len(row.cells) > 1 and is_header(row)
    ]
    # Without extensions, a later row of the same width may be an image that the collection lacks.
    return max(
        reversed(indices) if has_extension else indices, key=lambda i: rows[i].count_values(), default=None
    )


def _normalize_key(title: str) -> str:
    """A title such as `#` has no letters, and must not equal an empty cell."""
    return normalize_title(title) or title
