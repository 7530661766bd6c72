"""Seeded collections of 5 to 3,000 images and 2 to 47 classes, drawn from the photo sets.

Each has queries of its own classes, which are not among its images, and queries of subjects that it lacks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from keyblock.arrays import Array

SYNTHETIC = "synthetic"
"""The source of the blank and noise images, which are absent from every collection."""
FAMILIES = {
    "wang": (("wang",), 36),
    "caltech": (("caltech",), 36),
    "rated": (("rated", "covers"), 36),
    "mixed": (("wang", "caltech", "rated", "covers"), 8),
}
"""The photo sets of each family of collections, and how many collections are drawn from them."""
MIN_IMAGE_COUNT, MAX_IMAGE_COUNT = 5, 3000
MAX_CLASS_COUNT = 47
PRESENT_QUERY_COUNT, ABSENT_QUERY_COUNT, SYNTHETIC_QUERY_COUNT = 48, 28, 4

CALTECH_SUPERCLASSES = {
    "land animals": "Leopards cougar_face dalmatian elephant kangaroo llama flamingo ibis",
    "small animals": "butterfly crab crayfish dragonfly scorpion starfish trilobite",
    "plants": "bonsai joshua_tree lotus sunflower",
    "vehicles": "Motorbikes airplanes car_side ferry helicopter ketch schooner",
    "furnishings": "chair chandelier ewer lamp menorah umbrella",
    "devices": "electric_guitar euphonium grand_piano laptop revolver watch",
    "symbols": "brain soccer_ball stop_sign yin_yang",
}
"""Model-labelled groups that serve as large, varied classes."""
_OVERLAPPING_CLASSES = (
    "elephant elephants",
    "flowers lotus sunflower",
    "ferry ketch schooner",
    "crab crayfish scorpion",
    "Leopards cougar_face",
    "flamingo ibis",
    "chandelier lamp menorah",
    "buildings minaret",
    "beach mountains",
    "art suprematism",
    "adverts covers",
    "objects scenes africa beach buildings buses elephants food horses mountains airplanes Motorbikes laptop",
)
"""A class is not absent from a collection that has another class of its line."""


@dataclass(frozen=True)
class DerivedCollection:
    """Arrays of indices into one table of images. `labels` has a label for every image of that table."""

    family: str
    labels: Array
    members: Array
    present_queries: Array
    absent_queries: Array

    @property
    def queries(self) -> Array:
        return np.append(self.present_queries, self.absent_queries)


def get_sources_and_classes(names: Array) -> tuple[Array, Array]:
    """Return each image's photo set and class. All covers are one class."""
    paths = [name.split("/") for name in names.tolist()]
    classes = ["covers" if path[0] == "covers" else path[-2] for path in paths]
    return np.array([path[0] for path in paths]), np.array(classes)


def derive_fitting_collections(names: Array, views: Array) -> Iterator[DerivedCollection]:
    """`names` are paths within the directory of photo sets. `views` show which classes look alike."""
    sources, classes = get_sources_and_classes(names)
    superclass_by_class = {
        name: group for group, names in CALTECH_SUPERCLASSES.items() for name in names.split()
    }
    superclasses = np.array([superclass_by_class.get(name, "") for name in classes])
    for family_index, (family, (family_sources, count)) in enumerate(FAMILIES.items()):
        for index in range(count):
            random = np.random.default_rng([family_index, index])
            labels = superclasses if family == "caltech" and index % 6 >= 4 else classes
            eligible = np.isin(sources, family_sources) & (labels != "")
            # Sizes are spread evenly on a log scale, and every second collection has all that its classes offer.
            size_quantile = (index + random.random()) / count if index % 2 == 0 else 1.0
            pools = _draw_class_pools(random, labels, eligible, views)
            members, present = _draw_members(random, pools, size_quantile)
            absent = _draw_absent_queries(random, sources, classes, classes[np.append(members, present)])
            yield DerivedCollection(family, labels, members, present, absent)


