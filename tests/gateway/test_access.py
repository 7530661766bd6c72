import re

import pytest

from keyblock.api.handlers.access_level import is_read_only_caller
from keyblock.api.operations import list_operations
from keyblock.api.schemas.base import Download
from keyblock.api.service import Service
from keyblock.errors import Invalid
from keyblock.settings import Settings
from keyblock_gateway import app
from keyblock_gateway.server import Server
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    READ_TOKEN,
    SESSION_PATH,
    TOKEN,
    parse_error,
    send_request,
    sign_in,
    wait_for_job,
)

COLLECTIONS_PATH = "/api/v1/collections"


def build_path(operation):
    return re.sub(r"{\w+}", "absent", operation.path)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_a_non_loopback_address_requires_a_token(host, tmp_path):
    with pytest.raises(Invalid, match="set KEYBLOCK_TOKEN") as raised:
        Server(Settings(data=tmp_path), host, 0)
    assert raised.value.code == "token_required"


@pytest.mark.parametrize("tokens", [{"read_token": "a"}, {"token": "a", "read_token": "a"}, {"token": "a b"}])
def test_invalid_tokens_are_rejected_at_startup(tokens, tmp_path):
    with pytest.raises(Invalid) as raised:
        Server(Settings(data=tmp_path, **tokens), "127.0.0.1", 0)
    assert raised.value.code == "invalid_setting"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "127.0.0.1", "[::1]", "a.localhost"])
def test_without_a_token_the_servers_account_has_write_access(tokenless_client, host):
    assert tokenless_client.put(f"{COLLECTIONS_PATH}/new", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "127.0.0.1.other.test", "xlocalhost"])
@pytest.mark.parametrize("path", [COLLECTIONS_PATH, "/"])
def test_without_a_token_other_host_names_are_rejected(tokenless_client, host, path):
    assert tokenless_client.get(path, headers={"Host": host}).json["error"]["code"] == "forbidden_host"


def test_with_a_token_any_host_name_is_accepted(gateway):
    assert send_request(gateway, "GET", PHOTOS_PATH, headers={"Host": "photos.test"}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_cross_site_requests_are_rejected(tokenless_client, gateway, headers):
    assert (
        tokenless_client.put(f"{COLLECTIONS_PATH}/new", headers=headers).json["error"]["code"]
        == "forbidden_origin"
    )
    assert tokenless_client.get(COLLECTIONS_PATH).json["collections"] == []
    response = send_request(gateway, "GET", PHOTOS_PATH, None, headers | sign_in(gateway, TOKEN))
    assert parse_error(response) == (403, "forbidden_origin")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://localhost"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.test"},
        {"Origin": "http://proxy.test", "X-Forwarded-Host": "proxy.test"},
    ],
)
def test_same_origin_requests_are_accepted_directly_and_through_a_proxy(gateway, headers):
    assert send_request(gateway, "PUT", PHOTOS_PATH, headers=headers | {"Host": "localhost"}).status == 200


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_another_site_may_link_to_a_page_but_not_frame_it(tokenless_client, path):
    def get_status(destination):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        with tokenless_client.get(path, headers=headers) as response:
            return response.status_code

    assert (get_status("document"), get_status("iframe")) == (200, 403)


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], TOKEN + "0", "é"])
def test_every_operation_needs_a_token(gateway, token):
    responses = [send_request(gateway, op.verb, build_path(op), token) for op in list_operations().values()]
    assert {parse_error(response) for response in responses} == {(401, "unauthorized")}
    assert {response.headers["WWW-Authenticate"] for response in responses} == {"Bearer"}


def test_the_read_token_can_change_nothing(gateway):
    refused_names = {
        name
        for name, operation in list_operations().items()
        if b"read_only" in send_request(gateway, operation.verb, build_path(operation), READ_TOKEN).data
    }
    non_get_names = {name for name, operation in list_operations().items() if operation.verb != "GET"}
    assert refused_names == non_get_names - {"search", "measure", "start_batch", "check_files", "delete_job"}


@pytest.mark.parametrize(("token", "expected"), [(READ_TOKEN, "True"), (TOKEN, "False")])
def test_the_read_only_context_applies_while_a_download_starts(tmp_path, monkeypatch, token, expected):
    def generate_chunks():
        yield str(is_read_only_caller()).encode()

    monkeypatch.setattr(Service, "call", lambda *_: Download("text/plain", generate_chunks()))
    client = app.GatewayApp(
        Service(Settings(data=tmp_path, token=TOKEN, read_token=READ_TOKEN))
    ).test_client()
    assert client.get(f"{PHOTOS_PATH}/archive", headers={"Authorization": f"Bearer {token}"}).text == expected


def test_the_read_token_allows_searches_and_batches(gateway):
    assert (
        send_request(
            gateway, "POST", f"{PHOTOS_PATH}/search", READ_TOKEN, fields={"name": FIRST_IMAGE_NAME}
        ).status
        == 200
    )
    line = f'{{"id": 1, "examples": [{{"name": "{FIRST_IMAGE_NAME}"}}]}}'
    assert (
        wait_for_job(gateway, send_request(gateway, "POST", f"{PHOTOS_PATH}/batches", READ_TOKEN, body=line))[
            "done"
        ]
        == 1
    )


@pytest.mark.parametrize(
    "path",
    [
        f"{PHOTOS_PATH}/thumbnail?name={FIRST_IMAGE_NAME}",
        f"{PHOTOS_PATH}/original?name={FIRST_IMAGE_NAME}",
        "/metrics",
    ],
)
def test_images_and_metrics_need_access(gateway, path):
    assert send_request(gateway, "GET", path, None).status == 401
    assert send_request(gateway, "GET", path, READ_TOKEN).status == 200
    assert send_request(gateway, "GET", path, None, sign_in(gateway, READ_TOKEN)).status == 200


@pytest.mark.parametrize("path", ["/", "/docs", "/api/v1/openapi.json", "/healthz", "/readyz", SESSION_PATH])
def test_public_routes_need_no_token(gateway, path):
    assert send_request(gateway, "GET", path, None).status == 200


@pytest.mark.parametrize(("token", "level"), [(TOKEN, "write"), (READ_TOKEN, "read")])
def test_signing_in_gives_a_cookie_of_the_tokens_level(gateway, token, level):
    response = send_request(gateway, "POST", SESSION_PATH, None, json={"token": token})
    cookie, *flags = response.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(flags)
    assert token not in cookie
    assert send_request(gateway, "GET", SESSION_PATH, None, {"Cookie": cookie}).json()["access"] == level
    assert send_request(gateway, "PUT", PHOTOS_PATH, None, {"Cookie": cookie}).status == (
        200 if level == "write" else 403
    )


def test_the_cookie_is_secure_behind_tls(gateway):
    response = send_request(
        gateway, "POST", SESSION_PATH, None, {"X-Forwarded-Proto": "https"}, json={"token": TOKEN}
    )
    assert "Secure" in response.headers["Set-Cookie"].split("; ")


def test_a_wrong_token_or_a_modified_cookie_is_unauthorized(gateway):
    response = send_request(gateway, "POST", SESSION_PATH, None, json={"token": "wrong"})
    assert parse_error(response) == (401, "unauthorized")
    assert "Set-Cookie" not in response.headers
    edited = {"Cookie": sign_in(gateway, TOKEN)["Cookie"][:-1]}
    assert send_request(gateway, "GET", PHOTOS_PATH, None, edited).status == 401
