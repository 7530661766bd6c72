"""The chunks of a PNG, and the color space that they declare."""

import struct
from collections.abc import Iterator

from PIL import Image

from keyblock.imaging.color_spaces import ColorSpace, parse_code_points, parse_png_gamma

_BIT_DEPTH_OFFSET = 24


def iterate_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type, and the whole chunk from its length to its checksum."""
    start = 8
    while start + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, start)
        if not chunk_type.isalpha():
            return
        yield chunk_type, memoryview(data)[start : start + length + 12]
        start += length + 12


def read_png_color_space(image: Image.Image, data: bytes) -> ColorSpace | bytes | None:
    """Use cICP, iCCP, sRGB, or gAMA and cHRM, in the PNG specification's order of precedence."""
    for chunk_type, chunk in iterate_chunks(data):
        if chunk_type == b"cICP" and len(chunk) == 16:
            primaries, transfer, _, is_full_range = chunk[8:12]
            return parse_code_points(primaries, transfer, bool(is_full_range))
        if chunk_type == b"IDAT":
            break
    # A text chunk can put a string under any of these keys.
    info = {key: value for key, value in image.info.items() if not isinstance(value, str)}
    if info.get("icc_profile") or "srgb" in info:
        return info.get("icc_profile")
    return parse_png_gamma(info.get("gamma"), info.get("chromaticity"))


def is_16_bit(data: bytes) -> bool:
    return data[_BIT_DEPTH_OFFSET] == 16
