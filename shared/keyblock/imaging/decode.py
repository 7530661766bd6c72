"""Decoding a file to a working image. Imports and queries both use this module."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import cv2

from keyblock import limits
from keyblock.arrays import Pixels
from keyblock.errors import Overloaded
from keyblock.imaging.frames import open_frames
from keyblock.imaging.geometry import WORKING_SIDE, Crop
from keyblock.imaging.rendering import Frame

# The standard deviation, in 8-bit levels, below which a frame is blank. A page with one line of text is not.
_BLANK_FRAME_CONTRAST, _BLANK_PAGE_CONTRAST = 12, 1
_MAX_FADE_FRAME_COUNT = 200
_MAX_STALLED_FRAME_COUNT = 3
_MIN_SAME_SCENE_CORRELATION = 0.7


@dataclass(frozen=True)
class DecodedImage:
    """A working image, with the upright size of its file and its capture time and camera ("" if unknown)."""

    pixels: Pixels
    width: int
    height: int
    format: str
    taken: str
    camera: str


@dataclass(frozen=True)
class _FrameCandidate:
    """A frame's `Photo`, and its working image without the crop."""

    photo: DecodedImage
    uncropped: Pixels

    def compute_contrast(self) -> float:
        return float(cv2.meanStdDev(self.uncropped)[1].max())


def decode_image(data: bytes, crop: Crop | None = None) -> DecodedImage:
    """Return the first frame that is not blank: upright, sRGB, opaque and at most 480 px long.

    `crop` is applied before downscaling. The frame and the background are those of the uncropped image.
    """
    with open_frames(data) as (format, frames):
        if format == "jpeg":
            frame = next(frames)
            return _build_photo(frame, format, frame.render(WORKING_SIDE, crop).color)
        candidates = map(partial(_render_candidate, format=format, crop=crop), frames)
        blank_contrast = _BLANK_PAGE_CONTRAST if format in ("tiff", "heic") else _BLANK_FRAME_CONTRAST
        return _skip_fade_in(candidates, blank_contrast).photo


def _render_candidate(frame: Frame, format: str, crop: Crop | None) -> _FrameCandidate:
    whole = frame.render(WORKING_SIDE)
    region = whole if crop is None else frame.render(WORKING_SIDE, crop)
    if whole.is_light_artwork():
        photo = _build_photo(frame, format, region.composite_on_black())
        return _FrameCandidate(photo, whole.composite_on_black())
    return _FrameCandidate(_build_photo(frame, format, region.color), whole.color)


def _build_photo(frame: Frame, format: str, pixels: Pixels) -> DecodedImage:
    width, height = frame.size[::-1] if frame.exif.orientation.transpose else frame.size
    return DecodedImage(pixels, width, height, format, frame.exif.taken, frame.exif.camera)


def _skip_fade_in(candidates: Iterator[_FrameCandidate], blank_contrast: float) -> _FrameCandidate:
    """Return the first frame or, if it is blank, the one at which the contrast stops rising."""
    first = best = next(candidates)
    first_contrast = best_contrast = first.compute_contrast()
    if first_contrast >= blank_contrast:
        return first
    stalled_count = 0
    for candidate in _limit_lookahead(candidates):
        is_visible = best_contrast >= blank_contrast
        if is_visible and not _is_same_scene(best.uncropped, candidate.uncropped):
            break
        if (contrast := candidate.compute_contrast()) > best_contrast:
            best, best_contrast, stalled_count = candidate, contrast, 0
        elif is_visible and (stalled_count := stalled_count + 1) == _MAX_STALLED_FRAME_COUNT:
            break
    # An animation with little contrast throughout has no fade.
    return best if best_contrast > max(2 * first_contrast, _BLANK_PAGE_CONTRAST) else first


def _limit_lookahead(candidates: Iterator[_FrameCandidate]) -> Iterator[_FrameCandidate]:
    """Yield frames until their pixels total `limits.IMAGE_PIXELS`, or until one cannot be read."""
    pixel_count = 0
    try:
        for candidate in islice(candidates, _MAX_FADE_FRAME_COUNT):
            yield candidate
            pixel_count += candidate.photo.width * candidate.photo.height
            if pixel_count > limits.IMAGE_PIXELS:
                return
    except Overloaded, MemoryError:  # The chosen frame must not depend on the load.
        raise
    except Exception:
        return


def _is_same_scene(first: Pixels, second: Pixels) -> bool:
    if first.shape != second.shape:
        return False
    return bool(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED)[0, 0] >= _MIN_SAME_SCENE_CORRELATION)
