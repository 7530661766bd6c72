"""Comparing two image files on all their frames, and choosing which of two copies to keep."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, product, zip_longest

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.errors import Damaged, TooLarge, UnreadableImage
from keyblock.imaging.bit_depth import has_high_bit_depth
from keyblock.imaging.frames import iterate_frames
from keyblock.search.verify.containment import contains_frame, exceeds_area
from keyblock.search.verify.quantization import LOSSLESS_FORMATS, LUMA_WEIGHTS, Encoding, is_encoding_error
from keyblock.search.verify.registration import CORNERS, get_size, propose_warps
from keyblock.search.verify.residuals import are_frames_equivalent

MAX_PIXELS = 25_000_000
"""Larger frames are reduced to this many pixels before they are compared."""

READ_ERRORS = (Damaged, TooLarge, UnreadableImage)
"""A file that raises one of these is not verified."""

_MAX_WARP_SIDE = 32_000  # cv2.warpAffine addresses pixels with int16.
_MIN_SIDE = 48  # Below this, unequal frames have too few cells to tell a difference from noise.
# A thumbnail that is both small and much reduced matches any page on its template, or any shot of its burst.
_MIN_THUMBNAIL_SIDE = 200
_MAX_THUMBNAIL_REDUCTION = 5
_DECODER_ROUNDING = 0.02  # The mean difference in grey levels below which two frames count as equal.
_SAME_GRID_PIXELS = 0.5
_DETAIL_RATIO = 1.15
_SHIFTED_GRID_DETAIL_RATIO = 1.65  # Saving a JPEG on another block grid adds up to 64% more coefficients.
_MIN_COEFFICIENT = 3
_DETAIL_SAMPLE_SIDE = 512


@dataclass(frozen=True)
class ImageFile:
    """A stored image. `taken` and `camera` are from EXIF, or empty; `read` returns the original file."""

    read: Callable[[], bytes]
    width: int
    height: int
    format: str
    taken: str = ""
    camera: str = ""

    @property
    def pixel_count(self) -> int:
        return self.width * self.height


@dataclass(frozen=True)
class Comparison:
    """`contains[i]` is true if file i has all the content of the other. `keep` is the index of the better file."""

    contains: tuple[bool, bool] = (False, False)
    keep: int | None = None


@dataclass(frozen=True)
class _FrameMatch:
    """`warp` maps the second frame to the first."""

    warp: Array
    contains: tuple[bool, bool]


def have_different_dates(first: ImageFile, second: ImageFile) -> bool:
    """Return whether EXIF shows two separate exposures, regardless of their pixels."""
    return bool(first.taken and second.taken and first.taken != second.taken)


def read_frames(data: bytes, max_side: int) -> Iterator[Array]:
    """Yield the frames of a file with premultiplied alpha, so that invisible colours are ignored."""
    for frame in iterate_frames(data, max_side):
        yield cv2.cvtColor(frame, cv2.COLOR_RGBA2mRGBA) if frame.shape[2] == 4 else frame


def compare_files(
    first: ImageFile, second: ImageFile, on_frame: Callable[[], None] = lambda: None
) -> Comparison:
    """Verify every frame, one pair in memory at a time. If the files are equally good, `first` is kept."""
    if have_different_dates(first, second):
        return Comparison()
    try:
        return _compare_frames((first, second), on_frame)
    except READ_ERRORS:
        return Comparison()


def _compare_frames(files: tuple[ImageFile, ImageFile], on_frame: Callable[[], None]) -> Comparison:
    contents = [file.read() for file in files]
    # What the 8-bit, reduced frames do not show is not verified, so a file that has more is never a copy.
    contains = [
        not has_high_bit_depth(data) and other.pixel_count <= max(file.pixel_count, MAX_PIXELS)
        for file, other, data in zip(files, files[::-1], contents[::-1], strict=True)
    ]
    sequences = (
        read_frames(data, _compute_max_side(file)) for file, data in zip(files, contents, strict=True)
    )
    encodings = Encoding(files[0].format, contents[0]), Encoding(files[1].format, contents[1])
    match, keep = None, None
    for first, second in zip_longest(*sequences) if any(contains) else ():
        on_frame()
        if first is None or second is None or first.shape[2] != second.shape[2]:
            return Comparison()
        if (match := _match_frames(first, second, match)) is None:
            return Comparison()
        if _share_pixel_grid(first, second, match.warp) and not is_encoding_error(first, second, encodings):
            return Comparison()
        contains = [before and now for before, now in zip(contains, match.contains, strict=True)]
        if not any(contains):
            return Comparison()
        if all(contains) and keep is None:
            keep = _choose_by_quality(files, (first, second), match.warp)
    if match is None:
        return Comparison()
    if not all(contains):
        keep = contains.index(True)
    elif keep is None:
        keep = _find_maximum([(bool(file.taken), bool(file.camera)) for file in files]) or 0
    return Comparison((contains[0], contains[1]), keep)


def _compute_max_side(file: ImageFile) -> int:
    aspect_ratio = max(file.width, file.height) / min(file.width, file.height)
    return min(_MAX_WARP_SIDE, math.isqrt(int(MAX_PIXELS * aspect_ratio)))


def _match_frames(first: Array, second: Array, previous: _FrameMatch | None) -> _FrameMatch | None:
    if first.shape == second.shape and not cv2.norm(first, second, cv2.NORM_INF):
        return _FrameMatch(np.eye(3), (True, True))
    smaller_side, larger_side = sorted(max(frame.shape[:2]) for frame in (first, second))
    if smaller_side < max(_MIN_SIDE, min(_MIN_THUMBNAIL_SIDE, larger_side / _MAX_THUMBNAIL_REDUCTION)):
        return None
    for warp in chain([previous.warp] if previous else [], propose_warps(first, second)):
        contains = contains_frame(first, second, warp), contains_frame(second, first, np.linalg.inv(warp))
        if any(contains) and are_frames_equivalent(first, second, warp):
            return _FrameMatch(warp, contains)
    return None


def _share_pixel_grid(first: Array, second: Array, warp: Array) -> bool:
    """Return whether frames that match under `warp` also match pixel for pixel, as a symmetric logo may."""
    if first.shape != second.shape:
        return False
    offsets = np.abs((warp - np.eye(3)) @ CORNERS)[:2].max(axis=1) * get_size(first) / 2
    return bool(offsets.max() < _SAME_GRID_PIXELS) or are_frames_equivalent(first, second, np.eye(3))


def _choose_by_quality(
    files: tuple[ImageFile, ImageFile], frames: tuple[Array, Array], warp: Array
) -> int | None:
    """Return the index of the better of two frames that contain each other, or None for a tie."""
    first, second = frames
    if first.shape == second.shape and cv2.norm(first, second, cv2.NORM_L1) < _DECODER_ROUNDING * first.size:
        return _find_maximum([(file.pixel_count, file.format != "gif") for file in files])
    is_padded = exceeds_area(second, first, np.linalg.inv(warp)), exceeds_area(first, second, warp)
    counts = [_count_coefficients(frame, _MIN_COEFFICIENT) for frame in frames]
    if np.array_equal(warp, np.eye(3)):
        # Quantisation can double a coefficient, so a recompressed copy may have more above one threshold.
        baselines = [_DETAIL_RATIO * _count_coefficients(frame, _MIN_COEFFICIENT / 2) for frame in frames]
    else:
        baselines = [_SHIFTED_GRID_DETAIL_RATIO * count for count in counts]
    return _find_maximum(
        [
            (
                not is_padded[index],
                file.pixel_count,
                file.format != "gif",  # Dithering would count as detail.
                counts[index] > baselines[1 - index],
                file.format in LOSSLESS_FORMATS,
            )
            for index, file in enumerate(files)
        ]
    )


def _find_maximum(ranks: list[tuple[int, ...]]) -> int | None:
    """Return the index of the higher of two ranks, or None for a tie."""
    return None if ranks[0] == ranks[1] else int(ranks[1] > ranks[0])


def _count_coefficients(frame: Array, threshold: float) -> int:
    """Count the 8×8 DCT coefficients over `threshold` near the centre. Compression lowers this count.

    The block grid may start at any corner, as it does after a rotation or reflection, so the lowest count applies.
    """
    basis = cv2.dct(np.eye(8, dtype=np.float32), flags=cv2.DCT_ROWS)
    counts = []
    for row_step, column_step in product((1, -1), repeat=2):
        oriented = frame[::row_step, ::column_step]
        height, width = (min(side, _DETAIL_SAMPLE_SIDE) // 8 * 8 for side in frame.shape[:2])
        top, left = (frame.shape[0] - height) // 16 * 8, (frame.shape[1] - width) // 16 * 8
        luma = oriented[top : top + height, left : left + width, :3] @ LUMA_WEIGHTS
        blocks = luma.reshape(height // 8, 8, width // 8, 8).transpose(0, 2, 1, 3)
        counts.append(int(np.count_nonzero(np.abs(basis.T @ blocks @ basis) > threshold)))
    return min(counts)
