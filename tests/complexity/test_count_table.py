from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keyblock.complexity.count_table import CountTable, CountTableBuilder, sum_weights_by_key

KEYS = st.lists(st.integers(0, 20) | st.integers(0, 2**48 - 1), max_size=200)


@given(st.lists(KEYS, max_size=4), KEYS)
def test_a_count_table_equals_a_counter(batches, queries):
    builder, expected = CountTableBuilder(), Counter()
    for batch in batches:
        builder.add(np.array(batch, np.uint64))
        expected.update(batch)
    every_key = np.array(list(expected.elements()), np.uint64)
    queries += expected
    for table in (builder.build_table(), CountTable.from_keys(every_key, np.ones(len(every_key)))):
        assert dict(zip(*(array.tolist() for array in table.items()), strict=True)) == expected
        assert table[np.array(queries, np.uint64)].tolist() == [expected[key] for key in queries]


def test_counts_add_up_over_many_merges():
    keys = np.random.default_rng(0).integers(0, 2_000_000, (7, 500_000))
    builder = CountTableBuilder()
    for batch in keys:
        builder.add(batch.astype(np.uint64))
    actual = builder.build_table()[np.arange(2_000_000, dtype=np.uint64)]
    np.testing.assert_array_equal(actual, np.bincount(keys.ravel(), minlength=2_000_000))


def test_the_weights_of_equal_keys_are_summed_within_each_row():
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(0, 2**48, 300, np.uint64), (20, 400))
    weights = rng.integers(0, 5, keys.shape).astype(float)
    expected = ((keys[:, :, None] == keys[:, None, :]) * weights[:, None, :]).sum(axis=2)
    np.testing.assert_array_equal(sum_weights_by_key(keys, weights), expected)
