"""How well `confidence` forecasts average precision, what feedback gains, and how combine rules differ.

Run `python -m benchmarks.forecasts PHOTO_SETS [MODEL]` on the directory that holds `wang/` and `caltech/`.
"""

import io
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, get_args

import numpy as np
from PIL import Image, ImageOps
from scipy.stats import kendalltau

from benchmarks.edits import encode_jpeg
from keyblock.api.service import Service
from keyblock.arrays import Array
from keyblock.client.library import Keyblock
from keyblock.collection.query import models
from keyblock.collection.query.complexity_reports import build_example_reports
from keyblock.collection.query.examples import extract_examples
from keyblock.collection.query.ranking_examples import build_ranking_example
from keyblock.collection.snapshot import Snapshot
from keyblock.search.confidence.predictors import PREDICTORS, compute_classic_predictors
from keyblock.search.corpus import Corpus, Ranking, RankingExample, RankingQuery
from keyblock.search.methods import METHODS, list_available_methods
from keyblock.search.options import Combine, Method
from keyblock.search.ranking import rank_query

Files = Sequence[tuple[str, bytes]]
"""Pairs of an image name, which starts with a class directory, and the file's content."""

BROAD_GROUPS = {
    "animals": "dinosaurs elephants horses Faces Leopards butterfly cougar_face crab crayfish dalmatian dolphin "
    "dragonfly elephant flamingo hawksbill ibis kangaroo llama scorpion starfish trilobite",
    "nature": "beach flowers mountains bonsai joshua_tree lotus sunflower",
    "vehicles": "Motorbikes airplanes car_side ferry helicopter ketch schooner",
}
"""Every other class falls in one more group."""


@dataclass(frozen=True)
class ForecastTrial:
    """A collection with the class of each image, by segment, and external queries with their classes."""

    snapshot: Snapshot
    classes: Sequence[Array]
    examples: Sequence[RankingExample]
    query_classes: Sequence[str]

    @property
    def corpus(self) -> Corpus:
        return Corpus(self.snapshot.segments, self.snapshot.live_masks, self.snapshot.model.idf)

    def build_query(self, method: Method, *examples: RankingExample) -> RankingQuery:
        return RankingQuery(examples, method, self.snapshot.state.image_count)

    def compute_precision(
        self, ranking: Ranking, query_class: str, excluded: Sequence[tuple[int, int]] = ()
    ) -> float:
        """Return the average precision of `ranking` without the images at the `excluded` addresses."""
        starts = np.cumsum([0, *map(len, self.classes)])
        numbers = starts[ranking.segment_indices] + ranking.rows
        kept = numbers[~np.isin(numbers, [starts[segment_index] + row for segment_index, row in excluded])]
        ranks = 1 + np.flatnonzero(np.concatenate(self.classes)[kept] == query_class)
        return float(np.mean(np.arange(1, len(ranks) + 1) / ranks)) if len(ranks) else np.nan


def read_photo_set(directory: Path) -> tuple[Files, Files]:
    """Return the database files and the query files."""
    database, queries = (
        [
            (f"{path.parent.name}/{path.name}", path.read_bytes())
            for path in sorted(directory.glob(f"{split}/*/*"))
        ]
        for split in ("database", "queries")
    )
    return database, queries


def enlarge_classes(
    database: Files, queries: Files, classes: int = 4, size: int = 300
) -> tuple[Files, Files]:
    """Draw a few classes, and fill each with crops of 55 to 90% a side, split of them mirrored."""
    random = np.random.default_rng(0)
    chosen = random.choice(
        sorted({_get_class(name) for name, _ in database}), classes, replace=False
    ).tolist()
    files = []
    for label in chosen:
        members = [(name, data) for name, data in database if _get_class(name) == label]
        extra = range(len(members), size)
        files += members + [
            (f"{label}/crop-{n}.jpg", _crop_randomly(members[n % len(members)][1], random)) for n in extra
        ]
    return files, [(name, data) for name, data in queries if _get_class(name) in chosen]


def build_trial(
    library: Keyblock, name: str, database: Files, queries: Files, model: str | None = None
) -> ForecastTrial:
    """Add the database to an embedded library, with an encoder if one is given, and extract the queries."""
    collection = library.collection(name)
    collection.add_bytes(database)
    if model:
        collection.add_encoder(model)
    snapshot = cast(Service, library.connection.backend).get_searchable_snapshot(name)
    columns = [
        METHODS[method].column for method in list_available_methods(snapshot.model.record.list_descriptors())
    ]
    examples = []
    for _, data in queries:
        [extracted] = extract_examples(snapshot, [models.QueryExample(image=data)], columns)
        [report] = build_example_reports(snapshot, [extracted], with_blocks=False)
        examples.append(build_ranking_example(snapshot, extracted, report.percentile))
    classes = [
        np.array([_get_class(segment.get_name(row)) for row in range(segment.row_count)])
        for segment in snapshot.segments
    ]
    return ForecastTrial(snapshot, classes, examples, [_get_class(name) for name, _ in queries])


def merge_classes(trial: ForecastTrial) -> ForecastTrial:
    """Return `trial` with its classes merged into `BROAD_GROUPS`."""
    groups = {label: group for group, labels in BROAD_GROUPS.items() for label in labels.split()}
    map_to_groups = np.vectorize(lambda label: groups.get(label, "other"))
    return replace(
        trial,
        classes=[map_to_groups(labels) for labels in trial.classes],
        query_classes=map_to_groups(trial.query_classes).tolist(),
    )


