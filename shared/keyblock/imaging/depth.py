"""Scaling integer and floating-point samples of any depth to 8 bits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from keyblock.arrays import Array
from keyblock.imaging.channels import split_into_bands
from keyblock.imaging.geometry import Box

# Scanners and microscopes store 8, 10, 12 or 14 bits in 16 without declaring it.
_WHITE_14_BIT = 16_383
_INTEGER_WHITES = (255, 1023, 4095, _WHITE_14_BIT, 65_535)
# A dark 16-bit photo fits in 14 bits too, so samples are read as 14-bit only if they use this much of that
# range. Deep gray mostly comes from instruments, and deep color from photo editors.
_MIN_14_BIT_USAGE_GRAY, _MIN_14_BIT_USAGE_COLOR = 2 / 3, 3 / 4
_UNDECLARED_NO_DATA_VALUES = (-999, -9999, -32_767, -32_768, -99_999, -(2**31))
# GIS programs also mark missing data with the extremes of float32.
_MAX_VALID_MAGNITUDE = np.float32(1e30)
_PERCENTILE_SAMPLE_COUNT = 200_000
# A thermal camera's counts occupy less than this fraction of their range: about 10 levels of 255.
_MAX_NARROW_SPAN_FRACTION = 1 / 24
_MODES_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Raster:
    """Samples that Pillow cannot hold, or cannot scale.

    `read_band` returns a (height, width, channel) array with the channels of the Pillow `mode`.
    `declared_white` is the largest value that the file allows, if it states one.
    `is_measurement` is True for a file from a GIS or microscopy program.
    """

    read_band: Callable[[Box], Array]
    size: tuple[int, int]
    mode: str
    declared_white: int | None = None
    is_color_managed: bool = False
    is_measurement: bool = False
    is_inverted: bool = False
    no_data_value: float | None = None
    transparent_value: int | None = None

    @property
    def has_alpha(self) -> bool:
        return self.mode in ("LA", "La", "RGBA", "RGBa")

    def get_color(self, band: Array) -> Array:
        return band[:, :, :-1] if self.has_alpha else band


@dataclass(frozen=True)
class _SampleStatistics:
    """Statistics of the valid color samples and of the alpha channel. Percentiles use `subsample`."""

    minimum: float
    maximum: float
    subsample: Array
    alpha_maximum: float


def wrap_samples(samples: Array, declared_white: int | None) -> Raster:
    samples = np.atleast_3d(samples)
    height, width, channel_count = samples.shape
    mode = _MODES_BY_CHANNEL_COUNT[channel_count]
    return Raster(
        lambda box: samples[box[1] : box[3], box[0] : box[2]], (width, height), mode, declared_white
    )


def build_band_reader(raster: Raster) -> Callable[[Box], Image.Image]:
    """Return a reader of 8-bit bands. The range is the whole image's, so that a crop keeps its tones."""
    statistics = _compute_statistics(raster)
    if raster.no_data_value is None and statistics.minimum in _UNDECLARED_NO_DATA_VALUES:
        raster = replace(raster, no_data_value=statistics.minimum)
        statistics = _compute_statistics(raster)
    elif statistics.maximum == 65_535 and not (raster.declared_white or raster.is_color_managed):
        statistics = _exclude_saturated_samples(raster, statistics)
    dtype = statistics.subsample.dtype
    is_float = dtype.kind == "f"
    black, white = _choose_float_range(statistics) if is_float else _choose_integer_range(raster, statistics)
    if raster.is_inverted:
        black, white = white, black
    opaque = statistics.alpha_maximum
    if opaque not in _INTEGER_WHITES:
        opaque = max(1, opaque) if is_float else raster.declared_white or np.iinfo(dtype).max
    return partial(_convert_band, raster, black, white, opaque)


def _convert_band(raster: Raster, black: float, white: float, opaque: float, box: Box) -> Image.Image:
    band = raster.read_band(box)
    color = raster.get_color(band)
    scale = _scale_to_uint8 if raster.mode == "L" else _scale_like_pillow
    scaled = scale(color, black, white)
    if (is_valid := _find_valid_samples(color, raster.no_data_value)) is not None:
        scaled[~is_valid] = 0
    mode = raster.mode
    if raster.has_alpha:
        scaled = np.dstack([scaled, scale(band[:, :, -1], 0, opaque)])
    elif raster.transparent_value is not None:
        mode, scaled = "LA", np.dstack([scaled, np.uint8(255) * (color != raster.transparent_value)])
    image = Image.frombytes(mode, (scaled.shape[1], scaled.shape[0]), scaled.tobytes())
    return image.convert(mode.upper()) if mode in ("La", "RGBa") else image


def _scale_like_pillow(values: Array, black: float, white: float) -> Array:
    """Keep the high byte of full-range 16-bit samples, so that a TIFF and a PNG of them give equal pixels."""
    if (black, white) == (0, 65_535) and values.dtype.kind == "u":
        return (values >> 8).astype(np.uint8)
    return _scale_to_uint8(values, black, white)


