"""The pixel kernels of the 64-D feature: exact integer sums for each block and for the whole image.

Each takes the blocks' `y_edges` and `x_edges`, and returns one row of sums per block in raster order, then
one for the whole image. Sums are first accumulated per pixel column, so that adding a row of pixels
vectorizes. Numba widens integers to 64 bits; the casts keep the vector lanes narrow.
"""

from typing import Any

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import inline, kernel

BIN_COUNT = 44

_VECTOR_WIDTH = 64
"""Loops continue past a row's end to a multiple of this, which is cheaper than a scalar tail."""
_COPY_COUNT = 8
"""Adjacent pixels increment separate copies of the correlogram, which breaks the dependency between them."""
_TEXTURE_SUM_COUNT = 20
_STRIP_WIDTH = 384
"""The texture sums of this many pixel columns fit the L1 cache."""
_STRIDE = _STRIP_WIDTH + 16
"""LLVM vectorizes the texture loop only for a constant stride. Powers of two collide in the cache."""
_MAX_ROW_COUNT = 128
"""The squares of this many rows fit 32 bits."""


@kernel("u1[:], u1[:]")
def compute_planes(rgb: Array, bin_table: Array) -> tuple[Array, Array]:
    """Return each pixel's R + G + B and its correlogram bin, as flat arrays with padding for vectorized loops."""
    pixel_count = len(rgb) // 3
    gray = np.empty(pixel_count + _VECTOR_WIDTH, np.int16)
    bins = np.empty(pixel_count + _VECTOR_WIDTH, np.uint8)
    gray[pixel_count:], bins[pixel_count:] = 0, 0
    colors = np.empty(512, np.uint16)
    for start in range(0, pixel_count, len(colors)):
        chunk, chunk_gray, chunk_bins = rgb[3 * start :], gray[start:], bins[start:]
        length = min(len(colors), pixel_count - start)
        for x in range(length):
            r, g, b = chunk[3 * x], chunk[3 * x + 1], chunk[3 * x + 2]
            chunk_gray[x] = r + g + b
            colors[x] = np.uint16(np.uint8(r >> 4) * 256) | np.uint8(g & 240) | np.uint8(b >> 4)
        for x in range(length):
            chunk_bins[x] = bin_table[colors[x]]
    return gray, bins


@kernel("u1[:], i8[:], i8[:]")
def compute_color_sums(rgb: Array, y_edges: Array, x_edges: Array) -> Array:
    """Return the sums of R, G and B, the sums of their squares, and the number of pixels."""
    grid, length = len(y_edges) - 1, 3 * x_edges[-1]
    totals = np.zeros((grid * grid + 1, 7), np.int64)
    sums, squares = _allocate_aligned(length), _allocate_aligned(length)
    for block_row in range(grid):
        top, bottom = y_edges[block_row], y_edges[block_row + 1]
        for y in range(top, bottom):
            row = rgb[y * length :]
            for x in range(length):
                sums[x] += row[x]
                squares[x] += row[x] * row[x]
        for column in range(grid):
            block = block_row * grid + column
            for x in range(x_edges[column], x_edges[column + 1]):
                for channel in range(3):
                    totals[block, channel] += sums[np.uint64(3 * x + channel)]
                    totals[block, 3 + channel] += squares[np.uint64(3 * x + channel)]
            totals[block, 6] = (bottom - top) * (x_edges[column + 1] - x_edges[column])
            for index in range(7):
                totals[-1, index] += totals[block, index]
        sums[:], squares[:] = 0, 0
    return totals


