"""Clients that stop sending or reading hold no thread, and only bounded memory, disk space and time."""

import io
import resource
import socket
import sys
from contextlib import ExitStack, suppress
from http.client import HTTPException

import numpy as np
import psutil
import pytest
import urllib3
from PIL import Image

from keyblock import Keyblock
from keyblock_gateway import connections, transfers
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    READ_TOKEN,
    TOKEN,
    parse_error,
    read_log_records,
    read_response,
    send_request,
    wait_until,
)
from tests.processes import GatewayProcess

CLIENT_COUNT = 200
RESPONSE_TIMEOUT_SECONDS = 5
LARGE_COLLECTION_PATH = "/api/v1/collections/large"
ORIGINAL_PATH = f"{LARGE_COLLECTION_PATH}/original?name=noise.bmp"
embedded_only = pytest.mark.parametrize("deployment", ["embedded"], indirect=True)


def build_request(verb, path, token, *headers):
    bearer = [f"Authorization: Bearer {token}"] if token else []
    return "\r\n".join([f"{verb} {path} HTTP/1.1", "Host: localhost", *bearer, *headers, "", ""]).encode()


def build_partial_search(sent_bytes):
    return build_request("POST", f"{PHOTOS_PATH}/search", READ_TOKEN, f"Content-Length: {sent_bytes + 2}") + (
        b" " * sent_bytes
    )


STALLED_REQUESTS = {
    "headers": build_request("GET", PHOTOS_PATH, None)[:-4],
    "headers with a token": build_request("GET", PHOTOS_PATH, TOKEN)[:-4],
    "body": build_request("POST", "/api/v1/session", None, "Content-Length: 100") + b"{",
    "body with a token": build_partial_search(300_000),
    "download": build_request("GET", "/api/v1/openapi.json", None) * 10,
    "download with a token": build_request("GET", ORIGINAL_PATH, READ_TOKEN),
}


@pytest.fixture(scope="module")
def large_original(deployment):
    """A file of 12 MB, far more than socket buffers hold, in the collection `large`."""
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)).save(file, "BMP")
    with Keyblock(server=deployment.gateway.url, token=TOKEN) as library:
        library.collection("large").add_bytes([("noise.bmp", file.getvalue())])
    return file.getvalue()


@pytest.fixture
def connect(large_original):
    """A function that opens a connection that sends some bytes and reads nothing."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 2048), hard_limit))
    with ExitStack() as stack:

        def open_connection(gateway, data):
            connection = stack.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", gateway.port))
            connection.sendall(data)
            return connection

        yield open_connection


def create_gateway(deployment, *assignments):
    """Return a gateway on the deployment's store, with some constants of `connections` and `transfers` changed."""
    imports = ["from keyblock import cli", "from keyblock_gateway import connections, transfers"]
    script = "\n".join([*imports, *assignments, "cli.main()"])
    env = deployment.store_env | {"KEYBLOCK_TOKEN": TOKEN, "KEYBLOCK_READ_TOKEN": READ_TOKEN}
    return GatewayProcess(env, command=[sys.executable, "-c", script])


def get_abort_reasons(gateway):
    return [line["reason"] for line in read_log_records(gateway) if "reason" in line]


def count_connections(gateway):
    sockets = psutil.Process(gateway.process.pid).net_connections("tcp")
    return sum(entry.laddr.port == gateway.port and bool(entry.raddr) for entry in sockets)


def assert_responsive(gateway):
    """Send requests on new connections, which the server has to accept first."""
    options = {"timeout": RESPONSE_TIMEOUT_SECONDS, "retries": False}
    with urllib3.PoolManager(headers={"Authorization": f"Bearer {READ_TOKEN}"}, **options) as http:
        assert http.request("GET", f"{gateway.url}/healthz").status == 200
        response = http.request(
            "POST", f"{gateway.url}{PHOTOS_PATH}/search", fields={"name": FIRST_IMAGE_NAME}
        )
        assert response.json()["matches"]


