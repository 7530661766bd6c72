"""A worker's processes, cache, readiness and shutdown."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest
import urllib3

from keyblock import Example, KeyblockError
from keyblock.jobs.celery_config import create_celery_app
from tests.cluster import load_settings, wait_until
from tests.cluster_mode.faults import (
    BLOCKING_IMAGE,
    CRASHING_IMAGE,
    RECOVERY_TIMEOUT_SECONDS,
    compute_rankings,
    run_in_background,
)
from tests.commands import Command


def list_processes(worker):
    """Return the parent pid of each live process in the worker's group, by pid."""
    parent_pids = {}
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getpgid(process.pid) == worker.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                parent_pids[process.pid] = process.ppid()
    return parent_pids


def test_sigterm_finishes_the_running_step_and_leaves_no_process(cluster, remote_library, paused_import):
    worker = cluster.workers[0]
    worker.process.terminate()
    wait_until(lambda: not remote_library.workers().workers)
    assert worker.is_running

    paused_import.resume()

    assert worker.process.wait(60) == 0
    wait_until(lambda: not list_processes(worker), 5)
    assert "keyblock_worker.application" in {
        json.loads(line)["logger"] for line in worker.read_log().splitlines()
    }
    assert paused_import.job.info().counts["indexed"] == 256
    worker.start()
    assert paused_import.report.result(120).indexed == 300


def test_sigterm_finishes_the_running_search(cluster, remote_library, indexed_collection, faults):
    expected = indexed_collection.search(BLOCKING_IMAGE)
    faults.enable_fault("block")
    reply = run_in_background(indexed_collection.search, BLOCKING_IMAGE)
    faults.wait_for_blocked_pid()

    cluster.workers[0].process.terminate()
    wait_until(lambda: not remote_library.workers().workers)
    with pytest.raises(TimeoutError):
        reply.result(1)
    faults.disable_all()

    assert reply.result(RECOVERY_TIMEOUT_SECONDS) == expected
    assert cluster.workers[0].process.wait(60) == 0


def test_killing_the_main_process_kills_all_its_descendants(cluster, indexed_collection):
    worker = cluster.workers[0]
    # The worker consists of its main process, a monitor, and two nodes with two pool processes program.
    wait_until(lambda: len(list_processes(worker)) == 8)

    worker.process.kill()

    wait_until(lambda: not list_processes(worker), RECOVERY_TIMEOUT_SECONDS)


def test_worker_restarts_its_nodes_and_its_monitor(
    cluster, paused_import, empty_collection, assert_matches_embedded
):
    worker = cluster.workers[0]
    for pid, parent in list_processes(worker).items():
        if parent == worker.process.pid:
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: paused_import.blocked_pid not in list_processes(worker))
    paused_import.resume()

    assert paused_import.report.result(RECOVERY_TIMEOUT_SECONDS).indexed == 300
    assert_matches_embedded(empty_collection)


def test_worker_may_start_before_the_servers_and_serve_one_queue(cluster, remote_library, indexed_collection):
    expected = indexed_collection.search(BLOCKING_IMAGE)
    for program in (cluster.workers[0], cluster.redis, cluster.minio):
        program.kill()
    cluster.workers.append(search_worker := cluster.create_worker(1, "--queues", "search"))
    search_worker.launch()
    wait_until(lambda: "Redis does not answer" in search_worker.read_log())

    for program in (cluster.redis, cluster.minio, search_worker):
        program.start()

    assert indexed_collection.search(BLOCKING_IMAGE) == expected
    assert [worker.queues for worker in remote_library.workers().workers] == [["search"]]
    assert (
        indexed_collection.batch([{"id": 1, "examples": [Example(image=BLOCKING_IMAGE)]}]).info().state
        == "no_workers"
    )


def test_search_is_resent_after_its_process_is_killed(indexed_collection, faults):
    expected = indexed_collection.search(BLOCKING_IMAGE)
    faults.enable_fault("block")
    reply = run_in_background(indexed_collection.search, BLOCKING_IMAGE)

    os.kill(faults.wait_for_blocked_pid(), signal.SIGKILL)
    faults.disable_all()

    assert reply.result(RECOVERY_TIMEOUT_SECONDS) == expected


