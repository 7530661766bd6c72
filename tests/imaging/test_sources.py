import gzip
import io
import os
import subprocess
import sys

import pytest

from keyblock import limits
from keyblock.errors import NotFound
from keyblock.imaging import sources
from keyblock.imaging.items import SourceFile
from keyblock.imaging.sources import estimate_item_count, iterate_source_items, unpack_upload
from tests.imaging.packing import pack_tar, pack_zip, write_files
from tests.photos import encode_image, make_scene

JPEG, TIFF = encode_image(make_scene()), encode_image(make_scene(), "TIFF")


def list_outcomes(items):
    return [(item.name, getattr(item, "status", "read")) for item in items]


def test_names_are_relative_paths_in_sorted_order(tmp_path):
    archive = pack_zip({"in/x.jpg": JPEG})
    write_files(tmp_path, {"b/1.jpg": JPEG, "a/1.jpg": JPEG, "a/box.zip": archive, "top.zip": archive})
    paths = [tmp_path, tmp_path / "b/1.jpg", tmp_path / "top.zip"]
    names = ["a/1.jpg", "a/box.zip/in/x.jpg", "b/1.jpg", "top.zip/in/x.jpg", "1.jpg", "in/x.jpg"]
    assert list(iterate_source_items(paths)) == [SourceFile(name, JPEG) for name in names]
    assert estimate_item_count(paths) == len(names)


def test_an_upload_is_named_as_the_same_file_on_disk_would_be():
    archive = pack_zip({"x.jpg": JPEG})
    for name, data, expected in [
        ("a/1.jpg", JPEG, "a/1.jpg"),
        ("b.zip", archive, "x.jpg"),
        ("a/b.zip", archive, "a/b.zip/x.jpg"),
    ]:
        assert list(unpack_upload(name, io.BytesIO(data))) == [SourceFile(expected, JPEG)]


