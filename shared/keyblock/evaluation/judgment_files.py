"""Parsing users' label, qrels and topic files. Their ids are matched to images in `labels` and `qrels`."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keyblock.errors import Invalid
from keyblock.tables.decoding import decode_text, get_legacy_encoding
from keyblock.tables.delimited import TableHints, parse_delimited
from keyblock.tables.files import TableFile, is_workbook, read_table_file
from keyblock.tables.key_column import MAX_HEADER_ROWS, NAME_TITLES, MatchCells, find_tables
from keyblock.tables.rows import Row, Sheet, has_file_extension, normalize_title
from keyblock.tables.values import parse_numbers

_IMAGE_TITLES = (*NAME_TITLES, "image id", "doc id", "doc no", "doc", "document", "document id", "corpus id")
_LABEL_TITLES = ("label", "class", "category", "concept", "class name", "labels")
_TOPIC_TITLES = ("topic", "topic id", "query", "query id", "qid", "num", "number")
_QUERY_TITLES = (*_TOPIC_TITLES, "query image", "query name")
_GRADE_TITLES = ("relevance", "rel", "grade", "relevant", "judgment", "judgement", "score", "label")
_RELEVANT_TITLES = (
    "relevant", "relevant image", "relevant images", "match", "matches", "target", "ground truth", "answer",
    "reference", "reference image", "reference id", "positive", "positives",
)  # fmt: skip
_EXAMPLE_TITLES = (*NAME_TITLES, "images", "example", "examples", "example image", "query image")
_BOOLEAN_GRADES = {"true": 1.0, "false": 0.0}
_MAX_GRADE = 100

# ImageCLEF's topic files have no root element and bare ampersands, so an XML parser refuses them.
_TOPIC_START = re.compile(r"<top(?:ic)?(?:\s[^<>]*)?>", re.IGNORECASE)
_TOPIC_NUMBER = re.compile(r"<num(?:ber)?(?:\s[^<>]*)?>\s*(?:Number\s*:)?([^<]*)", re.IGNORECASE)
_TOPIC_IMAGE = re.compile(r"<image(?:\s[^<>]*)?>([^<]*)", re.IGNORECASE)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_QUOTED = re.compile(r"(['\"])(.+?)\1")
_CDATA = re.compile(r"<!\[CDATA\[([^<>]*?)\]\]>")


class Label(NamedTuple):
    line: int
    image: str
    label: str


class Judgment(NamedTuple):
    line: int
    topic: str
    image: str
    grade: int


class TopicLine(NamedTuple):
    topic: str
    examples: list[str]


@dataclass(frozen=True)
class Qrels:
    """`names_queries` is true if each topic is the name of its query image, so that no topics file is needed."""

    judgments: list[Judgment]
    names_queries: bool
    legacy_encoding: str | None


@dataclass(frozen=True)
class Topics:
    lines: list[TopicLine]
    legacy_encoding: str | None


def read_label_file(data: bytes, key: str | None = None, encoding: str | None = None) -> TableFile:
    titles = [key] if key else [*_IMAGE_TITLES, "id"]
    return read_table_file(data, TableHints(titles, trec_style=True), encoding)


def parse_labels(
    file: TableFile, match: MatchCells, column: str | None = None, key: str | None = None
) -> list[Label]:
    """Parse a table with a header, or lines of an image and its label. Rows without a label are skipped.

    `column` is the title of the labels' column, and `key` that of the images'.
    """
    tables = find_tables(file.sheets, match, key, (*_IMAGE_TITLES, "id"))
    if len(tables) > 1:
        raise Invalid(
            f"the sheets {tables[0].sheet_name!r} and {tables[1].sheet_name!r} both name images; keep one"
        )
    rows, image = (tables[0].rows, tables[0].key_index) if tables else (_get_data_rows(file.sheets), 0)
    header = tables[0].header.cells if tables and tables[0].header else None
    header = header or (["label", "name"] if image == 1 else ["name", "label"])
    other_columns = [index for index, title in enumerate(header) if title and index != image]
    label = _find_column(header, [column] if column else _LABEL_TITLES)
    if label is None and _find_column(header, _QUERY_TITLES) is not None and _find_relevant_columns(header):
        raise Invalid("this table pairs queries with relevant images; give it as --qrels")
    if label is None and not column and len(other_columns) == 1:
        label = other_columns[0]
    if label is None:
        raise Invalid(
            f"no column is titled {column or 'label'!r}; choose among {', '.join(header)} with --field"
        )
    for row in rows:
        if len(row.cells) > len(header):
            raise Invalid(
                f"line {row.line} has more than {len(header)} cells; title the columns, the images' as name, "
                "and quote values that hold the separator"
            )
    return [Label(row.line, row.get_cell(image), row.get_cell(label)) for row in rows if row.get_cell(label)]


def read_qrels(data: bytes, encoding: str | None = None) -> Qrels:
    """Read lines of `topic iteration image grade`, `topic image grade` or `query relevant`, or such a table."""
    file = read_table_file(data, TableHints(_QUERY_TITLES, trec_style=True, is_record=_is_judgment), encoding)
    header, rows = _split_header(
        file.sheets, _QUERY_TITLES, (*_GRADE_TITLES, *_RELEVANT_TITLES, *_IMAGE_TITLES)
    )
    if not header:
        header, rows = _infer_pair_header(rows)
    topic, image = _find_column(header, _QUERY_TITLES), _find_column(header, _IMAGE_TITLES)
    if image is None:  # "relevant" is the title of the grades only if another column has the images.
        image = _find_column(header, _RELEVANT_TITLES)
    grade = _find_column(
        [title if index != image else "" for index, title in enumerate(header)], _GRADE_TITLES
    )
    if topic is None:
        judgments = [_parse_judgment(row, _get_trec_fields(row)) for row in rows]
    elif image is not None and grade is not None:
        judgments = [
            _parse_judgment(row, [row.get_cell(index) for index in (topic, image, grade)]) for row in rows
        ]
    else:
        return Qrels(list(_parse_pairs(header, rows, topic)), True, file.legacy_encoding)
    return Qrels(judgments, any(has_file_extension(j.topic) for j in judgments), file.legacy_encoding)


def read_topics(data: bytes, encoding: str | None = None) -> Topics:
    """Read ImageCLEF's XML, a table with a header, or lines of a topic and its images. A topic may repeat."""
    titles = (*_TOPIC_TITLES, "id")
    hints = TableHints(titles, trec_style=True)
    if is_workbook(data):
        file = read_table_file(data, hints)
    else:
        text, encoding = decode_text(data, encoding)
        markup = _CDATA.sub(r"\1", _COMMENT.sub("", text))
        if _TOPIC_START.search(markup):
            return Topics(list(_parse_xml_topics(markup)), get_legacy_encoding(encoding))
        file = TableFile([Sheet("", parse_delimited(text, hints))], get_legacy_encoding(encoding))
    header, rows = _split_header(file.sheets, titles, _EXAMPLE_TITLES)
    topic = _find_column(header, titles) or 0
    columns = _find_numbered_columns(header, _EXAMPLE_TITLES)
    lines = []
    for row in rows:
        if not row.get_cell(topic):
            raise Invalid(f"line {row.line} has no topic; repeat the topic on each of its rows")
        cells = [*map(row.get_cell, columns), *row.cells[len(header) or 1 :]]
        lines.append(TopicLine(row.cells[topic], [cell for cell in cells if cell]))
    return Topics(lines, file.legacy_encoding)


