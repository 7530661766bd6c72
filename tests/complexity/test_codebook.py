import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from keyblock.complexity.codebook import (
    PAPER_SIZES,
    compute_default_size,
    compute_sample_image_count,
    encode_blocks,
    train_codebook,
)
from keyblock.complexity.warm_start import retrain_codebook


def make_blocks(count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.2, (count, 64)).astype(np.float16)


def compute_squared_distances(rows, codebook):
    return np.array([((row.astype(float) - codebook) ** 2).sum(axis=1) for row in rows])


def test_the_size_rule_gives_table_1_for_the_papers_10971_images():
    assert {grid: compute_default_size(10_971, grid * grid) for grid in PAPER_SIZES} == pytest.approx(
        PAPER_SIZES, abs=1
    )


def test_size_and_sample_are_bounded():
    assert (compute_default_size(0, 36), compute_default_size(10**8, 36)) == (100, 4096)
    assert compute_sample_image_count(4096, 36) == compute_sample_image_count(1000, 36) < 10_000
    assert compute_sample_image_count(65_535, 4) * 4 > 65_535


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 395])
@pytest.mark.parametrize("count", [1, 47, 48, 49, 200])
def test_each_block_gets_its_nearest_keyblock(count, size):
    rows, codebook = make_blocks(count), make_blocks(size, seed=1).astype(np.float32)
    assert (
        encode_blocks(rows, codebook).tolist()
        == compute_squared_distances(rows, codebook).argmin(axis=1).tolist()
    )


def test_ties_go_to_the_lowest_code():
    codebook = np.tile(make_blocks(5), (4, 1)).astype(np.float32)
    assert encode_blocks(codebook, codebook).tolist() == [0, 1, 2, 3, 4] * 4


def test_a_code_depends_on_neither_the_batch_nor_the_float_type():
    images = make_blocks(150 * 36).reshape(150, 36, 64)
    # These keyblocks are so close together that rounding decides between them.
    codebook = (0.1 + 1e-6 * make_blocks(50, seed=1).astype(float)).astype(np.float32)
    codes = encode_blocks(images, codebook)
    assert (codes.shape, codes.dtype) == ((150, 36), np.uint16)
    assert codes.tolist() == [encode_blocks(image, codebook).tolist() for image in images]
    assert codes.tolist() == encode_blocks(images.astype(np.float32), codebook).tolist()
    assert encode_blocks(images[:0], codebook).shape == (0, 36)


def test_near_ties_are_decided_by_the_arithmetic_that_stored_codes_were_made_with():
    rows = make_blocks(200)
    codebook = (0.1 + 1e-6 * make_blocks(50, seed=1).astype(float)).astype(np.float32)
    scores = -np.cumsum(codebook * codebook, axis=1)[:, -1] / 2
    for values, components in zip(rows.T.astype(float), codebook.T, strict=True):
        scores = (scores + np.outer(values, components)).astype(np.float32)
    expected = scores.argmax(axis=1)

    assert (expected != compute_squared_distances(rows, codebook).argmin(axis=1)).any()
    assert encode_blocks(rows, codebook).tolist() == expected.tolist()


def train_on_few_distinct_blocks():
    blocks = np.eye(64, dtype=np.float16).repeat(9, axis=0)
    encode_blocks(blocks, retrain_codebook(blocks, train_codebook(blocks[:99], 64), 64))


def test_scikit_learn_is_not_imported_to_encode_or_for_few_distinct_blocks(pytestconfig):
    script = f"import sys, {__name__} as m; m.train_on_few_distinct_blocks(); print('sklearn' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath, text=True)
    assert output == "False\n"


@pytest.mark.filterwarnings("error")
def test_blocks_too_close_to_separate_give_no_warning():
    rows = np.eye(64, dtype=np.float16)[:2].repeat(50, axis=0)
    rows[:, -1] = np.arange(100) * 2.0**-24

    assert train_codebook(rows, 20).shape == (20, 64)


def test_training_finds_the_means_of_separate_clusters():
    clusters = make_blocks(12, seed=1).astype(np.float32)[:, None] + 0.01 * make_blocks(1200).reshape(
        12, 100, 64
    )
    codebook = train_codebook(clusters.reshape(-1, 64), 12)
    means = clusters.mean(axis=1)
    np.testing.assert_allclose(codebook[encode_blocks(means, codebook)], means, atol=1e-6, strict=True)


def test_the_seed_decides_the_codebook_and_threads_do_not():
    rows = make_blocks(20_000)
    first = train_codebook(rows, 30)
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            np.testing.assert_array_equal(train_codebook(rows, 30), first)
    assert not np.array_equal(train_codebook(rows, 30, seed=1), first)


@pytest.mark.parametrize("distinct_count", [0, 1, 5, 100])
def test_few_distinct_blocks_are_the_codebook(distinct_count):
    codebook = train_codebook(np.tile(make_blocks(distinct_count), (30, 1)), 100)
    assert (codebook.shape, codebook.dtype) == ((distinct_count, 64), np.float32)
    assert sorted(codebook.tolist()) == sorted(make_blocks(distinct_count).tolist())


def test_rare_blocks_among_many_copies_still_fill_the_codebook():
    rows = np.concatenate([np.zeros((20_000, 64), np.float16), make_blocks(15)])
    assert len(set(encode_blocks(rows, train_codebook(rows, 10)))) == 10
