"""The OpenAPI document, generated from the table of operations and its Pydantic models."""

import functools
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from keyblock.api import operations as ops
from keyblock.api.operations import Operation
from keyblock.api.schemas.base import Download, ErrorReply
from keyblock.validation import Schema
from keyblock_gateway import session
from keyblock_gateway.access import get_required_level
from keyblock_gateway.health import Health
from keyblock_gateway.openapi_requests import Json, describe_request
from keyblock_gateway.session_store import COOKIE_PREFIX

PATH = "/api/v1/openapi.json"

_HANDLER_MODULES_BY_TAG = {
    "Collections": ("collections", "backup", "check"),
    "Adding images": ("imports",),
    "Images": ("gallery", "facets", "images", "fields", "duplicates"),
    "Search": ("search", "methods", "batches"),
    "Jobs": ("jobs",),
    "Model": ("models", "codebook"),
    "Studies": ("studies",),
    "Server": (),
}
"""This maps each tag to the modules of `keyblock.api.handlers` whose operations it contains."""

_MEDIA_TYPES = {
    ops.GET_PATCH.name: ["image/jpeg"],
    ops.GET_THUMBNAIL.name: ["image/jpeg"],
    ops.GET_ORIGINAL.name: ["image/*"],
    ops.EXPORT_COLLECTION.name: ["application/x-tar"],
    ops.EXPORT_IMAGES.name: ["text/csv"],
    ops.GET_RESULTS.name: ["application/jsonl", "text/csv", "text/plain"],
}
_INTRODUCTION = """\
Search by example image, with a measure of how hard the query is.

A server that has a token requires it as `Authorization: Bearer TOKEN`. Slow work answers 202 with a job, which \
`GET /api/v1/jobs/{job}?wait=30` waits for. A list gives a `next_cursor`, to send as `cursor` for the next page. \
Every error is `{"error": {"code", "message"}}`."""
_ERROR = {"$ref": "#/components/responses/Error"}


class _UntitledSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@functools.cache
def build_document() -> Json:
    operations = ops.list_operations().values()
    schemas = _build_schemas(operations)
    paths: Json = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.verb.lower()] = _describe_operation(operation, schemas)
    # Request models are inlined in their operations, as parameters and bodies.
    inlined_names = {operation.request.__name__ for operation in operations}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Keyblock", "version": version("keyblock"), "description": _INTRODUCTION},
        "tags": [{"name": name} for name in _HANDLER_MODULES_BY_TAG],
        "security": [{"token": []}, {"cookie": []}, {}],
        "paths": paths | _describe_server_paths(),
        "components": {
            "schemas": {name: schema for name, schema in schemas.items() if name not in inlined_names},
            "responses": {"Error": _describe_json("An error.", ErrorReply)},
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "One of the server's tokens."},
                "cookie": {
                    "type": "apiKey",
                    "in": "cookie",
                    "name": f"{COOKIE_PREFIX}ID",
                    "description": "From signing in. ID differs between installations.",
                },
            },
        },
    }


def _build_schemas(operations: Iterable[Operation[Any, Any]]) -> Json:
    requests: list[Any] = [session.SignIn, *(operation.request for operation in operations)]
    responses: list[Any] = [ErrorReply, Health, session.Session]
    responses += [operation.reply for operation in operations if operation.reply is not Download]
    models: list[tuple[type[Schema], JsonSchemaMode]] = [(model, "validation") for model in requests]
    models += [(model, "serialization") for model in responses]
    _, definitions = models_json_schema(
        models, ref_template="#/components/schemas/{model}", schema_generator=_UntitledSchemaGenerator
    )
    return dict(definitions["$defs"])


def _describe_operation(operation: Operation[Any, Any], schemas: Json) -> Json:
    module = operation.target.partition(":")[0]
    request = schemas[operation.request.__name__]
    # The docstring of a model that several operations share does not describe any one of them.
    has_own_model = sum(other.request is operation.request for other in ops.list_operations().values()) == 1
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        **({"description": request["description"]} if has_own_model else {}),
        "tags": [
            next((tag for tag, modules in _HANDLER_MODULES_BY_TAG.items() if module in modules), "Server")
        ],
        "x-access": get_required_level(operation),
        **describe_request(operation, request, re.findall(r"{(\w+)}", operation.path)),
        "responses": _describe_success_responses(operation) | {"4XX": _ERROR, "5XX": _ERROR},
    }


def _describe_success_responses(operation: Operation[Any, Any]) -> Json:
    if operation.reply is Download:
        media_types = _MEDIA_TYPES.get(operation.name, ["*/*"])
        file = {"description": "The file.", "content": {media_type: {} for media_type in media_types}}
        if not media_types[0].startswith("image/"):
            return {"200": file}
        return {
            "200": file | _describe_header("ETag", "Changes when the image does."),
            "304": {"description": "`If-None-Match` holds the image's `ETag`."},
        }
    response = _describe_json(operation.reply.__doc__, operation.reply)
    if operation.status == 202:
        response |= _describe_header("Location", "The URL of the job's status.")
    return {str(operation.status): response}


def _describe_server_paths() -> Json:
    session_routes = {
        verb.lower(): _describe_server_route(
            view.__name__, view.__doc__, _describe_json(session.Session.__doc__, session.Session)
        )
        for verb, view in session.VIEWS.items()
    }
    session_routes["post"]["requestBody"] = {"required": True} | _describe_json("", session.SignIn)
    healthy = _describe_json("The check passed.", Health)
    metrics = {"description": "In Prometheus's text format.", "content": {"text/plain": {}}}
    return {
        session.PATH: session_routes,
        "/healthz": {"get": _describe_server_route("healthz", "Check that the gateway is running", healthy)},
        "/readyz": {
            "get": _describe_server_route("readyz", "Check that the store and the workers are ready", healthy)
        },
        "/metrics": {"get": _describe_server_route("metrics", "Get the metrics", metrics, access="read")},
    }


def _describe_server_route(name: str, summary: str | None, response: Json, access: str = "none") -> Json:
    return {
        "operationId": name,
        "summary": summary or name,
        "tags": ["Server"],
        "x-access": access,
        **({"security": []} if access == "none" else {}),
        "responses": {"200": response, "4XX": _ERROR, "5XX": _ERROR},
    }


def _describe_json(description: str | None, model: type[Schema]) -> Json:
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"description": description or "", "content": {"application/json": {"schema": schema}}}


def _describe_header(name: str, description: str) -> Json:
    return {"headers": {name: {"description": description, "required": True, "schema": {"type": "string"}}}}
