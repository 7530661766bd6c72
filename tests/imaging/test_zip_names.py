"""Zip member names in undeclared and mixed encodings."""

import io

import pytest

from keyblock.imaging.sources import unpack_upload
from tests.imaging.packing import pack_raw_zip


@pytest.mark.parametrize(
    "stems_by_encoding",
    [
        {"utf-8": ["café", "é", "北京"], "cp437": ["München"]},
        {"utf-8": ["café", "Москва"], "cp866": ["Отпуск/море", "сад"]},
        {"utf-8": ["café", "東京"], "gbk": ["新建文件夹/照片", "猫"]},
        {"utf-8": ["写真"], "cp932": ["予定表", "新しいフォルダ/さくら"]},
        {"utf-8": ["я", "да", "ü"]},
        {"cp1251": ["Москва"]},
        {"cp932": ["表1"]},
        {"gbk": ["图片"]},
        {"cp437": ["é"]},
        {"cp437": ["°C"]},
    ],
    ids=ascii,
)
def test_each_name_is_decoded_in_its_own_encoding(stems_by_encoding):
    names = {
        f"{stem}.jpg".encode(encoding): f"{stem}.jpg"
        for encoding, stems in stems_by_encoding.items()
        for stem in stems
    }
    archive = pack_raw_zip(dict.fromkeys(names, b"\xff\xd8\xff"))
    assert [item.name for item in unpack_upload("box.zip", io.BytesIO(archive))] == list(names.values())
