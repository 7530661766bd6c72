"""The argument types of the Python API, and their conversion to request fields.

Only these subclasses read files. Servers validate requests with the base classes, which reject `path`.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, ValuesView
from pathlib import Path
from typing import Any, BinaryIO, Self

from keyblock import limits
from keyblock.api.schemas.images import ImageInfo
from keyblock.collection.fields import filter_model
from keyblock.collection.query import models
from keyblock.errors import Invalid, TooLarge
from keyblock.storage.local_files import PathLike, expand_path, open_file
from keyblock.validation import format_value, translate_validation_errors

type NameLike = str | models.Match | ImageInfo
type ExampleLike = (
    PathLike | bytes | BinaryIO | models.QueryExample | models.Match | ImageInfo | Mapping[str, Any]
)
type FilterLike = filter_model.ImageFilter | Mapping[str, Any] | None

_MAX_PATH_LENGTH = 4096  # A longer string, such as a Base64 image, must not be quoted whole in an error.


class Example(models.QueryExample, defer_build=False):
    """A query example: exactly one of `path` (a local file, which is read at once), `name`, `image` and `text`.

    Raises `Invalid` for a wrong argument, `NotFound` if `path` is unreadable, and `TooLarge` if it is too large.
    """

    def __init__(self, /, path: PathLike | None = None, **fields: Any) -> None:
        if path is not None:
            if any(fields.get(key) is not None for key in ("name", "image", "text")):
                raise Invalid("path: cannot be combined with name, image or text")
            with open_file(require_path("path", path)) as file:
                _check_image_size(os.fstat(file.fileno()).st_size, os.fspath(path))
                fields["image"] = read_image_file(file, os.fspath(path))
        with translate_validation_errors():
            super().__init__(**fields)

    @classmethod
    def from_file(cls, path: PathLike, **fields: Any) -> Self:
        """Return `Example(path, **fields)`."""
        return cls(path, **fields)


class Filter(filter_model.ImageFilter, defer_build=False):
    """Conditions that an image must all meet. Bounds are inclusive. Raises `Invalid` for a wrong argument."""

    def __init__(self, /, **fields: Any) -> None:
        with translate_validation_errors():
            super().__init__(**fields)


def require_type[T](parameter: str, value: T, expected_type: Any, description: str) -> T:
    """Return `value`, or raise `Invalid` that names `parameter` and the `description` of `expected_type`."""
    if not isinstance(value, expected_type):
        raise Invalid(f"{parameter}: expected {description}, got {format_value(value)}")
    return value


def require_path(parameter: str, value: Any) -> Path:
    path = os.fspath(require_type(parameter, value, str | os.PathLike, "a path"))
    if not 0 < len(path) <= _MAX_PATH_LENGTH or "\0" in path:
        raise Invalid(f"{parameter}: expected a path, got {format_value(path)}")
    return expand_path(path)


def create_directory(directory: PathLike) -> Path:
    path = require_path("directory", directory)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(f"cannot create the directory {directory}: {error.strerror}", "cannot_write") from None
    return path


def require_callback(progress: object) -> None:
    require_type("progress", progress, Callable | None, "a function or None")


def flatten_arguments(*values: object) -> list[Any]:
    """Expand each list, iterator or search result among `values`. Strings and open files stay whole."""
    containers = (list, tuple, Set, ValuesView, Iterator, models.SearchResult)
    return [
        item
        for value in values
        for item in (value if isinstance(value, containers) and not hasattr(value, "read") else [value])
    ]


def get_image_name(image: NameLike) -> str:
    return image.name if isinstance(image, models.Match | ImageInfo) else image


def get_filter_fields(filter: FilterLike) -> dict[str, Any]:
    require_type("filter", filter, filter_model.ImageFilter | Mapping | None, "a Filter or a dict")
    return dict(filter_model.ImageFilter.parse(filter) if isinstance(filter, Mapping) else filter or ())


def convert_examples(values: Iterable[object]) -> list[models.QueryExample]:
    """The number of examples is checked before any file is read."""
    examples = flatten_arguments(*values)
    if len(examples) > limits.EXAMPLES:
        raise TooLarge(f"a query can have {limits.EXAMPLES} examples, and this one has {len(examples)}")
    return [convert_example(example) for example in examples]


def convert_example(value: Any) -> models.QueryExample:
    match value:
        case models.QueryExample():
            return value
        case models.Match() | ImageInfo():
            return Example(name=value.name)
        case str() | os.PathLike():
            return Example(value)
        case bytes() | bytearray() | memoryview():
            return Example(image=bytes(value))
        case Mapping():
            return Example(**{str(key): field for key, field in value.items()})
    require_type("examples", value, io.Reader, "a path, bytes, an open file, an Example or a match")
    return Example(image=read_image_file(value, "examples: the open file"))


def read_image_file(file: BinaryIO, label: str) -> bytes:
    """Read an example from the file's current position. `label` names the file in errors."""
    try:
        if not isinstance(file.read(0), bytes):
            raise Invalid(f"{label} is in text mode; open it with 'rb'")
        image = file.read(limits.QUERY_BYTES + 1)
    except (OSError, ValueError) as error:
        raise Invalid(f"{label} cannot be read: {error}") from None
    _check_image_size(len(image), label)
    return image


def _check_image_size(byte_count: int, label: str) -> None:
    if byte_count > limits.QUERY_BYTES:
        raise TooLarge(f"{label} is larger than the {limits.QUERY_BYTES >> 20} MiB that a query may hold")
