"""SIMPLIcity's segmentation: features of 4×4 pixel blocks, clustered by k-means."""

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.kernels import inline, kernel

MAX_REGION_COUNT = 16
FEATURE_COUNT = 6
"""The features are the means of L, u and v, then the root energy of the HL, LH and HH bands of L."""

MIN_DISTORTION = 60.0
MIN_DISTORTION_GAIN = 12.0
"""k stops growing when the mean squared distance to a center, or its decrease, is below these."""

_SAMPLE_BLOCK_COUNT = 1024
_ITERATION_COUNT = 6
_ROOT_3 = 3**0.5
_D4_TAPS = tuple(np.float32(tap / 32**0.5) for tap in (1 + _ROOT_3, 3 + _ROOT_3, 3 - _ROOT_3, 1 - _ROOT_3))


def compute_block_features(pixels: Pixels) -> Array:
    """Return (6, rows, columns) float32 features in CIE units. Pixels past the last whole block are ignored."""
    height, width = (max(4, side // 4 * 4) for side in pixels.shape[:2])
    bottom, right = max(0, height - pixels.shape[0]), max(0, width - pixels.shape[1])
    padded = cv2.copyMakeBorder(pixels[:height, :width], 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    features = np.empty((FEATURE_COUNT, height // 4, width // 4), np.float32)
    _fill_block_features(cv2.cvtColor(padded, cv2.COLOR_RGB2Luv), features)
    return features


def segment_blocks(features: Array) -> Array:
    """Return each block's region, (rows, columns) int32. Regions are numbered from 0, and none is empty."""
    from scipy.cluster.vq import vq

    points = np.ascontiguousarray(features.reshape(FEATURE_COUNT, -1).T)
    # Golden-ratio steps cover the image evenly, and never align with its rows.
    indices = (np.arange(_SAMPLE_BLOCK_COUNT) * 0.6180339887 % 1 * len(points)).astype(np.intp)
    sample = points if len(points) <= _SAMPLE_BLOCK_COUNT else points[indices]
    labels = vq(points, _fit_centers(sample), check_finite=False)[0]
    region_numbers = np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1
    return np.asarray(region_numbers[labels]).reshape(features.shape[1:])


def _fit_centers(points: Array) -> Array:
    """Split the region with the greatest squared error and run k-means, until the distortion converges."""
    from scipy.cluster.vq import ClusterError, kmeans2

    def run_kmeans(initial_centers: Array, iteration_count: int) -> tuple[Array, Array]:
        centers, labels = kmeans2(
            points, initial_centers, iteration_count, minit="matrix", missing="raise", check_finite=False
        )
        return centers, labels

    centers, labels = points.mean(axis=0, keepdims=True), np.zeros(len(points), np.int32)
    previous_distortion = np.inf
    while len(centers) < MAX_REGION_COUNT:
        try:
            # The distortion is that of the last assignment, which precedes the last update of the centers.
            assigned_centers = run_kmeans(_split_center(points, labels, centers), _ITERATION_COUNT - 1)[0]
            centers, labels = run_kmeans(assigned_centers, 1)
        except ClusterError:  # A region is empty, as in a uniform image.
            break
        distortion = float(np.square(points - assigned_centers.take(labels, axis=0)).sum()) / len(points)
        if distortion < MIN_DISTORTION or previous_distortion - distortion < MIN_DISTORTION_GAIN:
            break
        previous_distortion = distortion
    return centers


def _split_center(points: Array, labels: Array, centers: Array) -> Array:
    """Return `centers` and one more, by splitting the region and feature with the greatest squared error."""
    membership = labels == np.arange(len(centers))[:, None]
    errors = membership @ np.square(points - centers.take(labels, axis=0))
    region, feature = divmod(errors.argmax(), FEATURE_COUNT)
    split = np.vstack([centers, centers[region]])
    deviation = np.sqrt(errors[region, feature] / membership[region].sum())
    split[[region, -1], feature] += -deviation, deviation
    return split


@inline
def _apply_daubechies(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    """Return one periodic level of the Daubechies-4 transform: two low-pass values, then two high-pass."""
    h0, h1, h2, h3 = _D4_TAPS
    return (
        h0 * a + h1 * b + h2 * c + h3 * d,
        h0 * c + h1 * d + h2 * a + h3 * b,
        h3 * a - h2 * b + h1 * c - h0 * d,
        h3 * c - h2 * d + h1 * a - h0 * b,
    )  # type: ignore[return-value]


@kernel("u1[:,:,:], out f4[:,:,:]")
def _fill_block_features(luv: Array, features: Array) -> None:
    bands = np.empty((4, 4), np.float32)
    for row in range(features.shape[1]):
        for column in range(features.shape[2]):
            lightness = u = v = 0
            for y in range(4):
                line = luv[4 * row + y, 4 * column : 4 * column + 4]
                for x in range(4):
                    lightness += line[x, 0]
                    u += line[x, 1]
                    v += line[x, 2]
                bands[y, 0], bands[y, 1], bands[y, 2], bands[y, 3] = _apply_daubechies(
                    line[0, 0], line[1, 0], line[2, 0], line[3, 0]
                )
            hl = lh = hh = 0.0
            for x in range(4):
                low_0, low_1, high_0, high_1 = _apply_daubechies(
                    bands[0, x], bands[1, x], bands[2, x], bands[3, x]
                )
                if x < 2:
                    lh += high_0 * high_0 + high_1 * high_1
                else:
                    hl += low_0 * low_0 + low_1 * low_1
                    hh += high_0 * high_0 + high_1 * high_1
            # Undo OpenCV's packing of L, u and v into bytes.
            features[0, row, column] = lightness * (100 / 255 / 16)
            features[1, row, column] = u * (354 / 255 / 16) - 134
            features[2, row, column] = v * (262 / 255 / 16) - 140
            features[3, row, column] = np.sqrt(hl) * (100 / 255 / 2)
            features[4, row, column] = np.sqrt(lh) * (100 / 255 / 2)
            features[5, row, column] = np.sqrt(hh) * (100 / 255 / 2)
