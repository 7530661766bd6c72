"""Base classes and field types of the Pydantic models that validate input."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from keyblock import limits
from keyblock.errors import Invalid, KeyblockError

COLLECTION_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_MESSAGES_BY_ERROR_TYPE = {
    "extra_forbidden": "there is no such option",
    "string_pattern_mismatch": "the format is invalid",
}


def format_value(value: object) -> str:
    """Return a short representation of a user's `value` for an error message. Bytes and objects show their type."""
    if isinstance(value, list | tuple):
        items = ["[...]" if isinstance(item, list | tuple) else format_value(item) for item in value[:5]]
        return f"[{', '.join(items)}{', ...' if len(value) > 5 else ''}]"
    if isinstance(value, str | float | bool | None) or type(value) is int:
        return reprlib.Repr(maxstring=80).repr(value)
    return f"a value of type {type(value).__name__}"


def with_error_message(message: str) -> WrapValidator:
    """Replace a field's validation errors with `message`, where Pydantic's would show a pattern or a union member."""

    def validate_value(value: Any, validate_inner: Callable[[Any], Any]) -> Any:
        try:
            return validate_inner(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(validate_value)


@contextmanager
def translate_validation_errors() -> Iterator[None]:
    """Raise the first error of a `ValidationError` as an `Invalid` that names the field and its value."""
    try:
        yield
    except ValidationError as error:
        detail = error.errors()[0]
        message = _MESSAGES_BY_ERROR_TYPE.get(detail["type"], detail["msg"].removeprefix("Value error, "))
        is_scalar = isinstance(detail["input"], str | int | float)
        if (
            detail["loc"]
            and is_scalar
            and detail["type"] not in ("extra_forbidden", "bytes_invalid_encoding")
        ):
            message += f", got {format_value(detail['input'])}"
        field_path = ".".join(map(str, detail["loc"]))
        raise Invalid(f"{field_path}: {message}" if field_path else message) from None


CollectionName = Annotated[
    str,
    Field(pattern=f"^{COLLECTION_NAME_PATTERN}$", examples=["photos"]),
    with_error_message("use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit"),
]
ImageName = Annotated[str, Field(min_length=1, max_length=limits.NAME_BYTES)]
ShortText = Annotated[str, Field(max_length=limits.FIELD_BYTES)]


class Schema(BaseModel):
    """A reply, or a part of one. Unknown keys are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        json_schema_serialization_defaults_required=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any] | bytes | str) -> Self:
        """Validate a mapping or JSON text. Raises `Invalid`."""
        with translate_validation_errors():
            if isinstance(values, Mapping):
                return cls.model_validate(values)
            return cls.model_validate_json(values)


class Request(Schema):
    """A request, or a part of one. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid")


class CollectionRequest(Request):
    """A request about one collection."""

    collection: CollectionName


class ErrorDetail(Schema):
    """The code and message of an error."""

    code: str = Field(description="A stable identifier for programs.")
    message: str = Field(description="A one-line explanation for users.")

    @classmethod
    def from_error(cls, error: KeyblockError) -> Self:
        return cls(code=error.code, message=error.message)
