import csv
import functools
import itertools
from fractions import Fraction

import cv2
import numpy as np
import pytest

from keyblock.descriptors.color64 import compute_block_features, extract_blocks

NEIGHBOR_OFFSETS = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
GRAY_BINS = {3: 1, 4: 1, 5: 2, 6: 3, 7: 3, 8: 4, 9: 5, 10: 5, 11: 6, 12: 7, 13: 7, 14: 8, 15: 8}


def compute_reference_bin(r, g, b):
    maximum, chroma = max(r, g, b), max(r, g, b) - min(r, g, b)
    if maximum <= 2:
        return 0
    saturation = Fraction(chroma, maximum)
    if saturation < Fraction(1, 5):
        return GRAY_BINS[maximum]
    start, rise = (0, g - b) if maximum == r else (120, b - r) if maximum == g else (240, r - g)
    hue = (start + Fraction(60 * rise, chroma)) % 360
    sector = sum(hue >= edge for edge in (22, 45, 70, 155, 186, 278, 330)) % 7
    if maximum <= 10:
        return 9 + 5 * sector + (saturation >= Fraction(7, 10))
    return 9 + 5 * sector + 2 + (saturation >= Fraction(1, 2)) + (saturation >= Fraction(4, 5))


@functools.cache
def get_reference_bins():
    return np.reshape(
        [compute_reference_bin(*rgb) for rgb in itertools.product(range(16), repeat=3)], (16, 16, 16)
    )


def gather_neighbors(plane):
    return np.stack(
        [np.roll(plane, (-dy, -dx), (0, 1))[1:-1, 1:-1].ravel() for dy, dx in NEIGHBOR_OFFSETS], 1
    )


def normalize_vector(values):
    length = np.linalg.norm(values)
    return np.divide(values, length) if length > 1e-9 else np.zeros(len(values))


def compute_reference_feature(block):
    bins = get_reference_bins()[tuple(np.moveaxis(block >> 4, 2, 0))]
    own_bins = bins[1:-1, 1:-1].ravel()
    match_counts = (gather_neighbors(bins) == own_bins[:, None]).sum(axis=1)
    correlogram = [match_counts[own_bins == index].mean() if index in own_bins else 0 for index in range(44)]
    spectrum = np.fft.fft(gather_neighbors(block.mean(axis=2)))
    parts = [np.sqrt(2) * part(spectrum[:, k]) for k in (1, 2, 3) for part in (np.real, np.imag)]
    magnitudes = np.abs([spectrum[:, 4], *parts])
    colors = block.reshape(-1, 3)
    texture = [*magnitudes.mean(axis=1), *magnitudes.std(axis=1)]
    return np.concatenate(
        [
            normalize_vector(correlogram),
            normalize_vector(texture),
            normalize_vector([*colors.mean(0), *colors.std(0)]),
        ]
    )


def compute_reference_blocks(pixels, grid):
    rows, columns = ([i * side // grid for i in range(grid + 1)] for side in pixels.shape[:2])
    boxes = itertools.product(itertools.pairwise(rows), itertools.pairwise(columns))
    return np.array(
        [compute_reference_feature(pixels[slice(*y_range), slice(*x_range)]) for y_range, x_range in boxes]
    )


def generate_patches(height, width):
    """Return noisy color patches, in which adjacent pixels often share a bin and often do not."""
    random = np.random.default_rng([height, width])
    coarse = random.integers(0, 256, (height // 3 + 1, width // 3 + 1, 3)).repeat(3, 0).repeat(3, 1)
    return (coarse[:height, :width] + random.integers(-9, 10, (height, width, 3))).clip(0, 255).astype("u1")


def test_whole_image_features_match_the_published_extractor(data):
    _, *rows = csv.reader((data / "color64_reference.csv").read_text().splitlines())
    assert len(rows) == 61
    for name, *expected in rows:
        pixels = cv2.imread(str(data / name), cv2.IMREAD_COLOR_RGB)
        for actual in (extract_blocks(pixels, 6)["color64"], compute_block_features(pixels, 1)[0]):
            np.testing.assert_allclose(actual, np.array(expected, float), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("height", "width", "grid"),
    [
        (3, 3, 1),
        (6, 7, 2),
        (18, 18, 6),
        (50, 67, 6),
        (97, 130, 32),
        (20, 386, 3),
        (21, 387, 7),
        (480, 480, 2),
    ],
)
def test_block_features_match_the_reference_on_each_cropped_block(height, width, grid):
    pixels = generate_patches(height, width)
    np.testing.assert_allclose(
        compute_block_features(pixels, grid), compute_reference_blocks(pixels, grid), rtol=0, atol=1e-6
    )
    np.testing.assert_allclose(
        extract_blocks(pixels, grid)["color64"], compute_reference_feature(pixels), rtol=0, atol=1e-6
    )


def test_every_12_bit_color_maps_to_its_reference_bin():
    colors = np.indices((16, 16, 16), np.uint8).reshape(3, -1).T * 17
    for tile, expected in zip(colors.reshape(4, 32, 32, 3), get_reference_bins().reshape(4, -1), strict=True):
        features = compute_block_features(tile.repeat(3, 0).repeat(3, 1), 32)
        assert features[:, :44].argmax(axis=1).tolist() == expected.tolist()


@pytest.mark.parametrize("shade", [lambda y, x: (x + y) % 2 * 255, lambda y, x: (x + y) // 4])
def test_checkerboard_and_gradient_textures_lose_no_precision(shade):
    pixels = shade(*np.indices((480, 480, 3))[:2]).astype(np.uint8)
    np.testing.assert_allclose(
        compute_block_features(pixels, 1)[0], compute_reference_feature(pixels), rtol=0, atol=1e-6
    )


def test_normalization_keeps_zero_vectors():
    assert compute_block_features(np.zeros((9, 9, 3), np.uint8), 3).tolist() == [[1] + [0] * 63] * 9


@pytest.mark.parametrize("shape", [(1, 1), (480, 1), (1, 480), (17, 200)])
def test_only_the_sides_that_are_too_short_are_enlarged(shape):
    pixels = generate_patches(*shape)
    enlarged = cv2.resize(pixels, (max(shape[1], 18), max(shape[0], 18)))
    np.testing.assert_allclose(
        compute_block_features(pixels, 6), compute_reference_blocks(enlarged, 6), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("shape", [(1, 1), (40, 50), (120, 300)])
def test_stored_columns_have_their_types_and_color64_ignores_the_grid(shape):
    pixels = generate_patches(*shape)
    for grid in (2, 6, 32):
        columns = extract_blocks(pixels, grid)
        blocks = compute_block_features(pixels, grid).astype(np.float16)
        np.testing.assert_array_equal(columns["blocks"], blocks, strict=True)
        np.testing.assert_array_equal(columns["color64"], compute_block_features(pixels, 1)[0], strict=True)
