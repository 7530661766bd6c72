"""Reading an operation's request and files from an HTTP request."""

import functools
from collections.abc import Iterable, Sequence
from types import UnionType
from typing import Any, BinaryIO, Union, cast, get_args, get_origin

import pydantic_core
import werkzeug

from keyblock import limits
from keyblock.api.operations import Operation
from keyblock.api.schemas.base import Upload
from keyblock.collection.query.models import ExampleQuery
from keyblock.errors import Invalid, TooLarge
from keyblock.validation import Request
from keyblock_gateway.forms import FormPart, build_too_many_files_error, read_form

SMALL_BODY_BYTES = 64 << 10
"""The maximum body size that is received before authorization, and therefore the limit of public routes."""

EXAMPLE_PARTS = ("image", "name", "text")

_MAX_JSON_BYTES = limits.QUERY_BYTES * 4 // 3 + (1 << 20)
"""This limit allows for a query's images in Base64."""

_MAX_JSON_VALUE_COUNT = 5 * limits.BATCH_LINES


def get_body_limit(operation: Operation[Any, Any]) -> int:
    """Return the maximum size of an operation's body in bytes."""
    if operation.upload:
        return limits.UPLOAD_BYTES
    return SMALL_BODY_BYTES if operation.verb in ("GET", "DELETE") else _MAX_JSON_BYTES


def require_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        limit = f"{max_bytes >> 20:,} MiB" if max_bytes >> 20 else f"{max_bytes >> 10} KiB"
        raise TooLarge(f"the body exceeds this route's limit of {limit}, got {byte_count:,} bytes")


def takes_examples(operation: Operation[Any, Any]) -> bool:
    return issubclass(operation.request, ExampleQuery)


def read_request[Q: Request](
    operation: Operation[Q, Any], http_request: werkzeug.Request, path_parameters: dict[str, str]
) -> tuple[Q, list[Upload]]:
    """The files are views of the body, which the server has received completely into a seekable file."""
    fields = (
        _parse_pairs(operation.request, http_request.args.items(multi=True))
        if http_request.query_string
        else {}
    )
    files = []
    if operation.upload == "raw":
        files = [Upload("body", _get_raw_body(http_request))]
        if "idempotency_key" in operation.request.model_fields and "Idempotency-Key" in http_request.headers:
            fields["idempotency_key"] = http_request.headers["Idempotency-Key"]
    elif http_request.mimetype == "multipart/form-data":
        parts = read_form(http_request.input_stream, http_request.mimetype_params.get("boundary", ""))
        files = _collect_uploads(parts) if operation.upload else []
        fields |= _parse_form_fields(
            operation, [p for p in parts if not (operation.upload and p.name == "file")]
        )
    elif operation.verb not in ("GET", "DELETE"):
        if (http_request.content_length or 0) > _MAX_JSON_BYTES:
            raise Invalid("send files as the `file` parts of a multipart form")
        http_request.max_content_length = _MAX_JSON_BYTES
        fields |= parse_json_object(http_request.get_data(cache=False))
    return operation.request.parse(fields | path_parameters), files


def parse_json_object(text: bytes) -> dict[str, Any]:
    """Parse a JSON object. An empty body counts as `{}`."""
    # A value takes many times more memory than its text does, so values are counted before they are built.
    if len(text) > _MAX_JSON_VALUE_COUNT and sum(map(text.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUE_COUNT:
        raise TooLarge(f"a JSON body can hold {_MAX_JSON_VALUE_COUNT:,} values; split the request")
    try:
        document = pydantic_core.from_json(text or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise Invalid(f"the body is not JSON: {error}", "invalid_json") from None
    if not isinstance(document, dict):
        raise Invalid(f"the body must be a JSON object, got {type(document).__name__}", "invalid_json")
    return document


def _get_raw_body(http_request: werkzeug.Request) -> BinaryIO:
    if http_request.mimetype == "multipart/form-data":
        raise Invalid("send the file itself as the body, not a form; with curl, use --data-binary or -T")
    return cast(BinaryIO, http_request.input_stream)


def _collect_uploads(parts: Sequence[FormPart]) -> list[Upload]:
    files = [part for part in parts if part.name == "file"]
    if len(files) > limits.UPLOAD_FILES:
        raise build_too_many_files_error()
    return [Upload(part.filename or "file", part.open()) for part in files]


def _parse_form_fields(operation: Operation[Any, Any], parts: Sequence[FormPart]) -> dict[str, Any]:
    """Plain fields override those in the `request` part, and example parts are appended to its examples."""
    if sum(part.size for part in parts) > limits.QUERY_BYTES:
        raise TooLarge(f"a form's fields and examples can hold {limits.QUERY_BYTES >> 20} MiB together")
    document: dict[str, Any] = {}
    pairs, examples = [], []
    for part in parts:
        if part.name == "request":
            document |= parse_json_object(part.read())
        elif part.name in EXAMPLE_PARTS and takes_examples(operation):
            examples.append({part.name: part.read() if part.name == "image" else _decode_text(part)})
        elif part.filename is None:
            pairs.append((part.name, _decode_text(part)))
        else:
            hint = "send the file as `image`" if takes_examples(operation) else "send files as `file`"
            raise Invalid(f"{part.name[:100]}: there is no such option; {hint}")
    if examples and isinstance(request_examples := document.setdefault("examples", []), list):
        request_examples += examples
    return document | _parse_pairs(operation.request, pairs)


def _decode_text(part: FormPart) -> str:
    return part.read().decode(errors="replace")


def _parse_pairs(model: type[Request], pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Parse the pairs of a query string or a form, in which a repeated key is a list."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in _get_list_field_names(model):
            fields.setdefault(name, []).append(value)
        elif fields.setdefault(name, value) != value:
            raise Invalid(f"{name[:100]} takes one value, got {fields[name][:100]!r} and {value[:100]!r}")
    return fields


@functools.cache
def _get_list_field_names(model: type[Request]) -> set[str]:
    def is_list(annotation: Any) -> bool:
        origin = get_origin(annotation)
        return (
            any(map(is_list, get_args(annotation)))
            if origin in (Union, UnionType)
            else origin in (list, tuple)
        )

    return {name for name, field in model.model_fields.items() if is_list(field.annotation)}
