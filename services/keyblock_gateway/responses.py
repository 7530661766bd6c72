"""HTTP responses for JSON, files and errors, and their security headers."""

import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from urllib.parse import quote

from flask import Request, Response
from werkzeug.exceptions import HTTPException

from keyblock.api.schemas.base import Download, ErrorReply
from keyblock.errors import KeyblockError
from keyblock.validation import ErrorDetail, Schema

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    "font-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_SECURITY_HEADERS = (
    ("Content-Security-Policy", _PAGE_POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
)

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}
_HTTP_ERRORS = {
    404: ("route_not_found", "there is no such route; /docs lists them"),
    405: ("method_not_allowed", "this route does not take that method; /docs lists the routes"),
    413: ("too_large", "the request is larger than this route allows"),
}
_MAX_MESSAGE_LENGTH = 2000


def add_security_headers(response: Response) -> Response:
    """Add each security header that `response` does not set itself."""
    present_names = set(response.headers.keys())
    response.headers.extend([header for header in _SECURITY_HEADERS if header[0] not in present_names])
    return response


def build_json_response(model: Schema, status: int = 200) -> Response:
    return Response(model.__pydantic_serializer__.to_json(model), status, content_type="application/json")


def build_error_response(error: KeyblockError) -> Response:
    message = " ".join(error.message[:_MAX_MESSAGE_LENGTH].splitlines())
    return _build_response_for_code(error.status, error.code, message.encode(errors="replace").decode())


def build_http_error_response(error: HTTPException) -> Response:
    """Format an error that Flask or the HTTP server raises before an operation runs."""
    status = error.code or 400
    response = _build_response_for_code(
        status, *_HTTP_ERRORS.get(status, ("invalid_request", str(error.description)))
    )
    response.headers.extend(header for header in error.get_headers() if header[0] == "Allow")
    return response


def build_download_response(download: Download, request: Request) -> Response:
    headers = {"Cache-Control": "private, no-cache"}
    if download.version:
        headers["ETag"] = f'"{download.version}"'
        if request.if_none_match.contains_weak(download.version):
            return Response(status=304, headers=headers)
    is_report = download.media_type == "text/html"
    if is_report:
        headers["Content-Security-Policy"] = _REPORT_POLICY
    if download.filename:
        headers["Content-Disposition"] = _format_content_disposition(
            "inline" if is_report else "attachment", download.filename
        )
    chunks = iter(download.chunks)
    response = Response(_prefetch_chunks(chunks), headers=headers, mimetype=download.media_type)
    if isinstance(chunks, Generator):
        # Otherwise an abandoned export would release its pin only when it is garbage-collected.
        response.call_on_close(chunks.close)
    return response


def _build_response_for_code(status: int, code: str, message: str) -> Response:
    response = build_json_response(ErrorReply(error=ErrorDetail(code=code, message=message)), status)
    response.headers.extend(_ERROR_HEADERS.get(status, {}))
    return response


def _prefetch_chunks(chunks: Iterator[bytes]) -> bytes | Iterator[bytes]:
    """Read ahead, so that an early error becomes an error response, and a single chunk has a Content-Length.

    A later error closes the connection before the closing chunk, which every client reports.
    """
    first_chunks = list(islice(chunks, 2))
    return b"".join(first_chunks) if len(first_chunks) < 2 else chain(first_chunks, chunks)


def _format_content_disposition(disposition_type: str, filename: str) -> str:
    """Follow RFC 6266. A `filename` with special characters is always percent-encoded."""
    if re.fullmatch(r"[\w. -]+", filename, re.ASCII):
        return f'{disposition_type}; filename="{filename}"'
    return f"{disposition_type}; filename*=UTF-8''{quote(filename, safe='', errors='replace')}"
