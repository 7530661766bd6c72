"""The stored form of vectors: exact rows, and 8-bit codes in the layout of Faiss's `QT_8bit_direct_signed`.

Each row has its own scale. The codes therefore need no training, and compaction can copy them row by row.
"""

import numpy as np

from keyblock.arrays import Array

ZERO_CODE = 128
"""Faiss stores the integer i as the byte i + 128."""
_CODE_ALIGNMENT = 64


def build_vector_columns(name: str, vectors: Array) -> dict[str, Array]:
    """Return the columns to store for (n, D) unit vectors: `name` in float16, and the results of `quantize_vectors`."""
    exact = np.ascontiguousarray(vectors, np.float16)
    codes, stats = quantize_vectors(exact)
    return {name: exact, f"{name}_bytes": codes, f"{name}_stats": stats}


def quantize_vectors(vectors: Array) -> tuple[Array, Array]:
    """Return uint8 codes, padded for SIMD, and (n, 3) float32 statistics of (n, D) vectors.

    A code stands for the vector scale × (code − `ZERO_CODE`). The statistics are that scale, that vector's
    squared norm, and its distance from the exact vector.
    """
    vectors = np.asarray(vectors, np.float32)
    count, dimension = vectors.shape
    scales = np.abs(vectors).max(axis=1, keepdims=True, initial=1e-12) / 127
    levels = np.rint(vectors / scales)
    codes = np.full((count, dimension + -dimension % _CODE_ALIGNMENT), ZERO_CODE, np.uint8)
    codes[:, :dimension] = levels + ZERO_CODE
    decoded = levels * scales.astype(np.float64)
    errors = decoded - vectors
    stats = scales[:, 0], np.vecdot(decoded, decoded), np.sqrt(np.vecdot(errors, errors))
    return codes, np.array(stats, np.float32).T.copy()


def compute_dot_products(left: Array, right: Array) -> Array:
    """Return `left @ right.T` for two matrices. Unlike GEMM, it rounds the same way at any thread count."""
    products: Array = np.vecdot(left[:, None], right)
    return products