def _parse_xml_topics(text: str) -> Iterator[TopicLine]:
    for position, body in enumerate(_TOPIC_START.split(text)[1:], 1):
        number = _TOPIC_NUMBER.search(body)
        if not number or not number[1].strip():
            raise Invalid(f"topic element {position} has no <num>; give it the number that the qrels use")
        images = (html.unescape(image).strip() for image in _TOPIC_IMAGE.findall(body))
        yield TopicLine(html.unescape(number[1]).strip(), [image for image in images if image])


def _split_header(
    sheets: Sequence[Sheet], key_titles: Iterable[str], other_titles: Iterable[str]
) -> tuple[list[str], list[Row]]:
    """Return the first row with one of `key_titles` and one of `other_titles`, and the rows below it."""
    matches = []
    for sheet in sheets:
        for index, row in enumerate(sheet.rows[:MAX_HEADER_ROWS]):
            # Columns of examples may be numbered, but "topic1" is a topic.
            if _find_column(row.cells, key_titles) is not None and _find_numbered_columns(
                row.cells, other_titles
            ):
                matches.append((sheet.name, row.cells, sheet.rows[index + 1 :]))
                break
    if len(matches) > 1:
        raise Invalid(f"the sheets {matches[0][0]!r} and {matches[1][0]!r} both have such a table; keep one")
    return matches[0][1:] if matches else ([], _get_data_rows(sheets))


