import numpy as np
import pytest

from keyblock.search.rerank.diffusion import ALPHA, DEGREE_OFFSET, build_graph, diffuse_seeds
from keyblock.search.rerank.neighbors import find_nearest_neighbors


@pytest.mark.parametrize("size", [1, 2, 10, 150])
def test_scores_solve_the_dense_system(size):
    random = np.random.default_rng(size)
    neighbors = find_nearest_neighbors(random.standard_normal((size, 16), np.float32), 8)[0]
    weights, seeds = random.random(neighbors.shape, np.float32), random.random(size, np.float32) ** 8
    dense = np.zeros((size, size))
    np.put_along_axis(dense, neighbors, weights, axis=1)
    dense += dense.T
    scale = np.diag((dense.sum(axis=1) + DEGREE_OFFSET) ** -0.5)
    expected = scale @ np.linalg.solve(np.eye(size) - ALPHA * scale @ dense @ scale, seeds)
    assert diffuse_seeds(build_graph(neighbors, weights), seeds) == pytest.approx(expected, rel=2e-3)


def test_zero_seeds_give_zero_scores():
    graph = build_graph(np.array([[1], [0]], np.int32), np.ones((2, 1), np.float32))
    assert not diffuse_seeds(graph, np.zeros(2, np.float32)).any()
