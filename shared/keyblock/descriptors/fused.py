"""The raw views of `fused`: color, texture and shape of a small square copy of the image.

Resizing to a square makes the views independent of the image's size and aspect ratio.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.descriptors import color64
from keyblock.descriptors.patterns import (
    COLOR_BIN_COUNT,
    DIRECTION_COUNT,
    PATTERN_COUNT,
    compute_color_histogram,
    compute_direction_histograms,
    compute_pattern_histogram,
)

_SIDE = 128
_BLOCK_GRID = 6
_CELL_GRID = 16
_ORIENTATION_COUNT = DIRECTION_COUNT // 2
_WINDOW_SIGMA = 0.35
"""The standard deviation, as a fraction of the side, of the window that emphasizes the image's center."""


@dataclass(frozen=True)
class View:
    """A range of `size` values in the `views` column, and its weight in the fused vector."""

    name: str
    size: int
    weight: float


VIEWS = (
    View("color", COLOR_BIN_COUNT, 0.9),
    View("blocks", 128, 0.9),
    View("fine texture", PATTERN_COUNT, 0.7),
    View("coarse texture", PATTERN_COUNT, 0.7),
    View("outline", 6 * 6 * _ORIENTATION_COUNT, 1.0),
    View("shading", 4 * 4 * DIRECTION_COUNT, 0.7),
    View("materials", 22 * 23 // 2, 1.0),
    View("contours", 24 * 25 // 2, 0.7),
)


def extract_views(pixels: Pixels, blocks: Array) -> dict[str, Array]:
    """Return the `views` column. `blocks` are the image's block features, on any grid."""
    if len(blocks) != _BLOCK_GRID**2:
        blocks = color64.extract_blocks(pixels, _BLOCK_GRID)["blocks"]
    # Bilinear resizing followed by halving approximates area resampling, at a fixed and lower cost.
    fine = _halve_image(cv2.resize(pixels, (2 * _SIDE, 2 * _SIDE), interpolation=cv2.INTER_LINEAR))
    coarse = _halve_image(fine)
    coarse_planes = _split_planes(coarse)
    directions = compute_direction_histograms(_split_planes(fine), _CELL_GRID)
    orientations = _fold_directions(directions)
    coarse_orientations = _fold_directions(compute_direction_histograms(coarse_planes, _CELL_GRID))
    edges = _subtract_cell_means(orientations)
    views = (
        compute_color_histogram(coarse_planes, _get_window(_SIDE // 2)) ** 0.3,
        _compute_block_moments(blocks),
        _compute_texture_view(fine, margin=4),
        _compute_texture_view(coarse, margin=12),
        _pool_cells(edges * edges, 6) ** 0.25,
        np.sqrt(_pool_cells(_subtract_cell_means(directions), 4)),
        _compute_materials_view(orientations, coarse_orientations, _halve_image(_halve_image(coarse))),
        _compute_contours_view(edges),
    )
    return {"views": np.concatenate(views).astype(np.float16)}


def compute_covariance_root(samples: Array, weights: Array) -> Array:
    """Return the upper triangle of the square root of the covariance of (n, d) samples. `weights` sum to 1."""
    centered = (samples - weights @ samples) * np.sqrt(weights)[:, None]
    variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64))
    root: Array = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    return np.extract(~np.tri(len(root), k=-1, dtype=bool), root)


def _halve_image(image: Array) -> Array:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _split_planes(image: Array) -> Array:
    return np.array(cv2.split(image))


def _fold_directions(directions: Array) -> Array:
    """Merge opposite gradient directions into orientations."""
    return directions[..., :_ORIENTATION_COUNT] + directions[..., _ORIENTATION_COUNT:]


def _subtract_cell_means(histograms: Array) -> Array:
    """Keep each cell's excess over its mean, which retains edges and removes isotropic texture."""
    bin_count = histograms.shape[2]
    excess: Array = histograms - histograms @ np.full((bin_count, 1), 1 / bin_count, np.float32)
    return excess.clip(min=0)


def _pool_cells(cells: Array, grid: int) -> Array:
    """Pool cells into grid × grid overlapping Gaussian zones, which tolerate shifts, and normalize the sum."""
    weights = _get_gaussians(_CELL_GRID, grid, 0.5 / grid)
    pooled = weights @ (weights @ cells.reshape(_CELL_GRID, -1)).reshape(grid, _CELL_GRID, -1)
    return np.ravel(pooled / (pooled.sum() + np.float32(1e-3)))


def _compute_texture_view(image: Array, margin: int) -> Array:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(np.sqrt(compute_pattern_histogram(gray, margin, _get_window(len(gray)))))


def _compute_block_moments(blocks: Array) -> Array:
    """Return the weighted mean and standard deviation of the square roots of the block features."""
    weights, roots = _get_window(_BLOCK_GRID).ravel(), np.sqrt(blocks, dtype=np.float32)
    mean = weights @ roots
    return np.concatenate([mean, np.sqrt(weights @ np.square(roots - mean))])


def _compute_materials_view(fine: Array, coarse: Array, thumbnail: Array) -> Array:
    """Return the covariance over the cells of orientations at two scales, color and position."""
    red, green, blue = _split_planes(thumbnail).astype(np.float32) / 255
    chroma = np.stack([red - green, (red + green) / 2 - blue], axis=-1)
    luma = 4 * (0.3 * red + 0.59 * green + 0.11 * blue)
    scaled_chroma = np.copysign(3 * np.sqrt(np.abs(chroma)), chroma)
    cells = np.dstack([np.sqrt(fine), np.sqrt(coarse), luma, scaled_chroma, _get_cell_positions()])
    return compute_covariance_root(cells.reshape(_CELL_GRID**2, -1), _get_window(_CELL_GRID).ravel())


def _compute_contours_view(edges: Array) -> Array:
    """Return the covariance of a cell's edges with those above and left of it, which encodes curves and corners."""
    roots = np.sqrt(edges)
    triples = np.dstack([roots[1:, 1:], roots[:-1, 1:], roots[1:, :-1]]).reshape(-1, 3 * _ORIENTATION_COUNT)
    root = compute_covariance_root(triples, _get_window(_CELL_GRID - 1).ravel())
    return root / float(np.sqrt(root @ root + 1e-3))


@functools.cache
def _get_cell_positions() -> Array:
    """Return each cell's y, |y| and |x|, which horizontal mirroring does not change."""
    y, x = np.indices((_CELL_GRID, _CELL_GRID), np.float32) * (3 / (_CELL_GRID - 1)) - 1.5
    return np.dstack([y, np.abs(y), np.abs(x)])


@functools.cache
def _get_gaussians(length: int, count: int, sigma: float) -> Array:
    """Return (count, length) evenly spaced Gaussians that each sum to 1. `sigma` is a fraction of `length`."""
    offsets = (np.arange(length) + 0.5) / length - (np.arange(count)[:, None] + 0.5) / count
    gaussians = np.exp(-0.5 * (offsets / sigma) ** 2)
    return np.asarray(gaussians / gaussians.sum(axis=1, keepdims=True), np.float32)


@functools.cache
def _get_window(side: int) -> Array:
    """Return (side, side) weights that sum to 1."""
    gaussian = _get_gaussians(side, 1, _WINDOW_SIGMA)
    return gaussian.T * gaussian
