import cv2
import numpy as np
import pytest
from scipy.ndimage import correlate, map_coordinates

from keyblock.descriptors.fingerprint import extract_fingerprint
from keyblock.search.verify.alignment import RADIUS, halve_thumbnails, refine_warps, search_warps
from tests.search.verify.scenes import draw_textured_scene

PAIR = np.array([[0, 1]])


def compute_thumbnails(*pictures):
    return np.array(
        [extract_fingerprint(np.ascontiguousarray(picture))["fingerprint"] for picture in pictures]
    )


def sample_image(image, warp, x, y):
    u, v = np.tensordot(warp[:2], [x, y, np.ones_like(x)], 1)
    return map_coordinates(image, (np.array([v, u]) + 1) * len(image) / 2 - 0.5, order=1, mode="nearest")


def test_halving_is_a_binomial_filter_at_every_other_pixel():
    thumbnails = compute_thumbnails(draw_textured_scene(0))
    smoothed = correlate(thumbnails[0] / 64, np.outer([1, 3, 3, 1], [1, 3, 3, 1]), mode="nearest")
    assert halve_thumbnails(thumbnails)[0].tolist() == smoothed[1::2, 1::2].tolist()


def test_search_finds_the_best_crop_in_each_orientation():
    halves = halve_thumbnails(compute_thumbnails(*map(draw_textured_scene, range(3))))
    pairs = np.array([[0, 1], [0, 2], [1, 2]])
    y, x = (np.indices((8, 8)).reshape(2, -1) - 3.5) * 0.16
    shifts = np.arange(-2, 3) * 0.14
    crops = [(zoom, [dx, dy]) for zoom in (0.75, 0.87, 1, 1.15, 1.33) for dx in shifts for dy in shifts]
    for (first, second), warps, correlations in zip(pairs, *search_warps(halves, pairs), strict=True):
        patch = sample_image(halves[second], np.eye(3), x, y)
        orientations = np.sign(warps[:, :2, :2])
        assert len(np.unique(orientations, axis=0)) == 8
        for orientation, warp, correlation in zip(orientations, warps, correlations, strict=True):
            candidates = [warp] + [np.column_stack([zoom * orientation, shift]) for zoom, shift in crops]
            scores = [np.corrcoef(sample_image(halves[first], w, x, y), patch)[0, 1] for w in candidates]
            assert [scores[0], max(scores)] == pytest.approx([correlation] * 2, abs=1e-3)


@pytest.mark.parametrize(
    "warp",
    [
        [[0.85, 0, 0.15], [0, 1, 0]],
        [[0, -0.8, -0.1], [0.9, 0, 0.05]],
        [[-0.9, 0.08, 0], [0.08, 0.9, 0.03]],
        [[1.25, 0, 0.1], [0, 1.2, -0.1]],
    ],
)
def test_a_known_warp_is_recovered_despite_a_change_of_contrast(warp):
    picture = draw_textured_scene(3, 240, 240)
    y, x = (np.indices((240, 240)) + 0.5) / 120 - 1
    copy = cv2.merge(
        [sample_image(channel, np.array(warp), x, y) // 2 + 40 for channel in cv2.split(picture)]
    )
    thumbnails = compute_thumbnails(picture, copy)
    warps, correlations = search_warps(halve_thumbnails(thumbnails), PAIR)
    coarse, _ = refine_warps(halve_thumbnails(thumbnails), PAIR, warps[:, correlations.argmax()])
    [fine], [correlation] = refine_warps(thumbnails, PAIR, coarse)
    assert fine[:2] == pytest.approx(np.array(warp), abs=0.01)
    y, x = (np.indices((32, 32)) + 0.5) / 16 - 1
    overlap = (
        np.maximum(np.hypot(x, y), np.hypot(*np.tensordot(fine[:2], [x, y, np.ones_like(x)], 1))) < RADIUS
    )
    warped = sample_image(thumbnails[0].astype(float), fine, x, y)
    assert correlation == pytest.approx(np.corrcoef(warped[overlap], thumbnails[1][overlap])[0, 1], abs=1e-3)


def test_blank_thumbnails_leave_the_warp_unchanged():
    warps, correlations = refine_warps(np.zeros((2, 32, 32), np.uint8), PAIR, np.eye(3)[None])
    assert (warps == np.eye(3)).all()
    assert correlations.tolist() == [0]
