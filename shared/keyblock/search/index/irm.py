"""Integrated region matching (SIMPLIcity) between one example and many images."""

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.descriptors.irm import INERTIA_ORDER_COUNT
from keyblock.descriptors.regions import FEATURE_COUNT, MAX_REGION_COUNT
from keyblock.kernels import inline, kernel
from keyblock.search.corpus import SegmentColumns

COLUMNS = ("irm_regions", "irm_areas", "irm_class", "irm_coarse")

TEXTURE_WEIGHT = 4.0
"""The weight of squared differences in wavelet energy. Those in L, u and v have the weight 1."""
CLASS_MISMATCH_FACTOR = 1.25
"""Multiplies the distance once if only one image is textured, and once if only one is a graph."""


def compute_irm_distances(example: Columns, segment: SegmentColumns, rows: Array) -> Array:
    """Return the float32 distance from `example` to each of `rows`."""
    names = COLUMNS[:3]
    arrays = [*(example[name] for name in names), *map(segment.get_column, names)]
    return _match_rows(*arrays, np.ascontiguousarray(rows, np.int64))  # type: ignore[call-arg]


@inline
def _compute_region_distance(left: Array, right: Array, use_shape: bool) -> float:
    """Return g(shape distance) × color-texture distance."""
    color = texture = shape = 0.0
    for index in range(3):
        color += (left[index] - right[index]) ** 2
        texture += (left[3 + index] - right[3 + index]) ** 2
    for index in range(FEATURE_COUNT, FEATURE_COUNT + INERTIA_ORDER_COUNT):
        shape += (left[index] - right[index]) ** 2
    g = 1.0 if not use_shape or shape >= 0.5 else 0.85 if shape >= 0.2 else 0.5
    return g * np.sqrt(color + TEXTURE_WEIGHT * texture)  # type: ignore[no-any-return]


@inline
def _match_regions(costs: Array, query_areas: Array, image_areas: Array) -> float:
    """Match region pairs in order of cost, each with the smaller remaining area. Overwrites all arguments."""
    total = 0.0
    while True:
        min_cost, best_i, best_j = np.inf, -1, -1
        for i in range(len(query_areas)):
            if query_areas[i] > 0:
                for j in range(len(image_areas)):
                    if costs[i, j] < min_cost:
                        min_cost, best_i, best_j = costs[i, j], i, j
        if best_i < 0:
            return total
        area = min(query_areas[best_i], image_areas[best_j])
        total += area * min_cost
        query_areas[best_i] -= area
        image_areas[best_j] -= area
        if image_areas[best_j] <= 0:
            costs[: len(query_areas), best_j] = np.inf


@inline
def _copy_areas(areas: Array, output: Array) -> int:
    """Copy the leading nonzero `areas` to `output`, and return their count."""
    count = 0
    while count < len(areas) and areas[count] > 0:
        output[count] = areas[count]
        count += 1
    return count


@kernel("f4[:,:], f4[:], u1[:], f4[:,:,:], f4[:,:], u1[:,:], i8[:]")
def _match_rows(
    query_regions: Array, query_areas: Array, query_class: Array,
    regions: Array, areas: Array, classes: Array, rows: Array,
) -> Array:  # fmt: skip
    results, costs = np.empty(len(rows), np.float32), np.empty((MAX_REGION_COUNT, MAX_REGION_COUNT))
    query_remainder, image_remainder = np.empty(MAX_REGION_COUNT), np.empty(MAX_REGION_COUNT)
    for index, row in enumerate(rows):
        query_count, image_count = (
            _copy_areas(query_areas, query_remainder),
            _copy_areas(areas[row], image_remainder),
        )
        use_shape = not (query_class[0] or classes[row, 0])
        for i in range(query_count):
            for j in range(image_count):
                costs[i, j] = _compute_region_distance(query_regions[i], regions[row, j], use_shape)
        distance = _match_regions(costs, query_remainder[:query_count], image_remainder[:image_count])
        for flag in range(2):
            if query_class[flag] != classes[row, flag]:
                distance *= CLASS_MISMATCH_FACTOR
        results[index] = distance
    return results
