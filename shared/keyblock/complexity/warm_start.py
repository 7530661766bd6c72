"""Retraining that starts from the codebook in use, so that complexity stays comparable between models.

k-means has many local optima of nearly equal error. Complexities under two of them have a rank correlation
of only about 0.86, so retraining moves to another optimum only for a clear gain.
"""

import numpy as np

from keyblock.arrays import Array
from keyblock.complexity import codebook

MIN_ITERATION_GAIN = 0.02
"""The fraction of the quantization error that an iteration of Lloyd's algorithm must remove to be applied."""
MAX_ERROR_RATIO = 1.1
"""The highest ratio of a warm-started codebook's quantization error to a cold-started one's."""


def retrain_codebook(blocks: Array, previous: Array, size: int, seed: int = 0) -> Array:
    """Return `previous`, resized and fitted to (N, 64) blocks, unless a cold start fits them far better."""
    cold = codebook.train_codebook(blocks, size, seed)
    blocks = np.asarray(blocks, np.float32)
    cold_error = compute_errors(blocks, cold).sum()
    if not cold_error:
        return cold
    warm, warm_error = _refine_codebook(blocks, _resize_codebook(blocks, previous, len(cold), seed))
    return warm if len(warm) == len(cold) and warm_error <= MAX_ERROR_RATIO * cold_error else cold


def compute_errors(blocks: Array, keyblocks: Array) -> Array:
    """Return the float64 squared distance from each of (N, 64) blocks to its nearest keyblock."""
    differences = keyblocks[codebook.encode_blocks(blocks, keyblocks)]
    differences -= blocks
    return np.asarray(np.square(differences, out=differences).sum(axis=1), np.float64)


def _resize_codebook(blocks: Array, keyblocks: Array, size: int, seed: int) -> Array:
    """Drop the least used keyblocks, or add distinct blocks that are drawn in proportion to their error."""
    if size == len(keyblocks):
        return keyblocks
    if size < len(keyblocks):
        usage_counts = np.bincount(codebook.encode_blocks(blocks, keyblocks), minlength=len(keyblocks))
        return keyblocks[np.sort(np.argsort(-usage_counts, kind="stable")[:size])]
    # Equal blocks have equal errors, so `np.unique` keeps one row of each.
    errors, rows, counts = np.unique(compute_errors(blocks, keyblocks), return_index=True, return_counts=True)
    weights = errors * counts
    added_count = min(size - len(keyblocks), int(np.count_nonzero(weights)))
    added = np.random.default_rng(seed).choice(rows, added_count, replace=False, p=weights / weights.sum())
    return np.concatenate([keyblocks, blocks[added]])


def _refine_codebook(blocks: Array, keyblocks: Array) -> tuple[Array, float]:
    """Iterate Lloyd's algorithm while it gains `MIN_ITERATION_GAIN`. Return the codebook and its total error."""
    error = float(compute_errors(blocks, keyblocks).sum())
    while True:
        refined, refined_error = codebook.run_kmeans(blocks, keyblocks, max_iterations=1)
        if refined_error >= (1 - MIN_ITERATION_GAIN) * error:
            return keyblocks, error
        keyblocks, error = refined, refined_error
