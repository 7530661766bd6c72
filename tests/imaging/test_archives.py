import io
import random
import struct
import tarfile
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock import limits
from keyblock.imaging.items import RejectedFile, SourceFile
from keyblock.imaging.names import clean_name
from keyblock.imaging.sources import unpack_upload
from tests.imaging.packing import PACKERS, pack_deflate64, pack_raw_zip, pack_tar, pack_zip

PHOTO = b"\xff\xd8\xff" + random.Random(0).randbytes(3000)
THREE_FILES = {"a.jpg": PHOTO, "b.jpg": PHOTO[:-1], "c.jpg": PHOTO[:-2]}
parametrize_archive_types = pytest.mark.parametrize("name", PACKERS)


def unpack_bytes(name, data):
    return list(unpack_upload(name, io.BytesIO(data)))


@parametrize_archive_types
@given(st.dictionaries(st.text("ab./\\é🌊", max_size=8), st.sampled_from([PHOTO, b"", b"text"]), min_size=1))
def test_every_member_gives_one_item(name, files):
    files = {f"{path}x.jpg": data for path, data in files.items()}
    actual = unpack_bytes(name, PACKERS[name](files))
    assert [item.name for item in actual] == [clean_name(path) for path in files]
    assert [getattr(item, "data", None) == PHOTO for item in actual] == [
        data == PHOTO for data in files.values()
    ]


@parametrize_archive_types
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_mutated_archive_gives_items_and_no_crash(name, edits):
    packed = bytearray(PACKERS[name]({"a.jpg": PHOTO[:20], "b/c.txt": b"text"}))
    for position, value in edits:
        packed[int(position * min(len(packed), 2048))] = value
    actual = unpack_bytes(name, bytes(packed))
    assert 1 <= len(actual) <= 3
    assert all(item.name == clean_name(item.name) for item in actual)


@parametrize_archive_types
@pytest.mark.parametrize("fraction", [0.05, 0.2, 0.35, 0.5])
def test_a_truncated_archive_fails_by_name(name, fraction):
    packed = PACKERS[name](THREE_FILES)
    actual = unpack_bytes(name, packed[: int(len(packed) * fraction)])
    assert (actual[-1].name, actual[-1].status) == (name, "failed")
    assert all(item.data == THREE_FILES[item.name] for item in actual if isinstance(item, SourceFile))


def test_a_tar_that_is_truncated_between_members_is_reported():
    first, end = unpack_bytes("box.tar", pack_tar(THREE_FILES)[: 512 + 3072])
    assert first == SourceFile("a.jpg", PHOTO)
    assert "truncated" in end.reason


def test_a_wrong_gzip_checksum_is_reported():
    packed = pack_tar(THREE_FILES, "gz")
    assert "damaged" in unpack_bytes("box.tgz", packed[:-8] + bytes(4) + packed[-4:])[-1].reason


@pytest.mark.parametrize("name", [name for name in PACKERS if name.endswith("zip")])
def test_a_damaged_zip_member_fails_alone(name):
    packed = bytearray(PACKERS[name](THREE_FILES))
    packed[len(packed) // 2] ^= 0xFF
    assert [type(item) for item in unpack_bytes(name, bytes(packed))] == [
        SourceFile,
        RejectedFile,
        SourceFile,
    ]


def test_an_encrypted_member_fails_alone():
    packed = bytearray(pack_zip(THREE_FILES))
    packed[packed.index(b"PK\1\2") + 8] |= 1
    encrypted, *rest = unpack_bytes("box.zip", bytes(packed))
    assert (encrypted.name, encrypted.status) == ("a.jpg", "failed")
    assert "encrypted" in encrypted.reason
    assert [item.data for item in rest] == [THREE_FILES["b.jpg"], THREE_FILES["c.jpg"]]


@pytest.mark.parametrize("stored", ["d\\cafe\u0301.jpg".encode(), "d\\café.jpg".encode("cp437")])
def test_zip_names_without_the_utf8_flag_are_read(stored):
    placeholder = "x" * len(stored)
    packed = pack_zip({"d\\": b"", placeholder: PHOTO}).replace(placeholder.encode(), stored)
    assert unpack_bytes("box.zip", packed) == [SourceFile("d/café.jpg", PHOTO)]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp866", ["Москва.jpg"]),
        ("cp866", ["Отпуск/море.jpg", "Отпуск/IMG_1.jpg", "a.jpg"]),
        ("gbk", ["北京.jpg"]),
        ("gbk", ["图片/上海外滩.jpg", "图片/1.jpg"]),
        ("cp932", ["表.jpg"]),
        ("cp932", ["写真/予定表.jpg", "写真/ソウル.jpg"]),
        ("cp932", ["表紙.jpg", "能登半島.jpg"]),
        ("big5", ["新增資料夾/許功蓋.jpg"]),
        ("cp949", ["가족 여행/서울.jpg"]),
        ("cp437", ["Köln/Größe.jpg", "niño.jpg"]),
        ("cp850", ["São Paulo.jpg", "København.jpg"]),
        ("utf-8", ["Москва/表.jpg"]),
    ],
)
@pytest.mark.parametrize("separator", ["/", "\\"])
def test_zip_names_in_a_code_page_are_decoded(encoding, names, separator):
    packed = pack_raw_zip({name.replace("/", separator).encode(encoding): PHOTO for name in names})
    assert unpack_bytes("box.zip", packed) == [SourceFile(name, PHOTO) for name in names]


