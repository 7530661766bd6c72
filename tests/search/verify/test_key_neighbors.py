import numpy as np

from keyblock.kernels import load_faiss
from keyblock.search.verify import key_neighbors
from keyblock.search.verify.key_neighbors import NEIGHBOR_COUNT, find_nearest_keys


def test_a_small_collection_gets_its_exact_neighbors_with_ties_in_row_order():
    keys = np.random.default_rng(0).integers(-2, 3, (200, 6), np.int8) * 50
    max_distance = 9 * 50**2
    expected = []
    for row, key in enumerate(keys.astype(int)):
        distances = ((keys - key) ** 2).sum(axis=1)
        nearest = [
            i for i in np.argsort(distances, kind="stable") if i != row and distances[i] <= max_distance
        ]
        expected.append((nearest + [-1] * NEIGHBOR_COUNT)[:NEIGHBOR_COUNT])
    assert find_nearest_keys(keys, max_distance, lambda fraction: None).tolist() == expected


def test_the_inverted_index_finds_close_keys_silently_and_lists_each_once(monkeypatch, capfd):
    monkeypatch.setattr(key_neighbors, "MAX_SCAN_COUNT", 1000)
    rng = np.random.default_rng(0)
    originals = rng.normal(0, 16, (2000, 64))
    keys = np.concatenate([originals, originals + rng.normal(0, 3, originals.shape)]).astype(np.int8)

    neighbors = find_nearest_keys(keys, 10**6, lambda fraction: None)

    assert neighbors[:2000, 0].tolist() == list(range(2000, 4000))
    assert all(len(set(row)) == NEIGHBOR_COUNT for row in neighbors.tolist())
    assert capfd.readouterr() == ("", "")


def test_the_scan_is_bounded_even_if_nearly_all_keys_are_equal(monkeypatch):
    monkeypatch.setattr(key_neighbors, "MAX_SCAN_COUNT", 100)
    keys = np.zeros((4000, 64), np.int8)
    statistics = load_faiss().cvar.indexIVF_stats
    statistics.reset()

    neighbors = find_nearest_keys(keys, 0, lambda fraction: None)

    assert 0 < statistics.ndis <= 100 * len(keys)
    assert (neighbors >= 0).all() and (neighbors != np.arange(len(keys))[:, None]).all()
