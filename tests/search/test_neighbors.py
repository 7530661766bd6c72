import numpy as np
import pytest

from keyblock.search.rerank.neighbors import FIXED_POINT_UNIT, find_nearest_neighbors


@pytest.mark.parametrize("size", [0, 1, 2, 17, 63, 64, 65, 200])
@pytest.mark.parametrize("count", [1, 16, 100])
@pytest.mark.parametrize("width", [1, 768], ids=["many ties", "few ties"])
def test_neighbors_equal_those_of_a_full_integer_sort(size, count, width):
    vectors = np.random.default_rng(size).standard_normal((size, width), np.float32) + 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    integers = np.rint(vectors * FIXED_POINT_UNIT).astype(np.int64)
    products = integers @ integers.T - np.diag(np.full(size, np.inf))
    expected = np.argsort(-products, axis=1, kind="stable")[:, : max(min(count, size - 1), 0)]
    rows, cosines = find_nearest_neighbors(vectors, count)
    assert np.array_equal(rows, expected)
    assert np.array_equal(
        cosines, np.take_along_axis(products, expected, axis=1).astype(np.float32) / FIXED_POINT_UNIT**2
    )
