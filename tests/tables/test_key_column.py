import pytest

from keyblock.collection.fields.name_matching import NameMatcher
from keyblock.errors import Invalid
from keyblock.tables.delimited import TableHints
from keyblock.tables.files import read_table_file
from keyblock.tables.key_column import NAME_TITLES, find_tables

MATCHER = NameMatcher(["trip/0042.jpg", "trip/0107.jpg", "1.jpg", "2.jpg", "anna.jpg", "photo.jpg"])


def find_table(text, key=None):
    [table] = find_tables(
        read_table_file(text.encode(), TableHints(NAME_TITLES)).sheets, MATCHER.match_all, key
    )
    return table


@pytest.mark.parametrize(
    ("text", "expected_title", "expected_line"),
    [
        ("name,file\nAnna,0042.jpg\nBo,0107.jpg", "file", 1),
        ("name,scan\nCy,0042.jpg\nBo,0107.jpg", "scan", 1),
        ("id,name\n1,0042.jpg\n2,gone.jpg", "name", 1),
        ("id,name\n1,lost.jpg\n2,gone.jpg", "name", 1),
        ("name,rating\n42,1\n107,2", "name", 1),
        ("name,inventory\nCy,42\nBo,107", "inventory", 1),
        ("photo,place\n0042.jpg,Oslo", "photo", 1),
        ("Urlaub, Sommer\n\nDatei;Ort\ngone.jpg;Bern\n0042.jpg;Oslo", "Datei", 3),
        ("File:,export\nRows:,1\n\nname,place\n0042.jpg,Oslo", "name", 4),
        ("Made by,me\nDatei,Ort\n0042.jpg,Oslo", "Datei", 2),
        ("name,related\n1.jpg,2.jpg\ngone.jpg,0042.jpg\nlost.jpg,0107.jpg", "name", 1),
        ("Column1,Column2\n0042.jpg,Oslo", "Column1", 1),
        ("Negative 1,place\n42,Oslo", "Negative 1", 1),
        (",place\n0042.jpg,Oslo", "", 1),
        ("Datei;Tags\n0042.jpg;sea, photo, old\n0107.jpg;sea, image", "Datei", 1),
        ("Datei,Ort\nsunset,Bern\n42,Oslo\n107,Rome", "Datei", 1),
    ],
)
def test_the_key_column_is_the_one_that_names_images(text, expected_title, expected_line):
    table = find_table(text)
    assert (table.key_title, table.header.line) == (expected_title, expected_line)


def test_two_columns_of_matching_numbers_need_a_key():
    text = "#,negative\n1,42\n2,107"
    with pytest.raises(Invalid, match="both '#' and 'negative' match"):
        find_table(text)
    assert [find_table(text, key).key_index for key in ("#", "Negative")] == [0, 1]


def test_an_unknown_key_is_rejected_with_the_titles():
    with pytest.raises(Invalid, match=r"'scan' \(the titles are: name, place\)"):
        find_table("Holiday\nname,place\n1.jpg,Oslo", "scan")
