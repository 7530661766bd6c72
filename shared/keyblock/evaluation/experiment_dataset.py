"""The descriptors that the experiments need, from one decoding of each image. The collection is not changed."""

from collections.abc import Iterator, Sequence

import numpy as np

from keyblock import limits
from keyblock.arrays import Array, Columns
from keyblock.collection.extraction import extract_columns
from keyblock.complexity.codebook import PAPER_SIZES
from keyblock.descriptors.registry import get_descriptor, get_layout
from keyblock.evaluation.measures import MEASURE_COUNT, compute_binary_measures
from keyblock.evaluation.options import Study
from keyblock.evaluation.plan import NO_CLASS, StudyImages, StudyPlan
from keyblock.search.corpus import Corpus, MemorySegment, RankingExample, RankingQuery
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.methods import METHODS
from keyblock.search.options import Combine, Distance, Method

GRIDS = tuple(PAPER_SIZES)
BEST_SPACES: tuple[Method, ...] = ("lab", "luv", "yuv")
FEATURES: tuple[Method, ...] = (*BEST_SPACES, "hsv", "rgb", "color-names", "gabor")

_METHODS = {"complexity": (), "precision": ("irm",), "examples": FEATURES}
_INDEX_COLUMN = "number"
_BATCH_MATCH_COUNT = 1 << 18


def list_studies(study: Study) -> list[str]:
    return list(_METHODS) if study == "all" else [study]


def get_blocks_column(grid: int) -> str:
    return f"blocks{grid}"


def extract_experiment_features(images: StudyImages, index: int, study: Study) -> dict[str, Array]:
    """Return one image's columns. Those that the collection stores are read, and not computed."""
    from keyblock.descriptors import color64
    from keyblock.imaging.decode import decode_image

    snapshot, address = images.snapshot, images.get_address(index)
    names = [name for s in list_studies(study) for method in _METHODS[s] for name in METHODS[method].columns]
    enabled = snapshot.model.record.list_descriptors()
    columns = {_INDEX_COLUMN: np.array(index)}
    if address:
        stored_names = (name for name in names if get_descriptor(name).name in enabled)
        columns |= {name: snapshot.get_value(address, name) for name in stored_names}
    missing = [name for name in names if name not in columns]
    grids = () if study == "examples" else GRIDS
    if missing or grids:
        pixels = decode_image(images.read(index)).pixels
        columns |= {get_blocks_column(grid): color64.extract_blocks(pixels, grid)["blocks"] for grid in grids}
        extracted = extract_columns(pixels, snapshot.model, missing)
        columns |= {name: extracted[name] for name in missing}
    return columns


class ExperimentDataset:
    """The readable images of an experiment, one row each, in the order of their image indices.

    `database` and `queries` are rows. No query, nor a copy of one, is in the database.
    """

    def __init__(self, plan: StudyPlan, names: Sequence[str], column_batches: Sequence[Columns]) -> None:
        self._batches = column_batches
        indices = self.get_column(_INDEX_COLUMN)
        self.classes = plan.classes
        self.names = [names[index] for index in indices.tolist()]
        self.labels: Array = np.array(plan.labels)[indices]
        left_out = [index for topic in plan.topics for index in topic.left_out]
        self.database = np.flatnonzero(
            (indices < len(names) - len(plan.uploads)) & ~np.isin(indices, left_out)
        )
        labels = self.labels[self.database]
        self._relevant_counts = np.bincount(labels[labels != NO_CLASS], minlength=len(plan.classes))
        query_indices = np.array([topic.examples[0] for topic in plan.topics])
        rows = np.searchsorted(indices, query_indices[np.isin(query_indices, indices)])
        self.queries: Array = rows[self._relevant_counts[self.labels[rows]] > 0]
        self.depth = min(len(self.database), limits.MATCHES)

    def iter_batches(self, name: str) -> Iterator[Array]:
        return (batch[name] for batch in self._batches)

    def get_column(self, name: str) -> Array:
        return np.concatenate(list(self.iter_batches(name)))

    def take_rows(self, name: str, rows: Array) -> Array:
        """Return the ascending `rows` of a column, without loading the others."""
        starts = np.cumsum([0, *map(len, self.iter_batches(_INDEX_COLUMN))])
        rows_by_batch = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        triples = zip(self.iter_batches(name), rows_by_batch, starts, strict=False)
        return np.concatenate([batch[batch_rows - start] for batch, batch_rows, start in triples])

    def build_corpus(self, columns: Columns, idf: Array | None = None) -> Corpus:
        """Return the corpus of the database, given columns that have every row."""
        stored = {
            name: np.asarray(rows[self.database], order="F" if get_layout(name) == "bin-major" else "C")
            for name, rows in columns.items()
        }
        segment = MemorySegment(np.array(self.names, "T")[self.database], stored)
        return Corpus([segment], [None], np.empty(0) if idf is None else idf)

    def measure_rankings(self, queries: Array, rankings: Sequence[Array]) -> Array:
        """Return the binary measures of each query's ranking, which is given as rows of the corpus."""
        labels = self.labels[queries]
        hits = self.labels[self.database][np.stack(rankings)] == labels[:, None]
        return compute_binary_measures(hits, self._relevant_counts[labels])


class ExperimentSearcher:
    """Ranks an experiment's database by one of the papers' methods, which have no later stage."""

    def __init__(
        self, dataset: ExperimentDataset, method: Method, column: Array, idf: Array | None = None
    ) -> None:
        name = METHODS[method].column
        self._dataset, self._method = dataset, method
        self._corpus = dataset.build_corpus({name: column}, idf)
        self._examples = {
            row: RankingExample({name: np.array(column[row])}) for row in dataset.queries.tolist()
        }

    def measure_groups(
        self, groups: Array, distance: Distance | None = None, combine: Combine = "sum"
    ) -> Array:
        """Return the binary measures of each row of `groups`, which holds the examples of one query."""
        depth, measures = self._dataset.depth, [np.empty((0, MEASURE_COUNT))]
        batch_size = _BATCH_MATCH_COUNT // depth
        for start in range(0, len(groups), batch_size):
            batch = groups[start : start + batch_size]
            queries = [
                RankingQuery([self._examples[row] for row in group], self._method, depth, distance, combine)
                for group in batch.tolist()
            ]
            rankings = run_first_stage(self._corpus, queries, [depth] * len(queries))
            measures.append(self._dataset.measure_rankings(batch[:, 0], [r.rows for r in rankings]))
        return np.concatenate(measures)
