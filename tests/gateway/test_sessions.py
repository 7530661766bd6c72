"""The validity of session cookies across time, tokens and gateways."""

import time
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
import redis

from keyblock.storage.directory import DirectoryStore
from keyblock_gateway import session_store
from keyblock_gateway.session_store import SESSION_SECONDS, SessionStore
from tests.gateway.http_helpers import PHOTOS_PATH, READ_TOKEN, SESSION_PATH, TOKEN, send_request, sign_in
from tests.processes import GatewayProcess


def get_access(gateway, cookie):
    return send_request(gateway, "GET", SESSION_PATH, None, cookie).json()["access"]


def test_signing_out_revokes_that_cookie_on_every_gateway_and_after_a_restart(deployment):
    first = deployment.gateway
    revoked, kept = sign_in(first, TOKEN), sign_in(first, TOKEN)
    with GatewayProcess(deployment.store_env | {"KEYBLOCK_TOKEN": TOKEN}) as second:
        assert get_access(second, revoked) == "write"

        response = send_request(first, "DELETE", SESSION_PATH, None, revoked)

        assert response.headers["Set-Cookie"].startswith(revoked["Cookie"].partition("=")[0] + "=;")
        assert [
            send_request(gateway, "PUT", PHOTOS_PATH, None, revoked).status for gateway in (first, second)
        ] == [
            401,
            401,
        ]
        second.kill()
        if deployment.cluster:
            with redis.Redis.from_url(deployment.store_env["KEYBLOCK_REDIS_URL"]) as client:
                client.flushall()
        second.start()
        assert (get_access(second, revoked), get_access(second, kept)) == ("none", "write")


def test_signing_in_again_revokes_the_cookie_that_it_replaces(gateway):
    replaced = sign_in(gateway, TOKEN)
    assert (
        send_request(gateway, "POST", SESSION_PATH, None, replaced, json={"token": READ_TOKEN}).status == 200
    )
    assert get_access(gateway, replaced) == "none"


def test_two_instances_on_one_host_with_one_token_do_not_share_a_cookie(gateway, deployment):
    """Like a browser, `CookieJar` ignores the port."""
    instances, jar = (gateway, deployment.gateway), CookieJar()
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(jar))
    for instance in instances:
        browser.open(instance.url + SESSION_PATH, f'{{"token": "{TOKEN}"}}'.encode()).close()
    cookies = {"Cookie": "; ".join(f"{cookie.name}={cookie.value}" for cookie in jar)}
    assert [get_access(instance, cookies) for instance in instances] == ["write", "write"]

    send_request(gateway, "DELETE", SESSION_PATH, None, cookies)

    assert [get_access(instance, cookies) for instance in instances] == ["none", "write"]


@pytest.fixture
def store(tmp_path):
    return DirectoryStore(tmp_path)


def test_a_session_ends_when_it_expires_or_its_token_changes(store, monkeypatch):
    cookies = dict([SessionStore(store, {"write": "old"}).create_session("write")])

    def get_level(**tokens):
        return SessionStore(store, tokens).get_level(cookies)

    assert [get_level(write="old"), get_level(write="new"), get_level(write="new", read="old")] == [
        "write", "none", "none",
    ]  # fmt: skip
    expiry_time = time.time() + SESSION_SECONDS
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert get_level(write="old") == "none"


def test_read_sessions_are_bounded_and_displace_no_write_session(store, monkeypatch):
    monkeypatch.setattr(session_store, "MAX_SESSION_COUNT", 2)
    sessions = SessionStore(store, {"write": TOKEN, "read": READ_TOKEN})
    cookies = [dict([sessions.create_session(level)]) for level in ("write", "read", "read", "read")]
    assert list(map(sessions.get_level, cookies)) == ["write", "none", "read", "read"]


def test_the_store_holds_no_secret_and_its_corruption_only_signs_out(store):
    sessions = SessionStore(store, {"write": TOKEN})
    name, value = sessions.create_session("write")
    [stored] = store.list("sessions/")
    assert [secret for secret in (TOKEN, value) if secret.encode() in store.get(stored.key)] == []

    store.put(stored.key, b"\0")

    assert sessions.get_level({name: value}) == "none"
    assert sessions.get_level(dict([sessions.create_session("write")])) == "write"
