"""Checks on a TIFF page's strips or tiles before tifffile decodes them."""

import math
from typing import Any

from tifffile import COMPRESSION, TIFF

# These codecs allocate whatever size a segment's own header declares, regardless of the page's tags.
_IMAGE_CODECS = {
    "jpeg": ("OJPEG", "JPEG", "JPEG_LOSSY", "ALT_JPEG"),
    "jpeg2k": ("JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_YCBC", "APERIO_JP2000_RGB"),
    "jpegxl": ("JPEGXL", "JPEGXL_DNG"),
    "jpegxr": ("JPEGXR", "JPEGXR_NDPI"),
    "lerc": ("LERC",),
    "png": ("PNG",),
    "webp": ("WEBP", "WEBP_DEPRECATED"),
}
# Encoders pad a segment to whole blocks, or add an alpha channel.
_MAX_PADDING_FACTOR, _MIN_ALLOWED_SAMPLE_COUNT = 4, 1 << 16


def has_byte_counts(page: Any) -> bool:
    """Return whether the file gives each segment's size. Otherwise tifffile guesses one, which may be too small."""
    counts = page.tags.valueof("TileByteCounts") or page.tags.valueof("StripByteCounts") or ()
    if len(counts) != len(page.dataoffsets):
        return False
    return all(count or not offset for offset, count in zip(page.dataoffsets, counts, strict=True))


def check_segments(page: Any, data: bytes) -> None:
    """Raise if a segment is truncated, which tifffile would fill with zeros, or is larger than `page` declares."""
    segments = [pair for pair in zip(page.dataoffsets, page.databytecounts, strict=True) if pair[0]]
    if not all(0 < size <= len(data) - offset for offset, size in segments):
        raise EOFError("a strip or tile is truncated")
    name = COMPRESSION(page.compression).name
    codec = next((codec for codec, names in _IMAGE_CODECS.items() if name in names), None)
    if codec is None:
        if page.compression in TIFF.IMAGE_COMPRESSIONS:
            raise ValueError(f"unsupported compression {name}")
        return
    import imagecodecs

    read_header = getattr(imagecodecs, f"{codec}_info")
    max_sample_count = max(_MIN_ALLOWED_SAMPLE_COUNT, _MAX_PADDING_FACTOR * math.prod(page.chunks))
    for offset, size in segments:
        if math.prod(read_header(data[offset : offset + size])["shape"]) > max_sample_count:
            raise ValueError("a strip or tile is larger than its page declares")
