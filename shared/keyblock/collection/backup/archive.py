"""The tar archive of a collection: its manifest, the objects under their keys, and an empty last member."""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from keyblock.collection.records import KEY_PATTERN
from keyblock.errors import Invalid, KeyblockError
from keyblock.imaging.compression import ExpansionBudget
from keyblock.imaging.formats import BACKUP_END, BACKUP_MANIFEST
from keyblock.imaging.items import READ_ERRORS
from keyblock.imaging.tar_archives import NotTarArchive, read_tar_members

_NOT_AN_EXPORT = "this is not the archive of a collection"
_CHUNK_BYTES = 1 << 20


def encode_member(name: str, size: int, pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Yield the header, the content and the padding of a member. `size` is the total length of `pieces`."""
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o600
    yield header.tobuf(tarfile.GNU_FORMAT)
    for piece in pieces:
        yield from (bytes(piece[i : i + _CHUNK_BYTES]) for i in range(0, len(piece), _CHUNK_BYTES))
    if size % tarfile.BLOCKSIZE:
        yield bytes(-size % tarfile.BLOCKSIZE)


def encode_archive_end() -> bytes:
    """Return the last bytes of every complete archive."""
    return b"".join(encode_member(BACKUP_END, 0, ())) + bytes(2 * tarfile.BLOCKSIZE)


def build_archive_error(fault: str) -> Invalid:
    return Invalid(f"{fault}; give a complete file from `keyblock export`", "invalid_archive")


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Report an error in reading an archive or one of its members as `Invalid`."""
    try:
        yield
    except NotTarArchive:
        raise build_archive_error(_NOT_AN_EXPORT) from None
    except KeyblockError:
        raise
    except READ_ERRORS as error:
        raise build_archive_error(f"the archive is truncated or damaged ({error})") from None


def read_members(stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and a reader of the manifest, and then of each object, from a seekable archive.

    The archive may be compressed. Each reader is valid until the next is requested.
    """
    names: set[str] = set()
    for entry, content in read_tar_members(stream, ExpansionBudget(stream.seek(0, io.SEEK_END))):
        if not names and entry.name != BACKUP_MANIFEST:
            raise build_archive_error(_NOT_AN_EXPORT)
        is_expected = entry.name not in names and re.fullmatch(
            f"{BACKUP_MANIFEST}|{BACKUP_END}|{KEY_PATTERN}", entry.name
        )
        if content is None or entry.issparse() or not is_expected:
            raise build_archive_error(f"the archive has a member {entry.name[:80]!r} that no collection has")
        names.add(entry.name)
        if entry.name != BACKUP_END:
            yield entry.name, content
    if BACKUP_END not in names:
        raise build_archive_error("the archive is truncated")
