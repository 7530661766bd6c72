"""Judgments from classes: a result is relevant when its class is the query's (Tahaghoghi §4)."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.fields.lookup import require_field
from keyblock.collection.fields.name_matching import NameMatcher, require_unique
from keyblock.collection.problems import Problem
from keyblock.errors import Invalid
from keyblock.evaluation.judgment_files import Label, parse_labels
from keyblock.evaluation.plan import NO_CLASS, StudyImages, StudyPlan, Topic, build_skip_problem
from keyblock.tables.files import TableFile
from keyblock.tables.values import fold_text

HELD_OUT_PER_CLASS = 21
"""The number of query images per class in Tahaghoghi §4."""

OWN_COPY_REASON = "the collection has this query's bytes; that image is left out of its results"


@dataclass(frozen=True)
class ClassLabels:
    """`labels` has an index into `names`, or `NO_CLASS`, for every image."""

    source: str
    names: list[str]
    labels: Array
    problems: Sequence[Problem] = ()

    @classmethod
    def from_labels(
        cls, source: str, raw_labels: Sequence[str], problems: Sequence[Problem] = ()
    ) -> ClassLabels:
        """Labels that differ only in letter case, spacing or a final period are one class."""
        keys = {label: fold_text(label) for label in sorted(set(raw_labels), reverse=True) if label}
        spellings = dict(sorted({key: label for label, key in keys.items()}.items()))
        index = {key: class_index for class_index, key in enumerate(spellings)}
        labels = np.array([index[keys[label]] if label else NO_CLASS for label in raw_labels])
        return cls(source, list(spellings.values()), labels, problems)


def label_by_directory(images: StudyImages) -> ClassLabels:
    return ClassLabels.from_labels("class folders", [_get_directory_name(name) for name in images.names])


def label_by_field(images: StudyImages, field: str) -> ClassLabels:
    """An uploaded query has no fields, so its directory names its class."""
    snapshot = images.snapshot
    field = require_field(snapshot, field, "field")
    raw_labels = [
        snapshot.get_fields(address).get(field, "")
        if (address := images.get_address(index))
        else _get_directory_name(name)
        for index, name in enumerate(images.names)
    ]
    return ClassLabels.from_labels(f"the field {field}", raw_labels)


def label_by_table(images: StudyImages, file: TableFile, column: str | None, key: str | None) -> ClassLabels:
    """One table labels the collection and the queries. A query that it omits takes its directory's name."""
    matcher = NameMatcher(images.names)
    rows = parse_labels(file, matcher.match_all, column, key)
    rows_by_name: dict[str, Label] = {}
    problems = []
    for row in rows:
        name = require_unique(row.image, matcher.match_name(row.image), row.line)
        if name is None:
            problems.append(build_skip_problem(row.image, "the labels name an image that does not exist"))
        elif fold_text(rows_by_name.setdefault(name, row).label) != fold_text(row.label):
            raise Invalid(
                f"lines {rows_by_name[name].line} and {row.line} give {name} different labels; an image has "
                "one class, and a query must not share its name with another image"
            )
    if not rows:
        raise Invalid("the file has no row with both an image name and a label")
    if not rows_by_name:
        example = f"such as {rows[0].image!r}, whereas one is named {images.names[0]!r}"
        raise Invalid(f"the file labels none of the images; check its names, {example}")
    defaults = [""] * images.stored_count + [_get_directory_name(upload.name) for upload in images.uploads]
    pairs = zip(images.names, defaults, strict=True)
    raw_labels = [rows_by_name[name].label if name in rows_by_name else default for name, default in pairs]
    return ClassLabels.from_labels("a table of labels", raw_labels, problems)


def plan_evaluation(images: StudyImages, classes: ClassLabels, sample: int, seed: int) -> StudyPlan:
    """Use the uploaded queries or, without any, sample queries from classes with at least two images."""
    if images.uploads:
        return _build_plan(images, classes, "uploaded", range(images.stored_count, len(images.names)))
    labeled = _find_labeled(images, classes)
    eligible = labeled[np.bincount(classes.labels[labeled])[classes.labels[labeled]] > 1]
    chosen = np.sort(np.random.default_rng(seed).permutation(eligible)[:sample])
    return _build_plan(images, classes, "sampled from the collection", chosen.tolist())


def plan_experiment(images: StudyImages, classes: ClassLabels, seed: int) -> StudyPlan:
    """Shuffle the uploaded queries or, without any, hold out 21 images per class, or half of a smaller class."""
    rng = np.random.default_rng(seed)
    if images.uploads:
        queries = images.stored_count + rng.permutation(len(images.uploads))
        return _build_plan(images, classes, "uploaded", queries.tolist(), is_held_out=True)
    shuffled = rng.permutation(_find_labeled(images, classes))
    members = [shuffled[classes.labels[shuffled] == label] for label in range(len(classes.names))]
    held_out = np.concatenate([rows[: min(HELD_OUT_PER_CLASS, len(rows) // 2)] for rows in members])
    return _build_plan(images, classes, "held out from the collection", held_out.tolist(), is_held_out=True)


def _get_directory_name(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))


def _find_labeled(images: StudyImages, classes: ClassLabels) -> Array:
    labeled = np.flatnonzero(classes.labels[: images.stored_count] != NO_CLASS)
    if len(np.unique(classes.labels[labeled])) < 2:
        raise Invalid(
            f"the collection has fewer than two classes by {classes.source}; keep each class in its own "
            "directory, or give --labels or --field"
        )
    return labeled


def _build_plan(
    images: StudyImages, classes: ClassLabels, origin: str, queries: Sequence[int], is_held_out: bool = False
) -> StudyPlan:
    """With `is_held_out`, an image that one query excludes is excluded for all queries."""
    labels, labeled = classes.labels, _find_labeled(images, classes)
    copies = images.find_identical(queries)
    excluded = [index for identical in copies.values() for index in identical] if is_held_out else []
    class_sizes = np.bincount(labels[np.setdiff1d(labeled, excluded)], minlength=len(classes.names))
    topics, problems = [], list(classes.problems)
    for query in queries:
        name, label = images.names[query], labels[query]
        if label == NO_CLASS:
            reason = "this query has no class; put it in a class directory, or label it"
        elif class_sizes[label] <= (0 if is_held_out else (labels[copies[query]] == label).sum()):
            reason = "no other image of the collection has this query's class"
        else:
            topics.append(Topic(id=name, examples=[query], left_out=copies[query]))
            reason = OWN_COPY_REASON if set(copies[query]) - {query} else ""
        problems += [build_skip_problem(name, reason)] if reason else []
    if not topics:
        cause = f"{problems[-1].name}: {problems[-1].reason}" if queries else "no class has two images"
        raise Invalid(f"no query can be judged by {classes.source} ({cause})")
    if unlabeled_count := images.stored_count - len(labeled):
        reason = "these have no class, and count as not relevant"
        problems.append(build_skip_problem(f"{unlabeled_count:,} images", reason))
    return StudyPlan(
        judgments=classes.source, queries=origin, uploads=images.uploads, topics=topics,
        classes=classes.names, labels=labels.tolist(), problems=problems,
    )  # fmt: skip
