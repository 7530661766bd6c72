"""`save_file` replaces a file atomically and durably, with and without unnamed temporary files."""

import os
import stat
import subprocess
import sys

import pytest

from keyblock.errors import Unavailable
from keyblock.storage import local_files
from keyblock.storage.local_files import save_file
from tests.cluster import wait_until

KILLED_WRITER = """
import os, signal, sys
from keyblock.storage import local_files
if sys.argv[2] == "named":
    local_files._open_unnamed = lambda *_: None
def generate_chunks():
    yield bytes(1 << 20)
    os.killpg(0, signal.SIGKILL)
local_files.save_file(generate_chunks(), sys.argv[1])
"""


@pytest.fixture(params=["unnamed", "named"], autouse=True)
def temporary_kind(request, monkeypatch):
    if request.param == "named":  # As on macOS, NFS and exFAT.
        monkeypatch.setattr(local_files, "_open_unnamed", lambda *_: None)
    return request.param


@pytest.fixture
def backup(tmp_path):
    (tmp_path / "disk").mkdir()
    (backup := tmp_path / "disk/backup.tar").write_bytes(b"previous")
    backup.chmod(0o640)
    (tmp_path / "latest.tar").symlink_to("disk/backup.tar")
    return backup


def test_a_failed_write_through_a_link_keeps_the_previous_file(tmp_path, backup):
    def generate_chunks():
        yield bytes(1 << 20)
        raise Unavailable("interrupted")

    with pytest.raises(Unavailable):
        save_file(generate_chunks(), tmp_path / "latest.tar")
    assert (backup.read_bytes(), list(backup.parent.iterdir())) == (b"previous", [backup])


@pytest.mark.parametrize(("private", "mode"), [(True, 0o600), (False, 0o640)])
def test_a_write_through_a_link_replaces_its_target(tmp_path, backup, private, mode):
    save_file([b"ne", b"xt"], tmp_path / "latest.tar", private=private)
    assert (tmp_path / "latest.tar").is_symlink()
    assert (backup.read_bytes(), stat.S_IMODE(backup.stat().st_mode)) == (b"next", mode)
    assert list(backup.parent.iterdir()) == [backup]


def test_the_file_is_synced_before_the_rename_and_its_directory_after(backup, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, backup.read_bytes())))
    save_file([b"next"], backup)
    assert synced == [(backup.stat().st_ino, b"previous"), (backup.parent.stat().st_ino, b"next")]


def test_a_killed_writer_leaves_no_partial_file(backup, temporary_kind):
    command = [sys.executable, "-c", KILLED_WRITER, backup, temporary_kind]
    assert subprocess.run(command, start_new_session=True, check=False).returncode == -9
    wait_until(lambda: list(backup.parent.iterdir()) == [backup], 30)
    assert backup.read_bytes() == b"previous"


def test_a_redirected_descriptor_is_written_directly(backup):
    with backup.open("ab") as file:
        save_file([b" and next"], f"/dev/fd/{file.fileno()}")
    assert backup.read_bytes() == b"previous and next"