@pytest.mark.parametrize(
    ("stored", "name"),
    [(b"??????.jpg", "Москва.jpg"), ("Москва.jpg".encode("cp866"), "Москва.jpg"), (b"_.jpg", "├ñ.jpg")],
)
def test_the_unicode_path_field_overrides_the_stored_name(stored, name):
    field = b"\1" + zlib.crc32(stored).to_bytes(4, "little") + name.encode()
    packed = pack_raw_zip({stored: PHOTO}, extra=b"up" + len(field).to_bytes(2, "little") + field)
    assert unpack_bytes("unicode-path.zip", packed) == [SourceFile(name, PHOTO)]


def test_deflate64_reads_long_matches_beyond_32_kib():
    block = PHOTO + random.Random(1).randbytes(50_000)
    stored_block = b"\0" + struct.pack("<2H", len(block), len(block) ^ 0xFFFF) + block
    # A final fixed-Huffman block that repeats all of it: length code 285, distance code 31, end of block.
    length, distance = f"{len(block) - 3:016b}"[::-1], f"{len(block) - 49_153:014b}"[::-1]
    bits = f"110 11000101 {length} 11111 {distance} 0000000".replace(" ", "")
    compressed = stored_block + int(bits[::-1], 2).to_bytes(7, "little")
    packed = pack_raw_zip({b"a.jpg": block * 2}, method=9, compress=lambda _: compressed)
    assert unpack_bytes("photos.zip", packed) == [SourceFile("a.jpg", block * 2)]


def test_deflate64_retains_no_input():
    files = {"a.jpg": PHOTO + random.Random(1).randbytes(100_000), "b.jpg": PHOTO}
    packed = pack_deflate64(files)
    tracemalloc.start()
    try:
        for _ in range(20):
            assert unpack_bytes("photos.zip", packed) == [SourceFile(*file) for file in files.items()]
        assert tracemalloc.get_traced_memory()[0] < 5 * len(packed)
    finally:
        tracemalloc.stop()


def test_an_unsupported_zip_method_is_named():
    [item] = unpack_bytes("box.zip", pack_raw_zip({b"a.jpg": PHOTO}, method=98))
    assert (item.status, "method 98" in item.reason) == ("failed", True)


def test_an_ordinary_file_named_manifest_is_not_detected_as_a_backup():
    actual = unpack_bytes("box.tar", pack_tar({"manifest": PHOTO, "end": PHOTO}))
    assert actual == [SourceFile("manifest", PHOTO), SourceFile("end", PHOTO)]


def test_members_cannot_leave_the_archives_directory():
    [item] = unpack_bytes("trip/box.zip", pack_zip({"../../a.jpg": PHOTO}))
    assert item.name == "trip/box.zip/a.jpg"


def test_links_and_inner_archives_are_skipped():
    link = tarfile.TarInfo("link.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, "a.jpg"
    actual = unpack_bytes("box.tar", link.tobuf() + pack_tar({"inner.zip": pack_zip(THREE_FILES)}))
    assert [(item.name, item.status) for item in actual] == [
        ("link.jpg", "skipped"),
        ("inner.zip", "skipped"),
    ]


def test_inner_archives_do_not_make_the_outer_one_rewind():
    class CountingStream(io.BytesIO):
        bytes_read = 0

        def read(self, size=-1):
            data = super().read(size)
            self.bytes_read += len(data)
            return data

    inner = pack_tar({"a.jpg": random.Random(0).randbytes(400_000)}, "gz")
    packed = pack_tar({f"{number}.tar.gz": inner for number in range(10)}, "gz")
    stream = CountingStream(packed)
    assert [item.status for item in unpack_upload("box.tgz", stream)] == ["skipped"] * 10
    assert stream.bytes_read < 2 * len(packed)


@parametrize_archive_types
def test_too_many_members_are_rejected(name, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 2)
    assert "over 2 members" in unpack_bytes(name, PACKERS[name](THREE_FILES))[-1].reason


def test_zip_members_are_counted_even_if_the_end_record_understates_them(monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 2)
    packed = bytearray(PACKERS["box.zip"](THREE_FILES))
    packed[-14:-10] = b"\1\0\1\0"  # The end record's two entry counts.
    assert "over 2 members" in unpack_bytes("box.zip", bytes(packed))[-1].reason


@pytest.mark.parametrize("name", ["box.zip", "bzip2.zip", "deflate64.zip", "box.tar.gz", "box.tar.zst"])
def test_expansion_is_limited(name, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_FREE_BYTES", 10_000)
    first, rejection = unpack_bytes(
        name, PACKERS[name]({"a.jpg": PHOTO[:9], "b.jpg": PHOTO[:9] + bytes(2_000_000)})
    )
    assert first.data == PHOTO[:9]
    assert "expands" in rejection.reason


@pytest.mark.parametrize("name", ["bzip2.zip", "zstd.zip", "deflate64.zip"])
def test_a_member_that_understates_its_size_is_not_expanded(name):
    packed = PACKERS[name]({"a.jpg": PHOTO + bytes(1_000_000)})
    [item] = unpack_bytes(
        "box.zip", packed.replace((len(PHOTO) + 1_000_000).to_bytes(4, "little"), b"\x10\0\0\0")
    )
    assert item.status == "failed"


def test_an_oversized_tar_header_is_not_read():
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    [item] = unpack_bytes("box.tar", header.tobuf() + bytes(1024))
    assert "header is too long" in item.reason
