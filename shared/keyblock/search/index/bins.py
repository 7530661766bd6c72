"""Distances between color histograms, in exact integers, from the query's nonzero bins only.

Σ|a − q| = Σa + Σq − 2 Σ min(a, q) and Σ(a − q)² = Σa² + Σq² − 2 Σ aq. In both, a bin in which q is 0 adds
nothing to the last sum.
"""

import numpy as np

from keyblock.arrays import Array
from keyblock.kernels import kernel
from keyblock.search.corpus import SegmentColumns
from keyblock.search.index.combining import Probe
from keyblock.search.index.selection import Measure
from keyblock.search.options import Distance

_HISTOGRAM_SUM = 65535.0


def create_bin_measure(column: str, distance: Distance, probe: Probe) -> Measure:
    """Measure the distance between histograms that are normalized to sum to 1."""
    query = np.rint(probe.feature.astype(np.float64)).astype(np.uint16)
    power, key = 1 if distance == "manhattan" else 2, f"{column} bins"
    query_sum = (query.astype(np.float64) ** power).sum()
    # The nonzero bins come first, and zero bins pad their last group.
    bin_groups = np.argsort(query == 0, kind="stable").reshape(-1, 4)[: (np.count_nonzero(query) + 3) // 4]

    def compute_distances(segment: SegmentColumns) -> Array:
        if key not in segment.memo:
            by_bin = np.ascontiguousarray(segment.get_column(column).T)
            segment.memo[key] = by_bin, _sum_bins(by_bin)
        by_bin, sums = segment.memo[key]
        overlaps = _compute_overlaps(by_bin, bin_groups, query, power == 2)
        distances: Array = ((sums[power - 1] - 2.0 * overlaps + query_sum) / _HISTOGRAM_SUM**power).astype(
            np.float32
        )
        return np.sqrt(distances) if distance == "euclidean" else distances

    return compute_distances


@kernel("u2[:,:]")
def _sum_bins(by_bin: Array) -> Array:
    """Return Σa and Σa² of each image as (2, images). Both fit 32 bits, as a histogram sums to 65535."""
    sums = np.zeros((2, by_bin.shape[1]), np.uint32)
    for values in by_bin:
        for row in range(len(values)):
            sums[0, row] += values[row]
            sums[1, row] += values[row] * values[row]
    return sums


@kernel("u2[:,:], i8[:,:], u2[:], b1")
def _compute_overlaps(by_bin: Array, bin_groups: Array, query: Array, is_squared: bool) -> Array:
    """Return each image's Σ aq or Σ min(a, q) over `bin_groups`. Adding four bins per pass saves memory traffic."""
    overlaps = np.zeros(by_bin.shape[1], np.uint32)
    for bins in bin_groups:
        a0, a1, a2, a3 = by_bin[bins[0]], by_bin[bins[1]], by_bin[bins[2]], by_bin[bins[3]]
        q0, q1, q2, q3 = query[bins[0]], query[bins[1]], query[bins[2]], query[bins[3]]
        if is_squared:
            for row in range(len(overlaps)):
                overlaps[row] += a0[row] * q0 + a1[row] * q1 + a2[row] * q2 + a3[row] * q3
        else:
            for row in range(len(overlaps)):
                overlaps[row] += min(a0[row], q0) + min(a1[row], q1) + min(a2[row], q2) + min(a3[row], q3)
    return overlaps
