"""One immutable version of a collection, as queries read it."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
from cachetools import LRUCache

from keyblock.arrays import Array
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import CollectionState
from keyblock.collection.model import LoadedModel, NotTrained
from keyblock.collection.packs import Extent, parse_extent_column, read_files
from keyblock.collection.segment_record import FIELDS, FILES, Segment
from keyblock.descriptors.registry import find_descriptor
from keyblock.errors import NotFound
from keyblock.imaging.names import clean_name
from keyblock.storage.bundle import Bundle
from keyblock.storage.checksums import compute_checksum
from keyblock.storage.columns import ArrowArray, create_text_reader, take_text

type RowAddress = tuple[int, int]
"""The index of a segment in a snapshot, and a row index in that segment."""

TEXT_FIELD_PREFIX = "text:"
"""A field has one column per type of value, named `<type>:<field>`. Only text is written so far."""


def get_or_create[K, V](lock: threading.Lock, cache: LRUCache[K, V], key: K, create: Callable[[], V]) -> V:
    """`lock` is released while `create` runs, so concurrent callers may each run it."""
    with lock:
        if key in cache:
            return cache[key]
    value = create()
    with lock:
        return cache.setdefault(key, value)


def open_bundle(collection: CollectionHandle, key: str) -> Bundle[Any]:
    return Bundle(collection.store, collection.prefix + key)


def hash_names(names: Iterable[str]) -> Array:
    return np.array([compute_checksum(name.encode()) for name in names], np.uint64)


def get_field_columns(bundle: Mapping[str, Any]) -> dict[str, ArrowArray]:
    """Return the run-end encoded columns of a `FIELDS` bundle by field name. Null means no value."""
    return {n.removeprefix(TEXT_FIELD_PREFIX): bundle[n] for n in bundle if n.startswith(TEXT_FIELD_PREFIX)}


class SegmentView:
    """A segment's columns under one model, including deleted rows."""

    def __init__(self, collection: CollectionHandle, segment: Segment, model: LoadedModel) -> None:
        self.row_count = segment.row_count
        self.memo: dict[str, Any] = {}
        self._store, self._prefix = collection.store, collection.prefix
        tags = {FILES: FILES, FIELDS: FIELDS, **model.tags}
        self._keys = {group: segment.bundles[tag] for group, tag in tags.items() if tag in segment.bundles}
        self._bundles: dict[str, Bundle[Any]] = {}
        self._columns: dict[str, Array] = {}
        self._text_readers: dict[str, Callable[[int], str]] = {}
        if model.record.counts and model.record.explain_missing_complexity():
            self._columns["complexity"] = np.full(self.row_count, np.nan, np.float32)

    def get_bundle(self, group: str) -> Bundle[Any]:
        if group not in self._bundles:
            if group not in self._keys:
                raise NotTrained
            self._bundles[group] = Bundle(self._store, self._prefix + self._keys[group])
        return self._bundles[group]

    def get_column(self, name: str) -> Array:
        """Return a fixed-width column of the image records or of a descriptor, without copying it."""
        if name not in self._columns:
            self._columns[name] = self._get_column_bundle(name)[name]
        return self._columns[name]

    def get_text_column(self, name: str) -> ArrowArray:
        return self.get_bundle(FILES)[name]

    def release_pages(self, column: str) -> None:
        self._get_column_bundle(column).release_pages()

    def _get_column_bundle(self, column: str) -> Bundle[Any]:
        return self.get_bundle(descriptor.group if (descriptor := find_descriptor(column)) else FILES)

    def get_text(self, row: int, column: str) -> str:
        if column == "taken":
            return str(self.get_column(column).item(row), "ascii")
        if column not in self._text_readers:
            self._text_readers[column] = create_text_reader(self.get_text_column(column))
        return self._text_readers[column](row)

    def get_name(self, row: int) -> str:
        return self.get_text(row, "name")

    def get_names(self, rows: Array) -> list[str]:
        return take_text(self.get_text_column("name"), rows)

    @property
    def name_ranks(self) -> Array:
        """The int32 rank of each row in the code point order of the segment's names."""
        return self.get_column("name_rank")

    @property
    def name_index(self) -> tuple[Array, Array]:
        """The hashes of the names in ascending order, and the row index of each."""
        return self.get_column("name_hash"), self.get_column("name_hash_row")

    @cached_property
    def id_index(self) -> tuple[Array, Array]:
        rows = self.get_column("id").argsort()
        return self.get_column("id")[rows], rows

    @cached_property
    def fields(self) -> dict[str, ArrowArray]:
        return get_field_columns(self.get_bundle(FIELDS)) if FIELDS in self._keys else {}

    @cached_property
    def field_readers(self) -> dict[str, Callable[[int], str]]:
        return {field: create_text_reader(column) for field, column in self.fields.items()}

    def get_fields(self, row: int) -> dict[str, str]:
        return {field: value for field, read in self.field_readers.items() if (value := read(row))}