def _infer_pair_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Rows of file names are queries with their relevant images, under any two titles or none."""
    titles = rows[0].cells if rows and not any(map(has_file_extension, rows[0].cells)) else []
    pairs = rows[1:] if len(titles) == 2 else rows
    if not pairs or not all(_is_pair(row.cells) for row in pairs):
        return [], rows
    return ["relevant", "query"] if _find_column(titles, _QUERY_TITLES) == 1 else ["query", "relevant"], pairs


def _is_pair(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(map(has_file_extension, cells if len(cells) > 2 else cells[:1]))


def _get_data_rows(sheets: Sequence[Sheet]) -> list[Row]:
    """Return the rows of the sheet with the most rows of several cells, which a sheet of notes lacks."""
    return max(
        (sheet.rows for sheet in sheets), key=lambda rows: sum(len(r.cells) > 1 for r in rows), default=[]
    )


def _is_judgment(cells: Sequence[str]) -> bool:
    return len(cells) in (3, 4) and cells[-1].lstrip("-").isdigit()


def _get_trec_fields(row: Row) -> list[str]:
    if len(row.cells) not in (3, 4):
        raise Invalid(
            f"line {row.line} is neither `topic 0 image grade` nor `query relevant`; correct it, or start it with '# '"
        )
    return [row.cells[0], *row.cells[-2:]]


def _parse_judgment(row: Row, fields: Sequence[str]) -> Judgment:
    topic, image, grade_text = fields
    if not all(fields):
        raise Invalid(f"line {row.line} lacks its topic, image or grade; fill it in or remove the line")
    grade = (
        float(grade_text) if grade_text.isdecimal() else parse_numbers([grade_text]).values.get(grade_text)
    )
    grade = _BOOLEAN_GRADES.get(grade_text.lower(), grade)
    if grade is None or not grade.is_integer() or abs(grade) > _MAX_GRADE:
        raise Invalid(
            f"line {row.line}: the grade {grade_text[:40]} is not a whole number up to {_MAX_GRADE}"
        )
    return Judgment(row.line, topic, image, int(grade))


def _find_relevant_columns(header: Sequence[str]) -> list[int]:
    return _find_numbered_columns(header, _RELEVANT_TITLES)


def _parse_pairs(header: Sequence[str], rows: Sequence[Row], topic: int) -> Iterator[Judgment]:
    """Every image that a row lists is relevant, so no column may hold grades under an unknown title."""
    relevant = _find_relevant_columns(header)
    # `query,image` with file names is a list of pairs, but `topic,image` with numbers has lost its grades.
    names_queries = any(has_file_extension(row.get_cell(topic)) for row in rows)
    columns = relevant or (_find_numbered_columns(header, _IMAGE_TITLES) if names_queries else [])
    has_other_columns = sum(map(bool, header)) > len(columns) + 1
    has_names = any(has_file_extension(row.get_cell(column)) for row in rows for column in relevant)
    if not columns or (has_other_columns and not has_names):
        raise Invalid(
            f"the titles {', '.join(header)} are neither topic, image, relevance nor query, relevant"
        )
    for row in rows:
        if not row.get_cell(topic):
            raise Invalid(f"line {row.line} has no query; repeat the query on each of its rows")
        for cell in filter(None, [*map(row.get_cell, columns), *row.cells[len(header) :]]):
            yield from (Judgment(row.line, row.cells[topic], image, 1) for image in _split_names(cell))


def _split_names(cell: str) -> list[str]:
    """Split a list such as `a.jpg; b.jpg` or `['a.jpg']`, but not a name such as `Paris, France.jpg`."""
    if cell.startswith("[") and (quoted := _QUOTED.findall(cell)) and cell.endswith("]"):
        return [name for _, name in quoted]
    for separator in (r"[;,|\n]", r"\s"):
        names = [name.strip() for name in re.split(separator, cell) if name.strip()]
        if len(names) > 1 and all(map(has_file_extension, names)):
            return names
    return [cell]


def _find_column(header: Sequence[str], titles: Iterable[str]) -> int | None:
    """Return the index of the first of `titles` that `header` has."""
    normalized = [normalize_title(title) for title in header]
    return next(
        (normalized.index(title) for title in map(normalize_title, titles) if title in normalized), None
    )


def _find_numbered_columns(header: Sequence[str], titles: Iterable[str]) -> list[int]:
    """Return the indices of the columns with one of `titles`, which a number may follow."""
    expected = set(map(normalize_title, titles))
    return [
        index for index, title in enumerate(header) if normalize_title(title).rstrip("0123456789") in expected
    ]