@kernel("u1[:], i8[:], i8[:]")
def compute_correlogram_sums(bins: Array, y_edges: Array, x_edges: Array) -> Array:
    """Return per bin the count of interior pixels (high 32 bits), and of their neighbors in that bin (low)."""
    grid, height, width = len(y_edges) - 1, y_edges[-1], x_edges[-1]
    totals = np.zeros((grid * grid + 1, BIN_COUNT), np.int64)
    offsets = _compute_counter_offsets(x_edges)
    match_counts, counter_indices = np.empty(len(offsets), np.uint8), np.empty(len(offsets), np.uint16)
    counters = np.zeros((2, (grid + 1) * _COPY_COUNT * BIN_COUNT), np.int64)
    for block_row in range(grid):
        for y in range(max(y_edges[block_row], 1), min(y_edges[block_row + 1], height - 1)):
            above, middle, below = bins[(y - 1) * width :], bins[y * width :], bins[(y + 1) * width :]
            for x in range(len(offsets)):
                own_bin = middle[x + 1]
                match_counts[x] = (
                    _count_matches(above, x, own_bin)
                    + _count_matches(middle, x, own_bin)
                    + _count_matches(below, x, own_bin)
                    - 1
                )
            for x in range(len(offsets)):
                counter_indices[x] = offsets[x] + middle[x + 1]
            counts = counters[np.int64(_is_on_border(y, y_edges, block_row))]
            for x in range(width - 2):
                counts[counter_indices[x]] += np.int64(match_counts[x]) + (1 << 32)
        for column in range(grid):
            _add_copies(counters[0], column, totals[block_row * grid + column])
        for index in range(counters.shape[1]):
            counters[1, index] += counters[0, index]
            counters[0, index] = 0
    for column in range(grid + 1):
        _add_copies(counters[1], column, totals[-1])
    return totals


@kernel("i2[:], i8[:], i8[:]")
def compute_texture_sums(gray: Array, y_edges: Array, x_edges: Array) -> Array:
    """Return sums over interior pixels: `_add_even` for F4, Re F2 and Im F2, then `_add_odd` for Re and Im."""
    grid, width = len(y_edges) - 1, x_edges[-1]
    totals = np.zeros((grid * grid + 1, _TEXTURE_SUM_COUNT), np.int64)
    interior = _allocate_aligned(_TEXTURE_SUM_COUNT * _STRIDE)
    border = _allocate_aligned(_TEXTURE_SUM_COUNT * _STRIDE)
    for left in range(1, width - 1, _STRIP_WIDTH):
        length = min(_STRIP_WIDTH, width - 1 - left)
        for block_row in range(grid):
            top, bottom = y_edges[block_row], y_edges[block_row + 1] - 1
            if block_row:
                _add_texture(gray[left - 1 :], width, length, top - 1, top + 1, border)
            for first in range(top + 1, bottom, _MAX_ROW_COUNT):
                end = min(first + _MAX_ROW_COUNT, bottom)
                _add_texture(gray[left - 1 :], width, length, first, end, interior)
                for column in range(grid):
                    start, stop = x_edges[column] + 1 - left, x_edges[column + 1] - 1 - left
                    block = block_row * grid + column
                    _add_columns(interior, max(start, 0), min(stop, length), totals, block)
                _add_columns(interior, 0, length, totals, grid * grid)
                interior[:] = 0
        _add_columns(border, 0, length, totals, grid * grid)
        border[:] = 0
    return totals


@inline
def _is_on_border(index: int, edges: Array, block: int) -> Any:
    """Return whether a row or column is a block's first or last, which counts for the whole image only."""
    return index == edges[block] or index == edges[block + 1] - 1


