"""The 64-D feature of Shen §3.1: color correlogram (44), texture moments (14), color moments (6)."""

import functools
import math

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.descriptors import block_sums
from keyblock.kernels import inline, kernel

_MIN_BLOCK_SIDE = 3
_ROOT_2 = math.sqrt(2)


def extract_blocks(pixels: Pixels, grid: int) -> dict[str, Array]:
    """Return `blocks`, (grid², 64) float16 in raster order, and the whole image's `color64`, (64,) float32."""
    features = _compute_features(pixels, grid)
    is_enlarged = min(pixels.shape[:2]) < _MIN_BLOCK_SIDE * grid
    whole_image = _compute_features(pixels, 1) if is_enlarged else features
    return {"blocks": features[:-1].astype(np.float16), "color64": whole_image[-1].copy()}


def extract_color64(pixels: Pixels) -> dict[str, Array]:
    """Return the `color64` column alone."""
    return {"color64": _compute_features(pixels, 1)[-1]}


def compute_block_features(pixels: Pixels, grid: int) -> Array:
    """Return the (grid², 64) float32 features of the blocks in raster order. Grid 1 is the whole image."""
    return _compute_features(pixels, grid)[:-1]


def _compute_features(pixels: Pixels, grid: int) -> Array:
    """Return the features of the blocks and, in the last row, of the whole image."""
    height, width = (max(side, _MIN_BLOCK_SIDE * grid) for side in pixels.shape[:2])
    image: Array = pixels if pixels.shape[:2] == (height, width) else cv2.resize(pixels, (width, height))
    rgb, edges = image.ravel(), [np.arange(grid + 1) * side // grid for side in (height, width)]
    gray, bins = block_sums.compute_planes(rgb, _get_bin_table())
    correlogram = block_sums.compute_correlogram_sums(bins, *edges)
    texture = block_sums.compute_texture_sums(gray, *edges)
    return _convert_sums(correlogram, texture, block_sums.compute_color_sums(rgb, *edges))


@functools.cache
def _get_bin_table() -> Array:
    """Return the correlogram bin of each 12-bit color. Integer arithmetic is exact on the bins' boundaries."""
    r, g, b = np.indices((16, 16, 16)).reshape(3, -1)
    maximum = np.maximum(np.maximum(r, g), b)
    chroma = maximum - np.minimum(np.minimum(r, g), b)
    sixths = np.select([maximum == r, maximum == g], [g - b, b - r + 2 * chroma], r - g + 4 * chroma)
    hue = 60 * sixths // np.maximum(chroma, 1) % 360
    sector = np.digitize(hue, [22, 45, 70, 155, 186, 278, 330]) % 7
    shade = np.where(
        maximum <= 10, 10 * chroma >= 7 * maximum, 2 + (2 * chroma >= maximum) + (5 * chroma >= 4 * maximum)
    )
    gray = np.digitize(maximum, [3, 5, 6, 8, 9, 11, 12, 14])
    return np.where((maximum <= 2) | (5 * chroma < maximum), gray, 9 + 5 * sector + shade).astype(np.uint8)


@kernel("i8[:,:], i8[:,:], i8[:,:]")
def _convert_sums(correlogram: Array, texture: Array, color: Array) -> Array:
    features = np.empty((len(color), 64), np.float32)
    buffer = np.empty(block_sums.BIN_COUNT)
    for block in range(len(features)):
        interior_count = _write_correlogram(correlogram[block], buffer)
        _write_normalized(buffer, features[block, :44])
        _write_texture_moments(texture[block], interior_count, buffer)
        _write_normalized(buffer, features[block, 44:58])
        sums = color[block]
        for channel in range(3):
            _write_moments(sums[channel], sums[3 + channel], sums[6], buffer, channel, 3)
        _write_normalized(buffer, features[block, 58:])
    return features


@inline
def _write_correlogram(sums: Array, buffer: Array) -> int:
    """Write each bin's mean count of neighbors in the same bin, and return the number of interior pixels."""
    interior_count = 0
    for index in range(block_sums.BIN_COUNT):
        pixel_count, neighbor_count = sums[index] >> 32, sums[index] & 0xFFFFFFFF
        buffer[index] = neighbor_count / max(pixel_count, 1)
        interior_count += pixel_count
    return interior_count


@inline
def _write_texture_moments(sums: Array, interior_count: int, buffer: Array) -> None:
    """Write the moments of |F4| and of √2 |Re| and √2 |Im| of F1 to F3. Normalization removes the gray scale."""
    _write_moments(sums[0], sums[1], interior_count, buffer, 0, 7)
    for imaginary in range(2):
        even, odd = sums[2 + 2 * imaginary :], sums[6 + 7 * imaginary :]
        squares, cross = 2 * odd[4] + odd[5], 2 * _ROOT_2 * odd[6]
        _write_moments(_ROOT_2 * odd[0] + odd[1], squares + cross, interior_count, buffer, 1 + imaginary, 7)
        _write_moments(_ROOT_2 * even[0], 2 * even[1], interior_count, buffer, 3 + imaginary, 7)
        _write_moments(_ROOT_2 * odd[2] + odd[3], squares - cross, interior_count, buffer, 5 + imaginary, 7)


@inline
def _write_moments(total: float, squares: float, count: int, buffer: Array, index: int, stride: int) -> None:
    """Write the mean at `index`, and the population standard deviation at `index + stride`."""
    mean = total / count
    buffer[index], buffer[index + stride] = mean, math.sqrt(max(squares / count - mean * mean, 0.0))


@inline
def _write_normalized(buffer: Array, out: Array) -> None:
    """Fill `out` from the start of `buffer`, scaled to unit length unless all values are zero."""
    squares = 0.0
    for index in range(len(out)):
        squares += buffer[index] * buffer[index]
    scale = 1 / math.sqrt(squares) if squares else 0.0
    for index in range(len(out)):
        out[index] = buffer[index] * scale
