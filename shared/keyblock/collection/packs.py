"""Packs: many files in one object, because a store accepts only a few hundred writes per second.

The layout is a magic number, the length of the index in 4 bytes, the checksummed JSON index, and the files. The
index comes first so that it can be read without the object's size, and so that it survives truncation.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.storage.checksums import build_damage_error, compute_checksum, prepend_checksum, strip_checksum

type PackKind = Literal["originals", "previews", "upload", "queries"]
"""An `upload` is a chunk of an import. If all of its files are indexed, it also serves as their originals."""

_MAGIC = b"KBPACK2\n"
_HEADER_BYTES = len(_MAGIC) + 4
_FIRST_READ_BYTES = 32 << 10
_EXTENT = np.dtype([("pack", "S16"), ("offset", "<u8"), ("length", "<u8"), ("checksum", "<u8")])

EXTENT_COLUMNS = ("original", "preview")
"""The columns of a `FILES` bundle that hold extents."""


class Extent(NamedTuple):
    """The location and checksum of one file. `pack` is empty for an absent or empty file."""

    pack: str
    offset: int
    length: int
    checksum: int


NO_FILE = Extent("", 0, 0, 0)


class PackIndex(NamedTuple):
    """The contents of a pack. `names` are the image names at the time when the pack was written."""

    kind: PackKind
    names: list[str]
    extents: list[Extent]


def build_extent_column(extents: Sequence[Extent]) -> Array:
    return np.array([tuple(extent) for extent in extents], _EXTENT)


def parse_extent_column(column: Array) -> list[Extent]:
    return [Extent(pack.decode(), *rest) for pack, *rest in column.tolist()]


def encode_pack(files: Sequence[bytes], names: Sequence[str], kind: PackKind) -> list[bytes | memoryview]:
    """Return the pieces of a pack: the header with the index, and then `files`, which are not copied."""
    entries = [(name, len(data), compute_checksum(data)) for name, data in zip(names, files, strict=True)]
    index = prepend_checksum(json.dumps({"kind": kind, "files": entries}).encode())
    return [_MAGIC + len(index).to_bytes(4, "little") + index, *files]


def parse_pack_index(key: str, header: bytes | memoryview) -> PackIndex:
    """Parse `header`, the first piece of `encode_pack`, for the pack that is stored under `key`."""
    index = json.loads(strip_checksum(bytes(header[_HEADER_BYTES:]), key))
    names, extents, offset = [], [], len(header)
    for name, length, checksum in index["files"]:
        names.append(name)
        extents.append(Extent(key, offset, length, checksum) if length else NO_FILE)
        offset += length
    return PackIndex(index["kind"], names, extents)


def read_pack_index(collection: CollectionHandle, key: str) -> PackIndex:
    """Read the index of the pack `key`. Raises `Damaged` if the object has no valid index."""
    header = collection.store.get(collection.prefix + key, 0, _FIRST_READ_BYTES)
    if not header.startswith(_MAGIC):
        raise build_damage_error(collection.prefix + key)
    header_length = _HEADER_BYTES + int.from_bytes(header[len(_MAGIC) : _HEADER_BYTES], "little")
    if header_length > len(header):
        header = collection.store.get(collection.prefix + key, 0, header_length)
    return parse_pack_index(key, header[:header_length])


def write_pack(
    collection: CollectionHandle, files: Sequence[bytes], names: Sequence[str], kind: PackKind
) -> list[Extent]:
    """Store `files` as one pack and return their extents. No object is written if all of them are empty."""
    if not any(files):
        return [NO_FILE] * len(files)
    # No extent links an empty file to this pack, so a purge could not erase its name from the index.
    pieces = encode_pack(files, [name if data else "" for name, data in zip(names, files, strict=True)], kind)
    return parse_pack_index(collection.put(pieces), pieces[0]).extents


def group_rows_by_pack(column: Array) -> Iterator[Array]:
    """Yield the row indices of each pack that a column of extents references, sorted by offset."""
    rows = np.lexsort((column["offset"], column["pack"]))
    rows = rows[column["pack"][rows] != b""]
    if len(rows):
        yield from np.split(rows, np.unique(column["pack"][rows], return_index=True)[1][1:])


def read_files(collection: CollectionHandle, extents: Iterable[Extent]) -> Iterator[bytes]:
    """Yield each file after verifying its checksum. Consecutive extents of one pack share one range read."""
    for pack, group in groupby(extents, key=lambda extent: extent.pack):
        consecutive = list(group)
        start = min(extent.offset for extent in consecutive)
        end = max(extent.offset + extent.length for extent in consecutive)
        span = collection.store.get(collection.prefix + pack, start, end - start) if pack else b""
        for extent in consecutive:
            data = span[extent.offset - start : extent.offset - start + extent.length]
            if pack and compute_checksum(data) != extent.checksum:
                raise build_damage_error(collection.prefix + pack)
            yield data
