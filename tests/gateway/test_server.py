"""Start-up, kernel warm-up and shutdown."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keyblock
from keyblock import Example
from keyblock_gateway.operation_view import MAX_LONG_POLL_COUNT
from tests.commands import Command
from tests.gateway import kernel_tracing
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    parse_error,
    read_response,
    send_request,
    start_request,
    wait_until,
)
from tests.processes import GatewayProcess


def test_a_port_in_use_gives_a_one_line_error(gateway, tmp_path):
    line = Command({"KEYBLOCK_DATA": str(tmp_path)}).run_failing("serve", "--port", gateway.port)
    assert f"127.0.0.1:{gateway.port} is in use; choose another port with --port" in line


def test_an_unwritable_kernel_cache_error_names_numba_cache_dir(tmp_path):
    (tmp_path / "file").touch()
    # This simulates a read-only installation and home directory, which leave Numba no cache directory.
    unwritable_cache_env = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/kernels"),
    }
    assert "set NUMBA_CACHE_DIR" in Command(unwritable_cache_env).run_failing("warm")


def test_no_kernel_is_loaded_or_compiled_during_a_request(gateway, library, photo_directory):
    photos = library.collection("photos")
    examples = [
        photo_directory / FIRST_IMAGE_NAME,
        Example(name="1/0001.jpg"),
        Example(name="2/0002.jpg", negative=True),
    ]
    for method in photos.info().methods:
        photos.search(*examples, method=method, rerank=True, blocks=True)
    photos.complexity(photo_directory / FIRST_IMAGE_NAME, nblock="tri")
    assert [line for line in gateway.read_log().splitlines() if kernel_tracing.REQUEST_MARKER in line] == []
    sources = "".join(path.read_text() for path in Path(keyblock.__file__).parent.rglob("*.py"))
    assert (
        gateway.read_log().count(kernel_tracing.STARTUP_MARKER)
        >= len(re.findall(r"^@kernel\(", sources, re.MULTILINE))
        > 0
    )


def test_long_polls_cannot_occupy_every_thread(gateway):
    job = send_request(gateway, "POST", "/api/v1/collections/waiting/imports").headers["Location"]
    with ThreadPoolExecutor(MAX_LONG_POLL_COUNT + 1) as threads:
        polls = [
            threads.submit(send_request, gateway, "GET", f"{job}?wait=30")
            for _ in range(MAX_LONG_POLL_COUNT + 1)
        ]
        [refused] = wait_until(lambda: [poll for poll in polls if poll.done()])
        assert parse_error(refused.result()) == (429, "overloaded")
        assert send_request(gateway, "GET", PHOTOS_PATH).status == 200
        send_request(gateway, "POST", f"{job}/cancel")
    assert {poll.result().json()["state"] for poll in polls if poll is not refused} == {"cancelled"}


def is_port_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_sigterm_lets_requests_finish_and_ends_long_polls(tmp_path):
    body = json.dumps({"files": [{"name": "a.jpg", "sha256": "0" * 64}]}).encode()
    with GatewayProcess({"KEYBLOCK_DATA": tmp_path}) as gateway:
        job = send_request(gateway, "POST", f"{PHOTOS_PATH}/imports").headers["Location"]
        with (
            start_request(
                gateway, "POST", f"{PHOTOS_PATH}/imports/check", f"Content-Length: {len(body)}"
            ) as upload_socket,
            start_request(gateway, "GET", f"{job}?wait=30") as poll_socket,
        ):
            # Connections are accepted in order, so after a later response these two have been read.
            send_request(gateway, "GET", "/healthz", headers={"Connection": "close"})
            send_request(gateway, "GET", "/healthz")
            gateway.process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_port_closed(gateway.port))
            upload_socket.sendall(body)
            assert read_response(upload_socket).json()["unchanged"] == [False]
            assert read_response(poll_socket).json()["stage"] == "receiving files"
        assert gateway.process.wait(60) == 0
        assert "Traceback" not in gateway.read_log()
