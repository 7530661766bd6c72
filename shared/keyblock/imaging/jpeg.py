"""Decoding JPEG pixels at a reduced scale, or of over 8 bits, and detecting truncated files."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from keyblock.arrays import Array
from keyblock.imaging.budget import Reservation
from keyblock.imaging.channels import Samples
from keyblock.imaging.depth import Raster, wrap_samples
from keyblock.imaging.geometry import Box, get_reduction_factor

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_START_OF_FRAME_MARKERS = b"\xc0\xc1\xc2\xc3\xc9\xca\xcb"
_SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]([\x01-\x04])")
_MAX_MISSING_FRACTION, _ALLOWED_MISSING_PIXELS = 0.01, 2 * 16 * 16
_BYTES_PER_PIXEL = 8
# libjpeg keeps a 16-bit coefficient for every sample of a progressive file, at any output scale.
_BYTES_PER_COEFFICIENT = 2


def read_jpeg_samples(
    header: Image.Image, data: bytes, reservation: Reservation, box: Box, max_side: int
) -> Samples:
    """Decode `box` at 1/1, 1/2, 1/4 or 1/8 size, which skips most of the inverse DCT."""
    scale = min(8, 2 ** (get_reduction_factor(box, max_side).bit_length() - 1))
    width, height = header.size
    is_progressive = "progressive" in header.info
    coefficient_bytes = is_progressive * _BYTES_PER_COEFFICIENT * len(header.getbands())
    reservation.reserve(width * height * (_BYTES_PER_PIXEL + coefficient_bytes * scale**2) // scale**2)
    try:
        samples = _decode_strictly(data, header.mode, -(-width // scale), -(-height // scale))
        if samples is None:
            return Samples(_decode_with_pillow(data, scale, box))
    except EOFError, OSError:
        if not _is_nearly_complete(data, header):
            raise
        return Samples(_decode_with_pillow(data + _END_OF_IMAGE, scale, box))
    left, top, right, bottom = _rescale_box(box, header.size, (samples.shape[1], samples.shape[0]))
    # Copying a crop frees the full-size array before the reservation ends.
    return Samples(np.ascontiguousarray(samples[top:bottom, left:right]))


def iterate_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start offset and end offset of each segment before the first scan."""
    start = 2
    while data[start] == 0xFF and (marker := data[start + 1]) != _START_OF_SCAN:
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield marker, start, end
        start = end


def build_8_bit_header(data: bytes) -> bytes | None:
    """Relabel a JPEG of another precision as 8-bit, so that Pillow parses its metadata. None if it is 8-bit."""
    for marker, start, _ in iterate_segments(data):
        if marker in _START_OF_FRAME_MARKERS and data[start + 4] != 8:
            return b"%s\x08%s" % (data[: start + 4], data[start + 5 :])
    return None


def read_deep_jpeg(header: Image.Image, data: bytes, reservation: Reservation) -> Raster:
    """Decode a 12-bit JPEG, or a lossless one of up to 16 bits."""
    import imagecodecs

    if data.rfind(_END_OF_IMAGE) < data.rfind(b"\xff\xda"):  # libjpeg would fill the missing rows with gray.
        raise EOFError("the last scan has no end marker")
    if header.mode == "CMYK":
        raise ValueError("unsupported precision for CMYK")
    sample_count = header.width * header.height * len(header.getbands())
    reservation.reserve(sample_count * (2 + _BYTES_PER_COEFFICIENT))
    bit_count = imagecodecs.jpeg_info(data)["bitspersample"]
    return wrap_samples(imagecodecs.jpeg8_decode(data), None if bit_count == 16 else 2**bit_count - 1)


def _rescale_box(box: Box, size: tuple[int, int], new_size: tuple[int, int]) -> Box:
    """Return the smallest box that covers `box` after its image is resized from `size` to `new_size`."""
    (left, top, right, bottom), (width, height), (columns, rows) = box, size, new_size
    return (
        left * columns // width,
        top * rows // height,
        -(-right * columns // width),
        -(-bottom * rows // height),
    )


def _decode_strictly(data: bytes, mode: str, width: int, height: int) -> Array | None:
    """Return None for valid files that only Pillow reads, or reads with the correct ink polarity.

    Unlike Pillow, this decoder reports a scan that ends early, for which this raises `EOFError`.
    """
    space = "GRAY" if mode == "L" else mode
    # The second attempt reads files that lack nothing but their end marker.
    for suffix in (b"", _END_OF_IMAGE):
        try:
            samples: Array = simplejpeg.decode_jpeg(data + suffix, space, min_width=width, min_height=height)
        except ValueError as error:
            if "premature end" not in str(error).lower():
                return None
        else:
            return None if mode == "CMYK" else samples[:, :, 0] if mode == "L" else samples
    raise EOFError


def _decode_with_pillow(data: bytes, scale: int, box: Box, mode: str | None = None) -> Array:
    with closing(JpegImagePlugin.JpegImageFile(io.BytesIO(data))) as image:
        width, height = image.size
        image.draft(mode, (max(1, width // scale), max(1, height // scale)))
        region = image.crop(_rescale_box(box, (width, height), image.size))
        return np.array(region.convert(mode) if mode else region)


def _is_nearly_complete(data: bytes, header: Any) -> bool:
    """Return whether the last scan reaches all but `_MAX_MISSING_FRACTION` of the image, or all but two MCUs.

    No decoder reports where its input ended. That position is the last pixel that changes when more bytes are cut.
    """
    is_progressive = "progressive" in header.info
    if is_progressive and not _has_final_scans(data, len(header.getbands())):
        return False
    # A refinement scan changes no block's mean, so it is invisible at 1/8 size.
    scale = 1 if is_progressive else 8
    width, height = header.size
    original, shortened = (
        _decode_with_pillow(prefix + _END_OF_IMAGE, scale, (0, 0, width, height), "L")
        for prefix in (data, data[: -max(64, len(data) // 100)])
    )
    difference = cv2.absdiff(original, shortened)
    changed_rows = np.flatnonzero(difference.any(axis=1))
    if not changed_rows.size:
        return False
    row = int(changed_rows[-1])
    column = int(np.flatnonzero(difference[row - row % (8 // scale) : row + 1].any(axis=0))[-1])
    is_interleaved = not is_progressive and len(header.getbands()) > 1
    mcu_height = 8 * max(factor for _, _, factor, _ in header.layer) if is_interleaved else 8
    rows_below = max(0, height - (row * scale // mcu_height + 1) * mcu_height)
    missing_pixels: int = rows_below * width + mcu_height * max(0, width - (column + 1) * scale)
    return missing_pixels <= max(_ALLOWED_MISSING_PIXELS, int(_MAX_MISSING_FRACTION * width * height))


def _has_final_scans(data: bytes, component_count: int) -> bool:
    """Return whether every component has a scan for the lowest bit of its last coefficient (ITU-T T.81, B.2.3)."""
    final_components = set()
    for match in _SCAN_HEADER.finditer(data):
        end = match.end() + 2 * match[1][0]
        parameters = data[end : end + 3]
        if len(parameters) == 3 and parameters[1] == 63 and parameters[2] & 0xF == 0:
            final_components.add(data[match.end()])
    return len(final_components) >= component_count
