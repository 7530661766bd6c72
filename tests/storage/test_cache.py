"""Downloading and evicting cached copies of stored objects."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from keyblock.errors import Unavailable
from keyblock.storage.cache import FileCache


def populate_cache(directory, **idle_seconds):
    """Cache a file of 100 bytes for each key, and set its idle time."""
    files = {
        key: FileCache(directory).fetch(key, lambda file: file.write(bytes(100))) for key in idle_seconds
    }
    for key, seconds in idle_seconds.items():
        os.utime(files[key], (time.time() - seconds,) * 2)
    return files


def list_remaining_keys(files):
    return {key for key, file in files.items() if file.exists()}


def test_a_failed_download_leaves_no_file(tmp_path):
    def fail_download(file):
        file.write(b"half")
        raise Unavailable("gone")

    with pytest.raises(Unavailable):
        FileCache(tmp_path).fetch("key", fail_download)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("free_bytes", "expected"), [(10_000, {"older", "old", "in_use"}), (100, {"old", "in_use"})]
)
def test_trim_evicts_idle_files_and_then_the_least_recently_used(tmp_path, monkeypatch, free_bytes, expected):
    files = populate_cache(tmp_path, stale=86_400, older=3600, old=600, in_use=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))

    FileCache(tmp_path).trim()

    assert list_remaining_keys(files) == expected


def test_a_recently_used_file_is_kept_on_a_full_disk(tmp_path, monkeypatch):
    files = populate_cache(tmp_path, used=86_400)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))

    FileCache(tmp_path).fetch("used", lambda _: pytest.fail("it was downloaded again"))
    FileCache(tmp_path).trim()

    assert list_remaining_keys(files) == {"used"}


def test_keys_are_listed_and_a_killed_download_is_removed(tmp_path):
    [file] = populate_cache(tmp_path, **{"data/a#b/c.d": 0}).values()
    killed, in_progress = (file.with_name(f"{file.name}#{suffix}") for suffix in ("0a", "0b"))
    killed.touch(), in_progress.touch()
    os.utime(killed, (time.time() - 600,) * 2)

    FileCache(tmp_path).trim()

    assert FileCache(tmp_path).list_keys() == {"data/a#b/c.d"}
    assert set(tmp_path.iterdir()) == {file, in_progress}
