"""The `FILES` and `FIELDS` bundles: all that a segment stores about its images besides descriptors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.packs import Extent, PackKind, build_extent_column, parse_extent_column
from keyblock.collection.segment_record import FIELDS, FILES, SPARE_FILES
from keyblock.collection.segments import write_bundle
from keyblock.collection.snapshot import TEXT_FIELD_PREFIX, get_field_columns, hash_names
from keyblock.storage.columns import ArrowArray, build_text_column

PACK_KINDS: dict[str, PackKind] = {"original": "originals", "preview": "previews"}
"""The kind of pack that each column of extents references."""

_TEXT_COLUMNS = ("name", "format", "camera")
# An ISO 8601 time has at most 19 bytes, so `taken` is a fixed-width column that NumPy can sort and compare.
_DTYPES = {"id": np.uint64, "width": np.uint32, "height": np.uint32, "taken": np.bytes_, "added": np.float64}


@dataclass(frozen=True, kw_only=True)
class ImageRecord:
    """One image. `sha256` is hexadecimal, `added` is a Unix time, and `taken` and `camera` may be empty."""

    id: int
    name: str
    sha256: str
    width: int
    height: int
    format: str
    taken: str
    camera: str
    added: float
    original: Extent
    preview: Extent
    fields: Mapping[str, str]


def write_image_bundles(collection: CollectionHandle, records: Sequence[ImageRecord]) -> dict[str, str]:
    """Write the bundles of a segment that has one row per record, and return their keys by tag."""
    digests = bytes.fromhex("".join(record.sha256 for record in records))
    columns = {
        **{name: np.array([getattr(r, name) for r in records], dtype) for name, dtype in _DTYPES.items()},
        **{name: build_text_column(getattr(r, name) for r in records) for name in _TEXT_COLUMNS},
        **{name: build_extent_column([getattr(r, name) for r in records]) for name in PACK_KINDS},
        "sha256": np.frombuffer(digests, np.uint8).reshape(-1, 32),
    }
    keys = write_file_bundles(collection, columns)
    if names := dict.fromkeys(name for record in records for name in record.fields):
        fields = {name: build_field_column(record.fields.get(name) for record in records) for name in names}
        keys[FIELDS] = write_field_bundle(collection, columns["id"], fields)
    return keys


def read_image_records(files: Mapping[str, Any]) -> list[ImageRecord]:
    """Return the record of each row of a `FILES` bundle, without fields."""
    values = {
        **{name: files[name].tolist() for name in (*_DTYPES, *_TEXT_COLUMNS)},
        **{name: parse_extent_column(files[name]) for name in PACK_KINDS},
        "taken": files["taken"].astype(str).tolist(),
        "sha256": [digest.tobytes().hex() for digest in files["sha256"]],
    }
    rows = zip(*values.values(), strict=True)
    return [ImageRecord(**dict(zip(values, row, strict=True)), fields={}) for row in rows]


def build_name_index(files: Mapping[str, Any]) -> dict[str, Array]:
    """Return the columns by which `SegmentView` sorts and finds names without decoding them."""
    names = files["name"].to_pylist()
    hashes = hash_names(names)
    rows = hashes.argsort(kind="stable").astype(np.int32)
    ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__)).astype(np.int32)
    return {"name_rank": ranks, "name_hash": hashes[rows], "name_hash_row": rows}


def write_file_bundles(collection: CollectionHandle, files: Mapping[str, Any]) -> dict[str, str]:
    """Write both copies of a `FILES` bundle with a new name index, and return their keys by tag."""
    indexed = {**files, **build_name_index(files)}
    return {tag: write_bundle(collection, indexed) for tag in (FILES, SPARE_FILES)}


def build_field_column(values: Iterable[str | None]) -> ArrowArray:
    """Empty text becomes null. With run-end encoding, the rows without a value take no space."""
    return pa.array([value or None for value in values], pa.run_end_encoded(pa.int32(), pa.string()))


def write_field_bundle(
    collection: CollectionHandle, image_ids: Array, fields: Mapping[str, ArrowArray]
) -> str:
    """Columns without any value are dropped. `image_ids` let a salvage match the rows to their images."""
    columns = {TEXT_FIELD_PREFIX + n: c for n, c in fields.items() if c.values.null_count < len(c.values)}
    return write_bundle(collection, {"id": image_ids, **columns})


def read_fields_by_id(bundle: Mapping[str, Any]) -> dict[int, dict[str, str]]:
    columns = {field: column.to_pylist() for field, column in get_field_columns(bundle).items()}
    return {
        image_id: {field: values[row] for field, values in columns.items() if values[row]}
        for row, image_id in enumerate(bundle["id"].tolist())
    }
