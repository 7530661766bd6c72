"""The lines of a query batch."""

from contextlib import suppress
from typing import Annotated

from pydantic import StrictInt

from keyblock.collection.query.models import ComplexityQuery, SearchQuery
from keyblock.errors import Invalid, KeyblockError
from keyblock.search.options import BatchKind
from keyblock.validation import ErrorDetail, Schema, ShortText, with_error_message

QueryId = Annotated[ShortText | StrictInt, with_error_message("give a short text or a whole number")]


class SearchLine(SearchQuery):
    """One line of a batch of searches."""

    id: QueryId


class ComplexityLine(ComplexityQuery):
    """One line of a batch of complexity measurements."""

    id: QueryId


class FailedLine(Schema):
    """The result of a line that could not be answered. Sent as a line, it is passed through."""

    id: QueryId | None
    error: ErrorDetail


type BatchLine = SearchLine | ComplexityLine | FailedLine


class _LineWithId(Schema):
    id: QueryId


def parse_batch_line(text: bytes, line_number: int | str, kind: BatchKind) -> BatchLine:
    """Return the query of a line, or a `FailedLine` with the cause and, if the line has one, its id."""
    try:
        return (SearchLine if kind == "search" else ComplexityLine).parse(text)
    except Invalid as error:
        failure = Invalid(f"line {line_number}: {error}")
    with suppress(Invalid):
        return FailedLine.parse(text)
    with suppress(Invalid):
        return build_failed_line(_LineWithId.parse(text).id, failure)
    return build_failed_line(None, failure)


def build_failed_line(query_id: str | int | None, error: KeyblockError) -> FailedLine:
    return FailedLine(id=query_id, error=ErrorDetail.from_error(error))
