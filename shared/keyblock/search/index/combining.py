"""Reduction of one distance per example to one per image (Tahaghoghi §3), with weights and negative examples."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from keyblock.arrays import Array
from keyblock.errors import Invalid
from keyblock.search.corpus import RankingExample
from keyblock.search.options import Combine

_REDUCERS: dict[Combine, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum, "mean": np.add}
_MAX_RELATIVE_WEIGHT = 1e6
_NEGATIVE_PENALTY = 4.0


class Probe(NamedTuple):
    """A feature to which a scan measures each image's distance. `factor` multiplies those distances.

    A vector scan first maps a squared distance s to `gain` × s + `offset`; see `text_examples`.
    """

    feature: Array
    factor: float = 1.0
    negative: bool = False
    gain: float = 1.0
    offset: float = 0.0


class ScanQuery(NamedTuple):
    """A query for the `k` nearest images, other than those at `excluded_addresses`."""

    probes: Sequence[Probe]
    k: int
    reducer: np.ufunc = np.add
    excluded_addresses: Sequence[tuple[int, int]] = ()

    def reduce_distances(self, distances: Sequence[Array]) -> Array:
        """Combine the (n,) distances to each probe.

        The result is non-decreasing in the distances to positive probes, and non-increasing in the others.
        """
        if len(self.probes) == 1 and self.probes[0].factor == 1:
            return distances[0]
        positives = [pair for pair in zip(self.probes, distances, strict=True) if not pair[0].negative]
        # Unlike `ufunc.reduce`, which may sum pairwise, a fold rounds the same way for any n.
        total: Array = reduce(self.reducer, (probe.factor * values for probe, values in positives))
        if len(positives) == len(self.probes):
            return total
        nearest = reduce(np.minimum, (values for _, values in positives))
        penalties = (
            probe.factor * np.square(nearest / np.maximum(nearest + values, 1e-30))
            for probe, values in zip(self.probes, distances, strict=True)
            if probe.negative
        )
        return np.asarray(total * (1 + _NEGATIVE_PENALTY * reduce(np.maximum, penalties)))


def normalize_weights(examples: Sequence[RankingExample]) -> list[float]:
    """Scale the examples' weights so that those of the positive examples average 1."""
    if invalid := [example.weight for example in examples if not 0 < example.weight < math.inf]:
        raise Invalid(
            f"An example's weight must be above 0, got {invalid[0]}; to demote matches, mark the example negative."
        )
    weights = [example.weight for example in examples if not example.negative]
    if not weights:
        raise Invalid("A query needs at least one example that is not negative.")
    largest = max(weights)
    mean = sum(weight / largest for weight in weights) / len(weights) * largest
    return [min(max(each.weight / mean, 1 / _MAX_RELATIVE_WEIGHT), _MAX_RELATIVE_WEIGHT) for each in examples]


def build_scan_query(
    probes: Sequence[Probe], examples: Sequence[RankingExample], combine: Combine, k: int
) -> ScanQuery:
    """Weight each example's probe. Under `min` the weight divides, so a heavier example contributes more matches."""
    weighted = []
    for probe, example, weight in zip(probes, examples, normalize_weights(examples), strict=True):
        factor = 1 / weight if combine == "min" and not example.negative else weight
        weighted.append(probe._replace(factor=factor, negative=example.negative))
    positives = [probe for probe in weighted if not probe.negative]
    if combine == "mean" and len(positives) > 1:
        features = np.array([probe.feature for probe in positives], np.float64)
        mean = np.average(features, axis=0, weights=[probe.factor * probe.gain for probe in positives])
        weighted = [Probe(mean), *(probe for probe in weighted if probe.negative)]
    addresses = [example.address for example in examples if example.address is not None]
    return ScanQuery(weighted, k, _REDUCERS[combine], addresses)


def combine_distances(
    distances: Sequence[Array], examples: Sequence[RankingExample], combine: Combine
) -> Array:
    """Combine each example's (n,) distances. There are no features to average, so `mean` averages the distances."""
    query = build_scan_query([Probe(values) for values in distances], examples, combine, 0)
    return query.reduce_distances([probe.feature.astype(np.float32) for probe in query.probes])
