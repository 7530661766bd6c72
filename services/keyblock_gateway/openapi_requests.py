"""An operation's parameters and body in OpenAPI, as `bodies.read_request` reads them."""

from collections.abc import Sequence
from typing import Any

from keyblock.api import operations as ops
from keyblock.api.operations import Operation
from keyblock_gateway.bodies import takes_examples

type Json = dict[str, Any]

_FILE = {"type": "string", "format": "binary"}
_RAW_TYPES = {
    ops.IMPORT_COLLECTION.name: "application/x-tar",
    ops.SET_FIELDS.name: "text/csv",
    ops.START_BATCH.name: "application/jsonl",
}
_EXAMPLE_PARTS = {
    "image": {"type": "array", "items": _FILE, "description": "An example, as an image file."},
    "name": {"type": "array", "items": {"type": "string"}, "description": "An example from the collection."},
    "text": {"type": "array", "items": {"type": "string"}, "description": "An example, in words."},
}


def describe_request(operation: Operation[Any, Any], model: Json, path_parameters: Sequence[str]) -> Json:
    """`model` is the JSON Schema of the operation's request, of which `path_parameters` are the path's fields."""
    fields = {name: field for name, field in model["properties"].items() if name not in path_parameters}
    required = [name for name in model.get("required", ()) if name in fields]
    parameters = [
        _describe_parameter(name, "path", model["properties"][name], True) for name in path_parameters
    ]
    if operation.upload != "raw" and operation.verb not in ("GET", "DELETE"):
        body = _describe_body(operation, fields, required)
        return {"parameters": parameters} | ({"requestBody": body} if body["content"] else {})
    if key := fields.pop("idempotency_key", None):
        parameters.append(_describe_parameter("Idempotency-Key", "header", key, False))
    parameters += [
        _describe_parameter(name, "query", field, name in required) for name, field in fields.items()
    ]
    if operation.upload != "raw":
        return {"parameters": parameters}
    content = {_RAW_TYPES.get(operation.name, "application/octet-stream"): {"schema": _FILE}}
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


def _describe_parameter(name: str, location: str, field: Json, required: bool) -> Json:
    schema = _remove_null(field)
    description = {"description": schema.pop("description")} if "description" in schema else {}
    return {"name": name, "in": location, "required": required, **description, "schema": schema}


def _describe_body(operation: Operation[Any, Any], fields: Json, required: list[str]) -> Json:
    needs_files = operation is ops.ADD_IMAGES
    content: Json = {}
    if fields and not needs_files:
        content["application/json"] = {"schema": _describe_object(fields, required)}
    if operation.upload or takes_examples(operation):
        files = {"file": {"type": "array", "items": _FILE, "description": "A file. Repeat it for more."}}
        parts = dict(files if operation.upload else _EXAMPLE_PARTS)
        parts |= {name: _remove_null(field) for name, field in fields.items() if _is_form_field(field)}
        parts["request"] = _describe_object(fields, []) | {
            "description": "Any of the request's fields, as JSON."
        }
        content["multipart/form-data"] = {
            "schema": _describe_object(parts, ["file"] if needs_files else []),
            "encoding": {"request": {"contentType": "application/json"}},
        }
    return {"required": bool(required) or needs_files, "content": content}


def _describe_object(fields: Json, required: list[str]) -> Json:
    schema = {"type": "object", "properties": fields, "additionalProperties": False}
    return schema | ({"required": required} if required else {})


def _remove_null(field: Json) -> Json:
    """A query string or a form has no null: the field is omitted instead."""
    schema = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    for choice in field.get("anyOf", ()):
        if choice.get("type") != "null":
            schema |= choice
    return schema


def _is_form_field(field: Json) -> bool:
    """Return whether `field` is a scalar or a list of scalars, and so can be a form field."""
    schema = _remove_null(field)
    return "$ref" not in schema.get("items", schema)
