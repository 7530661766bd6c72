"""Embedded mode with processes that are killed, fork, or share a data directory."""

import json
import sys
import time
from pathlib import Path

import pytest

from keyblock import Keyblock, KeyblockError
from tests.commands import Command
from tests.photos import write_scenes
from tests.processes import GatewayProcess


@pytest.fixture(scope="module")
def large_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large_directory")
    return directory, write_scenes(directory, range(2500))


def count_images(collection):
    try:
        return collection.info().images
    except KeyblockError:
        return 0


def test_killed_add_completes_when_rerun(large_directory, tmp_path):
    directory, names = large_directory
    command, collection = Command({"KEYBLOCK_DATA": str(tmp_path)}), Keyblock(tmp_path).collection("photos")
    add_process = command.start("add", "photos", directory)
    while not count_images(collection):
        assert add_process.poll() is None
        time.sleep(0.002)
    add_process.kill()
    add_process.communicate()
    assert count_images(collection) < len(names)

    report = command.run_json("add", "photos", directory)

    assert report["unchanged"] > 0
    assert report["indexed"] + report["unchanged"] == len(names)
    assert [image.name for image in collection.images()] == names
    assert collection.search(directory / names[-1], k=1).matches[0].name == names[-1]


def test_unreadable_data_directory_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in Command({"KEYBLOCK_DATA": str(tmp_path / "file")}).run_failing("list")


def test_two_adds_and_a_server_share_one_data_directory(large_directory, tmp_path):
    directory, names = large_directory
    command = Command({"KEYBLOCK_DATA": str(tmp_path)})
    with GatewayProcess(command.settings) as gateway:
        add_processes = [command.start("add", "photos", directory, "--json") for _ in range(2)]
        reports = [json.loads(add.communicate()[0]) for add in add_processes]
        remote_collection = Keyblock(server=gateway.url).collection("photos")

        assert sum(report["indexed"] for report in reports) == len(names)
        assert [report["indexed"] + report["unchanged"] for report in reports] == [len(names)] * 2
        assert [image.name for image in remote_collection.images()] == names
        assert remote_collection.search(directory / names[0], k=1).matches[0].name == names[0]


FORKING_SCRIPT = """
import os, signal, sys, time
from keyblock import Keyblock

photos = Keyblock().collection("photos")
photos.add(sys.argv[1] + "/0")
job = photos.batch({"id": n, "examples": [{"name": "0000.jpg"}]} for n in range(256))
if not os.fork():
    signal.alarm(60)
    job.wait()
    time.sleep(0.5)  # The parent's final poll would otherwise run this process's steps.
    sys.exit(photos.add(sys.argv[1] + "/1").indexed)
print(os.waitstatus_to_exitcode(os.wait()[1]), job.wait().counts["answered"], photos.info().images)
"""


def test_parent_and_child_of_a_fork_during_a_job_can_both_write(tmp_path):
    write_scenes(tmp_path / "photos", range(6))
    settings = {"KEYBLOCK_DATA": str(tmp_path / "data"), "KEYBLOCK_PROCESSES": "1"}
    python = Command(settings, Path(sys.executable))
    assert python("-c", FORKING_SCRIPT, tmp_path / "photos").split() == ["2", "256", "4"]
