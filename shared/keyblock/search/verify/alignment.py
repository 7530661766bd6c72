"""Alignment of two grey images with OpenCV: a search over orientations and crops, and refinement by ECC.

A warp is a 3×3 affine matrix from the second image to the first. Its coordinates are normalized: they run
from −1 to 1 between the outer edges of an image, so one warp is valid at every resolution.
"""

import functools
import itertools
from contextlib import suppress

import cv2
import numpy as np

from keyblock.arrays import Array

RADIUS = 0.85
"""Only this disc of each thumbnail is compared, which excludes the filled corners of a tilted copy."""

_ZOOMS = (1.0, 0.87, 1.15, 0.75, 1.33)
_SHIFTS = (0.0, -0.14, 0.14, -0.28, 0.28)
_PATCH_SIDE = 8
_PATCH_SPACING = 0.16
_MAX_ITERATIONS = 8

type Size = tuple[int, int]
"""Width and height in pixels."""


def build_pixel_transform(size: Size) -> Array:
    """Return the matrix that maps normalized coordinates to pixel indices."""
    width, height = size
    return np.array([[width / 2, 0, (width - 1) / 2], [0, height / 2, (height - 1) / 2], [0, 0, 1]])


def halve_thumbnails(thumbnails: Array) -> Array:
    """Return float32 thumbnails of half the side, smoothed by the binomial filter [1 3 3 1] / 8."""
    taps = np.pad(np.eye(thumbnails.shape[-1], dtype=np.float32), ((1, 1), (0, 0)), mode="edge")
    weights = (taps[:-3:2] + 3 * taps[1:-2:2] + 3 * taps[2:-1:2] + taps[3::2]) / 8
    return np.asarray(weights @ thumbnails.astype(np.float32) @ weights.T)


def search_warps(thumbnails: Array, pairs: Array) -> tuple[Array, Array]:
    """Find the best of 125 crops in each of 8 orientations, for (n, 2) indices of float32 `thumbnails`.

    Return the (n, 8, 3, 3) warps and their (n, 8) correlations.
    """
    crops, orientations, crop_map, orientation_map = _build_search_grid(thumbnails.shape[1])
    oriented = _normalize_patches(np.array([_sample_image(image, orientation_map) for image in thumbnails]))
    best_crops = np.empty((len(pairs), len(orientations)), np.int64)
    correlations = np.empty(best_crops.shape, np.float32)
    for first in np.unique(pairs[:, 0]):
        rows = np.flatnonzero(pairs[:, 0] == first)
        scores = oriented[pairs[rows, 1]] @ _normalize_patches(_sample_image(thumbnails[first], crop_map)).T
        best_crops[rows], correlations[rows] = scores.argmax(axis=2), scores.max(axis=2)
    return crops[best_crops] @ orientations, correlations


def refine_warps(
    thumbnails: Array, pairs: Array, warps: Array, tolerance: float = 1e-4
) -> tuple[Array, Array]:
    """Return the refined warp of each pair and its correlation, or the given warp and 0 if ECC diverges.

    ECC stops when an iteration changes the correlation by less than `tolerance`.
    """
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _MAX_ITERATIONS, tolerance
    side = thumbnails.shape[1]
    to_pixels, disc = build_pixel_transform((side, side)), _build_disc_mask(side)
    pixel_warps = (to_pixels @ warps @ np.linalg.inv(to_pixels)).astype(np.float32)
    correlations = np.zeros(len(pairs))
    for index, (first, second) in enumerate(thumbnails[pairs]):
        with suppress(cv2.error):
            correlations[index], pixel_warps[index, :2] = cv2.findTransformECCWithMask(
                second, first, disc, disc, pixel_warps[index, :2].copy(), cv2.MOTION_AFFINE, criteria, 1
            )
    return np.linalg.inv(to_pixels) @ pixel_warps @ to_pixels, correlations


@functools.cache
def _build_search_grid(side: int) -> tuple[Array, Array, Array, Array]:
    """Return the warps of the crops and of the orientations, and for both the (2, warps, 64) sample positions."""
    parameters = itertools.product(_ZOOMS, _SHIFTS, _SHIFTS)
    crops = np.array([[[zoom, 0, x], [0, zoom, y], [0, 0, 1]] for zoom, x, y in parameters])
    flips = [np.diag([*signs, 1]) for signs in itertools.product((1, -1), repeat=2)]
    orientations = np.array(flips + [flip[[1, 0, 2]] for flip in flips])
    y, x = (np.indices((_PATCH_SIDE, _PATCH_SIDE)).reshape(2, -1) - (_PATCH_SIDE - 1) / 2) * _PATCH_SPACING
    points = np.stack([x, y, np.ones_like(x)])
    crop_map, orientation_map = (
        (build_pixel_transform((side, side))[:2] @ warps @ points).swapaxes(0, 1).astype(np.float32, "C")
        for warps in (crops, np.linalg.inv(orientations))
    )
    return crops, orientations, crop_map, orientation_map


@functools.cache
def _build_disc_mask(side: int) -> Array:
    return np.asarray(np.hypot(*(np.indices((side, side)) * 2 + 1) / side - 1) < RADIUS, np.uint8)


def _sample_image(image: Array, positions: Array) -> Array:
    return cv2.remap(image, positions[0], positions[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _normalize_patches(patches: Array) -> Array:
    """Scale each vector along the last axis to zero mean and unit length. A blank patch becomes zero."""
    centered = patches - patches.mean(axis=-1, keepdims=True)
    return np.asarray(centered / np.sqrt(np.vecdot(centered, centered) + 1)[..., None])
