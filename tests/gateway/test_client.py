"""The Python client's HTTP backend, against a gateway and against stub servers with faulty responses."""

import io
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from keyblock import Keyblock, KeyblockError, errors
from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from tests.commands import Command
from tests.gateway.http_helpers import FIRST_IMAGE_NAME, READ_TOKEN, TOKEN

JOB = "photos.0123456789abcdef"


@pytest.fixture
def start_stub_server():
    """A function that starts a server with one fixed response, and returns its URL and its list of requests."""
    with ExitStack() as stack:

        def start_server(response):
            requests = []

            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    requests.append((self.path, self.headers["Authorization"]))
                    self.wfile.write(response.encode())

            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}", requests

        yield start_server


def test_results_are_received_completely_before_the_first_chunk_is_returned(start_stub_server):
    """Otherwise the gateway would time out a caller that processes them slowly."""
    url, _ = start_stub_server(f"HTTP/1.1 200 OK\r\nContent-Length: {3 << 20}\r\n\r\n" + "x" * (2 << 20))
    with pytest.raises(errors.Unavailable):
        next(iter(Keyblock(server=url).job(JOB).results().chunks))


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(errors.Unavailable, match=f"^cannot reach http://{address} .*keyblock serve"):
            Keyblock(server=f"http://me:secret@{address}").collections()


@pytest.mark.parametrize(
    "server", ["localhost:8000", "ftp://localhost", "http://", "http://[bad", "http://a:99999"]
)
def test_invalid_server_url_is_rejected(server):
    with pytest.raises(errors.Invalid, match="KEYBLOCK_SERVER must be a URL"):
        Keyblock(server=server)


@pytest.mark.parametrize("token", ["two\nlines", "pässwörd€"])
def test_non_ascii_token_is_rejected_without_being_shown(gateway, token):
    with pytest.raises(errors.Invalid, match="printable ASCII") as raised:
        Keyblock(server=gateway.url, token=token).collections()
    assert token not in raised.value.message


@pytest.mark.parametrize(
    "framing", ["Content-Length: 100\r\n\r\n{}", "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"]
)
def test_truncated_download_raises_unavailable(start_stub_server, framing):
    url, _ = start_stub_server(f"HTTP/1.1 200 OK\r\n{framing}")
    with pytest.raises(errors.Unavailable, match="incomplete HTTP response"):
        Keyblock(server=url).job(JOB).results().read()


def test_redirect_is_reported_and_not_followed(start_stub_server):
    target_url, target_requests = start_stub_server("HTTP/1.0 200 OK\r\n\r\n")
    url, requests = start_stub_server(f"HTTP/1.0 307 Moved\r\nLocation: {target_url}/\r\n\r\n")
    with pytest.raises(KeyblockError, match=f"redirects to {target_url}"):
        Keyblock(server=f"{url}/prefix/", token=TOKEN).collections()
    assert (requests, target_requests) == ([("/prefix/api/v1/collections", f"Bearer {TOKEN}")], [])


@pytest.mark.parametrize(("status", "code"), [(200, "bad_reply"), (404, "bad_reply"), (502, "unavailable")])
def test_non_keyblock_response_raises_an_error(start_stub_server, status, code):
    url, _ = start_stub_server(f"HTTP/1.0 {status} Status\r\n\r\n<html>")
    with pytest.raises(KeyblockError) as raised:
        Keyblock(server=url).collections()
    assert raised.value.code == code


def test_proxy_variables_are_ignored(start_stub_server, monkeypatch):
    proxy_url, proxy_requests = start_stub_server("HTTP/1.0 200 OK\r\n\r\n")
    url, requests = start_stub_server('HTTP/1.0 200 OK\r\n\r\n{"collections": []}')
    for name, value in {"http_proxy": proxy_url, "all_proxy": proxy_url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)

    assert Keyblock(server=url, token=TOKEN).collections().collections == []
    assert (len(requests), proxy_requests) == (1, [])


def test_tls_failure_is_not_reported_as_an_outage():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send_plain_response():
            with listener.accept()[0] as connection:
                connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")
                connection.recv(1 << 16)

        threading.Thread(target=send_plain_response, daemon=True).start()
        with pytest.raises(KeyblockError, match="TLS handshake") as raised:
            Keyblock(server=f"https://127.0.0.1:{listener.getsockname()[1]}").collections()
    assert raised.value.code == "tls_failed"


def test_wait_retries_an_outage_until_its_timeout(start_stub_server):
    url, requests = start_stub_server("HTTP/1.0 503 Unavailable\r\n\r\n")
    with pytest.raises(errors.Unavailable, match="HTTP 503"):
        Keyblock(server=url).job(JOB).wait(timeout=2)
    assert 2 <= len(requests) <= 6


def test_gateway_rejects_a_path_in_searches_and_batches(gateway, library, photo_directory):
    query = {"examples": [{"path": str(photo_directory / FIRST_IMAGE_NAME)}]}
    url, headers = f"{gateway.url}/api/v1/collections/photos", {"Authorization": f"Bearer {TOKEN}"}

    search = httpx2.post(f"{url}/search", json=query, headers=headers, trust_env=False, timeout=60)
    batch = httpx2.post(
        f"{url}/batches", json=query | {"id": 1}, headers=headers, trust_env=False, timeout=60
    )

    assert search.json()["error"]["message"] == "examples.0.path: there is no such option"
    job = library.job(batch.json()["id"])
    job.wait()
    assert [line.error.message for line in job.results()] == [
        "line 1: examples.0.path: there is no such option"
    ]
    job.delete()


def test_server_option_selects_the_gateway(gateway, tmp_path):
    command = Command({"KEYBLOCK_TOKEN": TOKEN})
    assert command.run_json("--server", gateway.url, "info", "photos", "--data", tmp_path)["images"] == 24


def test_an_error_keeps_its_class_and_code(library):
    with pytest.raises(errors.NotFound, match="no image named") as raised:
        library.collection("photos").image("absent.jpg")
    assert raised.value.code == "image_not_found"


def test_early_rejection_of_a_large_upload_reports_the_cause(gateway):
    connection = Keyblock(server=gateway.url, token=READ_TOKEN).connection
    with pytest.raises(errors.Forbidden, match="can only read"):
        connection.call(ops.ADD_IMAGES, [Upload("a.zip", io.BytesIO(bytes(50 << 20)))], collection="photos")


def test_a_download_keeps_its_type_name_and_bytes(library, photo_directory):
    file = library.connection.call(ops.GET_ORIGINAL, collection="photos", name=FIRST_IMAGE_NAME)
    assert (file.media_type, file.filename) == ("image/jpeg", "0000.jpg")
    assert file.read() == (photo_directory / FIRST_IMAGE_NAME).read_bytes()
