"""Which files of the added paths are read, and under which names."""

import io
import os
from pathlib import Path

import pytest

from keyblock.errors import Invalid
from keyblock.imaging.items import SourceFile
from keyblock.imaging.sources import estimate_item_count, iterate_source_items, unpack_upload
from tests.imaging.packing import PACKERS, pack_zip, write_files

JPEG = b"\xff\xd8\xff photo"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_photos(*names):
    write_files(Path(), dict.fromkeys(names, JPEG))


def read_names(*paths, **options):
    return [
        item.name
        for item in iterate_source_items(map(Path, paths), **options)
        if isinstance(item, SourceFile)
    ]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["y/2023"], [""]),
        (["y/2023", "y/2024/"], ["2023/", "2024/"]),
        (["y/2023", "y/2023/", "y/../y/2023", "link"], [""]),
        (["link", "y/2024"], ["link/", "2024/"]),
        (["a/DCIM", "b/DCIM", "y/2023"], ["a/DCIM/", "b/DCIM/", "2023/"]),
        (["a/DCIM", "x/a/DCIM", "b/DCIM"], ["{parent}/a/DCIM/", "x/a/DCIM/", "b/DCIM/"]),
        (["a/DCIM", "b/DCIM", "x/a"], ["a/DCIM/", "b/DCIM/", "x/a/DCIM/"]),
        (["y/2023", "y/2024/1.jpg"], ["", ""]),
    ],
)
def test_several_directories_are_prefixed_with_their_names(tmp_path, paths, expected):
    write_photos(*(f"{path}/1.jpg" for path in ["y/2023", "y/2024", "a/DCIM", "b/DCIM", "x/a/DCIM"]))
    Path("link").symlink_to("y/2023")
    assert read_names(*paths) == [f"{label}1.jpg".format(parent=tmp_path.name) for label in expected]


def test_dot_paths_are_prefixed_with_their_real_names(monkeypatch):
    write_photos("2023/1.jpg", "2024/1.jpg", "2024/empty/.DS_Store")
    monkeypatch.chdir("2023")
    assert read_names(".", "../2024/empty/..") == ["2023/1.jpg", "2024/1.jpg"]


@pytest.mark.parametrize("prefix", ["scans", "scans/", "/scans"])
def test_the_prefix_precedes_every_name(prefix):
    write_photos("a/1.jpg", "b/1.jpg", "2.jpg")
    write_files(Path(), {"box.zip": pack_zip({"3.jpg": JPEG}), "b/notes.txt": b"text"})
    names = [
        item.name for item in iterate_source_items(map(Path, ["a", "b", "2.jpg", "box.zip"]), prefix=prefix)
    ]
    assert names == [f"scans/{name}" for name in ["a/1.jpg", "b/1.jpg", "b/notes.txt", "2.jpg", "3.jpg"]]


def test_a_prefix_cannot_exceed_the_name_limit():
    write_photos("1.jpg")
    [item] = iterate_source_items([Path()], prefix="p" * 1020)
    assert (item.status, "longer than" in item.reason) == ("failed", True)
    with pytest.raises(Invalid, match="longer than"):
        iterate_source_items([Path()], prefix="p" * 2000)


TREE = ["2019/a.jpg", "2019/raw/b.jpg", "C.PNG", "[old]/d.jpg", "draw/e.jpg", "x/raw", "x/tmp/y/f.jpg"]


@pytest.mark.parametrize("source", ["tmp", "box.zip", "box.tar.gz"])
@pytest.mark.parametrize(
    ("pattern", "excluded"),
    [
        ("*.png", ["C.PNG"]),
        ("raw", ["2019/raw/b.jpg", "x/raw"]),
        ("raw/", ["2019/raw/b.jpg"]),
        ("2019/*", ["2019/a.jpg", "2019/raw/b.jpg"]),
        ("2019\\raw", ["2019/raw/b.jpg"]),
        ("**/tmp/**", ["x/tmp/y/f.jpg"]),
        ("tmp", ["x/tmp/y/f.jpg"]),
        ("/raw", []),
        ("./x/raw", ["x/raw"]),
        ("[old]", ["[old]/d.jpg"]),
        ("[ab].jpg", ["2019/a.jpg", "2019/raw/b.jpg"]),
        ("", []),
    ],
)
def test_globs_exclude_files_directories_and_archive_members(source, pattern, excluded):
    files = dict.fromkeys(TREE, JPEG)
    write_files(Path("tmp"), files)
    write_files(Path(), {name: PACKERS[name](files) for name in ("box.zip", "box.tar.gz")})
    assert read_names(source, exclude=[pattern]) == [name for name in TREE if name not in excluded]


