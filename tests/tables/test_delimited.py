import csv
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyblock import limits
from keyblock.errors import Invalid, TooLarge
from keyblock.tables.csv_output import format_csv_line, unescape_formula
from keyblock.tables.delimited import TableHints, parse_delimited
from keyblock.tables.rows import Row


def parse_table(text, trec_style=False):
    return parse_delimited(text, TableHints(["name", "file name"], trec_style))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_rows_keep_their_line_numbers_between_titles_and_blank_rows(separator, newline):
    lines = [
        "sep=~",
        "Holiday photos",
        "",
        "Place~ File_Name ~Note~",
        "~~~",
        'Oslo~a.jpg~"x, y; z"~',
        "Rome~b.jpg",
    ]
    assert parse_table(newline.join(lines).replace("~", separator)) == [
        Row(2, ["Holiday photos"]),
        Row(4, ["Place", "File_Name", "Note"]),
        Row(6, ["Oslo", "a.jpg", "x, y; z"]),
        Row(7, ["Rome", "b.jpg"]),
    ]


@pytest.mark.parametrize("header", [["name", "keywords"], ["Datei", "Stichworte"], None], ids=str)
@pytest.mark.parametrize(
    ("prefix", "separator", "value"),
    [
        ("", ",", "cat; dog; bird; fish"),
        ("", ",", "cat|dog|bird"),
        ("", "\t", "cat,dog,bird,fish"),
        ("", ";", "1,5"),
        ("sep=;\n", ";", "Katze, Hund, Vogel"),
        ("sep=:\n", ":", "cat, dog"),
    ],
)
def test_lists_in_a_second_column_do_not_change_the_separator(header, prefix, separator, value):
    rows = [*([header] if header else []), *([f"a{number}.jpg", value] for number in range(5))]
    assert [row.cells for row in parse_table(prefix + "\n".join(map(separator.join, rows)))] == rows


@pytest.mark.parametrize("separator", ",;\t")
def test_a_long_file_of_quoted_prose_keeps_its_separator(separator):
    rows = [f'{n}.jpg{separator}"one, two; ""three"", it\'s\nfour"{separator}{n}' for n in range(3000)]
    parsed = parse_table("\n".join([separator.join(["name", "note", "n"]), *rows]))
    assert parsed[-1] == Row(6000, ["2999.jpg", 'one, two; "three", it\'s\nfour', "2999"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [('name,place\na.jpg,"Oslo\nb.jpg,Rome', "line 2 is not valid CSV"), ("name,place\nb\0.jpg,Rome", "NUL")],
)
def test_a_damaged_file_is_rejected_with_the_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        parse_table(text)


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_50_000_columns_are_rejected_in_little_memory(separator):
    text = separator.join(["name", *(f"c{n}" for n in range(50_000))]) + f"\na.jpg{separator}1" * 20_000
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge, match="line 1 has more than 1,000 columns"):
            parse_table(text, trec_style=True)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_empty_trailing_columns_do_not_count():
    assert parse_table("name,place" + "," * 16_382) == [Row(1, ["name", "place"])]


@pytest.mark.parametrize(("limit", "expected"), [("TABLE_LINES", "5 lines"), ("TABLE_CELLS", "5 cells")])
def test_a_table_past_a_size_limit_is_rejected(monkeypatch, limit, expected):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(TooLarge, match=expected):
        parse_table("a,b\n" * 6)


def test_exported_text_stays_text_and_numbers_stay_numbers():
    line = format_csv_line(["=1+1", "+a", "-a", "@a", "\ta", "\ra", "-1.5e3", -2, None, 'a,"b"', "'s"])
    expected = ["'=1+1", "'+a", "'-a", "'@a", "'\ta", "'\ra", "-1.5e3", "-2", "", 'a,"b"', "'s"]
    assert next(csv.reader([line])) == expected


@settings(derandomize=True, deadline=None)
@given(st.text("'=-+1a", min_size=1, max_size=4))
def test_unescaping_restores_every_exported_cell(cell):
    assert unescape_formula(format_csv_line([cell]).rstrip()) == cell
