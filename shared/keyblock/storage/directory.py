"""A store in a local directory, which several processes may share."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

import xxhash

from keyblock.errors import StorageFull, Unavailable
from keyblock.storage.local_files import sync_directory, write_atomically
from keyblock.storage.store import Content, ObjectInfo, ObjectNotFound, StoreRefused, VersionedObject

_RESERVE_KEY = "reserve"
_RESERVE_BYTES = 256 << 10


@contextmanager
def translate_disk_errors(directory: Path) -> Iterator[None]:
    """Translate an `OSError` below `directory` into `StorageFull` or `Unavailable`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull(f"the disk that holds {directory} is full; free some space") from error
        raise Unavailable(f"cannot use {directory}: {error.strerror or error}", "disk_unavailable") from error


@contextmanager
def open_spool_file() -> Iterator[BinaryIO]:
    """Yield an unnamed temporary file. A disk error in the block becomes a `KeyblockError`."""
    with translate_disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as spool:
        yield cast(BinaryIO, spool)


@contextmanager
def _translate_write_errors(root: Path) -> Iterator[None]:
    """Extend `translate_disk_errors`: a store that is read-only for this process raises `StoreRefused`."""
    with translate_disk_errors(root):
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise StoreRefused(f"cannot write to {root}: {error.strerror}; make it writable") from error


class DirectoryStore:
    """Each object is a file, which is replaced atomically and durably."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        with translate_disk_errors(self._root):
            try:
                with (self._root / key).open("rb", buffering=0 if length is None else -1) as file:
                    file.seek(offset)
                    return file.read(-1 if length is None else length)
            except FileNotFoundError:
                raise ObjectNotFound(key) from None

    def put(self, key: str, content: Content) -> None:
        with _translate_write_errors(self._root):
            try:
                self._write_file(self._root / key, content)
            except FileNotFoundError:  # A concurrent deletion removed the directory while it was empty.
                self._write_file(self._root / key, content)

    def get_versioned(self, key: str) -> VersionedObject | None:
        try:
            data = self.get(key)
        except ObjectNotFound:
            return None
        return VersionedObject(data, xxhash.xxh3_128_hexdigest(data))

    def compare_and_swap(self, key: str, data: bytes, version: str | None) -> bool:
        from filelock import FileLock  # The import is slow, and a search never writes.

        with _translate_write_errors(self._root):
            self._make_directory(self._root)
            with FileLock(self._root / "lock").acquire(poll_interval=0.001):
                current = self.get_versioned(key)
                if (current and current.version) != version:
                    return False
                self._put_using_reserve(key, data)
                return True

    def get_local_path(self, key: str) -> Path:
        if not (path := self._root / key).is_file():
            raise ObjectNotFound(key)
        return path

    def evict_cached(self, key: str) -> None:
        """Do nothing: files are mapped directly from the store."""

    def list_cached(self) -> set[str]:
        return set()

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        def raise_unless_absent(error: OSError) -> None:
            with translate_disk_errors(self._root), suppress(FileNotFoundError):
                raise error

        for directory, _, names in os.walk(self._root / prefix, onerror=raise_unless_absent):
            key_prefix = Path(directory).relative_to(self._root).as_posix()
            for name in names:
                with suppress(FileNotFoundError):
                    yield ObjectInfo(f"{key_prefix}/{name}", Path(directory, name).stat().st_mtime)

    def delete(self, keys: Iterable[str]) -> None:
        directories: set[Path] = set()
        with _translate_write_errors(self._root):
            for key in keys:
                (self._root / key).unlink(missing_ok=True)
                directories.update(Path(key).parents[:-2])
        for directory in sorted(directories, reverse=True):
            with suppress(OSError):
                (self._root / directory).rmdir()

    def delete_old_versions(self, prefix: str) -> None:
        """A directory retains no versions."""

    def _put_using_reserve(self, key: str, data: bytes) -> None:
        """Disk space is reserved, so that on a full disk a job can still fail and a collection be deleted."""
        try:
            self.put(key, data)
        except StorageFull:
            self.delete([_RESERVE_KEY])
            self.put(key, data)
        if not (self._root / _RESERVE_KEY).exists():
            # The bytes are random, because a compressing file system allocates no space for zeros.
            with suppress(StorageFull):
                self.put(_RESERVE_KEY, os.urandom(_RESERVE_BYTES))

    def _write_file(self, path: Path, content: Content) -> None:
        """The temporary file of a killed writer is listed like an object, so garbage collection deletes it."""
        self._make_directory(path.parent)
        with write_atomically(path) as file:
            if isinstance(content, Path):
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file)
            else:
                file.writelines(content if isinstance(content, list) else [content])

    def _make_directory(self, directory: Path) -> None:
        if not directory.is_dir():
            self._make_directory(directory.parent)
            # Only the owner may read the images.
            directory.mkdir(mode=0o700 if directory == self._root else 0o777, exist_ok=True)
            sync_directory(directory.parent)
