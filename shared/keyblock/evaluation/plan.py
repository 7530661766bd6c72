"""The topics and judgments of a study, fixed before its job starts. Images are indices into `StudyImages`."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from keyblock.arrays import Array
from keyblock.collection.packs import Extent, read_files
from keyblock.collection.problems import Problem
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.search.corpus import Ranking

NO_CLASS = -1


class QueryFile(BaseModel):
    """An uploaded query image. It is never part of the collection."""

    name: str
    sha256: str
    extent: Extent


class Topic(BaseModel):
    """One query. `left_out` are the collection's images that have the bytes of one of its examples.

    With qrels, `grades` are its judgments under the user's ids, and `ids` those ids by image.
    """

    id: str
    examples: list[int]
    left_out: list[int] = []
    grades: dict[str, int] = {}
    ids: dict[int, str] = {}


class StudyPlan(BaseModel):
    """Without qrels, `labels` has each image's index into `classes`, and a topic's class is its example's."""

    judgments: str
    queries: str
    uploads: list[QueryFile]
    topics: list[Topic]
    classes: list[str] = []
    labels: list[int] = []
    problems: list[Problem] = []

    def list_single_image_labels(self) -> list[Problem]:
        """Return a note for each label that exactly one image of the collection has, such as a misspelt one."""
        labels = np.array(self.labels[: len(self.labels) - len(self.uploads)], np.int64)
        image_counts = np.bincount(labels[labels != NO_CLASS])
        reason = "only one image of the collection has this label"
        return [
            build_skip_problem(self.classes[label], reason)
            for label in np.flatnonzero(image_counts == 1).tolist()
        ]


class StudyImages:
    """A collection's images, indexed in the order of their names, followed by the uploaded queries.

    The indices do not depend on how the collection is stored, so a seed always selects the same images.
    """

    def __init__(self, snapshot: Snapshot, uploads: Sequence[QueryFile]) -> None:
        self.snapshot = snapshot
        self.uploads = list(uploads)
        names, self._addresses = snapshot.memoize("images by name", lambda: _sort_by_name(snapshot))
        self.stored_count = len(names)
        self.names: list[str] = [*names, *(upload.name for upload in uploads)]
        self._segment_offsets = np.cumsum([0, *(segment.row_count for segment in snapshot.segments)])
        self._global_rows = self._segment_offsets[self._addresses[:, 0]] + self._addresses[:, 1]
        self._index_by_global_row = np.empty(self._segment_offsets[-1], np.int64)
        self._index_by_global_row[self._global_rows] = np.arange(len(names))

    def get_address(self, index: int) -> RowAddress | None:
        """Return the image's row address, or None for an upload."""
        return tuple(self._addresses[index].tolist()) if index < self.stored_count else None

    def get_indices(self, ranking: Ranking) -> Array:
        return np.asarray(
            self._index_by_global_row[self._segment_offsets[ranking.segment_indices] + ranking.rows]
        )

    def read(self, index: int) -> bytes:
        address = self.get_address(index)
        extent = (
            self.snapshot.get_extent(address) if address else self.uploads[index - self.stored_count].extent
        )
        return next(read_files(self.snapshot.collection, [extent]))

    def find_identical(self, indices: Sequence[int]) -> dict[int, list[int]]:
        """Return, for each of `indices`, the collection's images with the same bytes, itself included."""
        stored = np.concatenate([segment.get_column("sha256") for segment in self.snapshot.segments])
        uploaded = bytes.fromhex("".join(upload.sha256 for upload in self.uploads))
        digests = np.frombuffer(stored[self._global_rows].tobytes() + uploaded, "S32")
        order = np.argsort(digests[: self.stored_count], kind="stable")
        starts, stops = (
            digests[order].searchsorted(digests[list(indices)], side) for side in ("left", "right")
        )
        return {index: order[starts[i] : stops[i]].tolist() for i, index in enumerate(indices)}


def build_skip_problem(name: str, reason: str) -> Problem:
    return Problem(name=name, status="skipped", reason=reason)


def _sort_by_name(snapshot: Snapshot) -> tuple[list[str], Array]:
    names, rows = snapshot.list_names(), list(map(snapshot.get_live_rows, range(len(snapshot.segments))))
    addresses = np.column_stack([np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)])
    order = sorted(range(len(names)), key=names.__getitem__)
    return [names[index] for index in order], addresses[order]
