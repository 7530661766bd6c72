"""Request body encodings and their size limits."""

import base64
import io
import json
import os
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from keyblock import limits
from keyblock.imaging.names import clean_name
from keyblock_gateway.bodies import SMALL_BODY_BYTES
from keyblock_gateway.forms import BLOCK_BYTES, read_form
from tests.gateway.http_helpers import (
    FIRST_IMAGE_NAME,
    PHOTOS_PATH,
    READ_TOKEN,
    SEARCH_PATH,
    TOKEN,
    parse_error,
    read_response,
    send_request,
    start_request,
    wait_for_job,
)

BATCH_LINE = json.dumps({"id": "a", "examples": [{"name": FIRST_IMAGE_NAME}]})


def test_json_and_multipart_requests_give_the_same_result(gateway, photo_directory):
    image = (photo_directory / "1/0001.jpg").read_bytes()
    part = ("image", ("a.jpg", image))
    query = {"examples": [{"name": FIRST_IMAGE_NAME}, {"image": base64.b64encode(image).decode()}], "k": 3}
    encodings = [
        {"json": query},
        {"fields": [("name", FIRST_IMAGE_NAME), part, ("k", "3")]},
        {"fields": [part, ("request", json.dumps({"examples": [{"name": FIRST_IMAGE_NAME}], "k": 3}))]},
    ]
    first, *others = (send_request(gateway, "POST", SEARCH_PATH, **options).json() for options in encodings)
    assert (len(first["matches"]), first["matches"][0]["name"]) == (3, "1/0001.jpg")
    assert others == [first, first]


FORM_FRAGMENTS = st.sampled_from([b"\r\n", b"\n", b"\r", b"--", b"x--b\r\n", b"a", b"a" * BLOCK_BYTES])


@given(st.lists(st.lists(FORM_FRAGMENTS, max_size=5).map(b"".join), max_size=4), st.booleans())
def test_form_parts_with_arbitrary_content_are_located(contents, has_preamble):
    body, _ = encode_multipart_formdata([("file", ("a", content)) for content in contents], "b")
    parts = read_form(io.BytesIO(b"text\r\n\r\nmore\r\n" * has_preamble + body), "b")
    assert [part.open().read() for part in parts] == contents


def test_a_chunked_body_is_accepted(gateway):
    chunks = iter([b'{"examples": ', b'[{"name": "0/0000.jpg"}], "k": 2}'])
    assert len(send_request(gateway, "POST", SEARCH_PATH, body=chunks).json()["matches"]) == 2


def test_form_file_names_are_decoded_like_file_system_names(gateway, library, photo_directory):
    names = {
        b"a%22b; c.jpg": 'a"b; c.jpg',
        "trip/à 😀.jpg".encode(): "trip/à 😀.jpg",
        b"caf\xe9.jpg": clean_name(os.fsdecode(b"caf\xe9.jpg")),
    }
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n'
    body = (
        b"".join(part % (name, (photo_directory / FIRST_IMAGE_NAME).read_bytes()) for name in names)
        + b"--b--\r\n"
    )
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    wait_for_job(
        gateway, send_request(gateway, "POST", "/api/v1/collections/form/images", headers=form, body=body)
    )
    assert {image.name for image in library.collection("form").images()} == set(names.values())


@pytest.mark.skipif(sys.platform != "linux", reason="psutil counts read calls only on Linux")
def test_a_large_raw_body_is_not_read_a_byte_at_a_time(gateway):
    process, body = psutil.Process(gateway.process.pid), BATCH_LINE + " " * (2 << 20)
    read_count = process.io_counters().read_count
    wait_for_job(gateway, send_request(gateway, "POST", f"{PHOTOS_PATH}/batches", body=body))
    assert process.io_counters().read_count - read_count < len(body) / 10


def test_an_idempotency_key_returns_the_first_batch_and_rejects_a_different_body(gateway):
    def start_batch(body):
        return send_request(
            gateway, "POST", f"{PHOTOS_PATH}/batches", headers={"Idempotency-Key": "night 1"}, body=body
        )

    assert wait_for_job(gateway, start_batch(BATCH_LINE))["id"] == start_batch(BATCH_LINE).json()["id"]
    assert parse_error(start_batch(f"{BATCH_LINE}\n{BATCH_LINE}")) == (409, "idempotency_key_reused")


@pytest.mark.parametrize("expect", [[], ["Expect: 100-continue"]])
@pytest.mark.parametrize(
    ("path", "length", "token", "expected"),
    [
        (f"{PHOTOS_PATH}/images", limits.UPLOAD_BYTES + 1, TOKEN, (413, "too_large")),
        (f"{PHOTOS_PATH}/images", 10 * limits.UPLOAD_BYTES, TOKEN, (413, "too_large")),
        (SEARCH_PATH, 2 * limits.QUERY_BYTES, TOKEN, (413, "too_large")),
        ("/api/v1/session", 2 << 20, "", (413, "too_large")),
        (f"{PHOTOS_PATH}/images", 1 << 30, "wrong", (401, "unauthorized")),
        (f"{PHOTOS_PATH}/images", 1 << 30, READ_TOKEN, (403, "read_only")),
        ("/nothing", 1 << 30, TOKEN, (404, "route_not_found")),
    ],
)
def test_a_large_request_is_refused_before_any_of_its_body(gateway, path, length, token, expected, expect):
    with start_request(
        gateway, "POST", path, f"Content-Length: {length}", *expect, token=token
    ) as connection:
        assert parse_error(read_response(connection)) == expected


def test_a_chunked_body_is_rejected_when_it_exceeds_the_limit(gateway):
    with start_request(gateway, "POST", "/api/v1/session", "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"200000\r\n" + b" " * (SMALL_BODY_BYTES + 1))
        assert parse_error(read_response(connection)) == (413, "too_large")


@pytest.mark.parametrize("count", [limits.UPLOAD_FILES + 1, 3 * limits.UPLOAD_FILES])
def test_too_many_files_are_refused(gateway, count):
    files = [("file", ("a.jpg", b""))] * count
    assert parse_error(send_request(gateway, "POST", f"{PHOTOS_PATH}/images", fields=files)) == (
        413,
        "too_large",
    )


def test_json_of_too_many_values_is_refused(gateway):
    assert parse_error(
        send_request(gateway, "POST", SEARCH_PATH, body=b"[" + b"[]," * 1_000_000 + b"0]")
    ) == (
        413,
        "too_large",
    )


@pytest.mark.parametrize(
    ("query", "option_name"),
    [
        ({"examples": [{"name": FIRST_IMAGE_NAME}] * (limits.EXAMPLES + 1)}, "examples"),
        ({"examples": [{"name": FIRST_IMAGE_NAME}], "k": limits.MATCHES + 1}, "k"),
    ],
)
def test_the_error_names_an_option_that_exceeds_its_limit(gateway, query, option_name):
    response = send_request(gateway, "POST", SEARCH_PATH, json=query)
    assert parse_error(response) == (400, "invalid_request")
    assert response.json()["error"]["message"].startswith(f"{option_name}: ")
