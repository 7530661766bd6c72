import cv2
import numpy as np
import pytest

from keyblock.descriptors.irm import extract_regions
from keyblock.descriptors.regions import compute_block_features, segment_blocks
from keyblock.descriptors.registry import get_descriptor


def render_block_mask(mask):
    return np.where(mask.repeat(4, 0).repeat(4, 1)[..., None], 255, 0).astype(np.uint8).repeat(3, 2)


def get_brightest_region(signature):
    return signature["irm_regions"][signature["irm_regions"][:, 0].argmax()]


def generate_smooth_image():
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    return cv2.resize(coarse, (200, 160), interpolation=cv2.INTER_CUBIC)


def test_regions_hold_their_blocks_mean_features_and_inertia():
    features = compute_block_features(generate_smooth_image())
    labels = segment_blocks(features)
    signature = extract_regions(generate_smooth_image())
    for region in range(labels.max() + 1):
        positions = np.argwhere(labels == region)
        radii = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
        inertia = [
            (radii**order).sum() / len(positions) ** (1 + order / 2) * (order + 2) / 2 * np.pi ** (order / 2)
            for order in (1, 2, 3)
        ]
        expected = [*features[:, labels == region].mean(axis=1), *inertia]
        assert signature["irm_regions"][region] == pytest.approx(expected, rel=1e-4, abs=1e-4)
        assert signature["irm_areas"][region] == pytest.approx((labels == region).mean())
    assert not signature["irm_regions"][labels.max() + 1 :].any()


def test_inertia_is_one_for_a_disk_and_higher_for_a_square():
    y, x = np.indices((100, 100)) - 49.5
    assert get_brightest_region(extract_regions(render_block_mask(np.hypot(x, y) < 30)))[6:] == pytest.approx(
        [1, 1, 1], abs=0.005
    )
    square = get_brightest_region(extract_regions(render_block_mask(np.maximum(abs(x), abs(y)) < 30)))
    assert square[7] == pytest.approx(np.pi / 3, abs=0.005)


def test_scattered_regions_are_a_texture_and_contiguous_ones_are_not():
    y, x = np.indices((40, 40))
    assert extract_regions(render_block_mask((x + y) % 2 == 0))["irm_class"][0] == 1
    assert extract_regions(render_block_mask(x < 20))["irm_class"][0] == 0


def test_a_line_drawing_is_a_graph_and_smooth_shading_is_not():
    drawing = np.full((200, 300, 3), 255, np.uint8)
    cv2.polylines(drawing, [np.array([(10, 10), (10, 190), (290, 190), (150, 30)])], True, (0, 0, 90), 2)
    assert extract_regions(drawing)["irm_class"][1] == 1
    assert extract_regions(generate_smooth_image())["irm_class"][1] == 0


def test_the_coarse_vector_holds_each_quarter_of_the_area():
    three_eighths_white = render_block_mask(np.indices((16, 16))[1] < 6)
    assert extract_regions(three_eighths_white)["irm_coarse"][:4] == pytest.approx([0, 0, 50, 100], abs=0.01)


@pytest.mark.parametrize("shape", [(1, 1), (480, 1), (3, 480), (5, 7), (480, 480)])
@pytest.mark.parametrize("levels", [1, 256])
def test_any_working_image_has_a_finite_signature(shape, levels):
    signature = extract_regions(np.random.default_rng(0).integers(0, levels, (*shape, 3), np.uint8))
    columns = get_descriptor("irm_coarse").columns
    assert [signature[name].shape for name in columns] == [(16, 9), (16,), (2,), (24,)]
    assert all(np.isfinite(column).all() for column in signature.values())
    assert signature["irm_areas"].sum() == pytest.approx(1)
