"""Gabor texture: mean and deviation of the response at 4 scales × 6 orientations (Tahaghoghi §4)."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels

FREQUENCIES = (1 / 3, 1 / 6, 1 / 12, 1 / 24)
"""The filters' center frequencies in cycles per pixel, finest first."""

ORIENTATION_COUNT = 6
LONG_SIDE = 256
GAIN = 1 / 16
"""The gain per gray level. Photographs have about equal energy in each octave, so one gain suits every scale."""

_SIDE_STEP = 32
_HALF_WIDTH_PER_SIGMA = np.sqrt(2 * np.log(2))


@dataclass(frozen=True)
class _GaborFilter:
    """The window of the flattened spectrum that a filter passes, and its gain there."""

    window: Array
    gain: Array


def extract_gabor(pixels: Pixels) -> dict[str, Array]:
    """Return the float32 `gabor` column: 24 means, then 24 standard deviations, by scale and orientation."""
    gray = resize_to_gray(pixels)
    spectrum = cv2.dft(gray - gray.mean(), flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64).ravel()
    moments = [_compute_moments(spectrum, band) for band in _get_filter_bank(*gray.shape)]
    return {"gabor": np.array(moments, np.float32).T.ravel()}


def resize_to_gray(pixels: Pixels) -> Array:
    """Return a float32 gray image whose long side is `LONG_SIDE`, and whose short side is a multiple of 32."""
    scale = LONG_SIDE / max(pixels.shape[:2])
    height, width = (max(1, round(side * scale / _SIDE_STEP)) * _SIDE_STEP for side in pixels.shape[:2])
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray, (width, height), interpolation=cv2.INTER_LINEAR).astype(np.float32)


def compute_transfer(frequency_x: Array, frequency_y: Array, frequency: float, angle: float) -> Array:
    """Return a filter's gain at (`frequency_x`, `frequency_y`). Adjacent filters cross at half their peak."""
    radial = frequency_x * np.cos(angle) + frequency_y * np.sin(angle) - frequency
    tangential = frequency_y * np.cos(angle) - frequency_x * np.sin(angle)
    radial_sigma = frequency / 3 / _HALF_WIDTH_PER_SIGMA
    tangential_sigma = frequency * np.tan(np.pi / 2 / ORIENTATION_COUNT) / _HALF_WIDTH_PER_SIGMA
    squared_distance = (radial / radial_sigma) ** 2 + (tangential / tangential_sigma) ** 2
    return np.asarray(GAIN * np.exp(-0.5 * squared_distance))


def _compute_moments(spectrum: Array, band: _GaborFilter) -> tuple[float, float]:
    # Moving a band to the origin preserves the response's magnitude, so a small inverse transform
    # of the band alone gives that magnitude on a coarser grid.
    filtered = (spectrum.take(band.window) * band.gain).view(np.float32).reshape(*band.window.shape, 2)
    response = cv2.idft(filtered).view(np.complex64)[..., 0]
    # The transform wraps around, which creates a false edge along the border.
    top, left = (side // 8 for side in response.shape)
    mean, deviation = cv2.meanStdDev(np.abs(response[top : -top or None, left : -left or None]))
    return float(mean[0, 0]), float(deviation[0, 0])


@functools.lru_cache(maxsize=16)
def _get_filter_bank(height: int, width: int) -> list[_GaborFilter]:
    return [
        _build_filter(height, width, frequency, np.pi * index / ORIENTATION_COUNT)
        for frequency in FREQUENCIES
        for index in range(ORIENTATION_COUNT)
    ]


def _build_filter(height: int, width: int, frequency: float, angle: float) -> _GaborFilter:
    rows = _get_band_indices(height, frequency, np.sin(angle))[:, None]
    columns = _get_band_indices(width, frequency, np.cos(angle))[None, :]
    gain = compute_transfer(columns / width, rows / height, frequency, angle) / (height * width)
    gain[(np.abs(rows) >= height / 2) | (np.abs(columns) >= width / 2)] = 0
    return _GaborFilter((rows % height * width + columns % width).astype(np.int32), gain.astype(np.float32))


def _get_band_indices(side: int, frequency: float, direction: float) -> Array:
    """Return the spectrum's indices along one axis that lie within 0.75 × `frequency` of a filter's center."""
    count = round(1.5 * frequency * side)
    return np.arange(count) + round(frequency * direction * side - (count - 1) / 2)
