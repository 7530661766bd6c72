"""Recovery from faults that are injected during an import."""

import os
import signal
from contextlib import suppress

import pytest

from keyblock import Keyblock, KeyblockError
from tests.cluster import wait_until
from tests.cluster_mode.faults import CRASHING_IMAGE, RECOVERY_TIMEOUT_SECONDS, generate_photos


@pytest.fixture
def assert_resumes(paused_import, empty_collection, assert_matches_embedded):
    def has_indexed_all():
        with suppress(KeyblockError):
            return paused_import.job.info().counts["indexed"] >= len(generate_photos())

    def assert_import_completes():
        paused_import.resume()
        wait_until(has_indexed_all, RECOVERY_TIMEOUT_SECONDS)
        report = paused_import.report.result(120)
        assert (report.indexed, report.unchanged, report.problems) == (len(generate_photos()), 0, [])
        assert_matches_embedded(empty_collection)

    return assert_import_completes


def test_import_resumes_after_pool_process_is_killed(paused_import, assert_resumes):
    os.kill(paused_import.blocked_pid, signal.SIGKILL)
    assert_resumes()


def test_import_resumes_after_worker_is_killed(cluster, paused_import, assert_resumes):
    cluster.workers[0].kill()
    paused_import.resume()
    cluster.workers[0].start()
    assert_resumes()


def test_step_of_frozen_worker_is_reassigned_and_applied_once(
    cluster, paused_import, empty_collection, assert_resumes
):
    cluster.workers[0].freeze()
    cluster.add_worker()
    assert_resumes()

    cluster.workers[0].resume()
    assert cluster.workers[0].stop() == 0
    assert_resumes()


def test_import_resumes_after_gateway_is_killed(cluster, paused_import, assert_resumes):
    cluster.gateway.kill()
    paused_import.resume()
    cluster.gateway.start()
    assert_resumes()


@pytest.mark.parametrize("server", ["redis", "minio"])
def test_import_resumes_after_server_restarts(cluster, paused_import, assert_resumes, server):
    log_offset = len(cluster.workers[0].read_log())
    getattr(cluster, server).kill()
    paused_import.resume()
    wait_until(lambda: "a step is postponed" in cluster.workers[0].read_log()[log_offset:])
    getattr(cluster, server).start()
    assert_resumes()


def test_duplicate_messages_are_applied_once(faults, empty_collection, assert_matches_embedded):
    faults.enable_fault("duplicate")

    report = empty_collection.add_bytes(generate_photos())
    batch = empty_collection.batch(
        {"id": name, "examples": [{"name": name}], "k": 1} for name, _ in generate_photos()
    )

    assert (report.indexed, report.unchanged, report.problems) == (len(generate_photos()), 0, [])
    assert (
        batch.wait().counts["answered"] == len(batch.results().read().splitlines()) == len(generate_photos())
    )
    assert_matches_embedded(empty_collection)
    assert faults.list_events("duplicated") == {"ingest", "train", "search", "batch"}


@pytest.fixture(params=["embedded", "cluster"])
def library(request, faults, tmp_path, monkeypatch):
    if request.param == "cluster":
        request.getfixturevalue("cluster")
        yield request.getfixturevalue("remote_library")
        return
    for name, value in faults.env.items():
        monkeypatch.setenv(name, value)
    with Keyblock(tmp_path) as library:
        yield library


def test_decoder_crash_fails_only_its_file_which_can_be_retried(library, faults):
    collection = library.collection("crashing")
    faults.enable_fault("crash")

    report = collection.add_bytes(
        [*generate_photos()[:70], ("crashes.jpg", CRASHING_IMAGE), *generate_photos()[70:]]
    )

    assert (report.indexed, report.failed) == (len(generate_photos()), 1)
    assert [(problem.name, "crashed" in problem.reason) for problem in report.problems] == [
        ("crashes.jpg", True)
    ]
    assert [image.name for image in collection.images()] == sorted(name for name, _ in generate_photos())

    faults.disable_all()
    job = library.job(next(job.id for job in library.jobs("crashing") if job.kind == "import"))
    job.retry()

    assert job.wait().counts == {
        "indexed": len(generate_photos()) + 1,
        "unchanged": 0,
        "skipped": 0,
        "failed": 0,
    }
    assert collection.original("crashes.jpg") == CRASHING_IMAGE