def test_a_pattern_may_be_a_path_on_disk_or_name_an_added_directory(tmp_path):
    write_photos("y/2023/raw/1.jpg", "y/2023/2.jpg", "y/2024/raw/1.jpg")
    for pattern in ("y/2023/raw", "./y/2023/raw/", f"{tmp_path}/y/2023/raw"):
        assert read_names("y/2023", exclude=[pattern]) == ["2.jpg"]
        assert read_names("y/2023", "y/2024", exclude=[pattern]) == ["2023/2.jpg", "2024/raw/1.jpg"]
    for pattern in ("2023", "2023/*", "y/2023", "y/2023/"):
        assert read_names("y/2023", "y/2024", exclude=[pattern]) == ["2024/raw/1.jpg"]


def test_skipped_directories_are_reported_once_and_not_entered(monkeypatch):
    write_photos("p/raw/1.jpg", "p/raw/2.jpg", "p/.snapshot/daily/1.jpg", "p/a.png", "p/b.jpg")
    listed = []
    monkeypatch.setattr(os, "listdir", lambda path, listdir=os.listdir: listed.append(path) or listdir(path))
    items = list(iterate_source_items([Path("p")], exclude=["raw", "*.png"]))
    assert [(item.name, getattr(item, "status", "read")) for item in items] == [
        (".snapshot", "skipped"), ("a.png", "skipped"), ("b.jpg", "read"), ("raw", "skipped"),
    ]  # fmt: skip
    assert listed == ["p"]
    assert estimate_item_count([Path("p")], exclude=["raw", "*.png"]) == len(items)


SYSTEM_DIRECTORIES = [
    "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot", ".@__thumb", "@eaDir", ".snapshot", "~snapshot",
    ".zfs/snapshot", ".recycle", "$Recycle.Bin", "RECYCLER", "System Volume Information", ".Trash-1000",
    ".local/share/Trash", ".stversions", ".dtrash", "Catalog Previews.lrdata", "Photos.photoslibrary/resources",
    "trashbox", ".webaxs", "DfsrPrivate", "appdata_oc1a2b3c4d5e/preview",
]  # fmt: skip
USER_DIRECTORIES = [
    "recycle", "Recycled", "snapshots", "my #recycle art", "#snapshot2019", "thumbnails", "Trash", "Cache",
    "resources", "Photos.photoslibrary/originals",
]  # fmt: skip


def test_system_directories_are_skipped_by_whole_path_component():
    files = {f"share/{directory}/a.jpg": JPEG for directory in SYSTEM_DIRECTORIES + USER_DIRECTORIES}
    write_files(Path("server"), files)
    write_files(Path(), {"file-server.zip": pack_zip(files)})
    expected = {f"share/{directory}/a.jpg" for directory in USER_DIRECTORIES}
    assert set(read_names("server")) == set(read_names("file-server.zip")) == expected
    uploaded = [item for name in files for item in unpack_upload(name, io.BytesIO(JPEG))]
    assert {item.name for item in uploaded if isinstance(item, SourceFile)} == expected


def test_a_system_directory_that_is_named_directly_is_read():
    write_photos("#recycle/trip/a.jpg", "#recycle/@eaDir/a.jpg", "b/1.jpg")
    assert read_names("#recycle") == ["trip/a.jpg"]
    assert read_names("#recycle/trip") == ["a.jpg"]
    assert read_names("#recycle", "b") == ["#recycle/trip/a.jpg", "b/1.jpg"]
