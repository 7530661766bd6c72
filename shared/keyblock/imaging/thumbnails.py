"""Small JPEG copies of working images."""

import numpy as np
import simplejpeg

from keyblock.arrays import Pixels
from keyblock.imaging.geometry import WORKING_SIDE, compute_fitted_size, resize_pixels

_QUALITY = 85


def encode_thumbnail(pixels: Pixels, side: int = WORKING_SIDE) -> bytes:
    """Return a JPEG without metadata whose long side is at most `side`."""
    height, width = pixels.shape[:2]
    thumbnail = np.ascontiguousarray(resize_pixels(pixels, compute_fitted_size(width, height, side)))
    data: bytes = simplejpeg.encode_jpeg(thumbnail, _QUALITY, colorsubsampling="420")
    return data
