"""The standard credential providers, with temporary keys from a real MinIO and role endpoints on loopback."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from itertools import count
from types import SimpleNamespace

import pytest

from keyblock.errors import Unavailable
from keyblock.storage import credentials
from tests.storage.minio_support import BucketAdmin, MinioUser, open_s3_store, run_http_server

ROLE_PATH = "/latest/meta-data/iam/security-credentials/"


@pytest.fixture(autouse=True)
def credentials_file(monkeypatch, tmp_path):
    """Remove this machine's credentials, and disable the instance metadata service."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "MINIO_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return tmp_path / "credentials"


@pytest.fixture
def store(servers, tmp_path):
    return open_s3_store(servers, tmp_path, BucketAdmin(servers).name, s3_access_key=None, s3_secret_key=None)


@contextmanager
def run_role_server():
    """Serve `state.keys` as STS, a container agent and the instance metadata service do."""
    state = SimpleNamespace(keys=None, lifetime=timedelta(hours=1), status=200, request_count=0)

    class RoleHandler(BaseHTTPRequestHandler):
        def send_keys(self):
            state.request_count += 1
            fields = {
                "AccessKeyId": state.keys.access_key,
                "SecretAccessKey": state.keys.secret_key,
                "Token": state.keys.session_token,
                "SessionToken": state.keys.session_token,
                "Expiration": f"{datetime.now(UTC) + state.lifetime:%Y-%m-%dT%H:%M:%SZ}",
            }
            body = "name" if self.path in ("/latest/api/token", ROLE_PATH) else json.dumps(fields)
            if self.command == "POST":
                body = "".join(f"<{tag}>{value}</{tag}>" for tag, value in fields.items())
                for tag in ("Credentials", "AssumeRoleWithWebIdentityResult", "Response"):
                    body = f"<{tag}>{body}</{tag}>"
            self.send_response_only(state.status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_POST = send_keys

    with run_http_server(RoleHandler) as state.url:
        yield state


@pytest.fixture(params=["web_identity", "container", "instance"])
def role_server(request, monkeypatch, tmp_path, servers):
    (tmp_path / "token").write_text("identity-token-value")
    with run_role_server() as state:
        state.user = MinioUser(servers)
        state.keys = state.user.assume_role()
        variables = {
            "web_identity": {
                "AWS_ENDPOINT_URL_STS": state.url,
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
            },
            "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{state.url}/keys"},
            # The loopback endpoint is set before the lookup is enabled.
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": state.url,
                "AWS_EC2_METADATA_DISABLED": "false",
            },
        }
        with monkeypatch.context() as patch:
            for name, value in variables[request.param].items():
                patch.setenv(name, value)
            yield state


def assert_round_trip(store):
    store.put("a/b", b"content")
    assert store.get("a/b") == b"content"
    assert [listed.key for listed in store.list("a/")] == ["a/b"]


def write_profile(path, keys):
    path.write_text(
        f"[default]\naws_access_key_id = {keys.access_key}\naws_secret_access_key = {keys.secret_key}\n"
        f"aws_session_token = {keys.session_token}\n"
    )


def test_aws_variables_with_a_session_token_are_used(servers, store, monkeypatch):
    keys = MinioUser(servers).assume_role()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys.session_token)
    assert_round_trip(store)


def test_minio_variables_are_used(servers, store, monkeypatch):
    monkeypatch.setenv("MINIO_ACCESS_KEY", servers.env["KEYBLOCK_S3_ACCESS_KEY"])
    monkeypatch.setenv("MINIO_SECRET_KEY", servers.env["KEYBLOCK_S3_SECRET_KEY"])
    assert_round_trip(store)


def test_keyblock_keys_take_precedence(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "unknown")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unknown")
    assert_round_trip(open_s3_store(servers, tmp_path, BucketAdmin(servers).name))


def test_a_rotated_credentials_file_is_reloaded(servers, store, credentials_file, monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_SECONDS", -1)
    write_profile(credentials_file, (user := MinioUser(servers)).assume_role())
    assert_round_trip(store)

    write_profile(credentials_file, MinioUser(servers).assume_role())
    user.deny("s3:*")

    assert_round_trip(store)


def test_role_credentials_are_fetched_once_while_they_are_valid(store, role_server):
    store.put("a/b", b"")
    request_count = role_server.request_count
    assert_round_trip(store)
    assert role_server.request_count == request_count <= 3


def test_expiring_role_credentials_are_replaced_in_cached_urls(servers, store, role_server):
    role_server.lifetime = timedelta(seconds=5)  # minio refreshes 10 s before the expiry.
    assert_round_trip(store)

    role_server.keys = MinioUser(servers).assume_role()
    role_server.user.deny("s3:*")

    assert_round_trip(store)


def test_a_failed_role_lookup_names_its_cause_but_no_token(store, role_server):
    role_server.status = 403
    with pytest.raises(Unavailable, match=r"no credentials.*status code 403") as raised:
        store.get("a/b")
    assert "identity-token-value" not in raised.value.message

    role_server.status = 200
    assert_round_trip(store)


def test_threads_that_wait_for_a_failing_lookup_share_its_error(monkeypatch):
    clock, lookups, all_started = count(1), [], threading.Event()

    def read_clock():
        if (now := next(clock)) == 4:
            all_started.set()
        return now

    def fail_lookup():
        lookups.append(all_started.wait(60))
        raise Unavailable("no credentials")

    monkeypatch.setattr(credentials, "time", SimpleNamespace(monotonic=read_clock))
    monkeypatch.setattr(credentials, "_load_credentials", fail_lookup)
    provider = credentials.StandardProvider()
    with ThreadPoolExecutor(4) as threads:
        futures = [threads.submit(provider.retrieve) for _ in range(4)]
    assert ([str(future.exception()) for future in futures], lookups) == (["no credentials"] * 4, [True])


def test_a_disabled_metadata_service_is_not_contacted(store, monkeypatch):
    with run_role_server() as role_server:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", role_server.url)
        with pytest.raises(Unavailable, match=r"AWS_EC2_METADATA_DISABLED.*set KEYBLOCK_S3_ACCESS_KEY"):
            store.get("a/b")
    assert role_server.request_count == 0


def test_a_malformed_credentials_file_is_not_quoted(store, credentials_file):
    credentials_file.write_text("aws_secret_access_key = secret-value\n")
    with pytest.raises(Unavailable, match="credentials file is malformed") as raised:
        store.get("a/b")
    assert "secret-value" not in raised.value.message
