"""Sub-pixel registration of two frames: a coarse warp from their fingerprints, refined by OpenCV's ECC."""

from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.descriptors import fingerprint
from keyblock.search.verify.alignment import (
    Size,
    build_pixel_transform,
    halve_thumbnails,
    refine_warps,
    search_warps,
)

CORNERS = np.array([[-1.0, 1, 1, -1], [-1, -1, 1, 1], [1, 1, 1, 1]])
"""The corners of a frame, as homogeneous column vectors."""

_PYRAMID_SIDES = (96, 640)
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-5)
_ECC_BORDER_PIXELS = 3
_MIN_COARSE_CORRELATION = 0.85
_MAX_SHIFT = 0.6
_MAX_ZOOM = 2
_SEARCH_MARGIN = 0.3
_ORIENTATION_MARGIN = 0.02
_FULL_FRAME_TOLERANCE = 0.015
_EXACT_FULL_FRAME_TOLERANCE = 0.0007  # Forms on one template are this close, and skip ECC.
_SAME_WARP_PIXELS = 0.1


def get_size(frame: Array) -> Size:
    return frame.shape[1], frame.shape[0]


def to_pixel_warp(warp: Array, first_size: Size, second_size: Size) -> Array:
    """Convert a normalised warp to one between pixel indices."""
    return np.asarray(
        build_pixel_transform(first_size) @ warp @ np.linalg.inv(build_pixel_transform(second_size))
    )


def compute_scales(warp: Array, first_size: Size, second_size: Size) -> Array:
    """Return the pixels of the first frame per pixel of the second, along the first frame's x and y axes."""
    return np.asarray(np.hypot(*to_pixel_warp(warp, first_size, second_size)[:2, :2].T))


def has_lower_resolution(first: Array, second: Array, warp: Array) -> bool:
    """Return whether `first` has at least 1% fewer pixels than `second` for the same area."""
    return bool(abs(np.linalg.det(to_pixel_warp(warp, get_size(first), get_size(second)))) < 0.99)


def shrink_frame(frame: Array, scales: Array | float) -> Array:
    """Divide the width and height by `scales`. An axis is never enlarged."""
    width, height = np.rint(get_size(frame) / np.maximum(scales, 1)).clip(1).astype(int).tolist()
    if (width, height) == get_size(frame):
        return frame
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)


def render_gray(frame: Array, max_side: int) -> Array:
    """Return a uint8 grey preview of an RGB or premultiplied RGBA frame, on a mid-grey background."""
    preview = shrink_frame(frame, max(frame.shape[:2]) / max_side)
    gray = cv2.cvtColor(preview, cv2.COLOR_RGB2GRAY)
    return np.asarray(gray if frame.shape[2] == 3 else cv2.add(gray, (255 - preview[..., 3]) // 2))


def propose_warps(first: Array, second: Array) -> Iterator[Array]:
    """Yield plausible warps between two frames, the most likely first. Later ones are computed on demand."""
    first_gray, second_gray = (render_gray(frame, _PYRAMID_SIDES[-1]) for frame in (first, second))
    for coarse_warp in _estimate_coarse_warps(first_gray, second_gray):
        full_frame_warp = np.rint(coarse_warp)
        deviation = np.abs(coarse_warp - full_frame_warp).max()
        if is_full_frame := deviation < _FULL_FRAME_TOLERANCE:
            yield full_frame_warp
        if deviation < _EXACT_FULL_FRAME_TOLERANCE:
            continue
        warp = _refine_warp(first_gray, second_gray, coarse_warp)
        offset_pixels = np.abs((warp - full_frame_warp) @ CORNERS).max() * max(second.shape) / 2
        if not is_full_frame or offset_pixels > _SAME_WARP_PIXELS:
            yield warp


def _estimate_coarse_warps(first_gray: Array, second_gray: Array) -> list[Array]:
    """Return one warp for each orientation in which the thumbnails match, or the identity if there is none."""
    thumbnails = np.array([fingerprint.compute_thumbnail(gray) for gray in (first_gray, second_gray)])
    halves = halve_thumbnails(thumbnails)
    pairs = np.array([[0, 1], [1, 0]])
    warps, correlations = search_warps(halves, pairs)
    is_promising = correlations >= correlations.max(axis=1, keepdims=True) - _SEARCH_MARGIN
    pairs, warps = pairs[np.nonzero(is_promising)[0]], warps[is_promising]
    for images in (halves, thumbnails):
        warps, correlations = refine_warps(images, pairs, warps)
    candidates = [
        (min(correlation, 1.0), np.linalg.inv(warp) if is_reversed else warp)
        for correlation, warp, is_reversed in zip(correlations, warps, pairs[:, 0], strict=True)
        if correlation >= _MIN_COARSE_CORRELATION and _is_plausible(warp)
    ]
    candidates.sort(key=lambda candidate: -candidate[0])
    by_orientation: dict[bytes, Array] = {}
    for correlation, warp in candidates:
        # The more exact the best match is, the closer another orientation must come to be worth trying.
        best = candidates[0][0]
        if best - correlation <= min(_ORIENTATION_MARGIN, 0.002 + 10 * (1 - best)):
            by_orientation.setdefault(np.rint(warp[:2, :2]).astype(np.int8).tobytes(), warp)
    return list(by_orientation.values()) or [np.eye(3)]


def _is_plausible(warp: Array) -> bool:
    """Return whether `warp` is near the searched crops. A diverged fit correlates well on a few pixels."""
    if not np.isfinite(warp).all() or np.abs(warp[:2, 2]).max() > _MAX_SHIFT:
        return False
    zooms = np.linalg.svdvals(warp[:2, :2])
    return bool(zooms.min() > 1 / _MAX_ZOOM and zooms.max() < _MAX_ZOOM)


def _refine_warp(first_gray: Array, second_gray: Array, warp: Array) -> Array:
    """Run ECC with the lower-resolution frame as the template, because ECC drifts on an enlarged input."""
    if has_lower_resolution(first_gray, second_gray, warp):
        return np.linalg.inv(_refine_warp(second_gray, first_gray, np.linalg.inv(warp)))
    for side in _PYRAMID_SIDES:
        template = shrink_frame(second_gray, max(second_gray.shape) / side)
        image = shrink_frame(first_gray, compute_scales(warp, get_size(first_gray), get_size(template)))
        sizes = get_size(image), get_size(template)
        # ECC raises if it does not converge, as on a blank frame. The previous estimate then stands.
        with suppress(cv2.error):
            _, matrix = cv2.findTransformECCWithMask(
                template,
                image,
                _build_interior_mask(template),
                _build_interior_mask(image),
                to_pixel_warp(warp, *sizes)[:2].astype(np.float32),
                cv2.MOTION_AFFINE,
                _ECC_CRITERIA,
                5,
            )
            first_transform, second_transform = map(build_pixel_transform, sizes)
            refined = np.linalg.inv(first_transform) @ np.vstack([matrix, [0, 0, 1]]) @ second_transform
            warp = refined if _is_plausible(refined) else warp
    return warp


def _build_interior_mask(gray: Array) -> Array:
    """Exclude the border, where the fill colour around a tilted copy would bias the fit."""
    mask = np.zeros_like(gray)
    mask[_ECC_BORDER_PIXELS:-_ECC_BORDER_PIXELS, _ECC_BORDER_PIXELS:-_ECC_BORDER_PIXELS] = 1
    return mask
