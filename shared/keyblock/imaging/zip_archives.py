"""The members and the compression methods of a zip archive."""

import bz2
import copy
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from typing import IO, cast

from keyblock import limits
from keyblock.errors import Invalid
from keyblock.imaging.compression import ExpansionBudget, check_member_count
from keyblock.imaging.items import check_file_size
from keyblock.imaging.zip_names import decode_names

_ENCRYPTED_FLAG = 0x1
_DIRECTORY_BYTES_PER_MEMBER = 200
_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
_DEFLATE64 = 9
_DEFLATE64_INPUT_BYTES = 1024
"""Deflate64 expands up to 30,000-fold, and its decoder has no output limit."""


class _DirectoryGuard:
    """Checks the member count of the central directory, which `ZipFile` reads in one call and parses whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self._stream = stream
        self.read: Callable[..., bytes] = self._read_directory

    def _read_directory(self, size: int = -1) -> bytes:
        check_member_count(size // _DIRECTORY_BYTES_PER_MEMBER)
        data = self._stream.read(size)
        check_member_count(data.count(_DIRECTORY_ENTRY_SIGNATURE))
        return data


def open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    guard = _DirectoryGuard(stream)
    archive = zipfile.ZipFile(cast(IO[bytes], guard))
    guard.read = stream.read  # The content of members is not checked.
    return archive


def list_files(archive: zipfile.ZipFile) -> list[tuple[str, zipfile.ZipInfo]]:
    """Return the decoded name and the entry of each member that is not a directory."""
    members = archive.infolist()
    names = decode_names(members)
    return [
        (name, member) for name, member in zip(names, members, strict=True) if not name.endswith(("/", "\\"))
    ]


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, budget: ExpansionBudget) -> IO[bytes]:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise Invalid("encrypted; extract the archive with its password and add the directory")
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return archive.open(member)
    if (decompress := _DECOMPRESSORS.get(member.compress_type)) is None:
        raise Invalid(
            f"zip compression method {member.compress_type} is not supported; "
            "extract the archive and add the directory"
        )
    check_file_size(max(member.file_size, member.compress_size))
    budget.consume(member.file_size)
    # zipfile lacks Deflate64, and some 3.14 releases expand the other methods beyond the declared size.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    data = decompress(archive.read(stored), member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile("bad checksum")
    return io.BytesIO(data)


def _decompress_lzma(compressed: bytes, size: int) -> bytes:
    # After a 4-byte preamble come the 5 property bytes of a .lzma file, but not its size field.
    lzma_file = compressed[4:9] + b"\xff" * 8 + compressed[9:]
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE, limits.FILE_BYTES).decompress(lzma_file, size)


def _decompress_deflate64(compressed: bytes, size: int) -> bytes:
    import inflate64

    inflater, output = inflate64.Inflater(), io.BytesIO()
    # inflate64 1.0.4 never releases its argument, so all input goes through one reused buffer.
    buffer = bytearray(_DEFLATE64_INPUT_BYTES)
    for offset in range(0, len(compressed), len(buffer)):
        buffer[:] = compressed[offset : offset + len(buffer)].ljust(len(buffer), b"\0")
        output.write(inflater.inflate(buffer))
        if output.tell() >= size:
            break
    output.truncate(size)
    return output.getvalue()


_DECOMPRESSORS: dict[int, Callable[[bytes, int], bytes]] = {
    _DEFLATE64: _decompress_deflate64,
    zipfile.ZIP_BZIP2: lambda compressed, size: bz2.BZ2Decompressor().decompress(compressed, size),
    zipfile.ZIP_LZMA: _decompress_lzma,
    zipfile.ZIP_ZSTANDARD: lambda compressed, size: zstd.ZstdFile(io.BytesIO(compressed)).read(size),
}
"""The decompressor of each zip method. Each returns at most `size` bytes."""
