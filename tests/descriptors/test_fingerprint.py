import numpy as np
import pytest

from keyblock.descriptors.fingerprint import KEY_NORM, extract_fingerprint
from tests.search.verify.scenes import draw_textured_scene


def compute_key(pixels):
    return extract_fingerprint(np.ascontiguousarray(pixels))["fingerprint_key"] / KEY_NORM


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, np.flipud])
def test_the_key_is_invariant_to_rotation_and_mirroring(transform):
    assert compute_key(transform(draw_textured_scene(0))) == pytest.approx(
        compute_key(draw_textured_scene(0)), abs=1.01 / KEY_NORM
    )


def test_a_crop_has_a_closer_key_than_any_other_image():
    keys = np.array([compute_key(draw_textured_scene(seed)) for seed in range(30)])
    assert np.linalg.norm(keys - compute_key(draw_textured_scene(7)[25:, :-30]), axis=1).argmin() == 7


def test_a_low_contrast_thumbnail_is_stretched_to_the_full_range():
    thumbnail = extract_fingerprint(draw_textured_scene(0) // 16)["fingerprint"]
    assert (thumbnail.min(), thumbnail.max()) == (0, 255)


@pytest.mark.parametrize("shape", [(1, 1), (480, 1), (2, 480), (480, 480)])
def test_a_uniform_image_has_a_blank_thumbnail_and_a_color_dependent_key(shape):
    flat = np.full((*shape, 3), (200, 30, 90), np.uint8)
    assert extract_fingerprint(flat)["fingerprint"].tolist() == [[0] * 32] * 32
    assert compute_key(flat) == pytest.approx(compute_key(flat[:1, :1]), abs=1.01 / KEY_NORM)
    assert np.linalg.norm(compute_key(flat) - compute_key(255 - flat)) > 1
