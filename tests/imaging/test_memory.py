"""Decoding very large inputs in a process whose address space is limited to 2 GB."""

import os
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from tests.imaging.packing import pack_zip
from tests.photos import encode_image, make_scene

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

MEMORY_LIMITED_SCRIPT = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from keyblock.errors import KeyblockError
from keyblock.imaging.decode import decode_image
from keyblock.imaging.sources import RejectedFile, iterate_source_items
for item in iterate_source_items([pathlib.Path(sys.argv[1])]):
    try:
        print(item.name, item.reason if isinstance(item, RejectedFile) else decode_image(item.data).pixels.shape)
    except KeyblockError as error:
        print(item.name, error)
"""


def list_outcomes(directory):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, directory],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert process.stderr == ""
    return dict(line.split(" ", 1) for line in process.stdout.splitlines())


def test_decompression_bombs_are_rejected_by_their_headers(tmp_path):
    jpeg, png, gif = (bytearray(encode_image(make_scene(), format)) for format in ("JPEG", "PNG", "GIF"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    struct.pack_into(">II", png, 16, 60_000, 60_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into("<HH", gif, 6, 60_000, 60_000)
    archive = bytearray(pack_zip({"b.jpg": encode_image(make_scene())}))
    struct.pack_into("<I", archive, archive.index(b"PK\1\2") + 24, 1_000_000_000)
    for name, data in {
        "a.jpg": jpeg,
        "a.png": png,
        "a.gif": gif,
        "box.zip": archive,
        "long.jpg": jpeg,
    }.items():
        (tmp_path / name).write_bytes(data)
    os.truncate(tmp_path / "long.jpg", 3 << 30)
    outcomes = list_outcomes(tmp_path)
    assert all("over 210 megapixels" in outcomes[name] for name in ("a.jpg", "a.png", "a.gif"))
    assert "expands" in outcomes["box.zip/b.jpg"]
    assert "the limit is" in outcomes["long.jpg"]


def test_100_megapixel_scans_are_read(tmp_path):
    size = (12_500, 8_000)
    Image.new("RGB", size, "teal").save(tmp_path / "a.jpg")
    Image.new("I;16", size, 30_000).save(tmp_path / "a.png", compress_level=1)
    Image.new("RGBA", size, "teal").save(tmp_path / "a.tif", compression="tiff_adobe_deflate")
    assert list_outcomes(tmp_path) == dict.fromkeys(["a.jpg", "a.png", "a.tif"], "(307, 480, 3)")
