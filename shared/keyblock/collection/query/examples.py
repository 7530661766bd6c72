"""Resolving a request's examples to the columns that a query reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.collection.extraction import extract_columns, extract_text_columns
from keyblock.collection.query.models import QueryExample
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.descriptors.registry import get_descriptor
from keyblock.errors import Invalid, TooLarge, UnreadableImage

_COMMON_COLUMNS = ("codes", "fused")
"""Every query reads these, for its complexity report and its confidence."""


@dataclass(frozen=True)
class ExtractedExample:
    """An example with its columns. `address` is None unless the example is a stored image."""

    example: QueryExample
    columns: Columns
    address: RowAddress | None = None


class _StoredRow(Mapping[str, Array]):
    """The columns of a stored image, each read on access."""

    def __init__(self, snapshot: Snapshot, address: RowAddress) -> None:
        self._segment, self._row_index = snapshot.segments[address[0]], address[1]

    def __getitem__(self, name: str) -> Array:
        return np.ascontiguousarray(self._segment.get_column(name)[self._row_index])

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def extract_examples(
    snapshot: Snapshot, examples: Sequence[QueryExample], columns: Sequence[str]
) -> list[ExtractedExample]:
    """Return each example with `columns` and `_COMMON_COLUMNS`. A text example has one descriptor only."""
    addresses = iter(snapshot.require_addresses([example.name for example in examples if example.name]))
    extracted = []
    for number, example in enumerate(examples, 1):
        address = next(addresses) if example.name else None
        try:
            row = _extract_example(snapshot, example, address, columns)
        except (UnreadableImage, TooLarge) as error:
            raise type(error)(f"example {number}: {error}") from None
        extracted.append(ExtractedExample(example, row, address))
    return extracted


def _extract_example(
    snapshot: Snapshot, example: QueryExample, address: RowAddress | None, columns: Sequence[str]
) -> Columns:
    if address and not example.crop:
        return _StoredRow(snapshot, address)
    if example.text:
        return _extract_text(snapshot, example.text, columns)
    # The import is local because a query of stored examples needs no decoder.
    from keyblock.imaging.decode import decode_image

    data = next(snapshot.read_originals([address])) if address else example.image or b""
    pixels = decode_image(data, example.crop).pixels
    return extract_columns(pixels, snapshot.model, [*_COMMON_COLUMNS, *columns]) if snapshot.segments else {}


def _extract_text(snapshot: Snapshot, text: str, columns: Sequence[str]) -> Columns:
    encoder = snapshot.model.record.encoder
    for descriptor in map(get_descriptor, columns):
        if descriptor.extract_text and encoder and encoder.reads_text:
            return extract_text_columns(text, snapshot.model, descriptor)
    raise Invalid(
        "a text example needs the neural method and an encoder that reads text; add one with "
        f"`keyblock encoder add {snapshot.collection.name} google/siglip-base-patch16-224`",
        "text_not_supported",
    )


def convert_nan_to_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