@pytest.mark.parametrize(
    ("name", "data", "status", "reason"),
    [
        ("__MACOSX/a.jpg", JPEG, "skipped", "system"),
        ("@eaDir/a.jpg/thumb.jpg", JPEG, "skipped", "system"),
        ("a/._b.jpg", b"\0\5\x16\7", "skipped", "system"),
        (".DS_Store", b"", "skipped", "system"),
        ("Thumbs.db", b"x", "skipped", "system"),
        ("a.xmp", b"<x/>", "skipped", "sidecar"),
        ("a.THM", JPEG, "skipped", "sidecar"),
        ("a.MOV", b"\0\0\0\x14ftypqt  ", "skipped", "video"),
        ("a.NEF", TIFF, "skipped", "RAW"),
        ("a.tif", b"II*\0\x10\0\0\0CR\2\0", "skipped", "RAW"),
        ("a.docx", pack_zip({"word/a.jpg": JPEG}), "skipped", "document"),
        ("report", pack_zip({"[Content_Types].xml": b"", "a.jpg": JPEG}), "skipped", "document"),
        ("a.psd", b"8BPS", "skipped", "format that is not read"),
        ("notes.txt", b"hello", "skipped", "not an image"),
        ("a.csv.gz", gzip.compress(b"hello"), "skipped", "not an image"),
        ("a.jpg", b"", "failed", "empty"),
        ("a.PNG", b"<html>", "failed", "not a JPEG"),
        ("a.zip", b"<html>", "failed", "not a zip"),
        ("a" * 2000, JPEG, "failed", "longer than"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_skipped_and_failed_files_have_a_reason(name, data, status, reason):
    [item] = unpack_upload(name, io.BytesIO(data))
    assert item.status == status
    assert reason in item.reason


@pytest.mark.parametrize("name", ["photo", "photo.txt", "photo.PNG", "photo.mov", "photo.cr2", "photo.zip"])
def test_the_signature_overrides_the_extension(name):
    assert list(unpack_upload(name, io.BytesIO(JPEG))) == [SourceFile(name, JPEG)]


def test_files_that_are_skipped_or_too_large_are_not_read_whole(monkeypatch):
    class BoundedReadStream(io.BytesIO):
        def read(self, size=-1):
            assert 0 <= size <= 4096
            return super().read(size)

    monkeypatch.setattr(limits, "FILE_BYTES", 10_000)
    assert list_outcomes(unpack_upload("a.mp4", BoundedReadStream(bytes(50_000)))) == [("a.mp4", "skipped")]
    assert list_outcomes(unpack_upload("a.tif", BoundedReadStream(TIFF))) == [("a.tif", "failed")]


def test_links_and_special_files_neither_loop_nor_hang(tmp_path):
    write_files(tmp_path, {"photos/real/a.jpg": JPEG, "outside/b.jpg": JPEG, "private.jpg": JPEG})
    root = tmp_path / "photos"
    skipped = {"alias": "real", "away2": "../outside", "real/loop": "..", "up": ".."}
    failed = {"broken.jpg": "gone", "self": "self"}
    for name, target in {**skipped, **failed, "away": "../outside", "copy.jpg": "real/a.jpg"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")
    assert dict(list_outcomes(iterate_source_items([root]))) == {
        **dict.fromkeys([*skipped, "pipe.jpg"], "skipped"),
        **dict.fromkeys(failed, "failed"),
        **dict.fromkeys(["away/b.jpg", "copy.jpg", "real/a.jpg"], "read"),
    }
    assert estimate_item_count([root]) == 10


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_undecodable_names_stay_distinct(tmp_path):
    write_files(tmp_path, dict.fromkeys(["\udce8.jpg", "\udce9.jpg", "e\u0301.jpg"], JPEG))
    assert [item.name for item in iterate_source_items([tmp_path])] == ["é.jpg", "%E8.jpg", "%E9.jpg"]


def test_an_unreadable_file_fails_alone(tmp_path, monkeypatch):
    def open_or_deny(path, open_file=sources._open_binary):  # Permission bits do not apply to root.
        if path.endswith("a.jpg"):
            raise PermissionError(13, "Permission denied")
        return open_file(path)

    monkeypatch.setattr(sources, "_open_binary", open_or_deny)
    denied, read = iterate_source_items([write_files(tmp_path, {"a.jpg": JPEG, "b.jpg": JPEG})])
    assert (denied.name, denied.reason) == ("a.jpg", "cannot be read: permission denied")
    assert read == SourceFile("b.jpg", JPEG)


def test_the_data_directory_is_never_entered(tmp_path):
    write_files(tmp_path, {"a.jpg": JPEG, "data/objects/b.jpg": JPEG})
    assert list_outcomes(iterate_source_items([tmp_path], tmp_path / "data")) == [("a.jpg", "read")]
    assert list_outcomes(iterate_source_items([tmp_path / "data"], tmp_path / "data")) == [
        ("data", "skipped")
    ]


def test_a_missing_path_is_rejected_before_anything_is_read(tmp_path):
    with pytest.raises(NotFound, match="gone does not exist"):
        iterate_source_items([tmp_path, tmp_path / "gone"])


def test_files_are_read_lazily(tmp_path):
    items = iterate_source_items([write_files(tmp_path, {"a.jpg": JPEG, "b.jpg": JPEG})])
    next(items)
    (tmp_path / "b.jpg").write_bytes(TIFF)
    assert next(items).data == TIFF


def test_a_tar_archive_cannot_be_counted_cheaply(tmp_path):
    assert estimate_item_count([write_files(tmp_path, {"a.tar": pack_tar({"a.jpg": JPEG})})]) is None


def test_the_uploading_client_needs_no_array_library():
    script = "import sys, keyblock.imaging.sources, keyblock.tables; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"numpy", "cv2", "numba", "PIL"} & set(loaded.stdout.split())