def test_health_and_search_answer_beside_200_stalled_clients_of_each_kind(deployment, connect):
    gateway = deployment.gateway
    send_request(gateway, "POST", f"{PHOTOS_PATH}/search", fields={"name": FIRST_IMAGE_NAME})
    process = psutil.Process(gateway.process.pid)
    idle_bytes = process.memory_info().rss
    for request in STALLED_REQUESTS.values():
        clients = [connect(gateway, request) for _ in range(CLIENT_COUNT)]
        if request.startswith(b"GET /api/v1/openapi.json"):
            for client in clients:
                client.recv(1, socket.MSG_PEEK)
        assert_responsive(gateway)
    # Each download has started or was refused. Together they would take 2.4 GB.
    assert {client.recv(12, socket.MSG_PEEK) for client in clients} <= {b"HTTP/1.1 200", b"HTTP/1.1 429"}
    assert_responsive(gateway)
    assert process.memory_info().rss - idle_bytes < 3 * transfers.RESPONSE_BUDGET_BYTES


def test_silent_clients_are_timed_out_and_an_export_releases_its_pin(deployment, connect):
    with create_gateway(
        deployment, "connections.RECEIVE_TIMEOUT_SECONDS = connections.SEND_TIMEOUT_SECONDS = 2"
    ) as gateway:
        for request in (b"", build_request("GET", "/healthz", None), *STALLED_REQUESTS.values()):
            connect(gateway, request)
        export = connect(gateway, build_request("GET", f"{LARGE_COLLECTION_PATH}/archive", TOKEN))
        assert export.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"

        wait_until(lambda: count_connections(gateway) == 0)

        with pytest.raises((HTTPException, ConnectionError)):
            read_response(export)
        assert set(get_abort_reasons(gateway)) == {"client timeout"}
        jobs_path = "/api/v1/jobs?collection=large"
        wait_until(
            lambda: all(
                job["kind"] != "export" for job in send_request(gateway, "GET", jobs_path).json()["jobs"]
            )
        )
        assert "traceback" not in gateway.read_log().lower()


@embedded_only
def test_stalled_downloads_are_aborted_for_new_ones(deployment, connect, large_original):
    budget = "transfers.RESPONSE_BUDGET_BYTES = 1 << 19"
    with create_gateway(deployment, budget, "connections.STALL_SECONDS = 0") as gateway:
        for _ in range(4):
            connect(gateway, STALLED_REQUESTS["download with a token"]).recv(1, socket.MSG_PEEK)
        assert len(get_abort_reasons(gateway)) >= 2
        assert send_request(gateway, "GET", ORIGINAL_PATH).data == large_original


@embedded_only
def test_a_transfer_past_the_budget_is_refused_while_the_others_count_as_active(deployment, connect):
    budgets = "transfers.RESPONSE_BUDGET_BYTES = transfers.READ_BODY_BUDGET_BYTES = 1 << 19"
    timeouts = ["connections.STALL_SECONDS = 3600", "transfers.DOWNLOAD_QUEUE_SECONDS = 0.2"]
    with create_gateway(deployment, budgets, *timeouts) as gateway:
        for _ in range(2):
            connect(gateway, STALLED_REQUESTS["download with a token"]).recv(1, socket.MSG_PEEK)
        assert parse_error(send_request(gateway, "GET", ORIGINAL_PATH)) == (429, "overloaded")
        assert send_request(gateway, "GET", f"{LARGE_COLLECTION_PATH}/thumbnail?name=noise.bmp").status == 200

        def search_with_large_body(token):
            body = b'{"examples": [{"name": "%s"}]}' % FIRST_IMAGE_NAME.encode() + b" " * (2 << 20)
            return send_request(gateway, "POST", f"{PHOTOS_PATH}/search", token, body=body).status

        # The body is larger than any socket buffer, so the server has stored most of it when this returns.
        stalled = connect(gateway, build_partial_search(32 << 20))
        assert (search_with_large_body(READ_TOKEN), search_with_large_body(TOKEN)) == (429, 200)
        stalled.close()
        wait_until(lambda: search_with_large_body(READ_TOKEN) == 200)


@embedded_only
def test_at_the_connection_limit_the_oldest_silent_client_is_dropped(deployment, connect):
    with create_gateway(deployment, "connections.MAX_CONNECTION_COUNT = 10") as gateway:
        for _ in range(50):
            connect(gateway, STALLED_REQUESTS["headers"])
        assert_responsive(gateway)
        assert count_connections(gateway) <= 10


def test_endless_headers_end_the_connection(gateway):
    line = b"X-Padding: " + b"a" * (connections.MAX_HEADER_BYTES // 2) + b"\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port), 60) as connection, suppress(ConnectionError):
        connection.sendall(b"GET / HTTP/1.1\r\n" + line * 20)
        assert connection.recv(1) == b""
    assert any("request headers exceed" in reason for reason in get_abort_reasons(gateway))
