"""An incomplete request body never reaches an operation."""

import socket
from contextlib import suppress

import pytest

from keyblock.api.operations import list_operations
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    read_log_records,
    send_request,
    start_request,
)

CSV = f"name,year\n{FIRST_IMAGE_NAME},1952\n".encode()
FRAMINGS = {
    "short": lambda body: (f"Content-Length: {len(body)}", body[:-3]),
    "cut chunk": lambda body: ("Transfer-Encoding: chunked", b"%x\r\n%s" % (len(body), body[:-3])),
    "no last chunk": lambda body: ("Transfer-Encoding: chunked", b"%x\r\n%s\r\n" % (len(body), body)),
}


def send_truncated(gateway, verb, path, header, data):
    """Half-close after `data`, and return all that the server sends."""
    with start_request(gateway, verb, path, header, "X-Request-Id: truncated") as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError), connection.makefile("rb") as stream:
            return stream.read()
    return b""


def count_truncated_requests_handled(gateway):
    return sum(line.get("request") == "truncated" for line in read_log_records(gateway))


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("padding_bytes", [0, 1 << 20])
def test_a_truncated_table_sets_no_field(deployment, framing, padding_bytes):
    gateway = deployment.gateway
    body = CSV.replace(b"\n", b"\n" * (1 + padding_bytes), 1)
    assert send_truncated(gateway, "POST", f"{PHOTOS_PATH}/fields", *FRAMINGS[framing](body)) == b""
    assert send_request(gateway, "GET", f"{PHOTOS_PATH}/image?name={FIRST_IMAGE_NAME}").json()["fields"] == {}
    assert count_truncated_requests_handled(gateway) == 0


@pytest.mark.parametrize("framing", FRAMINGS)
def test_no_route_runs_with_a_truncated_body(deployment, framing):
    gateway = deployment.gateway
    for operation in list_operations().values():
        path = operation.path.replace("{", "").replace("}", "")
        assert send_truncated(gateway, operation.verb, path, *FRAMINGS[framing](b"{}    ")) == b""
    assert count_truncated_requests_handled(gateway) == 0


def test_a_malformed_chunk_after_valid_ones_sets_no_field(deployment):
    headers = ["Transfer-Encoding: chunked", "Expect: 100-continue"]
    with start_request(deployment.gateway, "POST", f"{PHOTOS_PATH}/fields", *headers) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"%x\r\n%s\r\nnot hexadecimal\r\n0\r\n\r\n" % (len(CSV), CSV))
        connection.shutdown(socket.SHUT_WR)
        assert not connection.recv(100).startswith(b"HTTP/1.1 2")
    assert (
        send_request(deployment.gateway, "GET", f"{PHOTOS_PATH}/image?name={FIRST_IMAGE_NAME}").json()[
            "fields"
        ]
        == {}
    )
