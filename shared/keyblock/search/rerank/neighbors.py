"""Exact nearest neighbors within a small set of vectors."""

import numpy as np

from keyblock.arrays import Array
from keyblock.search.index.selection import bound_kth_smallest

FIXED_POINT_UNIT = 4000
"""Coordinates are rounded to multiples of 1 / this. Every partial sum in the product of two unit vectors is
then an integer under 2²⁴, which float32 holds exactly, in whatever order BLAS adds the terms."""


def find_nearest_neighbors(vectors: Array, count: int) -> tuple[Array, Array]:
    """Find the min(`count`, n − 1) nearest other vectors of each of (n, D) float32 unit vectors.

    Return their int32 row indices and their cosines, nearest first. Ties are in order of row index.
    """
    size, count = len(vectors), min(count, len(vectors) - 1)
    if count < 1:
        return np.zeros((size, 0), np.int32), np.zeros((size, 0), np.float32)
    integers = np.rint(vectors * np.float32(FIXED_POINT_UNIT))
    costs = integers @ integers.T
    costs *= -1
    np.fill_diagonal(costs, np.inf)
    # The matrix is symmetric, and its transpose is faster to reduce.
    candidates = np.flatnonzero(costs <= bound_kth_smallest(costs.T, count))
    # One integer key per candidate sorts by row, then by cost, then by column.
    rows, columns = np.divmod(candidates, size)
    keys = np.sort(((rows << 32) + costs.take(candidates).astype(np.int64)) * size + columns)
    neighbors = keys[rows.searchsorted(np.arange(size))[:, None] + np.arange(count)] % size
    cosines = np.take_along_axis(costs, neighbors, axis=1) / np.float32(-(FIXED_POINT_UNIT**2))
    return neighbors.astype(np.int32), cosines
