"""Streaming one version of a collection as an archive, verified as it is read and without deleted rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keyblock.collection.backup import archive
from keyblock.collection.handle import CollectionHandle, serialize_manifest
from keyblock.collection.image_records import PACK_KINDS, build_name_index
from keyblock.collection.manifest import GarbageCollection, Manifest
from keyblock.collection.model_record import EncoderRecord
from keyblock.collection.packs import (
    build_extent_column,
    encode_pack,
    group_rows_by_pack,
    parse_extent_column,
    parse_pack_index,
    read_files,
)
from keyblock.collection.segment_record import FILES, SPARE_FILES, Segment
from keyblock.collection.segments import interleave_rows
from keyblock.collection.snapshot import open_bundle
from keyblock.imaging.formats import BACKUP_MANIFEST
from keyblock.storage.bundle import encode_bundle
from keyblock.storage.checksums import build_damage_error, compute_stream_checksum
from keyblock.storage.columns import take_text


def stream_archive(collection: CollectionHandle, version: Manifest) -> Iterator[bytes]:
    """Yield the bytes of the archive. `version` must have no draft."""
    segments = [Segment(id=s.id, row_count=s.live_count, bundles=s.bundles) for s in version.segments]
    manifest = version.model_copy(
        update={"segments": segments, "jobs": [], "maintenance_job_id": None, "last_gc": GarbageCollection()}
    )
    yield from _stream_member(BACKUP_MANIFEST, [serialize_manifest(manifest)])
    for artifact in filter(None, (version.model.codebook, version.model.counts)):
        yield from _stream_member(artifact.key, encode_bundle(open_bundle(collection, artifact.key)))
    if version.model.encoder:
        yield from _stream_encoder(collection, version.model.encoder)
    for segment in version.segments:
        yield from _stream_segment(collection, segment)
    yield archive.encode_archive_end()


def _stream_member(name: str, pieces: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    return archive.encode_member(name, sum(map(len, pieces)), pieces)


def _stream_encoder(collection: CollectionHandle, encoder: EncoderRecord) -> Iterator[bytes]:
    for name, key in encoder.files.items():
        with collection.store.get_local_path(collection.prefix + key).open("rb") as file:
            if compute_stream_checksum(iter(lambda: file.read(1 << 20), b"")) != encoder.checksums[name]:
                collection.store.evict_cached(collection.prefix + key)
                raise build_damage_error(collection.prefix + key)
            size = file.tell()
            file.seek(0)
            yield from archive.encode_member(key, size, iter(lambda: file.read(1 << 20), b""))


def _stream_segment(collection: CollectionHandle, segment: Segment) -> Iterator[bytes]:
    def read_live_rows(key: str) -> Mapping[str, Any]:
        if not segment.mask_key:
            return open_bundle(collection, key)
        rows = np.flatnonzero(open_bundle(collection, segment.mask_key)["live"])
        return interleave_rows([open_bundle(collection, key)], [rows], [np.arange(len(rows))])

    files = dict(read_live_rows(segment.bundles[FILES]))
    files |= build_name_index(files) | {column: files[column].copy() for column in PACK_KINDS}
    for column, kind in PACK_KINDS.items():
        for rows in group_rows_by_pack(files[column]):
            extents = parse_extent_column(files[column][rows])
            pieces = encode_pack(list(read_files(collection, extents)), take_text(files["name"], rows), kind)
            files[column][rows] = build_extent_column(parse_pack_index(extents[0].pack, pieces[0]).extents)
            yield from _stream_member(extents[0].pack, pieces)
    for tag, key in segment.bundles.items():
        columns = files if tag in (FILES, SPARE_FILES) else read_live_rows(key)
        yield from _stream_member(key, encode_bundle(columns))