def test_search_is_resent_after_its_worker_is_killed(cluster, indexed_collection, faults):
    expected = indexed_collection.search(BLOCKING_IMAGE)
    faults.enable_fault("block")
    reply = run_in_background(indexed_collection.search, BLOCKING_IMAGE)
    faults.wait_for_blocked_pid()
    cluster.add_worker()

    cluster.workers[0].kill()
    faults.disable_all()

    assert reply.result(RECOVERY_TIMEOUT_SECONDS) == expected


@pytest.mark.parametrize("frozen_part", ["nodes", "pools"])
def test_readiness_fails_while_no_pool_of_a_live_worker_can_take_a_task(cluster, frozen_part):
    def get_readiness():
        reply = urllib3.request("GET", f"{cluster.url}/readyz", retries=False)
        return reply.json()["error"]["code"] if reply.status == 503 else reply.status

    main_process = psutil.Process(cluster.workers[0].process.pid)
    nodes = [child for child in main_process.children() if child.children()]
    pool_processes = [process for node in nodes for process in node.children()]  # This includes the monitor.
    assert get_readiness() == 200

    for process in nodes if frozen_part == "nodes" else pool_processes:
        process.suspend()

    wait_until(lambda: get_readiness() == "no_workers", RECOVERY_TIMEOUT_SECONDS)
    if frozen_part == "pools":  # Celery's own check passes here, which is why nodes send a heartbeat.
        assert len(create_celery_app(load_settings(cluster.env)).control.ping(timeout=60, limit=2)) == 2
    cluster.workers[0].resume()
    wait_until(lambda: get_readiness() == 200, RECOVERY_TIMEOUT_SECONDS)


def test_decoder_crash_fails_only_its_query(indexed_collection, faults):
    faults.enable_fault("crash")
    with pytest.raises(KeyblockError) as error:
        indexed_collection.search(CRASHING_IMAGE)

    assert error.value.code == "worker_crashed"
    assert indexed_collection.search(BLOCKING_IMAGE, k=1).matches[0].name == "2/0200.jpg"


def test_searches_are_answered_while_jobs_occupy_every_process(indexed_collection, faults):
    faults.enable_fault("block")
    jobs = [
        indexed_collection.batch([{"id": 1, "examples": [Example(image=BLOCKING_IMAGE)]}]) for _ in range(3)
    ]
    wait_until(lambda: len(faults.list_events("blocked")) == 2)

    assert len(indexed_collection.search(Example(name="0/0003.jpg")).matches) == 20

    faults.disable_all()
    assert [job.wait().counts["answered"] for job in jobs] == [1, 1, 1]


def test_damaged_cache_files_are_fetched_again(cluster, indexed_collection):
    worker = cluster.workers[0]
    expected = compute_rankings(indexed_collection)
    worker.stop()
    cached = {file: file.read_bytes() for file in (worker.directory / "data/cache").iterdir()}
    for index, (file, content) in enumerate(cached.items()):
        half = content[: len(content) // 2]
        file.write_bytes([b"", half, half.ljust(len(content), b"x")][index % 3])
    worker.start()

    assert compute_rankings(indexed_collection) == expected
    assert sum(file.read_bytes() == content for file, content in cached.items() if file.exists()) > 3


def test_worker_rejects_invalid_settings_in_one_line(cluster, tmp_path):
    embedded_env = {"KEYBLOCK_DATA": str(tmp_path)}
    cluster_env = embedded_env | cluster.env

    assert "KEYBLOCK_REDIS_URL" in Command(embedded_env).run_failing("worker")
    assert "no queue named 'serch'" in Command(cluster_env).run_failing("worker", "--queues", "serch")
    for name in ("KEYBLOCK_REDIS_URL", "KEYBLOCK_S3_URL"):
        assert f"{name} must be" in Command(cluster_env | {name: "nonsense"}).run_failing("worker")
