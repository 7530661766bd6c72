"""Celery's own commands and Flower work on a cluster, and two clusters can share one Redis."""

import json
import subprocess
from contextlib import ExitStack, suppress

import pytest
import redis
import urllib3

from keyblock import Example, Keyblock, KeyblockError
from keyblock.jobs.task_names import TASK_NAMES
from tests.cluster import CELERY, Program, wait_until
from tests.cluster_mode.faults import BLOCKING_IMAGE, generate_photos
from tests.processes import build_environment, find_free_port

ALL_TASK_NAMES = {*TASK_NAMES, "keyblock.search", "keyblock.measure"}


def run_inspect(cluster, command, tmp_path):
    """Return the replies of the worker's two nodes, by the part of their name before the `@`."""
    [worker] = Keyblock(server=cluster.url, token=cluster.token).workers().workers
    destinations = f"search@{worker.name},steps@{worker.name}"
    output = subprocess.check_output(
        [*CELERY, "inspect", command, "--json", "--timeout", "60", "--destination", destinations],
        env=build_environment(cluster.env | {"KEYBLOCK_DATA": tmp_path, "CELERY_BROKER_URL": "memory://"}),
    )
    return {node_name.partition("@")[0]: reply for node_name, reply in json.loads(output).items()}


def test_inspect_lists_nodes_named_tasks_and_the_running_step(cluster, indexed_collection, faults, tmp_path):
    faults.enable_fault("block")
    job = indexed_collection.batch([{"id": 1, "examples": [Example(image=BLOCKING_IMAGE)]}])
    pid = faults.wait_for_blocked_pid()

    assert run_inspect(cluster, "ping", tmp_path) == {"search": {"ok": "pong"}, "steps": {"ok": "pong"}}
    assert set(run_inspect(cluster, "registered", tmp_path)["steps"]) == ALL_TASK_NAMES
    [task] = [task for task in run_inspect(cluster, "active", tmp_path)["steps"] if task["worker_pid"] == pid]
    assert (task["name"], task["acknowledged"]) == ("keyblock.score_queries", False)
    assert task["id"].startswith(job.id)

    faults.disable_all()
    assert job.wait().counts["answered"] == 1


def test_flower_shows_workers_queues_and_tasks(cluster, indexed_collection, tmp_path):
    port = find_free_port()

    def request_flower(path):
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://127.0.0.1:{port}/api/{path}", retries=False).json()

    def has_recorded_a_search():
        indexed_collection.search(Example(name="0/0003.jpg"))
        return ("keyblock.search", "SUCCESS") in {
            (t["name"], t["state"]) for t in request_flower("tasks").values()
        }

    env = cluster.env | {"KEYBLOCK_DATA": tmp_path, "FLOWER_UNAUTHENTICATED_API": "true"}
    command = [*CELERY, "flower", "--address=127.0.0.1", f"--port={port}"]
    flower = Program(tmp_path, command, env, lambda: len(request_flower("workers?refresh=1") or ()) == 2)
    try:
        flower.start()
        wait_until(has_recorded_a_search, poll_seconds=0.5)
        assert "search" in {queue["name"] for queue in request_flower("queues/length")["active_queues"]}
    finally:
        flower.kill()


def test_plain_celery_worker_serves_a_second_deployment_on_the_same_redis(cluster, remote_library, tmp_path):
    """Every key has one of the two prefixes. The URL has options that Kombu's parser rejects."""
    settings = cluster.env | {
        "KEYBLOCK_S3_URL": cluster.env["KEYBLOCK_S3_URL"] + "-other",
        "KEYBLOCK_REDIS_URL": cluster.env["KEYBLOCK_REDIS_URL"].removesuffix("/0") + "?db=0&protocol=2",
        "KEYBLOCK_REDIS_PREFIX": "other",
    }
    files = generate_photos()[:5]
    worker = cluster.create_worker(1, command=CELERY, **settings)
    with ExitStack() as stack:
        for name, value in settings.items():
            stack.enter_context(pytest.MonkeyPatch.context()).setenv(name, value)
        library = stack.enter_context(Keyblock(tmp_path))
        assert library.workers().workers == []
        stack.callback(worker.kill)
        worker.start()

        assert library.collection("photos").add_bytes(files).indexed == 5
        assert library.collection("photos").search(files[0][1]).matches[0].name == files[0][0]
        assert [worker.queues for worker in library.workers().workers] == [
            ["ingest", "train", "search", "batch"]
        ]
        assert len(remote_library.workers().workers) == 1
        assert worker.stop() == 0
        with pytest.raises(KeyblockError, match="no worker"):
            library.collection("photos").search(files[0][1])
    with redis.Redis.from_url(cluster.env["KEYBLOCK_REDIS_URL"]) as client:
        keys = [*client.keys(), *client.pubsub_channels()]
    assert {key.partition(b":")[0] for key in keys} == {b"keyblock", b"other"}
