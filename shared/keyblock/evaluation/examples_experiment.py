"""The measurements of Tahaghoghi §4: queries of one to ten examples, in groups that share no image."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple, get_args

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.evaluation.experiment_dataset import ExperimentDataset, ExperimentSearcher
from keyblock.evaluation.labels import HELD_OUT_PER_CLASS
from keyblock.evaluation.measures import MEASURE_COUNT
from keyblock.search.options import Combine, Distance, Method

DISTANCES: tuple[Distance, ...] = get_args(Distance)
COMBINES: tuple[Combine, ...] = ("sum", "min", "max")
SIZES = range(1, 11)


class SearchSetting(NamedTuple):
    feature: Method
    distance: Distance
    combine: Combine = "sum"


FIGURE_2, FIGURE_3 = SearchSetting("yuv", "euclidean"), SearchSetting("lab", "manhattan")


class QueryGroups:
    """The query images of each class, in their shuffled order."""

    def __init__(self, dataset: ExperimentDataset) -> None:
        labels = dataset.labels[dataset.queries]
        classes = [dataset.queries[labels == label][:HELD_OUT_PER_CLASS] for label in np.unique(labels)]
        self.rows = np.concatenate(classes)
        self.labels = dataset.labels[self.rows]
        self._class_members = np.split(np.arange(len(self.rows)), np.cumsum(list(map(len, classes)))[:-1])

    def split_groups(self, size: int) -> Array:
        """Split each class into disjoint groups of `size`. Return their (groups, size) indices into `rows`."""
        return np.concatenate(
            [members[: len(members) // size * size].reshape(-1, size) for members in self._class_members]
        )


def measure_feature(dataset: ExperimentDataset, feature: Method, distance: Distance) -> dict[str, Array]:
    """Return the measures of every group under each combining function, for `GroupResults`."""
    groups, searcher = QueryGroups(dataset), ExperimentSearcher(dataset, feature, dataset.get_column(feature))
    measures = {"single": searcher.measure_groups(groups.rows[:, None], distance)}
    for size in SIZES[1:]:
        group_rows = groups.rows[groups.split_groups(size)]
        for combine in COMBINES:
            measures[f"{combine}{size}"] = searcher.measure_groups(group_rows, distance, combine)

    def measure_subsets(size: int, subsets: list[tuple[int, ...]]) -> Array:
        subset_rows = groups.rows[groups.split_groups(size)[:, subsets]].reshape(-1, len(subsets[0]))
        subset_measures = searcher.measure_groups(subset_rows, distance)
        return np.asarray(subset_measures.reshape(-1, len(subsets), MEASURE_COUNT).mean(axis=1))

    if SearchSetting(feature, distance) in (FIGURE_2, FIGURE_3):
        for size in SIZES[2:]:
            measures[f"{size - 1}of{size}"] = measure_subsets(size, list(combinations(range(size), size - 1)))
        measures["3of10"] = measure_subsets(10, [(0, 1, 2), (3, 4, 5), (6, 7, 8)])
    return measures


class GroupResults:
    """Arrays of (groups, measures). Those for one group size are paired row by row."""

    def __init__(self, groups: QueryGroups, measures: Mapping[tuple[str, str], Columns]) -> None:
        self.labels = groups.labels
        self.sizes = [size for size in SIZES if len(groups.split_groups(size))]
        self._groups = {size: groups.split_groups(size) for size in SIZES}
        self._measures = measures

    def get_group_measures(self, setting: SearchSetting, size: int) -> Array:
        """Return the measures of each group as one query."""
        return self._measures[setting[:2]][f"{setting.combine}{size}" if size > 1 else "single"]

    def get_paired_measures(self, setting: SearchSetting, size: int, subset_size: int = 1) -> Array:
        """Stack each group's measures as one query, and its mean over queries of `subset_size` of its images.

        Every setting has subsets of one. `FIGURE_2` and `FIGURE_3` also have one fewer, and three of ten.
        """
        if subset_size > 1:
            subset_measures = self._measures[setting[:2]][f"{subset_size}of{size}"]
        else:
            subset_measures = self.get_group_measures(setting, 1)[self._groups[size]].mean(axis=1)
        return np.stack([self.get_group_measures(setting, size), subset_measures])
