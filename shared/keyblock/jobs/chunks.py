"""Chunks: the files that one step processes, stored as one pack."""

from collections.abc import Sequence

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.packs import Extent, encode_pack, read_files, read_pack_index
from keyblock.imaging.items import SourceFile
from keyblock.jobs.step_types import ChunkStep, IngestStep

_LARGE_FILE_BYTES = 1 << 20


def write_chunk(collection: CollectionHandle, files: Sequence[SourceFile]) -> str:
    return collection.put(encode_pack([file.data for file in files], [file.name for file in files], "upload"))


def write_ingest_step(collection: CollectionHandle, files: Sequence[SourceFile]) -> IngestStep:
    """Store `files` as a chunk, and return a step for it that has no sequence number yet."""
    capture_times = [file.taken for file in files] if any(file.taken for file in files) else []
    return IngestStep(
        pack_key=write_chunk(collection, files), unit_count=len(files), capture_times=capture_times
    )


def list_chunk(collection: CollectionHandle, step: ChunkStep) -> list[tuple[str, Extent]]:
    """Return the name and extent of every file of the chunk, also of those outside the step's span."""
    index = read_pack_index(collection, step.pack_key)
    return list(zip(index.names, index.extents, strict=True))


def read_chunk(collection: CollectionHandle, listing: Sequence[tuple[str, Extent]]) -> list[SourceFile]:
    """Large files are read one by one, since slicing them from one read would double the memory."""
    extents = [extent for _, extent in listing]
    has_large_files = sum(extent.length for extent in extents) > _LARGE_FILE_BYTES * len(extents)
    reads = [[extent] for extent in extents] if has_large_files else [extents]
    contents = (data for read in reads for data in read_files(collection, read))
    return [SourceFile(name, data) for (name, _), data in zip(listing, contents, strict=True)]
