from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from keyblock.descriptors import histograms
from keyblock.descriptors.histograms import SPACES, compute_histogram, extract_histograms
from keyblock.descriptors.registry import get_descriptor

CONVERSION_SUFFIXES = {"lab": "Lab", "luv": "Luv", "yuv": "YUV", "hsv": "HSV"}


@pytest.fixture(autouse=True)
def clear_class_table():
    histograms._get_class_table.cache_clear()


def compute_reference_histogram(pixels, space):
    if space != "rgb":
        pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_RGB2{CONVERSION_SUFFIXES[space]}"))
    levels = pixels.reshape(-1, 3).astype(np.int32) * 8 // (180 if space == "hsv" else 256, 256, 256)
    counts = np.bincount(np.ravel_multi_index(levels.T, (8, 8, 8)), minlength=512)
    return np.rint(counts * 65535 / len(levels)).astype(np.uint16)


def generate_noise(shape, seed=0, level_count=256):
    return np.random.default_rng(seed).integers(0, level_count, (*shape, 3), np.uint8)


def assert_matches_reference(actual, pixels):
    assert tuple(actual) == SPACES == get_descriptor("lab").columns
    for space in SPACES:
        np.testing.assert_array_equal(actual[space], compute_reference_histogram(pixels, space), strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (480, 1), (32, 32), (25, 41), (480, 480)])
def test_histograms_match_opencv_for_new_cached_and_mixed_colors(shape):
    for pixels in (
        generate_noise(shape, level_count=40),
        generate_noise(shape, level_count=40),
        generate_noise(shape, level_count=80),
        generate_noise(shape),
    ):
        assert_matches_reference(extract_histograms(pixels), pixels)


def test_a_single_histogram_matches_opencv():
    pixels = generate_noise((50, 70))
    assert_matches_reference({space: compute_histogram(pixels, space) for space in SPACES}, pixels)


def test_a_uniform_image_fills_one_bin():
    for fractions in extract_histograms(np.full((480, 480, 3), (200, 30, 90), np.uint8)).values():
        assert fractions[fractions > 0].tolist() == [65535]


def test_the_table_has_capacity_for_the_classes_of_all_colors():
    planes = np.indices((256, 256, 256), np.uint8).transpose(1, 2, 3, 0)
    for plane in planes:
        extract_histograms(plane)
    packed_bins = histograms._get_class_table()._class_bins
    assert packed_bins[0] < 0.9 * len(packed_bins)
    pixels = generate_noise((255, 257))  # With 65,535 pixels, each pixel changes a bin by 1.
    assert_matches_reference(extract_histograms(pixels), pixels)


def test_the_class_table_is_thread_safe():
    images = [generate_noise((100, 100), seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for actual, pixels in zip(pool.map(extract_histograms, images), images, strict=True):
            assert_matches_reference(actual, pixels)