class Snapshot:
    """`segments[i]` reads `state.segments[i]`. `live_masks[i]` marks its live rows, or is None if all are."""

    def __init__(
        self,
        collection: CollectionHandle,
        state: CollectionState,
        model: LoadedModel,
        segments: Sequence[SegmentView],
        live_masks: Sequence[Array | None],
    ) -> None:
        self.collection = collection
        self.state = state
        self.model = model
        self.segments = segments
        self.live_masks = live_masks
        self._memo: LRUCache[Hashable, Any] = LRUCache(16)
        self._memo_lock = threading.Lock()

    def memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached value of `key`, which `compute` derives from this snapshot."""
        return cast(T, get_or_create(self._memo_lock, self._memo, key, compute))

    def build_live_mask(self, segment_index: int) -> Array:
        live = self.live_masks[segment_index]
        return np.ones(self.segments[segment_index].row_count, np.bool_) if live is None else live.copy()

    def get_live_rows(self, segment_index: int) -> Array:
        return np.flatnonzero(self.build_live_mask(segment_index))

    def iter_live_columns(self, column: str) -> Iterator[Array]:
        """Yield the live rows of `column` for each segment, with one segment resident at a time."""
        for segment, live in zip(self.segments, self.live_masks, strict=True):
            yield segment.get_column(column) if live is None else segment.get_column(column)[live]
            segment.release_pages(column)

    def iter_live_text(self, column: str) -> Iterator[str]:
        """Yield the value of each live image, by segment and then by row index."""
        for segment, live in zip(self.segments, self.live_masks, strict=True):
            values = segment.get_text_column(column).to_pylist()
            yield from values if live is None else compress(values, live.tolist())

    def list_names(self) -> list[str]:
        return list(self.iter_live_text("name"))

    def find_addresses(self, names: Sequence[str]) -> list[RowAddress | None]:
        """Return the address of the live image with each of the normalized `names`, or None."""
        matches = self._match_keys(hash_names(names), lambda segment: segment.name_index)
        found = {index: address for index, address in matches if self.get_name(address) == names[index]}
        return [found.get(index) for index in range(len(names))]

    def find_addresses_by_id(self, image_ids: Sequence[int]) -> list[RowAddress | None]:
        found = dict(self._match_keys(np.array(image_ids, np.uint64), lambda segment: segment.id_index))
        return [found.get(index) for index in range(len(image_ids))]

    def _match_keys(
        self, keys: Array, get_index: Callable[[SegmentView], tuple[Array, Array]]
    ) -> Iterator[tuple[int, RowAddress]]:
        """Yield an index into `keys` and an address for each live row that has one of them."""
        order = keys.argsort()
        keys = keys[order]
        for index, live in enumerate(self.live_masks) if len(keys) else ():
            stored_keys, rows = get_index(self.segments[index])
            starts, stops = stored_keys.searchsorted(keys), stored_keys.searchsorted(keys, "right")
            for match in (starts < stops).nonzero()[0].tolist():
                for row in rows[starts[match] : stops[match]].tolist():
                    if live is None or live[row]:
                        yield order.item(match), (index, row)

    def require_addresses(self, names: Sequence[str]) -> list[RowAddress]:
        """Like `find_addresses`, but normalize `names`, and raise `NotFound` for an unknown one."""
        addresses = self.find_addresses([clean_name(name) for name in names])
        if None in addresses:
            missing = names[addresses.index(None)]
            raise NotFound(f"'{self.collection.name}' has no image named {missing!r}", "image_not_found")
        return [address for address in addresses if address]

    def get_name(self, address: RowAddress) -> str:
        return self.get_text(address, "name")

    def get_value(self, address: RowAddress, column: str) -> Any:
        return self.segments[address[0]].get_column(column)[address[1]]

    def get_text(self, address: RowAddress, column: str) -> str:
        return self.segments[address[0]].get_text(address[1], column)

    def get_image_id(self, address: RowAddress) -> int:
        return int(self.get_value(address, "id"))

    def get_fields(self, address: RowAddress) -> dict[str, str]:
        return self.segments[address[0]].get_fields(address[1])

    def get_sha256(self, address: RowAddress) -> str:
        return bytes(self.get_value(address, "sha256")).hex()

    def get_extent(self, address: RowAddress, column: str = "original") -> Extent:
        return parse_extent_column(self.get_value(address, column).reshape(1))[0]

    def read_originals(self, addresses: Iterable[RowAddress]) -> Iterator[bytes]:
        return read_files(self.collection, map(self.get_extent, addresses))

    def read_preview(self, address: RowAddress) -> bytes:
        """Return a file that decodes quickly to about the working image: the preview, or a small original."""
        preview = self.get_extent(address, "preview")
        return next(read_files(self.collection, [preview if preview.pack else self.get_extent(address)]))
