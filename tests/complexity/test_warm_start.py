import numpy as np
import pytest

from keyblock.complexity.codebook import encode_blocks, train_codebook
from keyblock.complexity.warm_start import MAX_ERROR_RATIO, compute_errors, retrain_codebook


def make_blocks(seed, count=3000):
    """Return points with two intrinsic dimensions, on which k-means has many local optima."""
    rng = np.random.default_rng(seed)
    return (rng.random((count, 2)) @ rng.random((2, 64))).astype(np.float16)


def compute_total_error(blocks, codebook):
    return compute_errors(blocks, codebook).sum()


def test_the_error_is_the_squared_distance_to_the_nearest_keyblock():
    blocks = make_blocks(0, 5000)
    codebook = train_codebook(blocks, 7)
    squares = np.square(blocks[:, None].astype(float) - codebook).sum(axis=2)

    np.testing.assert_allclose(compute_errors(blocks, codebook), squares.min(axis=1), atol=1e-4)


@pytest.mark.parametrize("size", [38, 40, 42])
def test_a_few_more_blocks_leave_nearly_every_code_unchanged(size):
    blocks = make_blocks(0)
    previous = train_codebook(blocks[:2940], 40)

    retrained = retrain_codebook(blocks, previous, size)

    old_codes, new_codes = encode_blocks(blocks, previous), encode_blocks(blocks, retrained)
    overlap = np.zeros((40, size))
    np.add.at(overlap, (old_codes, new_codes), 1)
    assert (retrained.shape, retrained.dtype) == ((size, 64), np.float32)
    assert overlap.max(axis=1).sum() > 0.85 * len(blocks)


def test_a_codebook_of_other_content_is_not_kept_at_a_cost_in_error():
    blocks, previous = make_blocks(1), train_codebook(make_blocks(0), 40)

    retrained = retrain_codebook(blocks, previous, 40)

    assert compute_total_error(blocks, retrained) <= MAX_ERROR_RATIO * compute_total_error(
        blocks, train_codebook(blocks, 40)
    )


@pytest.mark.parametrize("distinct_count", [1, 5, 41])
def test_the_size_never_exceeds_the_distinct_blocks(distinct_count):
    blocks = make_blocks(0, distinct_count).repeat(9, axis=0)

    retrained = retrain_codebook(blocks, train_codebook(blocks[:9], 40), 40)

    assert len(np.unique(retrained, axis=0)) == len(retrained) == min(distinct_count, 40)
