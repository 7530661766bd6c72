"""Conversion to sRGB from color spaces given by H.273 code points (cICP, nclx) or by PNG's gAMA and cHRM."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels

type Chromaticities = tuple[float, ...]
"""The x and y of white, red, green and blue, in the order of PNG's cHRM chunk."""

type Transfer = Literal["srgb", "bt709", "pq", "hlg"] | float
"""A named transfer function, or the exponent that decodes samples to linear light."""

_D65 = (0.3127, 0.3290)
_SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_P3_PRIMARIES = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# ITU-T H.273, tables 2 and 3. Other code points are unspecified or close to sRGB, and are read as sRGB.
_PRIMARIES: dict[int, Chromaticities] = {
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    8: (0.310, 0.316, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    10: (1 / 3, 1 / 3, 1, 0, 0, 1, 0, 0),
    11: (0.314, 0.351, *_P3_PRIMARIES),
    12: (*_D65, *_P3_PRIMARIES),
}
_TRANSFERS: dict[int, Transfer] = {5: 2.8, 8: 1.0, 16: "pq", 17: 2.6, 18: "hlg"}
_BT709_TRANSFER_CODES = (1, 6, 14, 15)
_BRADFORD = ((0.8951, 0.2664, -0.1614), (-0.7502, 1.7135, 0.0367), (0.0389, -0.0685, 1.0296))

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2
_HIGHLIGHT_KNEE = 0.6


@dataclass(frozen=True)
class ColorSpace:
    primaries: Chromaticities = _SRGB_PRIMARIES
    transfer: Transfer = "srgb"
    is_full_range: bool = True

    @property
    def is_hdr(self) -> bool:
        return self.transfer in ("pq", "hlg")


def parse_code_points(primaries: int, transfer: int, is_full_range: bool = True) -> ColorSpace | None:
    """Return the color space of the H.273 code points, or None for sRGB."""
    # Encoders label ordinary sRGB photos as BT.709, and viewers show them unchanged.
    is_bt709 = transfer in _BT709_TRANSFER_CODES and primaries == 9
    color_space = ColorSpace(
        _PRIMARIES.get(primaries, _SRGB_PRIMARIES),
        "bt709" if is_bt709 else _TRANSFERS.get(transfer, "srgb"),
        is_full_range,
    )
    return None if color_space == ColorSpace() else color_space


def parse_png_gamma(gamma: float | None, chromaticities: Chromaticities | None) -> ColorSpace | None:
    """Return the color space, or None for sRGB, whose gamma is written as 1/2.2. Implausible values are ignored."""
    transfer: Transfer = "srgb"
    if gamma and 0.1 <= gamma <= 5 and abs(1 / gamma - 2.2) > 0.05:
        transfer = 1 / gamma
    primaries: Chromaticities = _SRGB_PRIMARIES
    if (
        chromaticities
        and not np.allclose(chromaticities, primaries, atol=0.005)
        and _is_valid_gamut(chromaticities)
    ):
        primaries = chromaticities
    color_space = ColorSpace(primaries, transfer)
    return None if color_space == ColorSpace() else color_space


def convert_color_space(pixels: Pixels, color_space: ColorSpace) -> Pixels:
    """Convert (height, width, 3) samples in `color_space` to sRGB."""
    levels = np.arange(256)
    signal = levels / 255 if color_space.is_full_range else ((levels - 16) / 219).clip(0, 1)
    linear = cv2.LUT(pixels, linearize_signal(signal, color_space.transfer).astype(np.float32))
    if color_space.transfer == "hlg":  # The opto-optical transfer function of ITU-R BT.2100, table 5.
        luminance = cv2.transform(linear, _compute_xyz_matrix(color_space.primaries)[1:2])
        linear *= (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS * luminance ** (_HLG_SYSTEM_GAMMA - 1))[:, :, None]
    linear = cv2.transform(linear, _compute_srgb_matrix(color_space.primaries))
    if color_space.is_hdr:
        linear = _compress_highlights(linear)
    return np.asarray(255 * encode_srgb(linear.clip(0, 1)) + 0.5, np.uint8)


def encode_srgb(linear: Array) -> Array:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def linearize_signal(signal: Array, transfer: Transfer) -> Array:
    """Return linear light with reference white at 1; for HLG, scene light with its peak at 1."""
    linear: Array
    match transfer:
        case "srgb":
            linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
        case "bt709":
            linear = np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
        case "pq":  # ITU-R BT.2100, table 4.
            root = signal ** (1 / 78.84375)
            nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16_384 / 2610)
            linear = nits / _REFERENCE_WHITE_NITS
        case "hlg":  # ITU-R BT.2100, table 5.
            upper_half = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
            linear = np.where(signal <= 0.5, signal**2 / 3, upper_half)
        case _:
            linear = signal**transfer
    return linear


def _compress_highlights(linear: Array) -> Array:
    """Map the range from `_HIGHLIGHT_KNEE` to the image's peak onto that from the knee to 1, keeping hues.

    The curve is Eq. 4 of Reinhard et al. (2002). It is the identity for an image within reference white.
    """
    brightness = np.maximum.reduce(cv2.split(linear))
    headroom = 1 - _HIGHLIGHT_KNEE
    peak = (float(np.percentile(brightness, 99)) - _HIGHLIGHT_KNEE) / headroom
    if peak <= 1:
        return linear
    brightness = np.maximum(brightness, _HIGHLIGHT_KNEE)
    excess = (brightness - _HIGHLIGHT_KNEE) / headroom
    compressed = _HIGHLIGHT_KNEE + headroom * excess * (1 + excess / peak**2) / (1 + excess)
    result: Array = linear * (compressed / brightness)[:, :, None]
    return result


def _is_valid_gamut(chromaticities: Chromaticities) -> bool:
    """Return whether the primaries span a triangle that contains the white point."""
    white, *primaries = _convert_to_xyz(chromaticities).T
    matrix = np.transpose(primaries)
    return bool(
        white[1] > 0 and abs(np.linalg.det(matrix)) > 0.01 and min(np.linalg.solve(matrix, white)) > 0
    )


def _convert_to_xyz(chromaticities: Chromaticities) -> Array:
    x, y = np.reshape(chromaticities, (4, 2)).T
    return np.array([x, y, 1 - x - y])


def _compute_xyz_matrix(chromaticities: Chromaticities) -> Array:
    """Return the matrix from linear RGB to XYZ, with white at Y = 1."""
    columns = _convert_to_xyz(chromaticities)
    white, primaries = columns[:, 0] / columns[1, 0], columns[:, 1:]
    matrix: Array = primaries * np.linalg.solve(primaries, white)
    return matrix


def _compute_srgb_matrix(chromaticities: Chromaticities) -> Array:
    """Return the matrix from linear RGB to linear sRGB, with Bradford adaptation of the white point."""
    source, target = (np.dot(_BRADFORD, _compute_xyz_matrix(c)) for c in (chromaticities, _SRGB_PRIMARIES))
    return np.linalg.solve(target, (target.sum(axis=1) / source.sum(axis=1))[:, None] * source)
