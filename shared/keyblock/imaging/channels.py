"""Reducing a region of a decoded image to 8-bit samples, and compositing their alpha channel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from keyblock.arrays import Array
from keyblock.imaging.geometry import Box, get_reduction_factor

_BAND_PIXELS = 1 << 20
# Flat gray artwork reaches this ratio at level 204.
_LIGHT_ARTWORK_CONTRAST_RATIO = 4


@dataclass(frozen=True)
class Samples:
    """uint8 gray, RGB or CMYK composited on white, and the alpha channel unless it is fully opaque."""

    color: Array
    alpha: Array | None = None

    def apply_transform(self, transform: Callable[[Array], Array]) -> Samples:
        """Apply a geometric transform to both arrays."""
        return Samples(transform(self.color), None if self.alpha is None else transform(self.alpha))

    def composite_on_black(self) -> Array:
        if self.alpha is None:
            return self.color
        return cv2.subtract(self.color, _broadcast_channel(255 - self.alpha, self.color))

    def remove_background(self) -> Array:
        """Return the colors before compositing, which are 0 where `alpha` is."""
        if self.alpha is None:
            return self.color
        return cv2.divide(self.composite_on_black(), _broadcast_channel(self.alpha, self.color), scale=255)

    def is_light_artwork(self) -> bool:
        """Return whether most of the image's edges disappear on white, as those of a white logo do."""
        if self.alpha is None:
            return False
        on_black, on_white = map(_compute_total_variation, (self.composite_on_black(), self.color))
        return on_black > _LIGHT_ARTWORK_CONTRAST_RATIO * on_white


def reduce_bands(read_band: Callable[[Box], Image.Image], box: Box, max_side: int) -> Samples:
    """Reduce `box` by the largest integer factor that leaves it at least `max_side` pixels long."""
    factor = get_reduction_factor(box, max_side)
    colors, alphas = [], []
    for band in map(read_band, split_into_bands(box, factor)):
        mode = "L" if band.mode in ("1", "L", "LA") else "CMYK" if band.mode == "CMYK" else "RGB"
        if band.has_transparency_data:
            layer = band.convert("RGBA")
            alphas.append(np.asarray(layer.getchannel("A").reduce(factor)))
            band = Image.new("RGB", band.size, "white")
            band.paste(layer, mask=layer)
        colors.append(np.asarray((band if band.mode == mode else band.convert(mode)).reduce(factor)))
    is_opaque = all(alpha.min() == 255 for alpha in alphas)
    return Samples(np.concatenate(colors), None if is_opaque else np.concatenate(alphas))


def split_into_bands(box: Box, row_multiple: int = 1) -> Iterator[Box]:
    """Split `box` into horizontal bands, so that no conversion copies a whole large image."""
    left, top, right, bottom = box
    row_count = row_multiple * max(1, _BAND_PIXELS // (row_multiple * (right - left)))
    for start in range(top, bottom, row_count):
        yield left, start, right, min(start + row_count, bottom)


def _broadcast_channel(channel: Array, color: Array) -> Array:
    return channel if color.ndim == 2 else cv2.merge([channel] * color.shape[2])


def _compute_total_variation(color: Array) -> int:
    """Sum the differences between adjacent pixels, each in the channel where it is largest."""
    values = np.atleast_3d(color).transpose(2, 0, 1).astype(np.int16, order="C")
    return sum(int(np.abs(np.diff(values, axis=axis)).max(axis=0).sum()) for axis in (1, 2))
