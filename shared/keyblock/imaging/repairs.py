"""Repairing malformed metadata that makes a decoder reject a file whose pixels are intact."""

import struct
import zlib
from collections.abc import Callable

from keyblock.imaging.jpeg import iterate_segments
from keyblock.imaging.png import iterate_chunks

_JPEG_EXIF, _JPEG_ADOBE = 0xE1, 0xEE
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TIFF_ENTRY_BYTES = 12
_TIFF_FIELD_TYPES = range(1, 14)


def _repair_jpeg(data: bytes) -> bytes:
    """Drop the application segments, except those that give the orientation and the color transform."""
    kept, end = [data[:2]], 2
    for marker, start, end in iterate_segments(data):
        if marker >> 4 != 0xE or marker in (_JPEG_EXIF, _JPEG_ADOBE):
            kept.append(data[start:end])
    return b"".join([*kept, data[end:]])


def _repair_png(data: bytes) -> bytes:
    """Drop compressed metadata, and other metadata whose checksum is wrong."""
    kept = [memoryview(data)[:8]]
    for chunk_type, chunk in iterate_chunks(data):
        is_intact = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if chunk_type[:1].isupper() or (is_intact and chunk_type not in (b"iCCP", b"zTXt", b"iTXt")):
            kept.append(chunk)
    return b"".join(kept)


def _repair_avif(data: bytes) -> bytes:
    """Give the EXIF item an unknown type. Orientation is stored outside that item."""
    return data.replace(b"\0\0Exif", b"\0\0skip", 1)


def repair_tiff_entry_count(data: bytes) -> bytes:
    """If the first IFD's entry count runs past the end of the file, count its entries. Raise if it is truncated."""
    if (order := _TIFF_BYTE_ORDERS.get(data[:4])) is None:
        return data
    start = end = struct.unpack_from(f"{order}I", data, 4)[0] + 2
    if start + _TIFF_ENTRY_BYTES * struct.unpack_from(f"{order}H", data, start - 2)[0] <= len(data):
        return data
    while struct.unpack_from(f"{order}2xH", data, end)[0] in _TIFF_FIELD_TYPES:
        end += _TIFF_ENTRY_BYTES
    entry_count = struct.pack(f"{order}H", (end - start) // _TIFF_ENTRY_BYTES)
    return b"".join([data[: start - 2], entry_count, data[start:]])


REPAIRS: dict[str, Callable[[bytes], bytes]] = {
    "jpeg": _repair_jpeg,
    "png": _repair_png,
    "avif": _repair_avif,
}