def compute_taus(trial: ForecastTrial, method: Method, classic: bool = True) -> dict[str, float]:
    """Return Kendall's τ with average precision of `confidence`, of low `complexity` and of the classic predictors."""
    corpus, rows, precisions = trial.corpus, [], []
    for example, query_class in zip(trial.examples, trial.query_classes, strict=True):
        query = trial.build_query(method, example)
        ranking = rank_query(corpus, query)
        row = {"confidence": ranking.confidence, "complexity": -(example.complexity_percentile or 0)}
        rows.append(row | compute_classic_predictors(corpus, query, ranking) if classic else row)
        precisions.append(trial.compute_precision(ranking, query_class))
    names = ("confidence", "complexity", *(PREDICTORS if classic else ()))
    return {name: float(kendalltau([row[name] for row in rows], precisions).statistic) for name in names}


def evaluate_feedback(trial: ForecastTrial, method: Method) -> dict[str, float]:
    """Return mAP after marking the five `suggested` images, and for marking the `top` five.

    `*_before` and `*_after` are on the images that this choice left unmarked, and `*_gain` is the relative
    change. `*_common` is after the marks too, on the images that neither choice marked.
    """
    rounds = [
        _run_feedback_round(trial, method, *pair)
        for pair in zip(trial.examples, trial.query_classes, strict=True)
    ]
    means = {name: float(np.nanmean([each[name] for each in rounds])) for name in rounds[0]}
    return means | {
        f"{strategy}_gain": means[f"{strategy}_after"] / means[f"{strategy}_before"] - 1
        for strategy in ("suggested", "top")
    }


def compare_combine_rules(trial: ForecastTrial, method: Method, rerank: bool) -> dict[str, float]:
    """For pairs of queries of one class, return each rule's mAP, and the share of its first 40 that `sum` has too."""
    values = defaultdict(list)
    for first in range(0, len(trial.examples) - 1, 2):
        if trial.query_classes[first] != trial.query_classes[first + 1]:
            continue
        query = replace(trial.build_query(method, *trial.examples[first : first + 2]), rerank=rerank)
        rankings = {
            rule: rank_query(trial.corpus, replace(query, combine=rule)) for rule in get_args(Combine)
        }
        first_pages = {
            rule: set(ranking.take(slice(40)).get_addresses()) for rule, ranking in rankings.items()
        }
        for rule, ranking in rankings.items():
            values[f"{rule}_map"].append(trial.compute_precision(ranking, trial.query_classes[first]))
            values[f"{rule}_overlap"].append(len(first_pages[rule] & first_pages["sum"]) / 40)
    return {name: float(np.mean(each)) for name, each in values.items()}


def _run_feedback_round(
    trial: ForecastTrial, method: Method, example: RankingExample, query_class: str
) -> dict[str, float]:
    first = rank_query(trial.corpus, trial.build_query(method, example))
    strategies = {"suggested": list(first.suggestions), "top": first.take(slice(5)).get_addresses()}
    precisions = {}
    for strategy, addresses in strategies.items():
        second = rank_query(
            trial.corpus,
            trial.build_query(
                method, example, *_build_feedback_examples(trial, method, addresses, query_class)
            ),
        )
        precisions[f"{strategy}_before"] = trial.compute_precision(first, query_class, addresses)
        precisions[f"{strategy}_after"] = trial.compute_precision(second, query_class)
        precisions[f"{strategy}_common"] = trial.compute_precision(
            second, query_class, strategies["suggested"] + strategies["top"]
        )
    return precisions


def _build_feedback_examples(
    trial: ForecastTrial, method: Method, addresses: Sequence[tuple[int, int]], query_class: str
) -> Iterator[RankingExample]:
    for segment_index, row in addresses:
        columns = {
            name: trial.snapshot.get_value((segment_index, row), name)
            for name in (*METHODS[method].columns, "fused")
        }
        yield RankingExample(
            columns,
            negative=bool(trial.classes[segment_index][row] != query_class),
            address=(segment_index, row),
        )


def _get_class(name: str) -> str:
    return name.partition("/")[0]


def _crop_randomly(data: bytes, random: np.random.Generator) -> bytes:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    sides = random.uniform(0.55, 0.9, 2) * image.size
    corner = random.random(2) * (image.size - sides)
    left, top, right, bottom = np.concatenate([corner, corner + sides]).round().astype(int).tolist()
    cropped = image.crop((left, top, right, bottom))
    return encode_jpeg(ImageOps.mirror(cropped) if random.random() < 0.5 else cropped, 90)


def compute_figures(data: Path, model: str | None = None) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield titled figures for `fused`, and for `neural` too if a model is given."""
    methods: list[Method] = ["fused", "neural"] if model else ["fused"]
    with tempfile.TemporaryDirectory() as data_directory, Keyblock(data_directory) as library:
        for name in ("wang", "caltech"):
            files = read_photo_set(data / name)
            plain = build_trial(library, name, *files, model)
            large = build_trial(library, f"{name}-enlarged", *enlarge_classes(*files), model)
            for method in methods:
                yield f"{name}, {method}, tau", compute_taus(plain, method)
                yield f"{name} enlarged, {method}, tau", compute_taus(large, method)
                yield f"{name} merged, {method}, tau", compute_taus(merge_classes(plain), method)
                yield f"{name}, {method}, feedback", evaluate_feedback(plain, method)
                for rerank in (True, False):
                    yield f"{name}, {method}, rules, {rerank=}", compare_combine_rules(plain, method, rerank)


if __name__ == "__main__":
    for title, figures in compute_figures(Path(sys.argv[1]), *sys.argv[2:3]):
        print(f"{title}: {', '.join(f'{name} {value:.3f}' for name, value in figures.items())}", flush=True)
