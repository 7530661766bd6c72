"""Bundles: named columns in one memory-mapped Arrow IPC file.

The columns may differ in length, so the file's record batch has one row, whose cells are lists that each hold a
whole column. A NumPy array is stored flat, with its dtype, shape and order in the field's metadata.

Arrow has no checksums, so the footer's metadata lists the size and checksum of each preceding piece of the file.
The footer's own checksum is computed with a placeholder at its position, as in a tar header.
"""

import json
import math
import mmap
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from keyblock.arrays import Array
from keyblock.errors import Damaged
from keyblock.storage.checksums import build_damage_error, compute_checksum
from keyblock.storage.columns import ArrowArray, RaggedArray
from keyblock.storage.directory import translate_disk_errors
from keyblock.storage.store import ObjectNotFound, Store

_READ_BYTES = 8 << 20
_PLACEHOLDER = b"\xfe" * 16
"""This is invalid UTF-8, so no column name contains it."""


def encode_bundle(columns: Mapping[str, Any]) -> list[bytes | memoryview]:
    """Return the pieces of the file. Contiguous arrays are not copied."""
    encoded = [_encode_column(name, column) for name, column in columns.items()]
    batch = pa.record_batch([cell for _, cell in encoded], pa.schema([field for field, _ in encoded]))
    checksums = [(len(piece), compute_checksum(piece)) for piece in _write_pieces(batch, {})[:-1]]
    *pieces, tail = _write_pieces(
        batch, {"checksums": json.dumps(checksums), "footer_checksum": _PLACEHOLDER}
    )
    return [*pieces, tail.replace(_PLACEHOLDER, b"%016x" % compute_checksum(tail))]


def _encode_column(name: str, column: Any) -> tuple[pa.Field, ArrowArray]:
    values, metadata = column, {}
    if isinstance(column, np.ndarray | RaggedArray):
        array = column.values if isinstance(column, RaggedArray) else column
        is_fortran = array is column and array.flags.f_contiguous and not array.flags.c_contiguous
        order: Any = "F" if is_fortran else "C"
        metadata = {"numpy": json.dumps([np.lib.format.dtype_to_descr(array.dtype), array.shape, order])}
        value_type = (
            pa.from_numpy_dtype(array.dtype) if array.dtype.kind in "iuf" else pa.binary(array.itemsize)
        )
        data = pa.py_buffer(array.ravel(order).view(np.uint8))
        values = pa.Array.from_buffers(value_type, array.size, [None, data])
        if isinstance(column, RaggedArray):
            items = pa.FixedSizeListArray.from_arrays(values, math.prod(array.shape[1:]))
            values = _build_list_array(items, column.offsets)
    cell = _build_list_array(values, [0, len(values)])
    return pa.field(name, cell.type, metadata=metadata), cell


def _build_list_array(values: ArrowArray, offsets: Any) -> ArrowArray:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(values.type), len(offsets) - 1, buffers, children=[values])


def _write_pieces(batch: pa.RecordBatch, footer_metadata: Mapping[str, str | bytes]) -> list[Any]:
    """Each buffer of `batch` is one piece. So are the header, the tail with the footer, and any padding."""
    pieces: list[Any] = [b""]

    def append_piece(data: bytes | pa.Buffer) -> None:
        if isinstance(data, bytes) and isinstance(pieces[-1], bytes):
            pieces[-1] += data
        else:
            pieces.append(data if isinstance(data, bytes) else memoryview(data))

    sink = SimpleNamespace(write=append_piece, closed=False)
    with pa.ipc.new_file(sink, batch.schema, metadata=footer_metadata) as writer:
        writer.write_batch(batch)
    return pieces


def read_verified_bundle(store: Store, key: str) -> dict[str, Any]:
    """Read a bundle from the store itself, bypassing any cache, and verify every byte."""
    with translate_disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as copy:
        copy.writelines(read_in_pieces(store, key))
        copy.flush()
        file = _BundleFile(copy, key)
    for offset in file.pieces:
        file.verify_piece(offset)
    return {name: file.read_column(name) for name in file.column_indices}


