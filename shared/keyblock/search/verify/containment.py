"""Tests of whether one of two matching frames has all the area, detail and colour of the other."""

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.search.verify.registration import CORNERS, compute_scales, get_size, shrink_frame, to_pixel_warp

_EDGE_TOLERANCE_PIXELS = 0.9
_CANVAS_ROUNDING_PIXELS = 2.5
_MIN_TILT_PIXELS = 1.0
_PADDING_MAX_SIDE = 2048
_MAX_PADDING_DEVIATION = 16
_MAX_GRAY_CHROMA = 2
_SAME_SCALE = 1.02
_MAX_ENLARGEMENT = 1.6
_MAX_PEAK_LOSS = 30
_NEGLIGIBLE_RMS_LOSS = 1.0
# Bicubic enlargements lose up to 0.25 of their fine detail, and photographs 0.3 to 0.6.
_MAX_RELATIVE_LOSS = 0.26


def contains_frame(container: Array, frame: Array, warp: Array) -> bool:
    """Return whether `container` has all the content of `frame`. `warp` maps `frame` to `container`."""
    if _is_gray(container) and not _is_gray(frame):
        return False
    if exceeds_area(container, frame, warp) and not _has_only_tilt_padding(container, frame, warp):
        return False
    scales = compute_scales(np.linalg.inv(warp), get_size(frame), get_size(container))
    return bool(scales.max() <= _SAME_SCALE or _is_enlargement(frame, scales))


def exceeds_area(container: Array, frame: Array, warp: Array) -> bool:
    """Return whether a corner of `frame` lies outside `container`."""
    excess = (np.abs(warp @ CORNERS)[:2].max(axis=1) - 1) * get_size(container) / 2
    scales = compute_scales(warp, get_size(container), get_size(frame))
    return bool((excess > _EDGE_TOLERANCE_PIXELS * np.maximum(scales, 1)).any())


def _is_gray(frame: Array) -> bool:
    red, green, blue, *_ = cv2.split(frame)
    return max(cv2.norm(green, other, cv2.NORM_INF) for other in (red, blue)) <= _MAX_GRAY_CHROMA


def _has_only_tilt_padding(container: Array, frame: Array, warp: Array) -> bool:
    """Return whether all of `frame` outside `container` is the uniform corner fill of a tilted copy.

    A plain margin around the content is not padding: without it, `container` would be a crop.
    """
    half_size = np.array(get_size(frame))[:, None] / 2
    corners = (np.linalg.inv(warp) @ CORNERS)[:2] * half_size
    tilt_pixels = np.abs(corners - np.roll(corners, 1, axis=1)).min(axis=0).max()
    extent = np.minimum(corners.max(axis=1), -corners.min(axis=1))
    if tilt_pixels < _MIN_TILT_PIXELS or (extent < half_size[:, 0] - _CANVAS_ROUNDING_PIXELS).any():
        return False
    preview = shrink_frame(frame, max(frame.shape) / _PADDING_MAX_SIDE)
    size = get_size(preview)
    footprint = cv2.warpAffine(
        np.ones(preview.shape[:2], np.uint8),
        to_pixel_warp(warp, size, size)[:2],
        size,
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
    )
    # Only luma is tested, away from the edge: JPEG bleeds colour and ringing into the fill.
    luma = cv2.GaussianBlur(cv2.cvtColor(preview, cv2.COLOR_RGB2GRAY), (0, 0), 1)
    padding = luma[cv2.dilate(footprint, np.ones((9, 9), np.uint8)) == 0]
    return not padding.size or bool(np.abs(padding - np.median(padding)).max() <= _MAX_PADDING_DEVIATION)


def _is_enlargement(frame: Array, scales: Array) -> bool:
    """Return whether `frame` keeps its detail when it is shrunk by `scales` and enlarged again."""
    if scales.max() > _MAX_ENLARGEMENT:
        return False
    luma = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    for channel in [luma, frame[..., 3]] if frame.shape[2] == 4 else [luma]:
        small_size = np.rint(get_size(frame) / np.maximum(scales, 1)).clip(1).astype(int).tolist()
        small = cv2.resize(channel, small_size, interpolation=cv2.INTER_LANCZOS4)
        loss = cv2.absdiff(channel, cv2.resize(small, get_size(frame), interpolation=cv2.INTER_LANCZOS4))
        detail = cv2.norm(channel, cv2.GaussianBlur(channel, (0, 0), float(scales.max())))
        max_loss = max(_MAX_RELATIVE_LOSS * detail, _NEGLIGIBLE_RMS_LOSS * np.sqrt(loss.size))
        if cv2.norm(loss) > max_loss or cv2.blur(loss, (3, 3)).max() > _MAX_PEAK_LOSS:
            return False
    return True
