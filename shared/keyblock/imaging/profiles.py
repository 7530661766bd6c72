"""Converting gray, RGB or CMYK samples to sRGB, through the file's color space or valid ICC profile."""

import functools
import io
import itertools
import struct
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image, ImageCms

from keyblock.arrays import Array, Pixels
from keyblock.imaging.color_spaces import ColorSpace, convert_color_space, parse_code_points

_SRGB_TOLERANCE = 2
_TAG_TABLE_OFFSET = 132
_TAG_ENTRY = struct.Struct(">4sII")


def convert_to_srgb(samples: Array, color_space: ColorSpace | bytes | None) -> Pixels:
    """Convert uint8 `samples`, which are (height, width) gray, or with 3 (RGB) or 4 (CMYK) channels.

    `color_space` may be an ICC profile, and is None for sRGB.
    """
    if isinstance(color_space, bytes):
        color_space = _read_hdr_tag(color_space) or color_space
    if isinstance(color_space, ColorSpace):
        return convert_color_space(convert_to_srgb(samples, None), color_space)
    mode = "L" if samples.ndim == 2 else "RGB" if samples.shape[2] == 3 else "CMYK"
    transform = _build_transform(color_space, mode) if isinstance(color_space, bytes) else None
    if transform is not None:
        return np.array(transform.apply(_convert_to_image(samples, mode)))
    if mode == "CMYK":
        return np.array(_convert_to_image(samples, mode).convert("RGB"))
    return np.ascontiguousarray(samples if mode == "RGB" else cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB))


def _convert_to_image(samples: Array, mode: str) -> Image.Image:
    return Image.frombytes(mode, (samples.shape[1], samples.shape[0]), samples.tobytes())


def _read_hdr_tag(profile: bytes) -> ColorSpace | None:
    """Return PQ or HLG if the profile's `cicp` tag (ICC 4.4) names one. Little CMS ignores that tag."""
    tag_count = int.from_bytes(profile[_TAG_TABLE_OFFSET - 4 : _TAG_TABLE_OFFSET])
    table = profile[_TAG_TABLE_OFFSET : _TAG_TABLE_OFFSET + tag_count * _TAG_ENTRY.size]
    with suppress(struct.error):
        for signature, offset, _ in _TAG_ENTRY.iter_unpack(table):
            if signature == b"cicp":
                color_space = parse_code_points(*struct.unpack_from("8xBB", profile, offset))
                return color_space if color_space and color_space.is_hdr else None
    return None


@functools.lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `profile` is invalid, is not for `mode`, or equals sRGB."""
    try:
        # Without its one-pixel cache a transform can serve several threads.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
    return None if mode == "RGB" and _is_identity(transform) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    """Detect sRGB by its effect on a lattice of colors, since sRGB profiles vary in name and content."""
    colors = np.array([list(itertools.product(range(0, 256, 51), repeat=3))], np.uint8)
    transformed = np.asarray(transform.apply(_convert_to_image(colors, "RGB")), np.int16)
    return bool(np.abs(transformed - colors).max() <= _SRGB_TOLERANCE)
