"""The descriptor of duplicate detection: a key that finds candidates, and a thumbnail that verifies them."""

import functools
from statistics import NormalDist

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels

SIDE = 32
BLUR_SIGMA = 0.5
"""The standard deviation of the Gaussian that smooths a thumbnail, in its own pixels."""

KEY_LENGTH = 64
KEY_NORM = 127
BLANK_RANGE = 2.0
"""An image is blank if its thumbnail spans fewer gray levels than this."""

_OVERSAMPLING = 3
_KEY_RADIUS = 0.9
_FEATURE_BANDWIDTHS = (25, 6, 6, 25, 1.5, 0.8, 0.8, 1.5)
"""The kernel bandwidth for each feature of `_compute_pixel_features`."""


def extract_fingerprint(pixels: Pixels) -> dict[str, Array]:
    """Return the `fingerprint*` columns.

    `fingerprint` (32, 32) uint8: the resized gray image with its contrast stretched to 0–255; zero if blank.
    `fingerprint_key` (64,) int8: invariant to 90° rotations and mirroring, and robust to small crops.
    """
    thumbnail = cv2.cvtColor(_downsample_image(pixels), cv2.COLOR_RGB2YCrCb)
    return {"fingerprint": _stretch_contrast(thumbnail[..., 0]), "fingerprint_key": _compute_key(thumbnail)}


def compute_thumbnail(gray: Array) -> Array:
    """Return the `fingerprint` column of a (height, width) uint8 gray image."""
    return _stretch_contrast(_downsample_image(gray))


def _downsample_image(pixels: Array) -> Array:
    """Return a 32×32 float32 image that is smooth enough for subpixel resampling."""
    side = SIDE * _OVERSAMPLING
    square = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(square.astype(np.float32), (0, 0), BLUR_SIGMA * _OVERSAMPLING)
    return blurred[1::_OVERSAMPLING, 1::_OVERSAMPLING]


def _stretch_contrast(gray: Array) -> Array:
    value_range = np.ptp(gray)
    gain = 255 / value_range if value_range >= BLANK_RANGE else 0
    return np.asarray(np.rint((gray - gray.min()) * gain), np.uint8)


def _compute_key(thumbnail: Array) -> Array:
    """Return the mean random Fourier features of the pixels, which encode a smooth joint histogram."""
    features, weights = _compute_pixel_features(thumbnail)
    phases = np.einsum("tp,tw->wp", features, _get_frequencies())
    key = np.einsum("wp,p->w", np.concatenate([np.cos(phases), np.sin(phases)]), weights)
    return np.asarray(np.rint(key * (KEY_NORM / np.linalg.norm(key))), np.int8)


def _compute_pixel_features(thumbnail: Array) -> tuple[Array, Array]:
    """Return (8, pixels) features invariant to 90° rotations and mirroring, and radially decreasing weights."""
    gray, red, blue = thumbnail.transpose(2, 0, 1)
    y, x = (np.indices((SIDE, SIDE), np.float32) - (SIDE - 1) / 2) / (SIDE / 2)
    radius = np.hypot(x, y)
    dy, dx = np.gradient(gray)
    magnitude = np.hypot(dy, dx)
    axis_alignment = np.abs(dx**2 - dy**2) / (magnitude**2 + 4)
    surround = cv2.GaussianBlur(gray, (0, 0), 2)
    dy, dx = np.gradient(surround)
    radial_gradient = (dx * x + dy * y) / radius / (np.hypot(dy, dx) + 1)
    features = np.stack(
        [gray, red, blue, surround, np.sqrt(magnitude), axis_alignment, radius, radial_gradient]
    )
    is_inside = radius < _KEY_RADIUS
    weights = (1 - (radius / _KEY_RADIUS) ** 2) * (magnitude + 1) ** 0.25
    return np.ascontiguousarray(features[:, is_inside]), weights[is_inside]


@functools.cache
def _get_frequencies() -> Array:
    """Return (8, 32) normal frequencies. Keys are stored, so these come from a formula and not a generator."""
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])
    uniform = np.outer(steps, np.arange(1, KEY_LENGTH // 2 + 1)) % 1
    normal = np.vectorize(NormalDist().inv_cdf)(uniform)
    return np.asarray(normal / np.array(_FEATURE_BANDWIDTHS)[:, None], np.float32)
