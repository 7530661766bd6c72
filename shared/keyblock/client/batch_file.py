"""Building a batch's request body, in which each `path` is replaced with the image that it names.

`tables.json_lines` splits and decodes the lines, and only the worker that answers a line validates it.
"""

import io
import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import PydanticSerializationError, to_jsonable_python

from keyblock.client.arguments import Example, require_path, require_type
from keyblock.errors import Invalid, KeyblockError
from keyblock.storage.local_files import open_file
from keyblock.tables.decoding import get_legacy_encoding, read_limited
from keyblock.tables.json_lines import get_batch_encoding, read_batch_lines


def convert_batch_file(path: Path, encoding: str | None, body: BinaryIO) -> str:
    """Write the file's lines to `body`, and return its encoding. A legacy one is kept, so that the job reports it.

    Blank and invalid lines are kept, so that the server reports the file's own line numbers.
    """
    with open_file(path) as file:
        stream = io.BytesIO(read_limited(file))
    file_encoding = get_batch_encoding(stream, encoding)
    body_encoding, previous_number = get_legacy_encoding(file_encoding) or "utf-8", 0
    # Every line is read first, so that a batch past the limits is rejected before any image is read.
    for number, line in list(read_batch_lines(stream, file_encoding)):
        try:
            text = _format_query(json.loads(line.decode()), path.parent)
        except ValueError, RecursionError:
            text = line.decode(errors="surrogateescape") + "\n"
        body.write(("\n" * (number - previous_number - 1) + text).encode(body_encoding, "surrogateescape"))
        previous_number = number
    return body_encoding


def write_queries(queries: Iterable[Mapping[str, Any]], body: BinaryIO) -> str:
    """Write one line for each query to `body`, and return its encoding."""
    for query in queries if isinstance(queries, Iterable) and not isinstance(queries, Mapping) else [queries]:
        require_type("queries", query, Mapping, "a path or an iterable of dicts")
        try:
            body.write(_format_query(dict(query), Path()).encode())
        except (PydanticSerializationError, TypeError) as error:
            raise Invalid(
                f"queries: query {query.get('id')!r} is not serializable as JSON: {error}"
            ) from None
    return "utf-8"


def _format_query(query: Any, directory: Path) -> str:
    if isinstance(query, dict) and isinstance(query.get("examples"), list):
        try:
            query["examples"] = [_embed_image(example, directory) for example in query["examples"]]
        except KeyblockError as error:
            message = error.message.encode(errors="backslashreplace").decode()  # A path may hold any bytes.
            query = {"id": query.get("id"), "error": {"code": error.code, "message": message}}
    return json.dumps(query, default=partial(to_jsonable_python, bytes_mode="base64")) + "\n"


def _embed_image(example: Any, directory: Path) -> Any:
    """A relative path is resolved against the working directory or, if it is not found there, `directory`."""
    if not isinstance(example, dict) or "path" not in example:
        return example
    fields = dict(example)
    path = require_path("path", fields.pop("path"))
    if not os.path.lexists(path) and os.path.lexists(directory / path):
        path = directory / path
    return fields | {"image": Example(path).image}
