import itertools
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyblock.complexity.codebook import encode_blocks, train_codebook
from keyblock.complexity.nblocks import ComplexityVariant, count_nblocks, get_scan_order, index_near_copies
from keyblock.complexity.perplexity import (
    compute_complexity,
    compute_percentiles,
    compute_quantiles,
    compute_surprise,
)
from keyblock.descriptors.color64 import extract_blocks

WORKED_EXAMPLE_CODES = np.array([[0, 0, 1, 1], [0, 0, 0, 2], [1, 2, 0, 0]], np.uint16)
VARIANTS = [
    ComplexityVariant(*choice)
    for choice in itertools.product(["uni", "bi", "tri"], ["raster", "zigzag"], ["paper", "witten-bell"])
]
STRINGS = st.lists(
    st.lists(st.integers(0, 3) | st.just(65_534), min_size=9, max_size=9), min_size=1, max_size=6
)


def compute_paper_probability(nblock, nblock_counts, size):
    total = sum(occurrences for key, occurrences in nblock_counts.items() if len(key) == 1)
    first, history = nblock_counts[nblock[:1]] or 0.5, nblock_counts[nblock[:-1]]
    if len(nblock) == 1:
        return first / total
    if len(nblock) == 2:
        prior = first / total / size
    else:
        prior = history / first / size if history else first / total / size / size
    return nblock_counts[nblock] / history * (1 - prior) if nblock_counts[nblock] else prior


def compute_witten_bell_probability(nblock, nblock_counts, size):
    if not nblock:
        return 1 / size
    shorter = compute_witten_bell_probability(nblock[1:], nblock_counts, size)
    after = [occurrences for key, occurrences in nblock_counts.items() if key[:-1] == nblock[:-1]]
    return (nblock_counts[nblock] + len(after) * shorter) / (sum(after) + len(after)) if after else shorter


def recount_surprise(query, collection, size, variant, near_copies=()):
    """Recount the collection without the query, and without the code strings in `near_copies`."""
    order, longest = get_scan_order(3, variant.order), max(variant.lengths)
    string = tuple(query[order].tolist())
    others = {tuple(codes[order].tolist()) for codes in collection} - {string, *near_copies}
    nblock_counts = Counter(
        other[index : index + n] for other in others for n in (1, 2, 3) for index in range(10 - n)
    )
    formula = compute_paper_probability if variant.smoothing == "paper" else compute_witten_bell_probability
    bits = np.full(9, np.nan)
    if others:
        bits[order] = [
            -np.log2(formula(string[: index + 1][-longest:], nblock_counts, size)) for index in range(9)
        ]
    return bits


@pytest.mark.parametrize(
    ("query", "nblock", "factors", "expected"),
    [
        ([0, 0, 1, 0], "uni", [7 / 12, 7 / 12, 1 / 4, 7 / 12], 2.1187),
        ([0, 0, 1, 0], "bi", [7 / 12, 29 / 63, 29 / 252, 1 / 12], 4.4392),
        ([0, 0, 1, 0], "tri", [7 / 12, 29 / 63, 17 / 84, 1 / 21], 4.4337),
        ([2, 1, 0, 0], "uni", [1 / 6, 1 / 4, 7 / 12, 7 / 12], 2.8980),
        ([2, 1, 0, 0], "bi", [1 / 6, 1 / 18, 1 / 12, 29 / 63], 7.2843),
        ([2, 1, 0, 0], "tri", [1 / 6, 1 / 18, 1 / 54, 1 / 36], 21.4057),
    ],
)
def test_the_worked_example(query, nblock, factors, expected):
    counts = index_near_copies(
        count_nblocks([WORKED_EXAMPLE_CODES], 3, 2, ComplexityVariant(nblock)), [WORKED_EXAMPLE_CODES]
    )
    codes = np.array([query], np.uint16)
    assert 2.0 ** -compute_surprise(codes, counts)[0] == pytest.approx(factors, rel=1e-6)
    assert compute_complexity(codes, counts)[0] == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@given(STRINGS, STRINGS)
