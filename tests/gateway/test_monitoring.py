"""Health, readiness, metrics and logs."""

import json
import logging
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from keyblock.api import logs
from keyblock.errors import Unavailable
from keyblock.jobs.worker_info import WorkerList
from keyblock_gateway import health
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    READ_TOKEN,
    TOKEN,
    read_log_records,
    read_response,
    send_request,
    start_request,
    wait_for_job,
)


def parse_samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def raise_broker_outage():
    raise Unavailable("Redis does not answer", "redis_unavailable")


@pytest.mark.parametrize(
    ("list_workers", "code"),
    [(raise_broker_outage, "redis_unavailable"), (lambda: WorkerList(workers=[], waiting={}), "no_workers")],
)
def test_gateway_without_broker_or_workers_is_alive_but_not_ready(
    tokenless_client, service, monkeypatch, list_workers, code
):
    assert tokenless_client.get("/readyz").json == {"status": "ok"}
    monkeypatch.setattr(service.runner, "list_workers", list_workers)
    reply = tokenless_client.get("/readyz")
    assert (reply.status_code, reply.json["error"]["code"]) == (503, code)
    assert reply.headers["Retry-After"]
    assert tokenless_client.get("/healthz").json == {"status": "ok"}


def test_readiness_does_not_wait_for_a_frozen_store(tokenless_client, service, monkeypatch):
    store_resumed = threading.Event()
    monkeypatch.setattr(service.catalog.store, "get_versioned", lambda _: store_resumed.wait(60))
    monkeypatch.setattr(health, "_PROBE_TIMEOUT_SECONDS", 0.05)
    assert tokenless_client.get("/readyz").json["error"]["code"] == "store_unavailable"
    store_resumed.set()


def test_metrics_count_each_search_and_job_once(gateway):
    def scrape_metrics():
        return parse_samples(send_request(gateway, "GET", "/metrics").data.decode())

    before = scrape_metrics()
    send_request(gateway, "POST", f"{PHOTOS_PATH}/search", fields={"name": FIRST_IMAGE_NAME})
    send_request(gateway, "POST", f"{PHOTOS_PATH}/search")
    wait_for_job(gateway, send_request(gateway, "POST", f"{PHOTOS_PATH}/check"))
    scrape_metrics()
    after = scrape_metrics()
    for key in [
        ("keyblock_requests_total", "search", "200"),
        ("keyblock_requests_total", "search", "400"),
        ("keyblock_search_seconds_count",),
        ("keyblock_job_seconds_count", "check", "done"),
    ]:
        assert after[key] - before.get(key, 0) == 1
    assert (after["keyblock_images", "photos"], after["keyblock_workers", "search"]) == (24, 1)
    assert after["keyblock_queue_depth", "batch"] == 0


def test_an_outage_shows_in_the_metrics(tokenless_client, service, monkeypatch):
    monkeypatch.setattr(service.runner, "list_workers", raise_broker_outage)
    samples = parse_samples(tokenless_client.get("/metrics").text)
    assert (samples["keyblock_up", "broker"], samples["keyblock_up", "store"]) == (0, 1)


def find_log_line(gateway, reply):
    [line] = [
        line for line in read_log_records(gateway) if line.get("request") == reply.headers["X-Request-Id"]
    ]
    return line


def test_a_request_is_logged_with_its_id_and_its_job(gateway):
    started = send_request(
        gateway, "POST", f"{PHOTOS_PATH}/check", headers={"X-Request-Id": "from-the-proxy"}
    )
    job = wait_for_job(gateway, started)["id"]
    expected = {"request": "from-the-proxy", "job": job, "method": "POST", "status": 202}
    assert find_log_line(gateway, started).items() >= expected.items()
    assert find_log_line(gateway, send_request(gateway, "GET", f"/api/v1/jobs/{job}/problems"))["job"] == job


def test_request_rejected_before_its_body_is_logged(gateway):
    with start_request(
        gateway, "POST", f"{PHOTOS_PATH}/images", f"Content-Length: {1 << 30}", token=""
    ) as connection:
        assert find_log_line(gateway, read_response(connection))["status"] == 401


def test_a_request_cannot_forge_a_line_of_the_log(gateway):
    reply = send_request(gateway, "GET", "/a%0A%7B%22level%22:1%7D", headers={"X-Request-Id": 'a "b"'})
    assert reply.headers["X-Request-Id"].isalnum()
    assert find_log_line(gateway, reply)["path"] == '/a\n{"level":1}'


def test_no_token_or_cookie_reaches_the_log(gateway):
    cookie = send_request(gateway, "POST", "/api/v1/session", None, json={"token": TOKEN}).headers[
        "Set-Cookie"
    ]
    cookie = cookie.partition(";")[0]
    send_request(gateway, "GET", PHOTOS_PATH, None, {"Cookie": cookie})
    send_request(gateway, "GET", f"{PHOTOS_PATH}?token={TOKEN}", READ_TOKEN)
    assert (
        find_log_line(gateway, send_request(gateway, "GET", PHOTOS_PATH, TOKEN + "-mistyped"))["status"]
        == 401
    )
    assert [
        text for text in (TOKEN, READ_TOKEN, cookie.partition("=")[2]) if text in gateway.read_log()
    ] == []


def test_url_password_is_removed_from_messages_and_tracebacks():
    error = OSError("cannot reach redis://:secret@broker/0")
    record = logging.makeLogRecord(
        {"msg": str(error), "exc_info": (OSError, error, None), "levelname": "ERROR"}
    )
    with logs.bind_context_ids(job="j"):
        line = json.loads(logs.JsonLinesFormatter().format(record))
    assert (line["message"], line["job"]) == ("cannot reach redis://broker/0", "j")
    assert line["traceback"] == "OSError: cannot reach redis://broker/0"
