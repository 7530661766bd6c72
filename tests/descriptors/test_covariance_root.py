import numpy as np
import pytest
from scipy.linalg import svd

from keyblock.descriptors.fused import compute_covariance_root


def compute_reference_root(samples, weights):
    covariance = np.atleast_2d(np.cov(samples.T, aweights=weights, bias=True))
    left, singular_values, right = svd(covariance)
    return (left * np.sqrt(singular_values) @ right)[np.triu_indices(len(left))]


TRANSFORMS = {
    "noise": lambda noise: noise,
    "graded": lambda noise: noise * np.geomspace(1, 1e-6, noise.shape[1]),
    "tiny": lambda noise: noise * 1e-6,
    "zeros": lambda noise: noise * 0,
    "constant columns": lambda noise: np.where(np.arange(noise.shape[1]) % 3, noise, 2),
    "repeated columns": lambda noise: noise[:, np.arange(noise.shape[1]) // 4],
    "equal variances": lambda noise: np.eye(*noise.shape),
}


@pytest.mark.parametrize("size", [1, 22, 24])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_covariance_root_matches_the_singular_value_decomposition(transform, size):
    for seed in range(10):
        random = np.random.default_rng(seed)
        samples = np.ascontiguousarray(transform(random.normal(size=(225, size))), np.float32)
        weights = random.dirichlet(np.ones(225)).astype(np.float32) if seed else np.full(225, 1 / 225, "f4")
        tolerance = 2e-4 * float(np.abs(samples).max())
        expected = compute_reference_root(samples, weights)
        assert compute_covariance_root(samples, weights) == pytest.approx(expected, abs=tolerance)
