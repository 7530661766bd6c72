"""Local copies of immutable objects, shared by the processes of one machine."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote

from filelock import FileLock

from keyblock.storage.directory import translate_disk_errors
from keyblock.storage.local_files import TEMPORARY_MARK, write_atomically

_MAX_IDLE_SECONDS = 6 * 3600
_IN_USE_SECONDS = 60
_TRIM_INTERVAL_SECONDS = 30


class FileCache:
    """A file's modification time is its last use. Stores that share `directory` differ in `store_id`."""

    def __init__(self, directory: Path, store_id: str = "") -> None:
        self._directory = directory
        self._store_id = store_id
        self._next_trim_time = 0.0

    def fetch(self, key: str, download: Callable[[BinaryIO], None]) -> Path:
        """Return the path of an object's copy. On a miss, one process downloads it while the others wait."""
        path = self._get_path(key)
        with translate_disk_errors(self._directory):
            with suppress(FileNotFoundError):
                os.utime(path)
                return path
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.trim()
            lock_path = path.with_name(f"{path.name}{TEMPORARY_MARK}lock")
            with FileLock(lock_path).acquire(poll_interval=0.005):
                try:
                    if not path.exists():
                        # Readers verify checksums, and download again a file that a power failure corrupted.
                        with write_atomically(path, is_durable=False) as file:
                            download(file)
                finally:
                    lock_path.unlink(missing_ok=True)
        return path

    def evict_file(self, key: str) -> None:
        with translate_disk_errors(self._directory):
            self._get_path(key).unlink(missing_ok=True)

    def list_keys(self) -> set[str]:
        with translate_disk_errors(self._directory):
            names = [path.name for path in self._directory.glob(f"{self._store_id}*")]
        return {unquote(name.removeprefix(self._store_id)) for name in names if TEMPORARY_MARK not in name}

    def trim(self) -> None:
        """Evict idle files, then the least recently used, until the free disk space equals the cache's size."""
        now = time.time()
        if now < self._next_trim_time or not self._directory.is_dir():
            return
        self._next_trim_time = now + _TRIM_INTERVAL_SECONDS
        entries = []
        with translate_disk_errors(self._directory):
            for path in self._directory.iterdir():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    if TEMPORARY_MARK in path.name and now - status.st_mtime > _IN_USE_SECONDS:
                        path.unlink()  # A killed process left it: a running download updates its file.
                    else:
                        entries.append((status.st_mtime, status.st_size, path))
            excess_bytes = (sum(size for _, size, _ in entries) - shutil.disk_usage(self._directory).free) / 2
            for last_used, size, path in sorted(entries):
                if now - last_used < (_IN_USE_SECONDS if excess_bytes > 0 else _MAX_IDLE_SECONDS):
                    break
                path.unlink(missing_ok=True)
                excess_bytes -= size

    def _get_path(self, key: str) -> Path:
        return self._directory / (self._store_id + quote(key, safe=""))
