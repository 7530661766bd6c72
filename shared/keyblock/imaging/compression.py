"""The stream compressions that a tar archive may have, and the limit on an archive's expansion."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from dataclasses import dataclass
from typing import IO, Any

from keyblock import limits
from keyblock.errors import TooLarge


@dataclass(frozen=True)
class Codec:
    """A compression format. `suffixes` are the file name suffixes of tar archives that use it."""

    suffixes: tuple[str, ...]
    open_reader: Callable[[IO[bytes]], Any]
    create_compressor: Callable[[], Any]


# Compressors use their fastest level, because most of a backup is images that no level compresses further.
CODECS = {
    "gzip": Codec((".gz", ".tgz"), gzip.open, lambda: zlib.compressobj(1, wbits=31)),
    "zstd": Codec((".zst", ".zstd", ".tzst"), zstd.open, zstd.ZstdCompressor),
    "bz2": Codec((".bz2", ".tbz", ".tbz2"), bz2.open, lambda: bz2.BZ2Compressor(1)),
    "lzma": Codec((".xz", ".txz"), lzma.open, lambda: lzma.LZMACompressor(preset=0)),
}


def get_codec_for_name(file_name: str) -> Codec | None:
    return next((codec for codec in CODECS.values() if file_name.lower().endswith(codec.suffixes)), None)


def compress_chunks(chunks: Iterable[bytes], codec: Codec) -> Iterator[bytes]:
    compressor = codec.create_compressor()
    yield from filter(None, map(compressor.compress, chunks))
    yield compressor.flush()


class ExpansionBudget:
    """The number of bytes to which an archive of `archive_size` bytes may still expand."""

    def __init__(self, archive_size: int) -> None:
        self._remaining_bytes = max(limits.ARCHIVE_FREE_BYTES, archive_size * limits.ARCHIVE_EXPANSION)

    def consume(self, size: int) -> None:
        if size > self._remaining_bytes:
            raise TooLarge(
                f"the archive expands to over {limits.ARCHIVE_EXPANSION} times its size; decompress it first"
            )
        self._remaining_bytes -= size


def check_member_count(member_count: int) -> None:
    if member_count > limits.ARCHIVE_MEMBERS:
        raise TooLarge(f"the archive lists over {limits.ARCHIVE_MEMBERS:,} members; split it")
