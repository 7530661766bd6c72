"""Tests of whether two fingerprints may show one picture. `pairs` is an (n, 2) array of image indices."""

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.descriptors.fingerprint import BLUR_SIGMA, KEY_NORM, SIDE
from keyblock.search.verify.alignment import RADIUS, halve_thumbnails, refine_warps, search_warps

MAX_KEY_DISTANCE = round(0.6 * KEY_NORM**2)
"""The largest squared distance between the keys of two copies."""

_MAX_BLANK_KEY_DISTANCE = round(0.1 * KEY_NORM**2)
"""The same for blank images, which differ only in colour. It corresponds to about five grey levels."""

_MIN_SEARCH_CORRELATION = 0.7
_MIN_REFINED_CORRELATION = 0.88
_MIN_OVERLAP = 0.35
_MIN_EDGE_AGREEMENT = 0.95
_ORIENTATION_MARGIN = 0.02
_EDGE_SATURATION = 0.3


def compute_key_distances(keys: Array, pairs: Array) -> Array:
    """Return the int32 squared distance between the keys of each pair."""
    differences = keys[pairs[:, 0]].astype(np.int32) - keys[pairs[:, 1]]
    return np.asarray(np.vecdot(differences, differences))


def match_coarsely(thumbnails: Array, keys: Array, pairs: Array) -> Array:
    """Return whether each pair aligns at half size. This quick test also accepts some merely similar images."""
    is_match = _match_blank_images(thumbnails, keys, pairs)
    is_match[_align_at_half_size(thumbnails, keys, pairs)[0]] = True
    return is_match


def match_edges(thumbnails: Array, keys: Array, pairs: Array) -> Array:
    """Return whether the edges of each pair agree after alignment."""
    is_match = _match_blank_images(thumbnails, keys, pairs)
    # Resampling loses some detail, and the edit decides which thumbnail tolerates that, so both are tried.
    for ordered_pairs in (pairs, pairs[:, ::-1]):
        undecided = np.flatnonzero(~is_match)
        aligned, warps = _align_at_half_size(thumbnails, keys, ordered_pairs[undecided])
        indices = undecided[aligned]
        warps, _ = refine_warps(thumbnails, ordered_pairs[indices], warps)
        for index, warp in zip(indices, warps, strict=True):
            first, second = thumbnails[ordered_pairs[index]].astype(np.float32)
            is_match[index] |= _compute_edge_agreement(first, second, warp) >= _MIN_EDGE_AGREEMENT
    return is_match


def _compute_edge_agreement(first: Array, second: Array, warp: Array) -> float:
    """Return the cosine between two aligned float32 thumbnails' gradients, or 0 if they overlap too little."""
    y, x = (np.indices((SIDE, SIDE)) * 2 + 1) / SIDE - 1
    u, v = (row[0] * x + row[1] * y + row[2] for row in warp[:2])
    disc = np.hypot(x, y) < RADIUS
    overlap = disc & (np.hypot(u, v) < RADIUS)
    if overlap.sum() * min(1, abs(np.linalg.det(warp))) < _MIN_OVERLAP * disc.sum():
        return 0.0
    columns, rows = (((position + 1) * SIDE / 2 - 0.5).astype(np.float32) for position in (u, v))
    warped = cv2.remap(first, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    # The thumbnail of the tighter crop is sharper, so it is blurred to match the other.
    variances = BLUR_SIGMA**2 * (np.hypot(*warp[:2, :2]).clip(0.5, 2) ** -2 - 1)
    return float(
        (_compute_edges(warped, -variances, overlap) * _compute_edges(second, variances, overlap)).sum()
    )


def _compute_edges(image: Array, blur_variances: Array, mask: Array) -> Array:
    """Return the gradients as one unit vector. They saturate, so that a bold outline does not dominate."""
    x_kernel, y_kernel = (np.array([half, 1 - 2 * half, half]) for half in blur_variances.clip(0) / 2)
    gradients = np.array(np.gradient(cv2.sepFilter2D(image, -1, x_kernel, y_kernel)))[:, mask]
    magnitudes = np.hypot(*gradients)
    edges = gradients / (magnitudes + _EDGE_SATURATION * magnitudes.mean() + 1e-3)
    return np.asarray(edges / np.sqrt((edges**2).sum() + 1e-3))


def _match_blank_images(thumbnails: Array, keys: Array, pairs: Array) -> Array:
    is_blank = ~np.asarray(thumbnails.any(axis=(1, 2)))
    return np.asarray(
        is_blank[pairs].all(axis=1) & (compute_key_distances(keys, pairs) <= _MAX_BLANK_KEY_DISTANCE)
    )


def _align_at_half_size(thumbnails: Array, keys: Array, pairs: Array) -> tuple[Array, Array]:
    """Return the indices of the pairs that align, and their warps.

    A nearly symmetric picture aligns in several orientations, and appears once for each.
    """
    halves = halve_thumbnails(thumbnails)
    warps, correlations = search_warps(halves, pairs)
    thresholds = np.maximum(correlations.max(axis=1) - _ORIENTATION_MARGIN, _MIN_SEARCH_CORRELATION)
    has_close_keys = compute_key_distances(keys, pairs) <= MAX_KEY_DISTANCE
    is_candidate = (correlations >= thresholds[:, None]) & has_close_keys[:, None]
    indices = np.nonzero(is_candidate)[0]
    warps, correlations = refine_warps(halves, pairs[indices], warps[is_candidate], tolerance=1e-3)
    is_aligned = correlations >= _MIN_REFINED_CORRELATION
    return indices[is_aligned], warps[is_aligned]
