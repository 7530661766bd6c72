"""The codebook of keyblocks (Shen §2.2): its size, its training by k-means and the encoding of blocks."""

import warnings

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel, load_faiss

PAPER_SIZES = {2: 100, 3: 100, 4: 175, 5: 274, 6: 395, 7: 537, 8: 702, 9: 888, 10: 1097}
"""The codebook size for each grid, from the paper's Table 1."""

_DIMENSIONS = 64
_MAX_ITERATIONS = 16
_SAMPLE_BLOCKS_PER_CODE = 512
_MIN_SAMPLE_BLOCKS = 1 << 16
_MAX_SAMPLE_BLOCKS = 1 << 18
_SEEDING_BLOCKS_PER_CODE = 16
_BATCH_SIZE = 4096
_TIE_TOLERANCE = 4e-5
"""An upper bound on the float32 rounding error of a difference of distances, relative to the squared norms."""


def compute_default_size(image_count: int, blocks_per_image: int) -> int:
    """Return one code per thousand blocks, as in Table 1, limited to the range from 100 to 4,096."""
    return min(max(100, round(image_count * blocks_per_image / 1000)), 4096)


def compute_sample_image_count(size: int, blocks_per_image: int) -> int:
    """Return the number of images whose blocks suffice to train a codebook of `size` keyblocks."""
    return -(-_compute_sample_block_count(size) // blocks_per_image)


def train_codebook(blocks: Array, size: int, seed: int = 0) -> Array:
    """Return `size` float32 k-means centroids of (N, 64) blocks, or the distinct blocks if there are no more."""
    rng = np.random.default_rng(seed)
    sample = blocks[rng.permutation(len(blocks))[: _compute_sample_block_count(size)]]
    distinct_blocks, weights = _count_distinct_blocks(sample)
    if len(distinct_blocks) <= size:
        distinct_blocks, weights = _count_distinct_blocks(blocks)
    if len(distinct_blocks) <= size:
        return distinct_blocks

    from sklearn.cluster import kmeans_plusplus  # The import takes about 2 s.
    from threadpoolctl import threadpool_limits

    # k-means++ makes one pass over its input per centroid, so it gets a smaller sample.
    rows = rng.permutation(len(distinct_blocks))[: _SEEDING_BLOCKS_PER_CODE * size]
    with threadpool_limits(1):
        initial, _ = kmeans_plusplus(
            distinct_blocks[rows].astype(np.float64), size, random_state=int(rng.integers(1 << 32))
        )
    return run_kmeans(distinct_blocks, initial, _MAX_ITERATIONS, weights)[0]


def run_kmeans(
    blocks: Array, initial: Array, max_iterations: int, weights: Array | None = None
) -> tuple[Array, float]:
    """Run Lloyd's algorithm from the `initial` centroids. Return the centroids and their total squared error."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # With several threads, the order of summation and therefore the result would vary between runs.
    # The warning reports an empty cluster, which only leaves a keyblock unused.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(len(initial), init=initial, max_iter=max_iterations)
        model.fit(np.asarray(blocks, np.float32), sample_weight=weights)
    return model.cluster_centers_, float(model.inertia_)


def encode_blocks(blocks: Array, codebook: Array) -> Array:
    """Return the uint16 index of the keyblock nearest to each of (..., 64) blocks.

    The rounding of Faiss's distances depends on the batch and the CPU. Blocks for which rounding could decide
    are therefore encoded again in a fixed order of operations, so a block's code depends only on the block.
    """
    rows = blocks.reshape(-1, _DIMENSIONS)
    codes = np.empty(len(rows), np.uint16)
    max_squared_norm = np.vecdot(codebook, codebook).max()
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = np.ascontiguousarray(rows[start : start + _BATCH_SIZE], np.float32)
        distances, nearest = load_faiss().knn(batch, codebook, 2)
        tolerances = _TIE_TOLERANCE * (np.vecdot(batch, batch) + max_squared_norm)
        if (is_tie := distances[:, 1] - distances[:, 0] <= tolerances).any():
            nearest[is_tie, 0] = _break_ties(batch[is_tie], np.ascontiguousarray(codebook.T))
        codes[start : start + _BATCH_SIZE] = nearest[:, 0]
    return codes.reshape(blocks.shape[:-1])


@kernel("f4[:,:], f4[:,:]")
def _break_ties(blocks: Array, codebook_transposed: Array) -> Array:
    """Return the lowest code that maximizes block · keyblock − |keyblock|² / 2, and so minimizes the distance.

    Stored codes depend on this arithmetic: each product is exact, and each partial sum is rounded to float32.
    """
    offsets = np.zeros(codebook_transposed.shape[1], np.float32)
    for components in codebook_transposed:
        offsets -= components * components / np.float32(2)
    codes = np.empty(len(blocks), np.int64)
    for row, block in enumerate(blocks):
        scores = offsets.copy()
        for dimension, components in enumerate(codebook_transposed):
            value = np.float64(block[dimension])
            for code in range(len(scores)):
                scores[code] += value * components[code]
        codes[row] = scores.argmax()
    return codes


def _compute_sample_block_count(size: int) -> int:
    bounded_count = min(max(_SAMPLE_BLOCKS_PER_CODE * size, _MIN_SAMPLE_BLOCKS), _MAX_SAMPLE_BLOCKS)
    return max(bounded_count, _SEEDING_BLOCKS_PER_CODE * size)


def _count_distinct_blocks(blocks: Array) -> tuple[Array, Array]:
    """Return the distinct blocks as float32, and the number of occurrences of each."""
    # Comparing whole rows as bytes is many times faster than `np.unique(axis=0)`.
    rows = np.ascontiguousarray(blocks).view(f"V{_DIMENSIONS * blocks.itemsize}")
    distinct_rows, counts = np.unique(rows, return_counts=True)
    return distinct_rows.view(blocks.dtype).reshape(-1, _DIMENSIONS).astype(np.float32), counts
