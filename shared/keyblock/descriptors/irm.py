"""SIMPLIcity's signature of an image: its regions' color, texture, shape and area, and its class."""

import numpy as np

from keyblock.arrays import Array, Pixels
from keyblock.descriptors.regions import (
    FEATURE_COUNT,
    MAX_REGION_COUNT,
    compute_block_features,
    segment_blocks,
)
from keyblock.kernels import kernel

INERTIA_ORDER_COUNT = 3
TEXTURED_CHI_SQUARE = 0.32
ZONE_GRID = 4

FLAT_DETAIL = 0.25
SHARP_DETAIL = 8.0
GRAPH_FLAT_FRACTION = 0.6
GRAPH_SHARP_FRACTION = 0.5

_QUANTILE_COUNT = 4


def extract_regions(pixels: Pixels) -> dict[str, Array]:
    """Return the `irm_*` columns. Rows past the image's last region are zero.

    `irm_regions` (16, 9) float32: the six block features' means, then normalized inertia of order 1–3.
    `irm_areas` (16,) float32: each region's fraction of the image.
    `irm_class` (2,) uint8: whether the image is textured, and whether it is a graph.
    `irm_coarse` (24,) float32: a vector whose Euclidean distance shortlists for region matching.
    """
    features = compute_block_features(pixels)
    labels = segment_blocks(features)
    regions = np.zeros((MAX_REGION_COUNT, FEATURE_COUNT + INERTIA_ORDER_COUNT), np.float32)
    zone_counts = np.zeros((MAX_REGION_COUNT, ZONE_GRID * ZONE_GRID), np.int32)
    _summarize_regions(features, labels, regions, zone_counts)
    areas = (zone_counts.sum(axis=1) / labels.size).astype(np.float32)
    region_count = np.count_nonzero(areas)
    return {
        "irm_regions": regions,
        "irm_areas": areas,
        "irm_class": np.array([_is_textured(zone_counts[:region_count]), _is_graph(features)], np.uint8),
        "irm_coarse": _compute_coarse_vector(regions[:region_count, :FEATURE_COUNT], areas[:region_count]),
    }


def _is_textured(zone_counts: Array) -> bool:
    """Return whether the regions are scattered evenly, by the mean χ² of their distributions over the zones."""
    fractions = zone_counts / zone_counts.sum(axis=1, keepdims=True)
    expected = 1 / ZONE_GRID**2
    return bool(((fractions - expected) ** 2 / expected).sum(axis=1).mean() <= TEXTURED_CHI_SQUARE)


def _is_graph(features: Array) -> bool:
    """Return whether wavelet detail is mostly either zero or strong. In a photograph it decays smoothly."""
    detail = features[3:].max(axis=0)
    flat_count = np.count_nonzero(detail < FLAT_DETAIL)
    sharp_count = np.count_nonzero(detail > SHARP_DETAIL)
    is_mostly_flat = flat_count >= GRAPH_FLAT_FRACTION * detail.size
    return bool(is_mostly_flat and sharp_count >= GRAPH_SHARP_FRACTION * (detail.size - flat_count))


def _compute_coarse_vector(means: Array, areas: Array) -> Array:
    """Return each feature's mean over each quarter of the image's area, from the lowest quarter up.

    Along one feature, the cheapest matching of two images pairs these quantiles in order.
    """
    order = np.argsort(means, axis=0, kind="stable")
    ends = np.cumsum(areas[order], axis=0)[..., None]
    starts = ends - areas[order][..., None]
    edges = np.linspace(0, 1, _QUANTILE_COUNT + 1)
    overlaps = np.clip(ends, edges[:-1], edges[1:]) - np.clip(starts, edges[:-1], edges[1:])
    quantiles = (overlaps * np.take_along_axis(means, order, axis=0)[..., None]).sum(axis=0) * _QUANTILE_COUNT
    return np.asarray(quantiles.ravel(), np.float32)


@kernel("f4[:,:,:], i4[:,:], out f4[:,:], out i4[:,:]")
def _summarize_regions(features: Array, labels: Array, regions: Array, zone_counts: Array) -> None:
    height, width = labels.shape
    sums = np.zeros((MAX_REGION_COUNT, FEATURE_COUNT + INERTIA_ORDER_COUNT))
    moments = np.zeros((MAX_REGION_COUNT, 3))  # The block count, and the sums of y and x.
    for y in range(height):
        for x in range(width):
            region = labels[y, x]
            zone_counts[region, y * ZONE_GRID // height * ZONE_GRID + x * ZONE_GRID // width] += 1
            moments[region, 0] += 1
            moments[region, 1] += y
            moments[region, 2] += x
            for feature in range(FEATURE_COUNT):
                sums[region, feature] += features[feature, y, x]
    for y in range(height):
        for x in range(width):
            region = labels[y, x]
            dy, dx = y - moments[region, 1] / moments[region, 0], x - moments[region, 2] / moments[region, 0]
            radius = np.sqrt(dy * dy + dx * dx)
            sums[region, FEATURE_COUNT] += radius
            sums[region, FEATURE_COUNT + 1] += radius * radius
            sums[region, FEATURE_COUNT + 2] += radius * radius * radius
    for region in range(labels.max() + 1):
        block_count = moments[region, 0]
        for feature in range(FEATURE_COUNT):
            regions[region, feature] = sums[region, feature] / block_count
        for order in range(1, INERTIA_ORDER_COUNT + 1):
            # A disk of this area has radius √(area / π), and mean r^order = 2 radius^order / (order + 2).
            disk_moment = 2 * (block_count / np.pi) ** (order / 2) / (order + 2)
            index = FEATURE_COUNT + order - 1
            regions[region, index] = sums[region, index] / block_count / disk_moment
