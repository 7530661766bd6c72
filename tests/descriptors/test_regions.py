import cv2
import numpy as np
import pytest

from keyblock.descriptors import regions
from keyblock.descriptors.regions import compute_block_features, segment_blocks

H0, H1, H2, H3 = 0.4829629131, 0.8365163037, 0.2241438680, -0.1294095226
DAUBECHIES = np.array([[H0, H1, H2, H3], [H2, H3, H0, H1], [H3, -H2, H1, -H0], [H1, -H0, H3, -H2]])


def compute_reference_features(luv):
    bands = DAUBECHIES @ luv[..., 0] @ DAUBECHIES.T
    details = (bands[:2, 2:], bands[2:, :2], bands[2:, 2:])
    return [*luv.mean(axis=(0, 1)), *(np.sqrt((band**2).mean()) for band in details)]


def assign_points(points, centers):
    return ((points[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)


def run_reference_kmeans(points):
    centers, labels, previous = points.mean(axis=0)[None], np.zeros(len(points), int), np.inf
    while len(centers) < 16:
        errors = np.array([((points[labels == k] - c) ** 2).sum(axis=0) for k, c in enumerate(centers)])
        worst, feature = np.unravel_index(errors.argmax(), errors.shape)
        step = np.eye(6)[feature] * points[labels == worst, feature].std()
        centers = np.vstack([centers, centers[worst] + step])
        centers[worst] -= step
        for _ in range(6):
            labels = assign_points(points, centers)
            distortion = ((points - centers[labels]) ** 2).sum(axis=1).mean()
            centers = np.array([points[labels == k].mean(axis=0) for k in range(len(centers))])
        if distortion < regions.MIN_DISTORTION or previous - distortion < regions.MIN_DISTORTION_GAIN:
            break
        previous = distortion
    return assign_points(points, centers)


def test_block_features_are_mean_color_and_wavelet_energy():
    pixels = np.random.default_rng(0).integers(30, 256, (14, 21, 3), np.uint8)
    luv = cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2Luv)
    expected = [
        [compute_reference_features(luv[y : y + 4, x : x + 4]) for x in range(0, 20, 4)]
        for y in range(0, 12, 4)
    ]
    # The implementation converts colors in 8 bits, where the quantization step of u is 1.4.
    assert compute_block_features(pixels).transpose(1, 2, 0) == pytest.approx(np.array(expected), abs=1.4)


@pytest.mark.parametrize("seed", range(3))
def test_segmentation_is_k_means_grown_by_splitting(seed):
    features = np.random.default_rng(seed).normal(0, 12, (6, 20, 30)).astype(np.float32)
    assert (
        segment_blocks(features).ravel().tolist() == run_reference_kmeans(features.reshape(6, -1).T).tolist()
    )


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_each_color_band_becomes_one_region(count):
    colors = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)], np.uint8)
    labels = segment_blocks(compute_block_features(np.tile(colors[:count].repeat(80, axis=0), (240, 1, 1))))
    assert sorted(labels[0, ::20]) == list(range(count))
    assert (labels == labels[0, ::20].repeat(20)).all()
