import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyblock import limits
from keyblock.errors import Invalid
from keyblock.imaging.names import clean_name, insert_hash

PATH_FRAGMENTS = st.sampled_from(
    ["/", "\\", "..", ".", "C:", "\0", "\udce9", "\ud800", "\u0301", "\u212a", ":", "e"]
)


@pytest.mark.parametrize(
    ("raw", "name"),
    [
        ("cafe\u0301/🌊.JPG", "café/🌊.JPG"),
        ("C:\\Users\\a.jpg", "Users/a.jpg"),
        ("/../a//./../b.jpg", "a/b.jpg"),
        ("caf\udce9.jpg", "caf%E9.jpg"),
        ("caf\udce8.jpg", "caf%E8.jpg"),
        ("a\0b\n.jpg", "a%00b%0A.jpg"),
    ],
)
def test_names_are_cleaned(raw, name):
    assert clean_name(raw) == name


@pytest.mark.parametrize("raw", ["", "/", "../..", "é" * limits.NAME_BYTES])
def test_empty_and_overlong_names_are_rejected(raw):
    with pytest.raises(Invalid):
        clean_name(raw)


@settings(max_examples=300)
@given(st.lists(PATH_FRAGMENTS | st.text(max_size=3), max_size=12).map("".join))
def test_a_clean_name_is_idempotent_valid_and_relative(raw):
    name = clean_name(raw + "x")
    assert clean_name(name) == name
    assert unicodedata.is_normalized("NFC", name)
    assert not {0, ord("\\")} & set(name.encode())
    assert not {"", ".", ".."} & set(name.split("/"))


def test_the_hash_goes_before_the_extension():
    assert insert_hash("a.b/c.jpg", "0123456789abcdef") == "a.b/c-01234567.jpg"
    assert insert_hash("a.b/c", "0123456789abcdef") == "a.b/c-01234567"


def test_a_hashed_name_stays_within_the_limit():
    name = insert_hash("é" * (limits.NAME_BYTES // 2 - 2) + ".jpg", "0123456789abcdef")
    assert clean_name(name) == name
    assert name.endswith("é-01234567.jpg")
