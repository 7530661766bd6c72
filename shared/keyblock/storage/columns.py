"""The column types of bundles: NumPy arrays for fixed-width values, Arrow arrays for text, and ragged arrays."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keyblock.arrays import Array

type ArrowArray = Any
"""A `pyarrow.Array`. pyarrow has no type annotations."""


@dataclass(frozen=True)
class RaggedArray:
    """A variable number of items per row: row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def from_rows(cls, rows: Sequence[Array]) -> RaggedArray:
        return cls(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]


def build_text_column(values: Iterable[str]) -> ArrowArray:
    return pa.array(list(values), pa.string())


def create_text_reader(column: ArrowArray) -> Callable[[int], str]:
    """Return a function from row index to text, with "" for null. It is much faster than an Arrow scalar."""
    if pa.types.is_run_end_encoded(column.type):
        run_ends, read_run = np.from_dlpack(column.run_ends).data, create_text_reader(column.values)
        return lambda row: read_run(bisect_right(run_ends, row))
    _, offset_buffer, data_buffer = column.buffers()
    offsets, data = memoryview(offset_buffer).cast("i")[column.offset :], memoryview(data_buffer)
    return lambda row: str(data[offsets[row] : offsets[row + 1]], "utf-8")


def take_text(column: ArrowArray, rows: Array) -> list[str]:
    """Return the values of a text column at `rows`, without importing `pyarrow.compute` as `take` does."""
    return list(map(create_text_reader(column), rows.tolist()))