def read_in_pieces(store: Store, key: str) -> Iterator[bytes]:
    """Yield the content of an object in constant memory."""
    for offset in range(0, sys.maxsize, _READ_BYTES):
        yield (piece := store.get(key, offset, _READ_BYTES))
        if len(piece) < _READ_BYTES:
            return


class Bundle[T = Array](Mapping[str, T]):
    """A stored bundle with columns of type `T`. Each column is verified on first access."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._columns: dict[str, T] = {}
        try:
            self._map_file()
        except Damaged:
            self._refetch_file()

    def __getitem__(self, name: str) -> T:
        if name not in self._columns:
            try:
                self._columns[name] = self._file.read_column(name)
            except Damaged:
                self._refetch_file()
                self._columns[name] = self._file.read_column(name)
            # Verification has touched every page of the column, but a search may need few of them.
            self.release_pages()
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._file.column_indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.column_indices)

    def __len__(self) -> int:
        return len(self._file.column_indices)

    def release_pages(self) -> None:
        """Drop the resident pages. The columns stay valid, and are paged in again on use."""
        self._file.memory.madvise(mmap.MADV_DONTNEED)

    def _refetch_file(self) -> None:
        """Only the cached copy may be damaged, so this evicts it."""
        self._store.evict_cached(self._key)
        self._map_file()

    def _map_file(self) -> None:
        try:
            with self._store.get_local_path(self._key).open("rb") as file:
                self._file = _BundleFile(file, self._key)
        except FileNotFoundError:
            raise ObjectNotFound(self._key) from None


class _BundleFile:
    """One mapping of a bundle, whose header and footer are verified."""

    def __init__(self, file: IO[bytes], key: str) -> None:
        self._key = key
        try:
            self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError:
            raise build_damage_error(key) from None
        self._buffer = pa.py_buffer(self.memory)
        self.pieces: dict[int, tuple[int, int]] = {}
        """The size and checksum of each piece, by offset."""
        with self._translate_parse_errors():
            reader = pa.ipc.open_file(self._buffer)
            offset = 0
            for size, checksum in json.loads(reader.metadata[b"checksums"]):
                self.pieces[offset] = size, checksum
                offset += size
            expected = reader.metadata[b"footer_checksum"]
            if b"%016x" % compute_checksum(self.memory[offset:].replace(expected, _PLACEHOLDER)) != expected:
                raise build_damage_error(key)
            if self.pieces:
                self.verify_piece(0)
            self._batch = reader.get_batch(0)
        self.column_indices = {name: index for index, name in enumerate(self._batch.schema.names)}

    def verify_piece(self, offset: int) -> None:
        size, expected = self.pieces[offset]
        if compute_checksum(memoryview(self.memory)[offset : offset + size]) != expected:
            raise build_damage_error(self._key)

    def read_column(self, name: str) -> Any:
        index = self.column_indices[name]
        with self._translate_parse_errors():
            cell = self._batch.column(index)
            for buffer in filter(None, cell.buffers()):
                self.verify_piece(buffer.address - self._buffer.address)
            # An imported archive can have valid checksums and yet offsets that are out of bounds.
            cell.validate(full=True)
            if not (metadata := self._batch.field(index).metadata):
                return cell.values
            descriptor, shape, order = json.loads(metadata[b"numpy"])
            buffers, dtype = cell.values.buffers(), np.lib.format.descr_to_dtype(descriptor)
            array = np.frombuffer(buffers[-1], dtype).reshape(shape, order=order)
            if pa.types.is_large_list(cell.type.value_type):
                return RaggedArray(array, np.frombuffer(buffers[1], np.int64, len(cell.values) + 1))
            return array

    @contextmanager
    def _translate_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError, LookupError, TypeError, OSError, NotImplementedError:
            raise build_damage_error(self._key) from None
