"""A slow, independent check of whether two files show one picture. It does not use fingerprints."""

import functools
from pathlib import Path

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.imaging.decode import decode_image

MIN_INLIERS = 12
MIN_DETAIL_CORRELATION = 0.8


@functools.cache
def is_same_picture(one: Path, other: Path) -> bool:
    """Return whether SIFT keypoints align the files, mirrored or not, and their detail then agrees."""
    first, second = (
        cv2.cvtColor(decode_image(f.read_bytes()).pixels, cv2.COLOR_RGB2GRAY) for f in (one, other)
    )
    return any(
        _correlate_detail(view, second) >= MIN_DETAIL_CORRELATION for view in (first, cv2.flip(first, 1))
    )


def _correlate_detail(first: Array, second: Array) -> float:
    warp = _estimate_keypoint_warp(first, second)
    if warp is None:
        return 0.0
    size = second.shape[1], second.shape[0]
    covered = cv2.warpAffine(np.ones_like(first), warp, size)
    shared = cv2.erode(covered, np.ones((15, 15), np.uint8), borderValue=0) > 0
    if shared.mean() < 0.25:
        return 0.0
    details = [_extract_detail(image)[shared] for image in (cv2.warpAffine(first, warp, size), second)]
    return float(np.corrcoef(details)[0, 1])


def _estimate_keypoint_warp(first: Array, second: Array) -> Array | None:
    sift = cv2.SIFT.create()
    (first_points, first_descriptors), (second_points, second_descriptors) = (
        sift.detectAndCompute(i, None) for i in (first, second)
    )
    if min(len(first_points), len(second_points)) < MIN_INLIERS:
        return None
    matches = cv2.BFMatcher(crossCheck=True).match(first_descriptors, second_descriptors)
    if len(matches) < MIN_INLIERS:
        return None
    sources = np.array([first_points[match.queryIdx].pt for match in matches])
    targets = np.array([second_points[match.trainIdx].pt for match in matches])
    warp, inliers = cv2.estimateAffine2D(sources, targets)
    return warp if np.count_nonzero(inliers) >= MIN_INLIERS else None


def _extract_detail(gray: Array) -> Array:
    image = gray.astype(np.float32)
    return cv2.GaussianBlur(image, (0, 0), 1.5) - cv2.GaussianBlur(image, (0, 0), 3)
