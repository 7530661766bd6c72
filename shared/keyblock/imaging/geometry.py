"""Orientation, cropping and the size of the working image."""

from dataclasses import dataclass

import cv2

from keyblock.arrays import Array
from keyblock.errors import Invalid

WORKING_SIDE = 480

type Crop = tuple[float, float, float, float]
"""The left, top, right and bottom edges, as fractions of the upright image."""

type Box = tuple[int, int, int, int]
"""The left, top, right and bottom edges, in pixels of the stored image."""


@dataclass(frozen=True)
class Orientation:
    """The transforms that, applied in this order, make stored pixels upright."""

    transpose: bool = False
    mirror: bool = False
    flip: bool = False

    def make_upright(self, pixels: Array) -> Array:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.mirror:
            pixels = cv2.flip(pixels, 1)
        return cv2.flip(pixels, 0) if self.flip else pixels

    def view_upright(self, samples: Array) -> Array:
        """Return the result of `make_upright` as a view, for any sample type."""
        samples = samples.swapaxes(0, 1) if self.transpose else samples
        return samples[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]

    def compute_stored_box(self, crop: Crop | None, width: int, height: int) -> Box:
        """Return the non-empty box of the stored image that corresponds to `crop` of the upright image."""
        if crop is None:
            return 0, 0, width, height
        left, top, right, bottom = crop
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise Invalid(
                "crop must be left, top, right, bottom from 0 to 1, with left < right and top < bottom, "
                f"got {crop}"
            )
        x_range = (1 - right, 1 - left) if self.mirror else (left, right)
        y_range = (1 - bottom, 1 - top) if self.flip else (top, bottom)
        if self.transpose:
            x_range, y_range = y_range, x_range
        (x0, x1), (y0, y1) = _scale_range(*x_range, width), _scale_range(*y_range, height)
        return x0, y0, x1, y1


EXIF_ORIENTATIONS = {
    2: Orientation(mirror=True),
    3: Orientation(mirror=True, flip=True),
    4: Orientation(flip=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, mirror=True),
    7: Orientation(transpose=True, mirror=True, flip=True),
    8: Orientation(transpose=True, flip=True),
}


def compute_fitted_size(width: int, height: int, max_side: int) -> tuple[int, int]:
    """Return the width and height after downscaling the long side to at most `max_side`."""
    scale = min(1.0, max_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def get_reduction_factor(box: Box, max_side: int) -> int:
    """Return the largest integer factor that leaves `box` at least `max_side` pixels long."""
    left, top, right, bottom = box
    return max(1, max(right - left, bottom - top) // max_side)


def resize_pixels(pixels: Array, size: tuple[int, int]) -> Array:
    """Downscale to `size` (width, height). Below a factor of 2, bilinear reads every pixel and is faster."""
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    is_small_factor = max(width, height) < 2 * max(size)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR if is_small_factor else cv2.INTER_AREA)


def _scale_range(start: float, end: float, size: int) -> tuple[int, int]:
    first = min(round(start * size), size - 1)
    return first, max(round(end * size), first + 1)
