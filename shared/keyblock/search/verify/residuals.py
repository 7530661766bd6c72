"""A test of whether two registered frames differ by more than the noise of compression and resampling.

Such noise is spread over the whole frame and grows with local contrast. A changed digit, star or pose is
local. The tolerance of each 8×8 cell is therefore derived from the residual of the cells of similar contrast,
so a clean pair is held to a few grey levels while a heavily compressed copy still matches.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import cv2
import numpy as np
from PIL import Image

from keyblock.arrays import Array
from keyblock.search.verify.registration import (
    compute_scales,
    get_size,
    has_lower_resolution,
    shrink_frame,
    to_pixel_warp,
)

_CELL_SIDE = 8
_BAND_PIXELS = 1 << 20
_BAND_OVERLAP = 2 * _CELL_SIDE


@dataclass(frozen=True)
class _ResidualFilter:
    """A Gaussian filter on Y, Cr, Cb or alpha, with the residual tolerated without noise and the noise limit."""

    channel: int
    sigma: float
    base_tolerance: float
    max_noise: float


_FILTERS = (
    _ResidualFilter(0, 1.0, 3.0, 10.0),  # Small print.
    _ResidualFilter(0, 3.0, 2.0, 3.0),  # Faint shading.
    _ResidualFilter(1, 2.5, 4.5, 8.0),  # Chroma, which JPEG subsamples and quantises coarsely.
    _ResidualFilter(2, 2.5, 4.5, 8.0),
    _ResidualFilter(3, 1.0, 3.0, 10.0),
)

# These limits are in grey levels. JPEG quality 15 stays within them; one changed 11 px digit gives 39 to 82.
_MAX_RESIDUAL = 30.0
_MAX_BIAS = 3.5  # Compression is unbiased; another exposure or white balance is not.

_NOISE_MULTIPLE = 3.5
_NOISE_QUANTILE = 0.85
_MAX_NOISE_PER_CONTRAST = 0.05
_CONTRAST_BIN_EDGES = (8, 16, 32, 64, 128)
_MIN_BIN_CELL_COUNT = 16
_MAX_SHARPNESS_CORRECTION = 0.25
_MIN_GRAIN_ENERGY = 1.6
_MAX_GRAIN_RATIO = 1.1
_MAX_GRAIN_CORRELATION = 0.55


@dataclass(frozen=True)
class _Band:
    """Corresponding rows of both frames, as float32 channels. `mask` is 1 where both have valid pixels.

    Bands overlap, so that filters have context. `cell_rows` are the rows of cells that belong to this band.
    """

    first: list[Array]
    second: list[Array]
    mask: Array
    cell_rows: slice


@dataclass(frozen=True)
class _CellStatistics:
    """Statistics of the valid cells, which run along the last axis.

    `residuals` and `contrasts` have a row per filter, `biases` a row per channel. The rows of `grain` are the
    high-pass energies of both frames and their product.
    """

    residuals: Array
    contrasts: Array
    biases: Array
    grain: Array


def are_frames_equivalent(first: Array, second: Array, warp: Array) -> bool:
    """Compare the overlap of two uint8 frames with equal channel counts, at the lower of their resolutions."""
    if has_lower_resolution(first, second, warp):
        first, second, warp = second, first, np.linalg.inv(warp)
    scales = compute_scales(warp, get_size(first), get_size(second))
    is_resampled = first.size != second.size or not np.array_equal(warp, np.rint(warp))
    measurements = [
        measurement
        for reduced in _iterate_reductions(first, scales)
        if (measurement := _measure_frames(reduced, second, warp, is_resampled))
    ]
    if not measurements:
        return False
    best = min(measurements, key=lambda measurement: float(measurement.residuals[0].mean()))
    if np.abs(best.biases.mean(axis=1)).max() > _MAX_BIAS:
        return False
    if np.allclose(scales, 1, atol=0.02) and _has_independent_grain(best.grain):
        return False
    max_contrast = float(best.contrasts.max())
    return all(
        (residuals <= _compute_tolerances(residuals, contrasts, max_contrast, residual_filter)).all()
        for residuals, contrasts, residual_filter in zip(
            best.residuals, best.contrasts, _FILTERS, strict=False
        )
    )


def _iterate_reductions(frame: Array, scales: Array) -> Iterator[Array]:
    """Yield `frame` shrunk by area averaging and by Lanczos, one of which resembles the copy's resampling."""
    reduced = shrink_frame(frame, scales)
    yield reduced
    if reduced.shape != frame.shape:
        image = Image.frombytes("RGB" if frame.shape[2] == 3 else "RGBa", get_size(frame), frame.tobytes())
        yield np.asarray(image.resize(get_size(reduced), Image.Resampling.LANCZOS, reducing_gap=3))


