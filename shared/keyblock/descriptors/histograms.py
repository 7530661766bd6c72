"""8×8×8 color histograms in the five color spaces of Tahaghoghi §2.1, over OpenCV's 8-bit ranges."""

import functools

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.descriptors.color_classes import BIN_COUNT, ColorClassTable
from keyblock.kernels import kernel

SPACES = ("lab", "luv", "yuv", "hsv", "rgb")

_CONVERSIONS = {
    "lab": cv2.COLOR_RGB2Lab,
    "luv": cv2.COLOR_RGB2Luv,
    "yuv": cv2.COLOR_RGB2YUV,
    "hsv": cv2.COLOR_RGB2HSV,
}


def extract_histograms(pixels: Pixels) -> dict[str, Array]:
    """Return the histogram in each of `SPACES`, from one pass over the pixels."""
    return dict(zip(SPACES, _scale_counts(_get_class_table().count_bins(pixels), pixels), strict=True))


def compute_histogram(pixels: Pixels, space: str) -> Array:
    """Return (512,) uint16 pixel fractions times 65,535. This needs no class table, so it suits a single query."""
    return _scale_counts(np.bincount(_compute_bins(pixels, space), minlength=BIN_COUNT), pixels)


@functools.cache
def _get_class_table() -> ColorClassTable:
    return ColorClassTable([functools.partial(_compute_bins, space=space) for space in SPACES])


def _scale_counts(counts: Array, pixels: Pixels) -> Array:
    scaled: Array = np.rint(counts * 65535 / (pixels.size // 3))
    return scaled.astype(np.uint16)


def _compute_bins(pixels: Pixels, space: str) -> Array:
    converted = pixels if space == "rgb" else cv2.cvtColor(pixels, _CONVERSIONS[space])
    return _quantize_pixels(converted.ravel(), space == "hsv")


@kernel("u1[:], b1")
def _quantize_pixels(channels: Array, has_hue: bool) -> Array:
    """Return each pixel's bin. Hue ranges from 0 to 179, and every other channel to 255."""
    bins = np.empty(len(channels) // 3, np.uint16)
    for i in range(len(bins)):
        first, second, third = channels[3 * i], channels[3 * i + 1], channels[3 * i + 2]
        level = np.uint16(first * 8) // np.uint16(180) if has_hue else np.uint16(first >> 5)
        bins[i] = np.uint16(level * 64) | np.uint8(second >> 5 << 3) | np.uint8(third >> 5)
    return bins
