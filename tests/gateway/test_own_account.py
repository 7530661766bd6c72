"""With no token set, only direct connections from the server's own account have access."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from keyblock.errors import Invalid
from keyblock.settings import Settings
from keyblock_gateway import app, peers
from keyblock_gateway.server import Server
from tests.gateway.http_helpers import FIRST_IMAGE_NAME, PHOTOS_PATH, SESSION_PATH, parse_error, send_request
from tests.processes import GatewayProcess
from tests.requirements import require_program, skip_or_fail

OTHER_UID = 65534
ADDRESS_PAIRS = [
    ("127.0.0.1", "127.0.0.1"),
    ("127.0.0.1", "::ffff:127.0.0.1"),
    ("::ffff:127.0.0.1", "127.0.0.1"),
    ("::1", "::1"),
]
PEER_CHECKS = [peers.is_own_socket_by_process_scan]
if sys.platform == "linux":
    PEER_CHECKS.append(peers.is_own_socket_by_netlink)


@pytest.fixture(scope="module")
def tokenless_gateway(deployment):
    with GatewayProcess(deployment.store_env) as gateway:
        yield gateway


@pytest.fixture
def other_account():
    """The `subprocess` options that run a program under an unprivileged account."""
    if os.geteuid() != 0:
        skip_or_fail("running a client under another account needs root")
    return {"user": OTHER_UID, "group": OTHER_UID, "extra_groups": [], "cwd": "/"}


def build_curl_command(url, *options):
    return [require_program("curl"), "--disable", "--silent", "--noproxy", "*", *options, url]


def run_curl(url, *options, **account):
    """Return the status, and the error code if there is one."""
    command = build_curl_command(url, "--write-out", "\n%{http_code}", *options)
    body, _, status = subprocess.run(command, capture_output=True, check=True, **account).stdout.rpartition(
        b"\n"
    )
    return int(status), json.loads(body)["error"]["code"] if int(status) >= 400 else None


def create_listener(host):
    if ":" not in host:
        return socket.create_server((host, 0))
    try:
        return socket.create_server((host, 0), family=socket.AF_INET6, dualstack_ipv6=True)
    except OSError, ValueError:
        pytest.skip("IPv6 is disabled")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_servers_account_has_full_access(tokenless_gateway, host):
    url = f"http://{host}:{tokenless_gateway.port}/api/v1/collections/own"
    assert [run_curl(url, "--request", verb) for verb in ("PUT", "GET", "DELETE")] == [(200, None)] * 3


def test_another_account_reads_and_changes_nothing(tokenless_gateway, other_account):
    for verb, path in [
        ("GET", "/api/v1/collections"),
        ("GET", f"{PHOTOS_PATH}/original?name={FIRST_IMAGE_NAME}"),
        ("GET", "/metrics"),
        ("GET", SESSION_PATH),
        ("DELETE", PHOTOS_PATH),
    ]:
        result = run_curl(tokenless_gateway.url + path, "--request", verb, **other_account)
        assert result == (403, "forbidden_account")
    assert run_curl(f"{tokenless_gateway.url}/healthz", **other_account) == (200, None)
    assert send_request(tokenless_gateway, "GET", PHOTOS_PATH, None).json()["images"] == 24


@pytest.mark.parametrize(
    "headers",
    [
        {"Forwarded": "for=192.0.2.1"},
        {"Via": "1.1 proxy"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "192.0.2.1"},
        {"CF-Connecting-IP": "192.0.2.1"},
        {"Host": "localhost:9"},
    ],
)
def test_a_proxy_under_the_servers_account_is_refused(tokenless_gateway, headers):
    assert parse_error(send_request(tokenless_gateway, "GET", PHOTOS_PATH, None, headers)) == (
        403,
        "forbidden_proxy",
    )


def test_a_proxy_that_only_downgrades_to_http_1_0_is_refused(tokenless_gateway):
    url = tokenless_gateway.url + PHOTOS_PATH
    assert run_curl(url, "--http1.0", "--header", "Connection: close") == (403, "forbidden_proxy")


@pytest.mark.parametrize("check", PEER_CHECKS)
@pytest.mark.parametrize(("server_host", "client_host"), ADDRESS_PAIRS)
@pytest.mark.parametrize("is_own", [True, False])
def test_the_owner_is_found_in_every_address_family(request, check, server_host, client_host, is_own):
    account = {} if is_own else request.getfixturevalue("other_account")
    create_listener(client_host).close()
    with create_listener(server_host) as listener:
        listener.settimeout(60)
        url = (
            f"http://{f'[{client_host}]' if ':' in client_host else client_host}:{listener.getsockname()[1]}"
        )
        with subprocess.Popen(build_curl_command(url), **account) as client, listener.accept()[0] as accepted:
            addresses = accepted.getpeername()[:2], accepted.getsockname()[:2]
            assert check(*addresses) == is_own
            client.kill()
            client.wait()
            # The kernel reports root as the owner of a closed socket.
            assert not check(*addresses)


@pytest.mark.parametrize("check", PEER_CHECKS)
def test_a_listener_on_the_clients_port_is_not_identified_as_the_client(check):
    with ExitStack() as stack:
        first, second = (stack.enter_context(create_listener("127.0.0.1")) for _ in range(2))
        assert not check(first.getsockname(), second.getsockname())


def test_the_server_does_not_start_where_the_owner_cannot_be_found(tmp_path, monkeypatch):
    for check in ("is_own_socket_by_netlink", "is_own_socket_by_process_scan"):
        monkeypatch.setattr(peers, check, lambda *_: False)
    with pytest.raises(Invalid, match=r"which account owns a connection.*set KEYBLOCK_TOKEN"):
        Server(Settings(data=tmp_path), "127.0.0.1", 0)


def test_a_request_of_unknown_origin_is_refused(service):
    assert app.GatewayApp(service).test_client().get(PHOTOS_PATH).json["error"]["code"] == "forbidden_account"
