"""Splitting a stream of items into chunks with a bounded item count and byte count."""

from collections.abc import Callable, Iterable, Iterator

from keyblock.imaging.items import SourceFile, SourceItem

MAX_CHUNK_FILE_COUNT = 128
MAX_CHUNK_BYTES = 32 << 20


def split_into_chunks[T](
    items: Iterable[T], get_byte_count: Callable[[T], int], max_item_count: int = MAX_CHUNK_FILE_COUNT
) -> Iterator[list[T]]:
    """A chunk ends with the item that fills it, so it is yielded before the next item is read."""
    chunk: list[T] = []
    byte_count = 0
    for item in items:
        chunk.append(item)
        byte_count += get_byte_count(item)
        if len(chunk) == max_item_count or byte_count >= MAX_CHUNK_BYTES:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk


def split_files_into_chunks(items: Iterable[SourceItem]) -> Iterator[list[SourceItem]]:
    return split_into_chunks(items, lambda item: len(item.data) if isinstance(item, SourceFile) else 0)
