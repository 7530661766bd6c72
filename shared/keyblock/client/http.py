"""The backend that sends operations to a gateway over HTTP."""

import json
import os
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from email.message import Message
from functools import partial
from typing import Any, cast
from urllib.parse import quote

import httpx2
from pydantic import SecretStr

from keyblock.api.operations import EXPORT_IMAGES, GET_JOB_FILE, GET_RESULTS, Operation
from keyblock.api.schemas.base import Download, ErrorReply, Upload
from keyblock.errors import Invalid, KeyblockError, TooLarge, Unavailable, deserialize_error
from keyblock.settings import Settings
from keyblock.storage.directory import open_spool_file
from keyblock.validation import Request, Schema

_CHUNK_BYTES = 1 << 20
_BINARY_MEDIA_TYPE = "application/octet-stream"
_POOL_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32)
_TIMEOUT = httpx2.Timeout(180, connect=10)
# An upload has no read timeout, because the gateway replies only after unpacking a whole archive.
_UPLOAD_TIMEOUT = httpx2.Timeout(120, read=None)
_PROXY_ERROR_STATUSES = (502, 503, 504)
_SPOOLED_DOWNLOADS = (EXPORT_IMAGES, GET_JOB_FILE, GET_RESULTS)
"""Callers may process these downloads slowly, and the gateway times out a client that stops reading."""


class HttpBackend:
    """A thread-safe backend. It ignores redirects and proxy variables, so the token goes to one address only."""

    def __init__(self, settings: Settings) -> None:
        self._base_url = _parse_base_url(settings.server or "")
        token = settings.token or settings.read_token
        self._headers = {"Authorization": f"Bearer {get_token_text(token)}"} if token else {}
        self._clients_by_pid = {os.getpid(): self._create_client()}

    def call[Q: Request, R](self, operation: Operation[Q, R], request: Q, files: Sequence[Upload] = ()) -> R:
        # A forked process must not use its parent's sockets.
        if (client := self._clients_by_pid.get(os.getpid())) is None or client.is_closed:
            client = self._clients_by_pid[os.getpid()] = self._create_client()
        with self._translate_errors():
            response = client.send(_build_request(client, operation, request, files), stream=True)
            if response.status_code == operation.status and operation.reply is Download:
                return cast(R, self._build_download(response, operation in _SPOOLED_DOWNLOADS))
            with closing(response):
                content = response.read()
        try:
            if response.status_code == operation.status:
                return cast(R, cast(type[Schema], operation.reply).parse(content))
            detail = ErrorReply.parse(content).error
        except Invalid:
            raise self._build_unexpected_response_error(response) from None
        raise deserialize_error(response.status_code, detail.code, detail.message)

    def close(self) -> None:
        if client := self._clients_by_pid.get(os.getpid()):
            client.close()

    def _create_client(self) -> httpx2.Client:
        # An explicit transport disables the proxy variables. Plain HTTP skips the slow loading of certificates.
        transport = httpx2.HTTPTransport(verify=self._base_url.startswith("https"), limits=_POOL_LIMITS)
        return httpx2.Client(base_url=self._base_url, headers=self._headers, transport=transport)

    def _build_download(self, response: httpx2.Response, is_spooled: bool) -> Download:
        def iter_chunks() -> Iterator[bytes]:
            with self._translate_errors(), closing(response):
                yield from response.iter_bytes()

        headers = Message()
        for name in ("Content-Type", "Content-Disposition"):
            headers[name] = response.headers.get(name, "")
        version = response.headers.get("ETag", "").strip('"')
        chunks = _spool_chunks(iter_chunks()) if is_spooled else iter_chunks()
        return Download(headers.get_content_type(), chunks, headers.get_filename(), version or None)

    def _build_unexpected_response_error(self, response: httpx2.Response) -> KeyblockError:
        if response.status_code in _PROXY_ERROR_STATUSES:
            return Unavailable(f"the gateway behind {self._base_url} is down (HTTP {response.status_code})")
        cause = f"returned an HTTP {response.status_code} response that is not from Keyblock"
        if response.has_redirect_location:
            cause = f"redirects to {response.headers['Location']}"
        return KeyblockError(f"{self._base_url} {cause}; check --server or KEYBLOCK_SERVER", "bad_reply")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        url = self._base_url
        try:
            yield
        except httpx2.InvalidURL as error:
            raise TooLarge(f"the request's parameters do not fit in a URL: {error}") from error
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if _is_tls_failure(error):
                raise KeyblockError(f"TLS handshake with {url} failed: {error}", "tls_failed") from error
            remedy = "start `keyblock serve` there, or check --server or KEYBLOCK_SERVER"
            raise Unavailable(f"cannot reach {url} ({error}); {remedy}") from error
        except httpx2.HTTPError as error:
            raise Unavailable(f"incomplete HTTP response from {url}: {error}") from error


def get_token_text(token: SecretStr) -> str:
    """Return the token's value, after checking that an `Authorization` header can hold it."""
    if not re.fullmatch("[!-~]+", token.get_secret_value()):
        raise Invalid("a token must be printable ASCII, with no spaces", "invalid_setting")
    return token.get_secret_value()


def _is_tls_failure(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    # A connection that closes during the handshake is an outage, which callers retry.
    return isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError)


def _spool_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Receive all of `chunks` into a temporary file before yielding any."""
    with open_spool_file() as spool:
        spool.writelines(chunks)
        spool.seek(0)
        yield from iter(partial(spool.read, _CHUNK_BYTES), b"")


def _parse_base_url(server: str) -> str:
    """Drop any credentials and query from `server`, so that error messages can show the URL."""
    try:
        url = httpx2.URL(server)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or "%" in url.host or (url.port or 0) > 65535:
        message = "--server or KEYBLOCK_SERVER must be a URL such as http://127.0.0.1:8000"
        raise Invalid(message, "invalid_setting")
    return str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")


def _build_request(
    client: httpx2.Client, operation: Operation[Any, Any], request: Request, files: Sequence[Upload]
) -> httpx2.Request:
    """Fields with default values are omitted, because an older server may not know them."""
    in_path = {name: quote(str(value), safe="") for name, value in request if f"{{{name}}}" in operation.path}
    fields = request.model_dump(mode="json", exclude=set(in_path), exclude_defaults=True)
    path, timeout = operation.path.format_map(in_path), _UPLOAD_TIMEOUT if files else _TIMEOUT
    build_request = partial(client.build_request, operation.verb, path, timeout=timeout)
    if operation.upload == "raw":
        headers = {"Content-Type": _BINARY_MEDIA_TYPE}
        return build_request(params=fields, content=files[0].stream, headers=headers)
    if operation.upload == "multipart":
        parts: list[Any] = [("request", (None, json.dumps(fields)))]
        for file in files:
            filename = file.name.encode(errors="replace").decode()
            parts.append(("file", (filename, file.stream, _BINARY_MEDIA_TYPE)))
        return build_request(files=parts)
    return build_request(params=fields) if operation.verb in ("GET", "DELETE") else build_request(json=fields)
