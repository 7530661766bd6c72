from datetime import date, datetime

import pytest

from keyblock import limits
from keyblock.errors import Invalid, TooLarge
from keyblock.tables.rows import Row, Sheet
from keyblock.tables.workbooks import read_workbook
from tests.tables.workbooks import build_ods, build_xlsx, build_zip

DISPLAYED = [
    (1952, "1952"),
    (0.1 + 0.2, "0.3"),
    (-0.000025, "-0.000025"),
    (123456789012345, "123456789012345"),
    (date(1952, 3, 25), "1952-03-25"),
    (datetime(2016, 2, 2, 10, 30), "2016-02-02 10:30:00"),
    (True, "TRUE"),
    ("0042", "0042"),
    ("Москва", "Москва"),
]


@pytest.mark.parametrize("build_workbook", [build_xlsx, build_ods])
def test_values_are_read_as_displayed_and_with_their_row_numbers(build_workbook):
    values, expected = zip(*DISPLAYED, strict=True)
    workbook = build_workbook({"Empty": [], "Photos": [[], [None, "name"], [], [None, *values]]})
    assert read_workbook(workbook) == [Sheet("Photos", [Row(2, ["name"]), Row(4, list(expected))])]


def test_a_hidden_sheet_is_skipped_and_a_merged_cell_fills_its_rows():
    rows = [[], [None, "a.jpg", "Oslo"], [None, "b.jpg"], [None, "c.jpg"]]
    [sheet] = read_workbook(build_xlsx({"Old": [["x"]], "New": rows}, hidden=["Old"], merged="C2:C3"))
    assert [row.cells for row in sheet.rows] == [["a.jpg", "Oslo"], ["b.jpg", "Oslo"], ["c.jpg"]]


def test_a_merged_ods_cell_fills_its_rows():
    def build_cell_xml(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    indent, covered = '<table:table-cell table:number-columns-repeated="2"/>', "<table:covered-table-cell/>"
    merged = build_cell_xml("Oslo", 'table:number-rows-spanned="2"')
    rows = [
        build_cell_xml("a.jpg") + merged,
        build_cell_xml("b.jpg") + covered + build_cell_xml("x"),
        build_cell_xml("c.jpg"),
    ]
    xml = '<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>'
    xml += "".join(f"<table:table-row>{indent}{row}</table:table-row>" for row in rows)
    _, sheet = read_workbook(build_ods({"Notes": [["x"]], "Photos": xml}))
    assert [row.cells for row in sheet.rows] == [["a.jpg", "Oslo"], ["b.jpg", "Oslo", "x"], ["c.jpg"]]


def test_an_error_cell_keeps_its_text():
    [sheet] = read_workbook(build_xlsx({"Sheet": '<row r="1"><c r="A1" t="e"><v>#N/A</v></c></row>'}))
    assert sheet.rows == [Row(1, ["#N/A"])]


SPARSE_XLSX = '<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
REPEATED_ODS = (
    '<table:table-row table:number-rows-repeated="1000000"><table:table-cell office:value-type="float" '
    'office:value="1" table:number-columns-repeated="16000"/></table:table-row>'
)


@pytest.mark.parametrize(
    ("build_workbook", "xml"),
    [(build_xlsx, SPARSE_XLSX), (build_xlsx, SPARSE_XLSX.replace("XFD", "CA")), (build_ods, REPEATED_ODS)],
    ids=["17 billion cells", "83 million cells", "16 billion repeated cells"],
)
def test_a_small_file_that_spans_too_many_cells_is_rejected(build_workbook, xml):
    with pytest.raises(TooLarge, match="stray cells"):
        read_workbook(build_workbook({"Sheet": xml}))


def test_a_workbook_that_expands_too_far_is_rejected():
    with pytest.raises(TooLarge, match="expands"):
        read_workbook(build_zip({"xl/sharedStrings.xml": bytes(limits.ARCHIVE_FREE_BYTES + 1)}))


@pytest.mark.parametrize(
    ("limit", "value", "expected"), [("TABLE_COLUMNS", 2, "columns"), ("TABLE_BYTES", 9, "of text")]
)
def test_the_limits_of_text_tables_apply(monkeypatch, limit, value, expected):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooLarge, match=expected):
        read_workbook(build_xlsx({"Sheet": [["name", "place", "year"]]}))


@pytest.mark.parametrize(
    "data", [build_zip({"a.txt": "text"}), build_xlsx({"Sheet": [[1]]})[:-40]], ids=["zip", "cut"]
)
def test_a_file_that_is_not_a_workbook_is_rejected(data):
    with pytest.raises(Invalid, match="not a readable"):
        read_workbook(data)
