import io

import pytest

from keyblock import limits
from keyblock.errors import Invalid, TooLarge
from keyblock.tables.decoding import decode_text, get_legacy_encoding, read_limited
from tests.photos import encode_image, make_scene


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "name\nniño.jpg\nÅse.jpg",
        "name,note\r\na.jpg,“hi” – 5€\r\n",
        "name\na.jpg",
        "name,place\na.jpg,Tromsø\n",
    ],
)
def test_short_western_files_are_decoded(text, encoding):
    assert decode_text(text.encode(encoding))[0] == text


@pytest.mark.parametrize("template", ["1 0 03/3793 1\n1 0 {} 0\n", "name,place\na.jpg,{}\n", "{}.jpg,cat\n"])
def test_a_single_western_word_is_not_detected_as_another_script(template):
    words = ["café", "Tromsø", "Åse", "£5", "20°C", "Città", "Größe", "AÇÃO", "à", "«\xa0café\xa0»", "„Gruß“"]
    texts = [template.format(word) for word in words]
    assert [decode_text(text.encode("cp1252")) for text in texts] == [(text, "cp1252") for text in texts]


@pytest.mark.parametrize("english_row_count", [0, 4, 500])
@pytest.mark.parametrize(
    ("encoding", "places"),
    [
        ("cp1251", ["Москва"]),
        ("koi8-r", ["Москва", "Новосибирск"]),
        ("cp1253", ["Θεσσαλονίκη"]),
        ("cp1254", ["İstanbul", "Eskişehir"]),
        ("cp1255", ["ירושלים"]),
        ("cp1256", ["القاهرة"]),
        ("cp874", ["กรุงเทพ"]),
        ("cp932", ["表参道", "京都の寺"]),
        ("cp949", ["서울", "제주도"]),
        ("gb18030", ["北京", "天安门广场"]),
        ("big5hkscs", ["台北", "故宮博物院"]),
    ],
)
def test_a_code_page_is_detected_and_reported(encoding, places, english_row_count):
    english_rows = "trip/IMG_0001.jpg,scanned from a family album\n" * english_row_count
    text = "name,place\n" + "".join(f"{english_rows}{n}.jpg,{place}\n" for n, place in enumerate(places))
    assert decode_text(text.encode(encoding)) == (text, encoding)
    assert get_legacy_encoding(encoding) == encoding


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_ascii_and_utf_are_not_reported(encoding):
    assert get_legacy_encoding(decode_text("name,place\na.jpg,Oslo\n".encode(encoding))[1]) is None


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_into_the_file_is_decoded(encoding):
    text = "a.jpg,plain words\n" * 50_000 + "café.jpg,Zürich\n"
    assert decode_text(text.encode(encoding))[0] == text


def test_a_named_encoding_overrides_detection():
    assert decode_text("Łódź".encode("cp1250"), "Windows-1250") == ("Łódź", "cp1250")
    assert decode_text("name".encode("utf-8-sig"), "UTF8") == ("name", "utf-8")


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "punycode", "unicode_escape", "a\0"])
def test_a_name_that_is_not_a_text_encoding_is_rejected(encoding):
    with pytest.raises(Invalid, match="is not a known text encoding"):
        decode_text(b"name", encoding)


def test_undecodable_bytes_are_rejected_with_the_cause():
    with pytest.raises(Invalid, match="line 2 is not valid utf-8"):
        decode_text("name\ncafé.jpg".encode("cp1252"), "utf-8")
    with pytest.raises(Invalid, match=r"not text .*image/jpeg"):
        decode_text(encode_image(make_scene(seed=1)))


def test_an_oversized_file_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 4)
    with pytest.raises(TooLarge):
        read_limited(io.BytesIO(b"12345"))