@inline
def _compute_counter_offsets(x_edges: Array) -> Array:
    """Return the counter offset of each interior pixel column. Borders use the counters after the last block's."""
    grid = len(x_edges) - 1
    offsets = np.zeros((x_edges[-1] - 2 + _VECTOR_WIDTH - 1) // _VECTOR_WIDTH * _VECTOR_WIDTH, np.uint16)
    for column in range(grid):
        for x in range(max(x_edges[column], 1), min(x_edges[column + 1], x_edges[-1] - 1)):
            owner = grid if _is_on_border(x, x_edges, column) else column
            offsets[x - 1] = (owner * _COPY_COUNT + x % _COPY_COUNT) * BIN_COUNT
    return offsets


@inline
def _count_matches(row: Array, x: int, own_bin: Any) -> Any:
    return np.uint8(row[x] == own_bin) + np.uint8(row[x + 1] == own_bin) + np.uint8(row[x + 2] == own_bin)


@inline
def _add_copies(counters: Array, column: int, total: Array) -> None:
    block_counters = counters[column * _COPY_COUNT * BIN_COUNT :]
    for index in range(BIN_COUNT):
        for copy in range(_COPY_COUNT):
            total[index] += block_counters[copy * BIN_COUNT + index]


@inline
def _add_texture(gray: Array, width: int, length: int, first: int, stop: int, sums: Array) -> None:
    """Add `length` pixels of each of these rows to the sums. Two rows at a time halve the stores."""
    for y in range(first, stop, 2):
        is_paired = y + 1 < stop
        above, upper, lower = gray[(y - 1) * width :], gray[y * width :], gray[(y + 1) * width :]
        below, mask = gray[(y + 1 + is_paired) * width :], np.int16(-1 if is_paired else 0)
        for x in range(min(_STRIP_WIDTH, (length + 15) // 16 * 16)):
            upper_values, lower_values = _read_three(upper, x), _read_three(lower, x)
            above_values, below_values = _read_three(above, x), _read_three(below, x)
            _add_spectrum(sums, x, above_values, upper_values, lower_values, np.int16(-1))
            _add_spectrum(sums, x, upper_values, lower_values, below_values, mask)


@inline
def _read_three(row: Array, x: int) -> Any:
    return row[x], row[x + 1], row[x + 2]


@inline
def _add_spectrum(sums: Array, x: int, above: Any, middle: Any, below: Any, mask: Any) -> None:
    """Add the 8-point DFT of one pixel's neighbors to its column's sums, unless `mask` is 0."""
    (nw, n, ne), (w, _, e), (sw, s, se) = above, middle, below
    _add_even(sums, x, _apply_mask(e + s + w + n - se - sw - nw - ne, mask))
    _add_even(sums, x + 2 * _STRIDE, _apply_mask(e + w - s - n, mask))
    _add_even(sums, x + 4 * _STRIDE, _apply_mask(se + nw - sw - ne, mask))
    _add_odd(sums, x + 6 * _STRIDE, _apply_mask(e - w, mask), _apply_mask(se - nw + ne - sw, mask))
    _add_odd(sums, x + 13 * _STRIDE, _apply_mask(s - n, mask), _apply_mask(se - nw - ne + sw, mask))


@inline
def _apply_mask(value: Any, mask: Any) -> Any:
    return np.int32(np.int16(value & mask))


@inline
def _add_even(sums: Array, index: int, value: Any) -> None:
    """Add to two sums: of the magnitude and of its square."""
    sums[index] += abs(value)
    sums[index + _STRIDE] += value * value


@inline
def _add_odd(sums: Array, index: int, a: Any, b: Any) -> None:
    """Add to seven integer sums, which avoid the √2 in F1's |√2 a + b| and F3's |√2 a − b|.

    They are the a and b terms of the first magnitude, those of the second, then a², b² and ab.
    """
    root_2_a, scaled_b = np.int32(a * 3363), np.int32(b * 2378)  # 3363 / 2378 ≈ √2 gives every sign exactly.
    first, third = root_2_a > np.int32(-scaled_b), root_2_a > scaled_b
    minus_a, minus_b = np.int32(-a), np.int32(-b)
    sums[index] += a if first else minus_a
    sums[index + _STRIDE] += b if first else minus_b
    sums[index + 2 * _STRIDE] += a if third else minus_a
    sums[index + 3 * _STRIDE] += minus_b if third else b
    sums[index + 4 * _STRIDE] += a * a
    sums[index + 5 * _STRIDE] += b * b
    sums[index + 6 * _STRIDE] += a * b


@inline
def _add_columns(sums: Array, start: int, stop: int, totals: Array, block: int) -> None:
    for index in range(_TEXTURE_SUM_COUNT):
        total = 0
        for x in range(start, stop):
            total += sums[np.uint64(index * _STRIDE + x)]
        totals[block, index] += total


@inline
def _allocate_aligned(size: int) -> Array:
    """Return int32 zeros that start on a cache line, so that no vector spans two lines."""
    memory = np.zeros(size + 16, np.int32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + size]
