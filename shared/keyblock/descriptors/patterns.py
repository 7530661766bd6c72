"""The pixel kernels of `fused`: histograms of colors, binary patterns and gradient directions."""

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel

LIGHTNESS_NODE_COUNT = 5
CHROMA_NODE_COUNT = 7
COLOR_BIN_COUNT = LIGHTNESS_NODE_COUNT * CHROMA_NODE_COUNT**2
PATTERN_COUNT = 256
DIRECTION_COUNT = 16

_f32 = np.float32


@kernel("u1[:,:,:], f4[:,:]")
def compute_color_histogram(planes: Array, weights: Array) -> Array:
    """Return the weighted histogram of (3, h, w) RGB planes over lightness and two opponent chromaticities.

    Each pixel is interpolated among its eight surrounding nodes, so a small color change moves little weight.
    """
    _, height, width = planes.shape
    center = _f32(CHROMA_NODE_COUNT // 2)
    upper_limit = _f32(CHROMA_NODE_COUNT - 1.001)
    # A pixel adds to one row of eight here, which is faster than adding to eight scattered nodes.
    sums = np.zeros((COLOR_BIN_COUNT, 8), np.float32)
    nodes = np.empty(width, np.uint32)
    fractions = np.empty((3, width), np.float32)
    for y in range(height):
        for x in range(width):
            r, g, b = _f32(planes[0, y, x]), _f32(planes[1, y, x]), _f32(planes[2, y, x])
            lightness = (r + g + b) * _f32((LIGHTNESS_NODE_COUNT - 1) / 766)
            # The offset keeps the noise of near-black pixels from counting as chroma.
            scale = _f32(1) / (r + g + b + _f32(60))
            u, v = (r - g) * scale, (r + g - b - b) * scale * _f32(3**-0.5)
            # The root of the chroma gives more nodes to pale colors, which dominate most photos.
            gain = _f32(4.2) / np.sqrt(np.sqrt(u * u + v * v) + _f32(0.02))
            u = min(max(u * gain + center, _f32(0)), upper_limit)
            v = min(max(v * gain + center, _f32(0)), upper_limit)
            i, j, k = np.int32(lightness), np.int32(u), np.int32(v)
            nodes[x] = (i * CHROMA_NODE_COUNT + j) * CHROMA_NODE_COUNT + k
            fractions[0, x], fractions[1, x], fractions[2, x] = lightness - _f32(i), u - _f32(j), v - _f32(k)
        for x in range(width):
            a, b, c, weight, node = fractions[0, x], fractions[1, x], fractions[2, x], weights[y, x], nodes[x]
            for corner in range(8):
                sums[node, corner] += (
                    weight
                    * (a if corner & 4 else _f32(1) - a)
                    * (b if corner & 2 else _f32(1) - b)
                    * (c if corner & 1 else _f32(1) - c)
                )
    histogram = np.zeros(COLOR_BIN_COUNT, np.float32)
    for corner in range(8):
        step = ((corner >> 2) * CHROMA_NODE_COUNT + (corner >> 1 & 1)) * CHROMA_NODE_COUNT + (corner & 1)
        for node in range(COLOR_BIN_COUNT - step):
            histogram[node + step] += sums[node, corner]
    return histogram


@kernel("u1[:,:], i8, f4[:,:]")
def compute_pattern_histogram(gray: Array, margin: int, weights: Array) -> Array:
    """Return the weighted histogram of local binary patterns. A bit marks a neighbor brighter by over `margin`."""
    height, width = gray.shape
    # Flat areas repeat one pattern, so four tables break the dependency between consecutive additions.
    counts = np.zeros((4, PATTERN_COUNT), np.float32)
    codes = np.empty(width - 2, np.uint8)
    for y in range(1, height - 1):
        above, row, below = gray[y - 1], gray[y], gray[y + 1]
        for x in range(width - 2):
            threshold = np.int16(row[x + 1] + margin)
            codes[x] = (
                (row[x + 2] > threshold)
                | (below[x + 2] > threshold) << 1
                | (below[x + 1] > threshold) << 2
                | (below[x] > threshold) << 3
                | (row[x] > threshold) << 4
                | (above[x] > threshold) << 5
                | (above[x + 1] > threshold) << 6
                | (above[x + 2] > threshold) << 7
            )
        for x in range(width - 2):
            counts[x & 3, codes[x]] += weights[y, x + 1]
    histogram: Array = counts[0] + counts[1] + counts[2] + counts[3]
    return histogram


@kernel("u1[:,:,:], i8")
def compute_direction_histograms(planes: Array, grid: int) -> Array:
    """Return (grid, grid, 16) mean gradient magnitudes of (3, side, side) planes. `grid` must divide the side.

    An interior pixel takes the gradient of its steepest channel, interpolated between the two nearest directions.
    """
    side = planes.shape[1]
    cell_side = side // grid
    interior_width = side - 2
    sums = np.zeros((grid, grid * DIRECTION_COUNT), np.float32)
    cell_offsets = np.empty(interior_width, np.uint32)
    for x in range(interior_width):
        cell_offsets[x] = (x + 1) // cell_side * DIRECTION_COUNT
    gradient_x, gradient_y = np.empty(interior_width, np.float32), np.empty(interior_width, np.float32)
    energy = np.empty(interior_width, np.float32)
    lower_bins, upper_bins = np.empty(interior_width, np.uint32), np.empty(interior_width, np.uint32)
    for y in range(1, side - 1):
        energy[:] = -1
        for channel in range(3):
            above, row, below = planes[channel, y - 1], planes[channel, y], planes[channel, y + 1]
            for x in range(interior_width):
                dx, dy = _f32(row[x + 2]) - _f32(row[x]), _f32(below[x + 1]) - _f32(above[x + 1])
                best_dx, best_dy, best_energy = gradient_x[x], gradient_y[x], energy[x]
                is_steeper = dx * dx + dy * dy > best_energy
                gradient_x[x] = dx if is_steeper else best_dx
                gradient_y[x] = dy if is_steeper else best_dy
                energy[x] = dx * dx + dy * dy if is_steeper else best_energy
        for x in range(interior_width):
            dx, dy = gradient_x[x], gradient_y[x]
            # A quadratic approximates the arctangent to within a quarter of a degree.
            ratio = min(abs(dx), abs(dy)) / max(abs(dx), abs(dy), _f32(1))
            angle = ratio * (_f32(2.695) - _f32(0.695) * ratio)
            angle = _f32(4) - angle if abs(dy) > abs(dx) else angle
            angle = _f32(8) - angle if dx < 0 else angle
            angle = _f32(16) - angle if dy < 0 else angle
            direction = np.int32(angle)
            magnitude = np.sqrt(energy[x]) * _f32(1 / cell_side**2)
            lower_bins[x] = cell_offsets[x] + (direction & 15)
            upper_bins[x] = cell_offsets[x] + ((direction + 1) & 15)
            # The gradient buffers are reused for the weights of the upper and the lower bin.
            gradient_y[x] = magnitude * (angle - _f32(direction))
            gradient_x[x] = magnitude - gradient_y[x]
        cell_row = sums[y // cell_side]
        for x in range(interior_width):
            cell_row[lower_bins[x]] += gradient_x[x]
            cell_row[upper_bins[x]] += gradient_y[x]
    return sums.reshape(grid, grid, DIRECTION_COUNT)
