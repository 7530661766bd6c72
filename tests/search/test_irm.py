import numpy as np
import pytest

from keyblock.descriptors.irm import extract_regions
from keyblock.imaging.decode import decode_image
from keyblock.search.corpus import MemorySegment
from keyblock.search.index.irm import compute_irm_distances


def build_image(lightness, areas, inertia=1.0, textured=False, graph=False):
    columns = {"irm_regions": np.zeros((16, 9), np.float32), "irm_areas": np.zeros(16, np.float32)}
    columns["irm_regions"][: len(areas), 0] = lightness
    columns["irm_regions"][: len(areas), 6] = inertia
    columns["irm_areas"][: len(areas)] = areas
    return columns | {"irm_class": np.array([textured, graph], np.uint8)}


def build_segment(images):
    columns = {name: np.stack([each[name] for each in images]) for name in images[0]}
    return MemorySegment(np.zeros(len(images), "U1"), columns)


def compute_distance(left, right):
    return compute_irm_distances(left, build_segment([right]), np.array([0]))[0]


def compute_reference_distance(left, right):
    costs = {}
    for i, j in np.ndindex(16, 16):
        squares = (left["irm_regions"][i] - right["irm_regions"][j]) ** 2
        g = (0.5, 0.85, 1)[np.digitize(squares[6:].sum(), [0.2, 0.5])]
        if left["irm_class"][0] or right["irm_class"][0]:
            g = 1
        costs[i, j] = g * np.sqrt(squares[:3].sum() + 4 * squares[3:6].sum())
    left_areas, right_areas, total = left["irm_areas"].copy(), right["irm_areas"].copy(), 0
    for i, j in sorted(costs, key=costs.get):
        share = min(left_areas[i], right_areas[j])
        left_areas[i], right_areas[j], total = (
            left_areas[i] - share,
            right_areas[j] - share,
            total + share * costs[i, j],
        )
    return total * 1.25 ** (left["irm_class"] != right["irm_class"]).sum()


def test_each_pair_takes_the_smaller_remaining_area():
    # 10 and 12 share 0.25, 50 and 40 share 0.5, and the 0.25 left of 10 goes to 40. Equal shapes halve it.
    expected = 0.5 * (0.25 * 2 + 0.5 * 10 + 0.25 * 30)
    assert (
        compute_distance(build_image([10, 50], [0.5, 0.5]), build_image([12, 40], [0.25, 0.75])) == expected
    )


def test_the_closest_pair_is_matched_first_even_at_a_higher_total_cost():
    # 10 takes 9 and leaves 0 with 20. Pairing in order would cost (9 + 10) / 2.
    assert (
        compute_distance(build_image([0, 10], [0.5, 0.5]), build_image([9, 20], [0.5, 0.5]))
        == 0.5 * (1 + 20) / 2
    )


@pytest.mark.parametrize(("inertia", "g"), [(1.4, 0.5), (1.5, 0.85), (1.7, 0.85), (1.8, 1)])
def test_similar_shapes_discount_the_distance(inertia, g):
    assert compute_distance(build_image([0], [1]), build_image([20], [1], inertia)) == pytest.approx(20 * g)


def test_textures_ignore_shape():
    assert compute_distance(build_image([0], [1], textured=True), build_image([20], [1], textured=True)) == 20


def test_a_class_mismatch_multiplies_the_distance():
    assert compute_distance(build_image([0], [1]), build_image([20], [1], textured=True)) == 25
    assert compute_distance(build_image([0], [1]), build_image([20], [1], graph=True)) == 12.5


def test_matching_agrees_with_sorting_all_pairs():
    random = np.random.default_rng(0)
    images = []
    for count in range(1, 17):
        each = build_image(0, random.dirichlet(np.ones(count)), 1, *random.random(2) < 0.3)
        each["irm_regions"][:count] = random.random((count, 9)) * ([50] * 6 + [1] * 3)
        images.append(each)
    rows = random.permutation(16)[:10]
    for example in images:
        actual = compute_irm_distances(example, build_segment(images), rows)
        assert actual.dtype == np.float32
        assert actual == pytest.approx(
            [compute_reference_distance(example, images[row]) for row in rows], rel=1e-4
        )


def test_wang_is_ranked_at_a_mean_average_precision_over_045(data):
    database, queries = (sorted((data / "wang" / split).glob("*/*.jpg")) for split in ("database", "queries"))
    segment = build_segment([extract_regions(decode_image(file.read_bytes()).pixels) for file in database])
    classes = np.array([file.parent.name for file in database])
    precisions = []
    for file in queries:
        actual = compute_irm_distances(
            extract_regions(decode_image(file.read_bytes()).pixels), segment, np.arange(len(database))
        )
        ranks = np.flatnonzero(classes[np.argsort(actual)] == file.parent.name) + 1
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    assert np.mean(precisions) >= 0.45
