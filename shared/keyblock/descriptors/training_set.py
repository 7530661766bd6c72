"""The argument of a descriptor's `fit`."""

from collections.abc import Callable
from dataclasses import dataclass

from keyblock.arrays import Array


@dataclass(frozen=True)
class TrainingSet:
    """A collection's images and training options."""

    read_sample: Callable[[str, int], Array]
    """`(column, image_count)` gives the rows of up to that many distinct images, selected by content hash."""
    image_count: int
    grid: int
    codebook_size: int | None
    seed: int
    initial_codebook: Array | None
    """None for a cold start."""
