import numpy as np
import pytest

from keyblock.complexity import near_copies
from keyblock.complexity.nblocks import ComplexityVariant, NBlockCounts, count_nblocks, index_near_copies
from keyblock.complexity.near_copies import NearCopyIndex


def find_rows_by_scan(query, strings):
    """Return the vote count of each near-copy of `query`, by row."""
    equal = strings == query
    equal_in_short_postings = equal[:, equal.sum(axis=0) <= near_copies.MAX_POSTING_LENGTH]
    votes, position_count = equal_in_short_postings.sum(axis=1), equal_in_short_postings.shape[1]
    threshold = votes.mean() + near_copies.MIN_AGREEMENT * (position_count - votes.mean())
    is_near = (votes >= max(threshold, near_copies.MIN_EQUAL_POSITIONS)) & ~equal.all(axis=1)
    return {row: votes[row] for row in np.flatnonzero(is_near)}


@pytest.mark.parametrize(("string_count", "codebook_size"), [(60, 4), (200, 100), (3000, 30)])
def test_the_index_finds_the_closest_strings_that_a_scan_finds(string_count, codebook_size):
    rng = np.random.default_rng(0)
    strings = rng.integers(0, codebook_size, (string_count // 10, 36))[
        rng.integers(0, string_count // 10, string_count)
    ]
    strings = np.where(rng.random(strings.shape) < 0.3, rng.permuted(strings, axis=0), strings)
    strings[::2, :6] = 0
    strings = strings.astype(np.uint16)

    actual = NearCopyIndex.from_strings(strings, codebook_size).find_rows(strings[:50])

    assert (actual >= 0).any()
    for query, rows in zip(strings, actual, strict=False):
        votes = find_rows_by_scan(query, strings)
        expected = sorted(votes.values(), reverse=True)[: near_copies.MAX_NEAR_COPIES]
        assert [votes[row] for row in rows[rows >= 0]] == expected


def test_the_stored_index_does_not_depend_on_the_batches_and_holds_only_counted_strings():
    codes = np.random.default_rng(0).integers(0, 9, (40, 9)).astype(np.uint16)
    counts = count_nblocks([codes[:30]], 9, 3, ComplexityVariant())

    first = index_near_copies(counts, [codes[:30]]).to_arrays()
    second = NBlockCounts.from_arrays(
        index_near_copies(counts, [codes[::-1], codes[:5]]).to_arrays(), 3, ComplexityVariant()
    )

    np.testing.assert_equal(second.to_arrays(), first)
    assert len(second.near_copy_index.strings) == 30
