"""A frame or page as the readers return it, and its conversion to upright sRGB."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from keyblock.imaging.channels import Samples
from keyblock.imaging.color_spaces import ColorSpace
from keyblock.imaging.exif import Exif
from keyblock.imaging.geometry import Box, Crop, compute_fitted_size, resize_pixels
from keyblock.imaging.profiles import convert_to_srgb


@dataclass(frozen=True)
class Frame:
    """A frame that is valid until its reader advances. `read_samples` takes a box and a maximum side.

    `color_space` may be an ICC profile, and is None for sRGB.
    """

    size: tuple[int, int]
    read_samples: Callable[[Box, int], Samples]
    color_space: ColorSpace | bytes | None
    exif: Exif

    def render(self, max_side: int, crop: Crop | None = None) -> Samples:
        """Return `crop` as upright sRGB, at most `max_side` pixels long."""
        orientation = self.exif.orientation
        left, top, right, bottom = box = orientation.compute_stored_box(crop, *self.size)
        size = compute_fitted_size(right - left, bottom - top, max_side)
        samples = self.read_samples(box, max_side).apply_transform(
            lambda array: orientation.make_upright(resize_pixels(array, size))
        )
        if samples.alpha is not None and isinstance(self.color_space, ColorSpace):
            # Compositing must follow this conversion: in PQ the white background would be 10,000 nits.
            alpha = samples.alpha[:, :, None] / np.float32(255)
            color = convert_to_srgb(samples.remove_background(), self.color_space)
            return Samples((color * alpha + 255.5 - 255 * alpha).astype(np.uint8), samples.alpha)
        return Samples(convert_to_srgb(samples.color, self.color_space), samples.alpha)
