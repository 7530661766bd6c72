"""Decoding PNG, AVIF and HEIC at their full depth, where Pillow's 8 bits would change the image."""

import importlib
import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import ExifTags

from keyblock.arrays import Array
from keyblock.imaging import png
from keyblock.imaging.color_spaces import ColorSpace, encode_srgb, linearize_signal
from keyblock.imaging.depth import Raster, wrap_samples
from keyblock.imaging.geometry import Box

_MAX_14_BIT_HIGH_BYTE = 63


def read_deep_raster(
    image: Any, data: bytes, format: str, color_space: ColorSpace | bytes | None
) -> tuple[Raster, ColorSpace | bytes | None] | None:
    """Return the samples and the color space of their 8-bit bands, or None if Pillow's pixels are correct."""
    if isinstance(color_space, ColorSpace) and color_space.transfer not in ("srgb", "bt709"):
        if decoded := _decode_samples(image, data, format):
            samples, white = decoded
            raster = wrap_samples(samples, white)
            # PQ and HLG fit in 8 bits, if they are rounded after the conversion from YCbCr and not before.
            if color_space.is_hdr or not color_space.is_full_range:
                return raster, color_space
            return _reencode_as_srgb(raster, white, color_space), replace(color_space, transfer="srgb")
    elif image.mode.startswith(("I", "F")):
        raster = Raster(
            lambda box: np.asarray(image.crop(box))[:, :, None],
            image.size,
            "L",
            declared_white=65_535 if format == "heic" else None,  # pillow-heif scales to the full range.
            is_color_managed=_is_color_managed(image, color_space),
            is_inverted=format == "tiff" and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0,
            transparent_value=image.info.get("transparency"),
        )
        return raster, color_space
    elif format == "png" and not _is_color_managed(image, color_space) and _may_have_unused_bits(image, data):
        decoded = _decode_samples(image, data, format)
        return decoded and (wrap_samples(decoded[0], declared_white=None), color_space)
    return None


def _is_color_managed(image: Any, color_space: ColorSpace | bytes | None) -> bool:
    return color_space is not None or "srgb" in image.info


def _may_have_unused_bits(image: Any, data: bytes) -> bool:
    return png.is_16_bit(data) and max(high for _, high in image.getextrema()[:3]) <= _MAX_14_BIT_HIGH_BYTE


def _decode_samples(image: Any, data: bytes, format: str) -> tuple[Array, int] | None:
    """Return the current frame's samples and their white level, or None if they have at most 8 bits."""
    if format == "heic":
        if image.info["bit_depth"] <= 8:
            return None
        file = importlib.import_module("pillow_heif").open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
        return np.asarray(file[image.tell()]), 65_535
    if image.is_animated or (format == "png" and not png.is_16_bit(data)):
        return None
    import imagecodecs

    if format == "png":
        try:
            return imagecodecs.png_decode(data), 65_535
        except imagecodecs.PngError:  # libpng is stricter than Pillow.
            return None
    bit_count = imagecodecs.avif_info(data)["bitspersample"]
    return (imagecodecs.avif_decode(data), 2**bit_count - 1) if bit_count > 8 else None


def _reencode_as_srgb(raster: Raster, white: int, color_space: ColorSpace) -> Raster:
    """Apply the sRGB transfer function first: 8 bits of linear light have no level between sRGB 0 and 13."""
    signal = np.arange(white + 1) / white
    table = (white * encode_srgb(linearize_signal(signal, color_space.transfer))).round().astype(np.uint16)

    def read_band(box: Box) -> Array:
        band = raster.read_band(box).copy()
        color = raster.get_color(band)
        color[:] = table[color]
        return band

    return replace(raster, read_band=read_band)
