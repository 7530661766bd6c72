import itertools
import math

import numpy as np
import pytest

from keyblock.descriptors import patterns

RANDOM = np.random.default_rng(0)
PLANES = {
    "noise": RANDOM.integers(0, 256, (3, 16, 16), np.uint8),
    "extremes": RANDOM.choice(np.array([0, 255], np.uint8), (3, 16, 16)),
    "faint": RANDOM.integers(120, 128, (3, 16, 16), np.uint8),
}
WEIGHTS = RANDOM.random((16, 16), np.float32)
INTERIOR = list(itertools.product(range(1, 15), repeat=2))
parametrize_planes = pytest.mark.parametrize("planes", PLANES.values(), ids=PLANES)


@parametrize_planes
def test_colors_are_interpolated_among_the_nearest_nodes(planes):
    r, g, b = planes.reshape(3, -1).astype(float)
    u, v = (r - g) / (r + g + b + 60), (r + g - 2 * b) / (r + g + b + 60) / math.sqrt(3)
    gain = 4.2 / np.sqrt(np.hypot(u, v) + 0.02)
    coordinates = (r + g + b) * 4 / 766, np.clip(u * gain + 3, 0, 5.999), np.clip(v * gain + 3, 0, 5.999)
    interpolation_weights = [
        np.maximum(1 - abs(coordinate[:, None] - np.arange(n)), 0)
        for coordinate, n in zip(coordinates, (5, 7, 7), strict=True)
    ]
    expected = np.einsum("p,pi,pj,pk->ijk", WEIGHTS.ravel(), *interpolation_weights).ravel()
    assert patterns.compute_color_histogram(planes, WEIGHTS) == pytest.approx(expected, abs=1e-3)


@parametrize_planes
@pytest.mark.parametrize("margin", [0, 4, 12])
def test_patterns_mark_the_brighter_neighbors(planes, margin):
    gray = planes[0].astype(int)
    neighbor_offsets = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    expected = np.zeros(256)
    for y, x in INTERIOR:
        code = sum(
            1 << bit
            for bit, (dy, dx) in enumerate(neighbor_offsets)
            if gray[y + dy, x + dx] > gray[y, x] + margin
        )
        expected[code] += WEIGHTS[y, x]
    assert patterns.compute_pattern_histogram(planes[0], margin, WEIGHTS) == pytest.approx(expected, abs=1e-4)


@parametrize_planes
def test_directions_follow_the_steepest_channel(planes):
    expected = np.zeros((4, 4, 16))
    for y, x in INTERIOR:
        slopes = [(p[y, x + 1] - p[y, x - 1], p[y + 1, x] - p[y - 1, x]) for p in planes.astype(int)]
        dx, dy = max(slopes, key=lambda slope: slope[0] ** 2 + slope[1] ** 2)
        lower, fraction = divmod(math.atan2(dy, dx) / math.tau * 16, 1)
        expected[y // 4, x // 4, int(lower) % 16] += math.hypot(dx, dy) * (1 - fraction) / 16
        expected[y // 4, x // 4, int(lower + 1) % 16] += math.hypot(dx, dy) * fraction / 16
    actual = patterns.compute_direction_histograms(planes, 4)
    # An angle error of 0.25° moves 1/90 of a pixel's magnitude to the adjacent bin.
    assert (abs(actual - expected) <= expected.sum(axis=2, keepdims=True) / 90).all()
    assert actual.sum(axis=2) == pytest.approx(expected.sum(axis=2), rel=1e-5)