def _scale_to_uint8(values: Array, black: float, white: float) -> Array:
    gain = 255 / (white - black)
    with np.errstate(all="ignore"):  # No-data values may overflow, and NaN has no integer value.
        scaled: Array = values * np.float32(gain) + np.float32(0.5 - black * gain)
        return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def _find_valid_samples(values: Array, no_data_value: float | None) -> Array | None:
    """Return a mask, or None if every sample is valid."""
    is_valid: Array | None = np.abs(values) < _MAX_VALID_MAGNITUDE if values.dtype.kind == "f" else None
    if no_data_value is None:
        return is_valid
    with np.errstate(over="ignore"):
        has_data: Array = values != no_data_value
    return has_data if is_valid is None else is_valid & has_data


def _compute_statistics(raster: Raster) -> _SampleStatistics:
    width, height = raster.size
    # An odd stride that 3 does not divide visits every channel.
    stride = width * height // _PERCENTILE_SAMPLE_COUNT // 6 * 6 + 1
    extremes, subsamples, alpha_maximum = [], [], 0.0
    for band in map(raster.read_band, split_into_bands((0, 0, width, height))):
        color = raster.get_color(band)
        is_valid = _find_valid_samples(color, raster.no_data_value)
        values = color.ravel() if is_valid is None else color[is_valid]
        subsamples.append(values[::stride].copy())
        if values.size:
            extremes += [float(values.min()), float(values.max())]
        if raster.has_alpha:
            alpha_maximum = max(alpha_maximum, float(band[:, :, -1].max()))
    return _SampleStatistics(
        min(extremes, default=0), max(extremes, default=0), np.concatenate(subsamples), alpha_maximum
    )


def _exclude_saturated_samples(raster: Raster, statistics: _SampleStatistics) -> _SampleStatistics:
    """In 12-bit data, 65,535 marks a defective pixel or an annotation, and must not set the range."""
    subsample = statistics.subsample
    if raster.no_data_value is not None or ((subsample > 4095) & (subsample < 65_535)).any():
        return statistics
    unsaturated = _compute_statistics(replace(raster, no_data_value=65_535))
    return unsaturated if unsaturated.minimum < unsaturated.maximum <= 4095 else statistics


def _choose_integer_range(raster: Raster, statistics: _SampleStatistics) -> tuple[float, float]:
    minimum, maximum, subsample = statistics.minimum, statistics.maximum, statistics.subsample
    type_range = np.iinfo(subsample.dtype)
    if minimum < 0:
        if maximum - minimum > type_range.max:
            return type_range.min, type_range.max
        return minimum, max(maximum, minimum + 1)
    if raster.declared_white:
        return 0, raster.declared_white
    # Editors convert 8 bits to 16 by multiplying by 257 or 256.
    if type_range.max == 65_535 and subsample.any() and any(not (subsample % n).any() for n in (257, 256)):
        return 0, 65_535
    is_gray = raster.mode.upper() in ("L", "LA")
    min_usage = _MIN_14_BIT_USAGE_GRAY if is_gray else _MIN_14_BIT_USAGE_COLOR
    # A profile describes the full range. Converters also attach one to an instrument's 12-bit gray.
    if raster.is_color_managed and type_range.bits == 16 and (maximum > 4095 or not is_gray):
        return 0, type_range.max
    white: float = next((white for white in _INTEGER_WHITES if maximum <= white), 0)
    if white == _WHITE_14_BIT and maximum < min_usage * white:
        white = maximum if raster.is_measurement else 65_535
    if maximum > type_range.max / 2:
        return 0, type_range.max
    white = min(white or maximum, type_range.max)
    # Radiometric counts lie in a narrow interval far from 0, and would give one flat gray.
    is_narrow = 0 < maximum - minimum < _MAX_NARROW_SPAN_FRACTION * white
    return (minimum, maximum) if is_gray and is_narrow and minimum > 4095 else (0, white)


def _choose_float_range(statistics: _SampleStatistics) -> tuple[float, float]:
    """Photos are stored from 0 to 1, or in an integer format's range. Measurements have any range."""
    minimum, maximum = statistics.minimum, statistics.maximum
    if minimum == maximum:
        return 0, max(1, maximum)
    low, high, peak = map(float, np.percentile(statistics.subsample.astype(float), (1, 99, 99.9)))
    # Resampling overshoots the range slightly, and highlights exceed it by any amount.
    if low >= -0.05 and maximum >= 1 / 64 and high <= 1.5:
        return 0, 1
    if peak > minimum and maximum - minimum > 4 * (peak - minimum):  # The maximum is a hot pixel.
        maximum = peak
    # Elevations and temperatures lie far from 0.
    if minimum < 0 or minimum > maximum / 3:
        return minimum, maximum
    return 0, next((white for white in _INTEGER_WHITES if white / 2 < maximum <= white), maximum)
