"""Building archives in memory from a mapping of member names to bytes."""

import io
import struct
import tarfile
import zipfile
import zlib
from functools import partial


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def pack_zip(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def pack_raw_zip(files, method=zipfile.ZIP_STORED, compress=bytes, flags=0, extra=b""):
    """Build a zip archive that zipfile cannot write: the names are bytes, and the method is any number."""
    body = directory = b""
    for name, data in files.items():
        compressed = compress(data)
        sizes = (len(compressed), len(data), len(name), len(extra))
        fields = struct.pack("<5H3L2H", 21, flags, method, 0, 33, zlib.crc32(data), *sizes)
        directory += b"PK\1\2\x15\0" + fields + struct.pack("<3H2L", 0, 0, 0, 0, len(body)) + name + extra
        body += b"PK\3\4" + fields + name + extra + compressed
    end = struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, len(files), len(files), len(directory), len(body), 0)
    return body + directory + end


def pack_deflate64(files):
    import inflate64

    def compress(data):
        deflater = inflate64.Deflater()
        return deflater.deflate(data) + deflater.flush()

    return pack_raw_zip({name.encode(): data for name, data in files.items()}, 9, compress, flags=0x800)


def pack_tar(files, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = {
    "box.zip": pack_zip,
    "stored.zip": partial(pack_zip, method=zipfile.ZIP_STORED),
    "bzip2.zip": partial(pack_zip, method=zipfile.ZIP_BZIP2),
    "lzma.zip": partial(pack_zip, method=zipfile.ZIP_LZMA),
    "zstd.zip": partial(pack_zip, method=zipfile.ZIP_ZSTANDARD),
    "deflate64.zip": pack_deflate64,
    "box.tar": pack_tar,
    **{
        f"box.tar.{compression}": partial(pack_tar, compression=compression)
        for compression in ("gz", "bz2", "xz", "zst")
    },
}