def test_scores_equal_a_recount_without_the_image(variant, collection, outside):
    codes, queries = np.array(collection, np.uint16), np.array(collection + outside, np.uint16)
    counts = count_nblocks([codes], 65_535, 3, variant)
    expected = np.array([recount_surprise(query, codes, 65_535, variant) for query in queries])
    np.testing.assert_allclose(compute_surprise(queries, counts), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(compute_complexity(queries, counts), 2 ** expected.mean(axis=1), rtol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_scores_equal_a_recount_without_the_near_copies(variant):
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 6, (12, 9)).repeat(3, axis=0)
    queries = np.where(rng.random(originals.shape) < 0.2, 6, originals).astype(np.uint16)
    codes = queries[np.arange(len(queries)) % 3 > 0]
    counts = index_near_copies(count_nblocks([codes], 7, 3, variant), [codes])
    index, expected = counts.near_copy_index, []
    actual = index.find_rows(np.ascontiguousarray(queries[:, get_scan_order(3, variant.order)]))
    for query, rows in zip(queries, actual, strict=True):
        near_copies = map(tuple, index.strings[rows[rows >= 0]].tolist())
        expected.append(recount_surprise(query, codes, 7, variant, near_copies))

    assert len(set((actual >= 0).sum(axis=1))) > 2
    np.testing.assert_allclose(compute_surprise(queries, counts), expected, rtol=1e-6)


@pytest.mark.parametrize("nblock", ["uni", "bi", "tri"])
def test_witten_bell_sums_to_one_after_every_history(nblock):
    counts = count_nblocks([WORKED_EXAMPLE_CODES], 5, 2, ComplexityVariant(nblock, smoothing="witten-bell"))
    # No counted string ends in code 4, so all of these are scored against the same counts.
    queries = np.array([(*start, 4) for start in itertools.product(range(5), repeat=3)], np.uint16)
    probabilities = 2.0 ** -compute_surprise(queries, counts).reshape(5, 5, 5, 4)
    for position in range(3):
        np.testing.assert_allclose(probabilities[..., position].sum(axis=position), 1, rtol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_complexity_does_not_depend_on_the_batch(variant):
    codes = np.random.default_rng(0).integers(0, 9, (500, 36)).astype(np.uint16)
    codes[:50, :30] = codes[50:100, :30]
    counts = index_near_copies(count_nblocks([codes[::2]], 9, 6, variant), [codes[::2]])
    assert compute_complexity(codes, counts).tolist() == [
        compute_complexity(row[None], counts)[0] for row in codes
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize(
    ("collection", "size", "defined"),
    [
        ([], 3, [False, False]),
        ([[0, 0, 0, 0]] * 5, 3, [False, True]),
        ([[0, 0, 0, 0]] * 5, 1, [False, False]),
    ],
)
def test_complexity_is_undefined_with_one_code_or_no_other_string(collection, size, defined, variant):
    counts = count_nblocks([np.array(collection, np.uint16).reshape(-1, 4)], size, 2, variant)
    queries = np.array([[0, 0, 0, 0], [0, size - 1, 0, 0]], np.uint16)
    assert np.isfinite(compute_complexity(queries, counts)).tolist() == defined
    assert np.isfinite(compute_surprise(queries, counts)).any(axis=1).tolist() == defined


def test_percentiles_count_ties_as_half_and_keep_nan():
    quantiles = compute_quantiles(np.array([3, 2, np.nan, 2, 1], np.float32))
    actual = compute_percentiles(np.array([0, 1, 2, 2.5, 3, 9, np.nan]), quantiles)
    np.testing.assert_array_equal(actual, [0, 12.5, 50, 75, 87.5, 100, np.nan])
    assert np.isnan(compute_percentiles(np.array([2.0]), compute_quantiles(np.array([np.nan])))).all()


def test_a_small_reference_stands_for_a_large_collection():
    values = np.sort(np.random.default_rng(0).lognormal(3, 1, 100_000).astype(np.float32))
    quantiles = compute_quantiles(values)
    assert len(quantiles) == 1000
    np.testing.assert_allclose(
        compute_percentiles(values, quantiles), np.linspace(0, 100, len(values)), atol=0.06
    )


def extract_wang_blocks(directory):
    images = (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in sorted(directory.glob("*/*.jpg")))
    return np.array([extract_blocks(pixels, 6)["blocks"] for pixels in images])


def test_indexed_images_look_as_complex_as_outside_ones_even_if_duplicated(data):
    database, queries = (
        extract_wang_blocks(data / "wang/database"),
        extract_wang_blocks(data / "wang/queries"),
    )
    for indexed in (database, np.concatenate([database, database])):
        codebook = train_codebook(indexed.reshape(-1, 64), 395)
        counts = count_nblocks([encode_blocks(indexed, codebook)], 395, 6, ComplexityVariant())
        inside, outside = (
            np.median(compute_complexity(encode_blocks(b, codebook), counts)) for b in (indexed, queries)
        )
        assert inside == pytest.approx(outside, rel=0.25)
