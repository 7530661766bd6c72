"""Relevance feedback: one query direction from several positive and negative examples."""

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel
from keyblock.search.index.vectors import compute_dot_products

SLACK = 0.1
"""The softness of the margins. It limits the effect of a negative example that is near a positive one."""
_PSEUDO_RELEVANT_COUNT = 10
# The mean of the pseudo-relevant candidates is less noisy than one example, so its margin is larger.
_PSEUDO_RELEVANT_MARGIN = 1.4
_SOLVER_PASS_COUNT = 50


def fit_direction(candidates: Array, examples: Array, weights: Array, negative: Array) -> Array:
    """Return the (D,) unit vector that is near all positive examples, and unrelated to the negative ones."""
    mean_cosine = np.square(candidates.mean(axis=0)).sum()
    signed = np.where(negative[:, None], -examples, examples).astype(np.float32)
    roots = np.sqrt(weights)
    margins = np.where(negative, roots * (1 - mean_cosine) - 1, roots)
    [products] = compute_dot_products(fit_svm(signed, margins)[None], candidates)
    best = np.argsort(-products, kind="stable")[:_PSEUDO_RELEVANT_COUNT]
    rows = np.vstack([signed, normalize_vectors(candidates[best].mean(axis=0))])
    return normalize_vectors(fit_svm(rows, np.append(margins, _PSEUDO_RELEVANT_MARGIN)))


def stretch_vectors(vectors: Array, direction: Array) -> Array:
    """Double the component of (m, D) `vectors` along `direction`, and normalize them."""
    return normalize_vectors(vectors + compute_dot_products(vectors, direction[None]) * direction)


def normalize_vectors(vectors: Array) -> Array:
    """Scale the last axis to unit length. A zero vector stays zero."""
    units: Array = vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + np.float32(1e-6))
    return units


def fit_svm(rows: Array, margins: Array) -> Array:
    """Return the shortest v with `rows[i]` · v ≥ `margins[i]`, where violations cost their square / `SLACK`."""
    dual = _solve_dual(compute_dot_products(rows, rows).astype(np.float64), margins.astype(np.float64))
    return np.asarray((dual[:, None] * rows).sum(axis=0), np.float32)


@kernel("f8[:,:], f8[:]")
def _solve_dual(gram: Array, margins: Array) -> Array:
    """Run dual coordinate descent on the Gram matrix of unit vectors."""
    dual = np.zeros(len(margins))
    for _ in range(_SOLVER_PASS_COUNT):
        for row in range(len(dual)):
            gradient = (gram[row] * dual).sum() + SLACK * dual[row] - margins[row]
            dual[row] = max(dual[row] - gradient / (1 + SLACK), 0)
    return dual
