import pytest

from keyblock.collection.fields.name_matching import NameMatcher, normalize_id, require_unique
from keyblock.errors import Invalid

NAMES = ["images/03/3793.jpg", "9.jpg", "a/1.jpg", "b/1.jpg", "my cat.png", "trip/0042.png", "café.jpg"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("3793", "images/03/3793.jpg"),
        ("03/3793", "images/03/3793.jpg"),
        (r"C:\IAPR\Images\03\3793.JPG", "images/03/3793.jpg"),
        (r"\\server\share\trip\0042.png", "trip/0042.png"),
        ("/home/me/photos/trip/0042", "trip/0042.png"),
        ("file:///C:/photos/my%20cat.png", "my cat.png"),
        ("3793.0", "images/03/3793.jpg"),
        ("42", "trip/0042.png"),
        ("trip/42", "trip/0042.png"),
        ("photos/trip/42", "trip/0042.png"),
        ("42.png", "trip/0042.png"),
        (r"D:\photos\trip\42.PNG", "trip/0042.png"),
        ("42.jpg", None),
        (r'"C:\photos\trip\0042.png"', "trip/0042.png"),
        ("'0042", "trip/0042.png"),
        ('="0042"', "trip/0042.png"),
        ("topics/9.jpg", "9.jpg"),
        ("all/a/1.jpg", "a/1.jpg"),
        ("CAFE\u0301", "café.jpg"),
        ("04/3793", None),
        ("c/1.jpg", None),
        ("a/9.jpg", None),
        ("9.png", None),
        ("", None),
    ],
)
def test_a_name_matches_only_where_its_directories_agree(cell, expected):
    assert require_unique(cell, NameMatcher(NAMES).match_name(cell)) == expected


@pytest.mark.parametrize("cell", ["1", "01", "a/1"])
def test_a_name_that_matches_two_images_is_rejected(cell):
    names = NameMatcher(["x/a/1.jpg", "yy/a/1.jpg"]).match_name(cell)
    with pytest.raises(Invalid, match=r"line 7: .* may be x/a/1.jpg or yy/a/1.jpg"):
        require_unique(cell, names, 7)


def test_numeric_spellings_of_an_id_normalize_equally():
    assert len(set(map(normalize_id, ["7", "007", "7.0", "7,00", "7.00E+00"]))) == 1
    assert len(set(map(normalize_id, ["1", "10", "1.1", "1.10", "1e1"]))) == 5
