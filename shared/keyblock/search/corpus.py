"""The inputs and outputs of ranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.search.options import Combine, Distance

Reason = Literal["no_close_match", "low_confidence", "busy_image", "examples_disagree"]


class SegmentColumns(Protocol):
    """An immutable segment of images. Its rows are in no particular order."""

    @property
    def row_count(self) -> int: ...

    @property
    def name_ranks(self) -> Array:
        """The rank of each row in the segment's name order."""

    @property
    def memo(self) -> dict[str, Any]:
        """A cache of arrays that are derived from the columns, such as postings."""

    def get_names(self, rows: Array) -> list[str]: ...

    def get_column(self, name: str) -> Array:
        """Return one row per image. The array is loaded on demand, and may be read-only and memory-mapped."""


@dataclass(frozen=True)
class MemorySegment:
    """A segment that is held in memory. `names` is an array of strings."""

    names: Array
    columns: Columns
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return len(self.names)

    @cached_property
    def name_ranks(self) -> Array:
        return self.names.argsort().argsort()

    def get_names(self, rows: Array) -> list[str]:
        return list(self.names[rows].astype("T"))

    def get_column(self, name: str) -> Array:
        return self.columns[name]


@dataclass(frozen=True)
class Corpus:
    """The images to rank. `allowed[i]` masks the rows of segment i that may be returned; None allows all."""

    segments: Sequence[SegmentColumns]
    allowed_masks: Sequence[Array | None]
    idf: Array

    @cached_property
    def offsets(self) -> Array:
        """The position of each segment's first row among the rows of all segments, followed by their count."""
        return np.cumsum([0, *(segment.row_count for segment in self.segments)])

    @cached_property
    def allowed_count(self) -> int:
        return int(
            self.offsets[-1] - sum(np.count_nonzero(~mask) for mask in self.allowed_masks if mask is not None)
        )

    def map_rows(self, matches: Ranking, compute: Callable[[SegmentColumns, Array], Array]) -> Array:
        """Call `compute(segment, rows)` once per segment, and return its results in the order of `matches`."""
        if len(self.segments) == 1 or not len(matches.rows):
            return compute(self.segments[0], matches.rows)
        order = np.argsort(matches.segment_indices, kind="stable")
        rows, start, chunks = matches.rows[order], 0, []
        for segment, count in zip(self.segments, np.bincount(matches.segment_indices).tolist(), strict=False):
            if count:
                chunks.append(compute(segment, rows[start : start + count]))
                start += count
        return np.concatenate(chunks).take(order.argsort(), axis=0)

    def gather_names(self, matches: Ranking) -> list[str]:
        return list(self.map_rows(matches, lambda segment, rows: np.array(segment.get_names(rows), object)))

    def gather_vectors(self, matches: Ranking, column: str) -> Array:
        """Return the matches' rows of `column` as float32."""
        vectors = self.map_rows(matches, lambda segment, rows: segment.get_column(column).take(rows, axis=0))
        return vectors.astype(np.float32, copy=False)


class Novelty(NamedTuple):
    """How much an example differs from the collection. The defaults describe a typical member."""

    typicality: float = 0.0
    """The discriminant between the collection and the background, in the members' standard deviations."""
    squared_distance: float = 1.0
    """The squared distance from the collection's mean, in units of the background's total variance."""
    texture_distance: float = 1.0
    """The same distance for the fine texture view alone."""


@dataclass(frozen=True)
class RankingExample:
    """One example's descriptors. A stored example has an `address`, and is excluded from the matches."""

    columns: Columns
    weight: float = 1.0
    negative: bool = False
    address: tuple[int, int] | None = None
    complexity_percentile: float | None = None
    is_text: bool = False
    novelty: Novelty | None = None
    """None for a stored image or a text."""


@dataclass(frozen=True)
class RankingQuery:
    """`method` is a key of `METHODS`. None for `distance` or `rerank` selects the method's default."""

    examples: Sequence[RankingExample]
    method: str
    k: int
    distance: Distance | None = None
    combine: Combine = "sum"
    rerank: bool | None = None
    is_filtered: bool = False


@dataclass(frozen=True)
class ConfidenceEvidence:
    """The unweighted terms of a ranking's confidence and advice, to which the weights are fitted."""

    confidence_terms: Sequence[float]
    presence_terms: Sequence[float]
    has_copy: bool


@dataclass(frozen=True)
class Ranking:
    """Matches, best first: match i is row `rows[i]` of segment `segment_indices[i]`.

    The fields from `confidence` on describe the ranking before truncation. The first stage leaves them empty.
    """

    segment_indices: Array
    rows: Array
    distances: Array
    """Each match's own distance. The distances ascend only in the first stage."""
    reordered_scores: Array | None = None
    """The scores of a ranking that a re-ranker has reordered."""
    confidence: float = 0.0
    """A forecast of the ranking's average precision, from 0 to 1."""
    reasons: Sequence[Reason] = ()
    """The reasons why the query is weak, if it is."""
    suggestions: Sequence[tuple[int, int]] = ()
    """The row addresses of the images for which relevance feedback would help most."""
    evidence: ConfidenceEvidence | None = None

    @property
    def scores(self) -> Array:
        """The non-increasing float32 values that ranked the matches."""
        # Unlike negation, subtraction gives no negative zero.
        return 0 - self.distances if self.reordered_scores is None else self.reordered_scores

    def take(self, indices: Array | slice) -> Ranking:
        """Return the matches at `indices`."""
        scores = None if self.reordered_scores is None else self.reordered_scores[indices]
        return replace(
            self, segment_indices=self.segment_indices[indices], rows=self.rows[indices],
            distances=self.distances[indices], reordered_scores=scores,
        )  # fmt: skip

    def get_addresses(self) -> list[tuple[int, int]]:
        """Return the (segment index, row index) of each match."""
        return list(zip(self.segment_indices.tolist(), self.rows.tolist(), strict=True))