def _measure_frames(first: Array, second: Array, warp: Array, is_resampled: bool) -> _CellStatistics | None:
    """Return None if the frames do not overlap, or as soon as a residual exceeds `_MAX_RESIDUAL`."""
    bands = []
    for band in _iterate_bands(first, second, warp):
        bands.append(_measure_band(band, is_resampled))
        if bands[-1].residuals.max(initial=0) > _MAX_RESIDUAL:
            return None
    measurement = _CellStatistics(*(np.hstack(arrays) for arrays in zip(*map(astuple, bands), strict=True)))
    return measurement if measurement.residuals.size else None


def _iterate_bands(first: Array, second: Array, warp: Array) -> Iterator[_Band]:
    """Resample `first` onto `second` in horizontal bands, which bounds the memory of the float copies."""
    width, height = get_size(second)
    matrix = to_pixel_warp(warp, get_size(first), (width, height))
    footprint = np.ones(first.shape[:2], np.uint8)
    # The outermost pixels of a tilted or cropped copy blend with whatever was beyond them.
    margin = 0 if np.array_equal(warp, np.rint(warp)) else 3
    band_height = max(1, _BAND_PIXELS // (width * _CELL_SIDE)) * _CELL_SIDE
    for start in range(0, height, band_height):
        top = max(0, start - _BAND_OVERLAP)
        rows = second[top : start + band_height + _BAND_OVERLAP]
        shifted = (matrix @ [[1, 0, 0], [0, 1, top], [0, 0, 1]])[:2]
        warped = cv2.warpAffine(
            first,
            shifted,
            get_size(rows),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        mask = cv2.warpAffine(
            footprint, shifted, get_size(rows), flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        )
        mask = cv2.erode(mask, np.ones((2 * margin + 1,) * 2, np.uint8))
        mask[: max(0, margin - top)] = mask[max(0, height - margin - top) :] = 0
        mask[:, :margin] = mask[:, width - margin :] = 0
        cell_rows = slice((start - top) // _CELL_SIDE, (start - top + band_height) // _CELL_SIDE)
        yield _Band(_split_channels(warped), _split_channels(rows), mask, cell_rows)


def _split_channels(pixels: Array) -> list[Array]:
    samples = pixels.astype(np.float32)
    alpha = [np.ascontiguousarray(samples[..., 3])] if pixels.shape[2] == 4 else []
    return [*cv2.split(cv2.cvtColor(samples, cv2.COLOR_RGB2YCrCb)), *alpha]


def _measure_band(band: _Band, is_resampled: bool) -> _CellStatistics:
    has_pixels = _pool_maxima(band.mask) > 0
    is_valid = np.zeros_like(has_pixels)
    is_valid[band.cell_rows] = has_pixels[band.cell_rows]
    residuals, contrasts, biases = [], [], []
    for channel, (first, second) in enumerate(zip(band.first, band.second, strict=True)):
        difference = (first - second) * band.mask
        biases.append(_pool_means(difference))
        if is_resampled:
            difference -= _fit_sharpness(difference, (first + second) / 2, band.mask)
        contrast = np.maximum(_measure_contrast(first), _measure_contrast(second))
        for sigma in (
            residual_filter.sigma for residual_filter in _FILTERS if residual_filter.channel == channel
        ):
            residuals.append(_pool_maxima(np.abs(cv2.GaussianBlur(difference, (0, 0), sigma))))
            contrasts.append(contrast)
    first, second = (luma - cv2.GaussianBlur(luma, (0, 0), 1) for luma in (band.first[0], band.second[0]))
    grain = [_pool_means(values) for values in (first * first, second * second, first * second)]
    return _CellStatistics(*(np.array(rows)[:, is_valid] for rows in (residuals, contrasts, biases, grain)))


def _fit_sharpness(difference: Array, mean: Array, mask: Array) -> Array:
    """Return the multiple of the Laplacian in `difference`, which different resampling kernels explain."""
    laplacian = cv2.Laplacian(mean, -1) * mask
    smooth = cv2.GaussianBlur(laplacian, (0, 0), 1.5)
    weight = float(np.vdot(difference, smooth) / (np.vdot(laplacian, smooth) + 1))
    return np.asarray(laplacian * min(max(weight, -_MAX_SHARPNESS_CORRECTION), _MAX_SHARPNESS_CORRECTION))


def _pool_maxima(values: Array) -> Array:
    kernel = np.ones((_CELL_SIDE, _CELL_SIDE), np.uint8)
    return cv2.dilate(values, kernel, anchor=(0, 0))[::_CELL_SIDE, ::_CELL_SIDE]


def _pool_means(values: Array) -> Array:
    return cv2.blur(values, (_CELL_SIDE, _CELL_SIDE), anchor=(0, 0))[::_CELL_SIDE, ::_CELL_SIDE]


def _measure_contrast(channel: Array) -> Array:
    """Return the range of values in each cell and its eight neighbours, across which JPEG ringing spreads."""
    smooth, kernel = cv2.GaussianBlur(channel, (0, 0), 1), np.ones((3, 3), np.uint8)
    return np.asarray(cv2.dilate(_pool_maxima(smooth), kernel) + cv2.dilate(_pool_maxima(-smooth), kernel))


def _compute_tolerances(
    residuals: Array, contrasts: Array, max_contrast: float, limits: _ResidualFilter
) -> Array:
    bins = np.digitize(contrasts, _CONTRAST_BIN_EDGES)
    by_contrast = np.argsort(-contrasts)
    noise = np.full(
        len(_CONTRAST_BIN_EDGES) + 1, min(limits.max_noise, _MAX_NOISE_PER_CONTRAST * max_contrast)
    )
    for index in np.unique(bins):
        stop = max(int(np.count_nonzero(bins >= index)), _MIN_BIN_CELL_COUNT)
        start = min(int(np.count_nonzero(bins > index)), stop - _MIN_BIN_CELL_COUNT)
        estimate = np.quantile(residuals[by_contrast[start:stop]], _NOISE_QUANTILE)
        # Noise never exceeds that of a higher contrast, so faint entries on a printed form cannot pass as noise.
        noise[: index + 1] = np.minimum(noise[: index + 1], estimate)
    return np.asarray(min(limits.base_tolerance, 0.5 + max_contrast / 10) + _NOISE_MULTIPLE * noise[bins])


def _has_independent_grain(grain: Array) -> bool:
    """Return whether the smooth cells of both frames have equally strong, uncorrelated noise, as exposures do."""
    is_smooth = (total := grain[0] + grain[1]) <= np.quantile(total, 0.25)
    *energies, product = grain[:, is_smooth].mean(axis=1)
    lower, higher = sorted(energies)
    return bool(
        lower > _MIN_GRAIN_ENERGY
        and higher < _MAX_GRAIN_RATIO * lower
        and product < _MAX_GRAIN_CORRELATION * lower
    )
