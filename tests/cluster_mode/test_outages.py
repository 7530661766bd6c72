"""The errors that requests receive during an outage, and recovery without a restart."""

from contextlib import suppress

import pytest
import urllib3

from keyblock import Example, KeyblockError
from tests.cluster import wait_until
from tests.cluster_mode.faults import RECOVERY_TIMEOUT_SECONDS, run_in_background
from tests.commands import Command

SEARCH_REQUEST = ("search", {"examples": [{"name": "0/0003.jpg"}]})
JOB_REQUEST = ("tidy", {})

_ERROR_TIMEOUT_SECONDS = 5


def request_error(cluster, route, body):
    """Return the error of a 503 reply, which must arrive within the timeout."""
    reply = urllib3.request(
        "POST",
        f"{cluster.url}/api/v1/collections/indexed/{route}",
        json=body,
        headers={"Authorization": f"Bearer {cluster.token}"},
        retries=False,
        timeout=_ERROR_TIMEOUT_SECONDS,
    )
    assert reply.status == 503, reply.data
    return reply.json()["error"]


def try_search(collection):
    with suppress(KeyblockError):
        return collection.search(Example(name="0/0003.jpg"))


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize(
    ("server", "code", "server_name"),
    [("redis", "redis_unavailable", "Redis"), ("minio", "store_unavailable", "MinIO")],
    ids=["redis", "minio"],
)
def test_server_outage_is_named_in_errors_and_the_service_recovers(
    cluster, indexed_collection, fault, server, code, server_name
):
    expected = try_search(indexed_collection)
    getattr(getattr(cluster, server), fault)()

    # There are more searches than processes, so that some wait behind one that hangs.
    futures = [
        run_in_background(request_error, cluster, *request)
        for request in [JOB_REQUEST, *[SEARCH_REQUEST] * 6]
    ]
    errors = [future.result() for future in futures]
    getattr(cluster, server).resume()
    getattr(cluster, server).start()

    assert {(error["code"], server_name in error["message"]) for error in errors} == {(code, True)}
    assert wait_until(lambda: try_search(indexed_collection), RECOVERY_TIMEOUT_SECONDS) == expected
    job = indexed_collection.batch([{"id": 1, **SEARCH_REQUEST[1]}])
    assert run_in_background(job.wait).result(RECOVERY_TIMEOUT_SECONDS).counts["answered"] == 1


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_search_reports_no_workers_and_the_service_recovers(cluster, indexed_collection, fault):
    expected = try_search(indexed_collection)
    getattr(cluster.workers[0], fault)()

    error = request_error(cluster, *SEARCH_REQUEST)
    cluster.start()

    assert (error["code"], "keyblock worker" in error["message"]) == ("no_workers", True)
    assert wait_until(lambda: try_search(indexed_collection), RECOVERY_TIMEOUT_SECONDS) == expected


def test_job_reports_no_workers_and_can_be_cancelled_and_retried(cluster, indexed_collection):
    assert cluster.workers[0].stop() == 0
    waiting, cancelled = (indexed_collection.batch([{"id": 1, **SEARCH_REQUEST[1]}]) for _ in range(2))

    assert waiting.info().state == "no_workers"
    assert cancelled.cancel().state == "cancelled"

    cluster.start()

    assert run_in_background(waiting.wait).result(RECOVERY_TIMEOUT_SECONDS).state == "done"
    assert (cancelled.info().state, cancelled.info().done) == ("cancelled", 0)

    cancelled.retry()
    cancelled.wait()

    assert cancelled.results().read() == waiting.results().read()


def test_wrong_redis_password_is_named_as_the_cause(cluster, tmp_path):
    url = cluster.env["KEYBLOCK_REDIS_URL"].replace("://:", "://:wrong")
    command = Command(cluster.env | {"KEYBLOCK_REDIS_URL": url, "KEYBLOCK_DATA": str(tmp_path)})

    assert "Redis refuses the password" in command.run_failing("workers")