def derive_check_collections(names: Array) -> Iterator[DerivedCollection]:
    """Yield held-out collections: the published splits, and six images of one to five classes."""
    sources, classes = get_sources_and_classes(names)
    random = np.random.default_rng(0)

    def build_collection(family: str, members: Array, present: Array) -> DerivedCollection:
        absent = _draw_absent_queries(random, sources, classes, classes[members])
        return DerivedCollection(family, classes, members, present, absent)

    for family in ("wang", "caltech"):
        members, queries = (
            np.flatnonzero(np.char.startswith(names, f"{family}/{split}/"))
            for split in ("database", "queries")
        )
        yield build_collection(family, random.permutation(members), queries)
    for family, class_count in product(("wang", "caltech", "rated"), (1, 2, 3, 5) * 2):
        chosen = random.choice(np.unique(classes[sources == family]), class_count, replace=False)
        members, others = np.split(random.permutation(np.flatnonzero(np.isin(classes, chosen))), [6])
        yield build_collection(
            family, members, others[np.isin(classes[others], classes[members])][:PRESENT_QUERY_COUNT]
        )


def _draw_class_pools(
    random: np.random.Generator, labels: Array, eligible: Array, views: Array
) -> list[Array]:
    """Return the shuffled images of each chosen class.

    Real collections have a theme, so two draws in three take the classes that look most like the first.
    """
    pools = [
        random.permutation(np.flatnonzero(eligible & (labels == label)))
        for label in random.permutation(np.unique(labels[eligible]))
    ]
    if random.random() < 2 / 3:
        centroids = np.array([views[pool].mean(axis=0, dtype=np.float32) for pool in pools])
        pools = [pools[index] for index in np.argsort(np.linalg.norm(centroids - centroids[0], axis=1))]
    return pools[: round(_interpolate_log(2, min(len(pools), MAX_CLASS_COUNT), random.random() ** 0.5))]


def _draw_members(
    random: np.random.Generator, pools: Sequence[Array], size_quantile: float
) -> tuple[Array, Array]:
    """Return the members and the present queries. Half of the collections have classes of unequal sizes."""
    capacity = min(sum(map(len, pools)) * 0.85, MAX_IMAGE_COUNT)
    image_count = round(_interpolate_log(MIN_IMAGE_COUNT, capacity, size_quantile))
    pools = pools[: max(2, image_count // 2)]
    shares = np.array([len(pool) for pool in pools], float)
    if random.random() < 0.5:
        shares *= random.lognormal(0, 0.7, len(pools))
    sizes = [
        int(np.clip(np.ceil(image_count * share), 1, len(pool) * 0.85))
        for pool, share in zip(pools, shares / shares.sum(), strict=True)
    ]
    members = np.concatenate([pool[:size] for pool, size in zip(pools, sizes, strict=True)])
    others = np.concatenate([pool[size:] for pool, size in zip(pools, sizes, strict=True)])
    return random.permutation(members)[:MAX_IMAGE_COUNT], random.permutation(others)[:PRESENT_QUERY_COUNT]


def _draw_absent_queries(
    random: np.random.Generator, sources: Array, classes: Array, held_classes: Sequence[str] | Array
) -> Array:
    held = set(held_classes)
    related = [name for line in _OVERLAPPING_CLASSES if held & set(line.split()) for name in line.split()]
    photos = np.flatnonzero((sources != SYNTHETIC) & ~np.isin(classes, [*held, *related]))
    synthetic = np.flatnonzero(sources == SYNTHETIC)
    return np.append(
        random.permutation(photos)[:ABSENT_QUERY_COUNT], random.permutation(synthetic)[:SYNTHETIC_QUERY_COUNT]
    )


def _interpolate_log(low: float, high: float, quantile: float) -> float:
    return float(low * (high / low) ** quantile)
