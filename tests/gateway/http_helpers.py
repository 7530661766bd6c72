"""Helpers that send HTTP requests to a running gateway."""

import json
import socket
import time
from contextlib import contextmanager
from http.client import HTTPResponse

import urllib3

TOKEN = "full-3f9c1d7e5b"
READ_TOKEN = "read-8a2e6c4f0d"
PHOTOS_PATH = "/api/v1/collections/photos"
SEARCH_PATH = f"{PHOTOS_PATH}/search"
FIRST_IMAGE_NAME = "0/0000.jpg"
SESSION_PATH = "/api/v1/session"


def send_request(gateway, verb, path, token=TOKEN, headers=None, **options):
    bearer = {"Authorization": f"Bearer {token}"} if token else {}
    return urllib3.request(
        verb, gateway.url + path, headers=bearer | (headers or {}), retries=False, timeout=60, **options
    )


def parse_error(response):
    """Return the status and the error code of a response, and assert that it has the error format."""
    assert response.headers["Content-Type"] == "application/json"
    [(key, error)] = response.json().items()
    assert (key, list(error)) == ("error", ["code", "message"])
    assert len(error["message"].splitlines()) == 1
    return response.status, error["code"]


def sign_in(gateway, token):
    """Return the request headers of a new session."""
    response = send_request(gateway, "POST", SESSION_PATH, None, json={"token": token})
    return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}


def wait_for_job(gateway, response):
    """Wait for the job of a 202 response to succeed, and return it."""
    assert response.status == 202, response.data
    job = response.json()
    while job["state"] not in ("done", "failed", "cancelled"):
        job = send_request(gateway, "GET", response.headers["Location"] + "?wait=30").json()
    assert job["state"] == "done", job
    return job


@contextmanager
def start_request(gateway, verb, path, *headers, token=TOKEN):
    """Yield a socket on which a request's headers have been sent, and none of its body."""
    lines = [f"{verb} {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token}", *headers]
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        yield connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return urllib3.HTTPResponse(response.read(), dict(response.headers), response.status)


def read_log_records(gateway):
    return [json.loads(line) for line in gateway.read_log().splitlines() if line.startswith("{")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
