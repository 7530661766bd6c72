import numpy as np
import pytest

from keyblock.complexity.nblocks import ComplexityVariant, NBlockCounts, count_nblocks, get_scan_order
from keyblock.complexity.perplexity import compute_surprise

CODES = np.random.default_rng(0).integers(0, 12, (300, 9)).astype(np.uint16)
LARGEST_VARIANT = ComplexityVariant("tri", "zigzag", "witten-bell")


def test_zigzag_scans_the_anti_diagonals_as_jpeg_does():
    assert get_scan_order(8, "zigzag")[:15].tolist() == [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4]
    assert get_scan_order(3, "zigzag").tolist() == [0, 1, 3, 6, 4, 2, 5, 7, 8]


def test_order_batching_and_duplicates_do_not_change_the_counts():
    shuffled = np.random.default_rng(1).permutation(np.tile(CODES, (2, 1)))
    expected = count_nblocks([CODES], 12, 3, LARGEST_VARIANT).to_arrays()
    np.testing.assert_equal(
        count_nblocks(np.split(shuffled, [0, 1, 250, 500]), 12, 3, LARGEST_VARIANT).to_arrays(), expected
    )


def test_counts_report_which_strings_they_contain():
    counts = count_nblocks([CODES[:100]], 12, 3, ComplexityVariant())
    assert counts.string_count == 100
    assert counts.contains_strings(CODES).tolist() == [True] * 100 + [False] * 200


def test_counts_hold_only_what_the_variant_needs():
    assert set(count_nblocks([CODES], 12, 3, ComplexityVariant("uni")).tables) == {"strings", "nblocks1"}
    assert set(count_nblocks([CODES], 12, 3, ComplexityVariant("bi")).tables) == {
        "strings",
        "nblocks1",
        "nblocks2",
    }


@pytest.mark.parametrize("variant", [ComplexityVariant(), LARGEST_VARIANT])
def test_counts_work_from_read_only_memory_maps(variant, tmp_path):
    counts = count_nblocks([CODES[:200]], 12, 3, variant)
    for name, array in counts.to_arrays().items():
        np.save(tmp_path / name, array)
    mapped = {path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()}
    loaded = NBlockCounts.from_arrays(mapped, 3, variant)
    np.testing.assert_array_equal(compute_surprise(CODES, loaded), compute_surprise(CODES, counts))
