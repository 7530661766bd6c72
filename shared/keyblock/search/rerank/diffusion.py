"""Diffusion on a nearest-neighbor graph: the share of the seeds' weight that a random walk carries to each node."""

from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel

ALPHA = 0.95
"""The probability that a walk takes another step."""
DEGREE_OFFSET = 0.01
"""Added to each degree, so that a node with only weak edges retains its own seed."""
_MAX_ITERATIONS = 12


@dataclass(frozen=True)
class DiffusionGraph:
    """For edge weights W with degrees D: α D^−½ W D^−½ is `transitions` plus its transpose, and D^−½ is `scale`."""

    neighbors: Array
    transitions: Array
    scale: Array


def build_graph(neighbors: Array, weights: Array) -> DiffusionGraph:
    """Connect node i to `neighbors[i]` by undirected edges of `weights[i]`; (m, k) int32 and float32."""
    degrees = (
        weights.sum(axis=1) + np.bincount(neighbors.ravel(), weights.ravel(), len(weights)) + DEGREE_OFFSET
    )
    scale = (degrees**-0.5).astype(np.float32)
    return DiffusionGraph(neighbors, ALPHA * weights * scale[:, None] * scale.take(neighbors), scale)


def diffuse_seeds(graph: DiffusionGraph, seeds: Array) -> Array:
    """Return D^−½ (I − α D^−½ W D^−½)^−1 `seeds`, by conjugate gradients. The leading D^−½ discounts hubs."""
    solution, residual, direction = np.zeros_like(seeds), seeds.copy(), seeds
    error = initial_error = residual @ residual
    for _ in range(_MAX_ITERATIONS):
        if error <= 1e-12 * initial_error:
            break
        product = _multiply_laplacian(graph.neighbors, graph.transitions, direction)
        step_size = error / (direction @ product)
        solution += step_size * direction
        residual -= step_size * product
        previous_error, error = error, residual @ residual
        direction = residual + error / previous_error * direction
    scores: Array = np.maximum(solution, 0) * graph.scale
    return scores


@kernel("i4[:,:], f4[:,:], f4[:]")
def _multiply_laplacian(neighbors: Array, transitions: Array, vector: Array) -> Array:
    """Return (I − S − Sᵀ) `vector`, where row i of the sparse matrix S has `transitions[i]` at `neighbors[i]`."""
    product = vector.copy()
    for i in range(len(neighbors)):
        value, inflow = vector[i], np.float32(0)
        for j in range(neighbors.shape[1]):
            neighbor, transition = np.uint32(neighbors[i, j]), transitions[i, j]
            inflow += transition * vector[neighbor]
            product[neighbor] -= transition * value
        product[i] -= inflow
    return product
