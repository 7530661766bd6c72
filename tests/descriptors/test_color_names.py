import numpy as np
import pytest

from keyblock.descriptors.color_names import NAMES, classify_color, extract_color_names

SAMPLE_COLORS = {
    "black": (10, 10, 20),
    "grey": (128, 128, 128),
    "white": (250, 250, 245),
    "red": (220, 20, 20),
    "orange": (255, 140, 0),
    "yellow": (250, 240, 30),
    "green": (34, 139, 34),
    "cyan": (0, 220, 220),
    "blue": (20, 40, 220),
    "purple": (128, 0, 128),
    "pink": (255, 170, 190),
    "brown": (139, 69, 19),
}


@pytest.mark.parametrize("name", NAMES)
def test_a_uniform_image_has_one_color_category(name):
    fractions = extract_color_names(np.full((1, 1, 3), SAMPLE_COLORS[name], np.uint8))["color-names"]
    assert fractions[NAMES.index(name)] == 1


def test_fractions_match_per_pixel_classification():
    pixels = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    categories = [classify_color(*color // 16 / 15) for color in pixels.reshape(-1, 3)]
    fractions = extract_color_names(pixels)["color-names"]
    assert fractions.dtype == np.float32
    assert fractions == pytest.approx([categories.count(name) / len(categories) for name in NAMES])
