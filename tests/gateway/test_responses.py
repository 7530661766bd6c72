"""The error format, and the headers of responses."""

import io
from email.message import Message
from urllib.parse import quote

import pytest
from PIL import Image

from keyblock.api.schemas.base import Download
from keyblock.api.service import Service
from keyblock.errors import Damaged
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    SEARCH_PATH,
    TOKEN,
    parse_error,
    read_response,
    send_request,
    start_request,
    wait_for_job,
)
from tests.photos import build_exif_block, encode_image, make_scene

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
NAMES = ['a"b.jpg', "<img src=x>.jpg", "=1+1.jpg", "x\r\nX-Added: 1.jpg", "50%; é 😀.jpg", "a&name=b.jpg"]


@pytest.mark.parametrize(
    ("verb", "path", "options", "expected"),
    [
        ("GET", "/api/v1/nothing", {}, (404, "route_not_found")),
        ("GET", "/static/../app.py", {}, (404, "route_not_found")),
        ("GET", "/static/%2e%2e/app.py", {}, (404, "route_not_found")),
        ("PATCH", PHOTOS_PATH, {}, (405, "method_not_allowed")),
        ("GET", "/api/v1/collections/absent", {}, (404, "collection_not_found")),
        ("GET", "/api/v1/collections/%2e%2e", {}, (400, "invalid_request")),
        ("GET", "/api/v1/jobs/photos.0123456789abcdef", {}, (404, "job_not_found")),
        ("GET", f"{PHOTOS_PATH}/image?name=a%0Ab", {}, (404, "image_not_found")),
        ("GET", f"{PHOTOS_PATH}/images?limit=0", {}, (400, "invalid_request")),
        ("GET", f"{PHOTOS_PATH}/images?limit=1&limit=2", {}, (400, "invalid_request")),
        ("GET", f"{PHOTOS_PATH}/images?a%0Ab=1", {}, (400, "invalid_request")),
        ("GET", f"{PHOTOS_PATH}/images?cursor=x", {}, (400, "invalid_cursor")),
        ("POST", SEARCH_PATH, {"body": "{"}, (400, "invalid_json")),
        ("POST", SEARCH_PATH, {"body": "[]"}, (400, "invalid_json")),
        ("POST", SEARCH_PATH, {"body": "--b\r\n", "headers": FORM_HEADERS}, (400, "invalid_form")),
        ("POST", SEARCH_PATH, {"json": {"examples": [{"path": "a.jpg"}]}}, (400, "invalid_request")),
        ("POST", SEARCH_PATH, {"fields": {"file": ("a.jpg", b"")}}, (400, "invalid_request")),
        ("POST", SEARCH_PATH, {"fields": {"image": ("a.jpg", b"\xff\xd8\xff")}}, (422, "unreadable_image")),
        ("POST", SEARCH_PATH, {"fields": {"text": "a bus"}}, (400, "text_not_supported")),
        (
            "POST",
            SEARCH_PATH,
            {"fields": {"name": FIRST_IMAGE_NAME, "method": "neural"}},
            (409, "descriptor_missing"),
        ),
        ("POST", f"{PHOTOS_PATH}/batches", {"fields": {"file": ("a", b"{}")}}, (400, "invalid_request")),
    ],
)
def test_each_client_error_has_its_status_and_code(gateway, verb, path, options, expected):
    assert parse_error(send_request(gateway, verb, path, **options)) == expected


@pytest.mark.parametrize("header", ["Content-Length: many", f"Authorization : Bearer {TOKEN}"])
def test_malformed_http_gets_the_error_format_and_is_not_quoted(gateway, header):
    with start_request(gateway, "POST", SEARCH_PATH, header) as connection:
        response = read_response(connection)
    assert parse_error(response) == (400, "invalid_request")
    assert TOKEN not in response.data.decode() + gateway.read_log()


def test_a_405_response_lists_the_allowed_methods(gateway):
    assert set(send_request(gateway, "PATCH", PHOTOS_PATH).headers["Allow"].split(", ")) == {
        "GET",
        "HEAD",
        "PUT",
        "DELETE",
    }


def test_an_internal_error_shows_its_request_id_and_logs_its_details(tokenless_client, monkeypatch, caplog):
    monkeypatch.setattr(Service, "call", lambda *_: {}["a private detail"])
    response = tokenless_client.get(PHOTOS_PATH)
    assert (response.status_code, response.json["error"]["code"]) == (500, "internal_error")
    assert response.headers["X-Request-Id"] in response.text
    assert "a private detail" not in response.text
    assert "a private detail" in caplog.text


def test_a_download_that_fails_early_gives_an_error_response(tokenless_client, monkeypatch):
    def generate_chunks():
        yield b"a start"
        raise Damaged("a piece is missing")

    monkeypatch.setattr(Service, "call", lambda *_: Download("text/csv", generate_chunks()))
    assert tokenless_client.get(f"{PHOTOS_PATH}/images.csv").json["error"]["code"] == "damaged_object"


@pytest.mark.parametrize(
    "path", ["/", "/docs", PHOTOS_PATH, f"{PHOTOS_PATH}/original?name={FIRST_IMAGE_NAME}", "/nothing"]
)
def test_every_response_has_the_content_security_policy(gateway, path):
    headers = send_request(gateway, "GET", path).headers
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["frame-ancestors"]) == ("'none'", "'none'")
    assert (policy["script-src"], policy["style-src"]) == ("'self'", "'self'")
    assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "blob:", "data:"}
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert "Access-Control-Allow-Origin" not in headers


def test_a_report_is_shown_in_a_sandbox(tokenless_client, monkeypatch):
    monkeypatch.setattr(Service, "call", lambda *_: Download("text/html", [b"<p>"], "report.html"))
    response = tokenless_client.get("/api/v1/jobs/photos.0123456789abcdef/files/report.html")
    assert response.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")


def test_special_characters_are_escaped_in_headers_and_thumbnails_have_no_exif(gateway, library):
    files = [
        encode_image(make_scene(seed=seed), exif=build_exif_block(Model="A camera"))
        for seed in range(len(NAMES))
    ]
    collection = library.collection("names")
    assert collection.add_bytes(zip(NAMES, files, strict=True)).indexed == len(NAMES)
    for image in collection.images():
        response = send_request(
            gateway, "GET", f"/api/v1/collections/names/original?name={quote(image.name)}"
        )
        header = Message()
        header["Content-Disposition"] = response.headers["Content-Disposition"]
        assert (header.get_content_disposition(), header.get_filename()) == ("attachment", image.name)
        assert "X-Added" not in response.headers
        assert response.data in files
        assert not Image.open(io.BytesIO(collection.thumbnail(image.name))).getexif()


def test_a_matching_etag_gives_304(gateway):
    path = f"{PHOTOS_PATH}/thumbnail?name={FIRST_IMAGE_NAME}"
    condition = {"If-None-Match": send_request(gateway, "GET", path).headers["ETag"]}
    assert send_request(gateway, "GET", path, headers=condition).status == 304
    assert send_request(gateway, "GET", f"{path}&size=32", headers=condition).status == 200
    assert send_request(gateway, "GET", path, None, condition).status == 401


def test_a_202_response_has_the_job_url_in_its_location_header(gateway):
    response = send_request(gateway, "POST", f"{PHOTOS_PATH}/check")
    assert response.headers["Location"] == f"/api/v1/jobs/{wait_for_job(gateway, response)['id']}"
