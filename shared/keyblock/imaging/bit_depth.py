"""Detecting files that store more information than their decoded 8-bit frames."""

import io

import numpy as np
import tifffile

from keyblock.imaging.frames import open_frames
from keyblock.imaging.jpeg import build_8_bit_header
from keyblock.imaging.png import is_16_bit
from keyblock.imaging.readers import get_decoder

_AV1_FLAGS_OFFSET = 6  # The offset is relative to the type of the av1C box.
_AV1_HIGH_BIT_DEPTH_FLAG = 0x40


def has_high_bit_depth(data: bytes) -> bool:
    """Return whether a file has over 8 bits per sample or, on any TIFF page, bands besides color and alpha."""
    with open_frames(data) as (format, _):
        if format == "jpeg":
            return build_8_bit_header(data) is not None
        if format == "avif":
            return bool(data[data.index(b"av1C") + _AV1_FLAGS_OFFSET] & _AV1_HIGH_BIT_DEPTH_FLAG)
        if format == "heic":
            return bool(get_decoder(format)(io.BytesIO(data)).info["bit_depth"] > 8)
        if format != "tiff":
            return format == "png" and is_16_bit(data)
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            return any(
                np.max(page.bitspersample) > 8 or tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
                for page in (page.aspage() for page in file.pages)
            )
