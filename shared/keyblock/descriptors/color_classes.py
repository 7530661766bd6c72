"""Histograms in several color spaces, from one table lookup and one increment per pixel.

Colors that share a bin in every color space form a class, and the five spaces have about 28,000 classes.
A 32 MB table maps each color to its class. It is filled lazily, as colors occur.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.kernels import inline, kernel

BIN_COUNT = 512

_BIN_BITS = 9
_MAX_CLASS_COUNT = 1 << 15
_CHUNK_SIZE = 1024


class ColorClassTable:
    """The classes seen so far, numbered from 1. Each of `binnings` maps pixels to uint16 bins."""

    def __init__(self, binnings: Sequence[Callable[[Pixels], Array]]) -> None:
        self._binnings = binnings
        self._lock = threading.Lock()
        self._class_bins = np.zeros(_MAX_CLASS_COUNT, np.int64)  # The class count, then packed bins.
        self._class_by_bins = np.zeros(1 << 16, np.uint16)  # An open-addressing hash table.
        self._class_by_color = np.zeros(1 << 24, np.uint16)
        # Linux keeps a huge page whole only if it is written before it is read.
        self._class_by_color[:: 1 << 19] = 0

    def count_bins(self, pixels: Pixels) -> Array:
        """Return the (binnings, 512) int64 pixel count of each bin."""
        with self._lock:
            counts, unknown = _count_known(pixels.ravel(), self._class_by_color)
            if len(unknown):
                bins = np.array([binning(unknown[None]) for binning in self._binnings])
                tables = self._class_bins, self._class_by_bins, self._class_by_color
                _assign_classes(unknown.ravel(), bins, *tables, counts)
            return _sum_by_bin(counts, self._class_bins[: self._class_bins[0] + 1], len(self._binnings))


@kernel("u1[:], u2[:]")
def _count_known(rgb: Array, class_by_color: Array) -> tuple[Array, Array]:
    """Return the pixel count of each class, and the (n, 3) pixels whose colors have no class yet.

    Even and odd pixels are counted separately, which breaks the dependency between adjacent increments.
    """
    pixel_count = len(rgb) // 3
    counts = np.zeros((_MAX_CLASS_COUNT, 2), np.uint32)
    unknown, unknown_count = np.empty((pixel_count, 3), np.uint8), 0
    table_indices, classes = np.empty(_CHUNK_SIZE, np.uint32), np.empty(_CHUNK_SIZE, np.uint16)
    for start in range(0, pixel_count, _CHUNK_SIZE):
        chunk, length = rgb[3 * start :], min(_CHUNK_SIZE, pixel_count - start)
        # Separate loops let the first vectorize, and the second overlap its cache misses.
        for i in range(length):
            table_indices[i] = _compute_table_index(chunk, i)
        for i in range(length):
            classes[i] = class_by_color[table_indices[i]]
        for i in range(length):
            counts[classes[i], i & 1] += 1
            if not classes[i]:
                for channel in range(3):
                    unknown[unknown_count, channel] = chunk[3 * i + channel]
                unknown_count += 1
    return counts, unknown[:unknown_count]


@kernel("u1[:], u2[:,:], out i8[:], out u2[:], out u2[:], out u4[:,:]")
def _assign_classes(
    rgb: Array, bins: Array, class_bins: Array, class_by_bins: Array, class_by_color: Array, counts: Array
) -> None:
    """Give each pixel the class of its (binnings, n) bins and count it."""
    for i in range(bins.shape[1]):
        packed = np.int64(0)
        for binning in range(len(bins)):
            packed |= np.int64(bins[binning, i]) << _BIN_BITS * binning
        slot = np.uint16(packed * 0x2545F4914F6CDD1D >> 48)
        while class_by_bins[slot] and class_bins[class_by_bins[slot]] != packed:
            slot = np.uint16(slot + 1)
        if not class_by_bins[slot]:
            class_bins[0] += 1
            class_by_bins[slot], class_bins[class_bins[0]] = class_bins[0], packed
        class_by_color[_compute_table_index(rgb, i)] = class_by_bins[slot]
        counts[class_by_bins[slot], 0] += 1


@kernel("u4[:,:], i8[:], i8")
def _sum_by_bin(counts: Array, class_bins: Array, binning_count: int) -> Array:
    histograms = np.zeros((binning_count, BIN_COUNT), np.int64)
    for class_id in range(1, len(class_bins)):
        pixel_count = counts[class_id, 0] + counts[class_id, 1]
        if pixel_count:
            for binning in range(binning_count):
                bin_index = (class_bins[class_id] >> _BIN_BITS * binning) & (BIN_COUNT - 1)
                histograms[binning, bin_index] += pixel_count
    return histograms


@inline
def _compute_table_index(rgb: Array, i: int) -> Any:
    """Return the table index of pixel i's color. Each 4×4×4 color cube is contiguous, for cache locality."""
    r, g, b = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
    cube = np.uint32(np.uint8(r >> 2) * 4096) | np.uint32(np.uint8(g >> 2) * 64) | np.uint8(b >> 2)
    return np.uint32(cube * 64) | np.uint8(r << 4 & 48) | np.uint8(g << 2 & 12) | np.uint8(b & 3)
