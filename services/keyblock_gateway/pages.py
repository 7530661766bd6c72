"""The public routes: the dashboard's files, the OpenAPI document and its viewer."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from flask import Response, send_from_directory

from keyblock_gateway import openapi

_STATIC_DIRECTORY = Path(__file__).parent / "static"
# The system's MIME table gives scripts the wrong type on some machines.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def get_dashboard() -> Response:
    return get_static_file("dashboard/index.html")


def get_api_page() -> Response:
    return get_static_file("docs/index.html")


def get_static_file(name: str) -> Response:
    return send_from_directory(_STATIC_DIRECTORY, name, mimetype=_MEDIA_TYPES.get(Path(name).suffix))


def get_openapi_document() -> Response:
    return Response(_serialize_document(), content_type="application/json")


@functools.cache
def _serialize_document() -> bytes:
    return json.dumps(openapi.build_document()).encode()


ROUTES: dict[str, tuple[str, Callable[..., Response]]] = {
    "dashboard": ("/", get_dashboard),
    "static_file": ("/static/<path:name>", get_static_file),
    "api_description": (openapi.PATH, get_openapi_document),
    "api_reference": ("/docs", get_api_page),
}
"""The URL rule and the view for each endpoint name. The names are labels in `/metrics`."""
