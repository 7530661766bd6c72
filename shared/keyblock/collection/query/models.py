"""Queries and their results."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from keyblock import limits
from keyblock.collection.fields.filter_model import ImageFilter
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.search.options import Combine, Distance, Method
from keyblock.validation import ImageName, Request, Schema, with_error_message

_Fraction = Annotated[float, Field(ge=0, le=1)]
_Crop = Annotated[
    tuple[_Fraction, _Fraction, _Fraction, _Fraction],
    with_error_message("give left, top, right and bottom as fractions from 0 to 1, such as 0,0,0.5,1"),
]
_MODEL_VERSION_DESCRIPTION = "The model that produced this result. It changes with each training."


def _lowercase_option(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_CASE_INSENSITIVE = BeforeValidator(_lowercase_option)


class QueryExample(Request):
    """One example: an image of the collection, an uploaded image, or a text."""

    name: ImageName | None = Field(
        default=None, description="An image of the collection. It is left out of the results."
    )
    image: bytes | None = Field(
        default=None, repr=False, description="The bytes of an image file; Base64 in JSON."
    )
    text: Annotated[str, Field(min_length=1, max_length=limits.FIELD_BYTES)] | None = Field(
        default=None, description="A description in words, if the encoder reads text."
    )
    crop: _Crop | None = Field(
        default=None, description="Left, top, right and bottom, as fractions of the upright image."
    )
    weight: float = Field(default=1.0, ge=0.001, le=1000, description="Its weight among several examples.")
    negative: bool = Field(default=False, description="Find images unlike this one.")

    @model_validator(mode="after")
    def _validate_source_and_crop(self) -> Self:
        if [self.name, self.image, self.text].count(None) != 2:
            raise ValueError("an example needs exactly one of name, image and text")
        if self.crop and self.text:
            raise ValueError("crop: a text example cannot be cropped")
        if self.crop and not (self.crop[0] < self.crop[2] and self.crop[1] < self.crop[3]):
            raise ValueError(f"crop: expected left < right and top < bottom, got {self.crop}")
        return self


class ExampleQuery(Request):
    """The examples of a query."""

    examples: list[QueryExample] = Field(min_length=1, max_length=limits.EXAMPLES)
    blocks: bool = Field(default=False, description="Also return each block's keyblock and surprise.")


class SearchQuery(ExampleQuery):
    """The examples and options of a search."""

    method: Annotated[Method, _CASE_INSENSITIVE] = "auto"
    distance: Annotated[Distance | None, _CASE_INSENSITIVE] = Field(
        default=None, description="Null selects the method's default."
    )
    combine: Annotated[Combine, _CASE_INSENSITIVE] = "sum"
    k: int = Field(default=20, ge=1, le=limits.MATCHES, description="How many matches to return.")
    offset: int = Field(default=0, ge=0, le=limits.MATCHES, description="How many better matches to skip.")
    rerank: bool | None = Field(default=None, description="Null re-ranks `fused` and `neural` only.")
    filter: ImageFilter | None = None

    @model_validator(mode="after")
    def _require_positive_example(self) -> Self:
        if all(example.negative for example in self.examples):
            raise ValueError("at least one example must not be negative")
        return self


class ComplexityQuery(ExampleQuery):
    """Images to measure. Null options select the collection's settings."""

    nblock: Annotated[NBlock | None, _CASE_INSENSITIVE] = None
    order: Annotated[Order | None, _CASE_INSENSITIVE] = None
    smoothing: Annotated[Smoothing | None, _CASE_INSENSITIVE] = None


class Match(Schema):
    """An image of the collection, with its distance from the query."""

    name: str
    distance: float = Field(description="The image's own distance. Re-ranking may leave it unsorted.")
    score: float = Field(description="The value that ranked the image, in descending order.")


class BlockGrid(Schema):
    """An example's blocks, row by row."""

    grid: int
    keyblocks: list[int]
    surprise: list[float | None] = Field(description="In bits. Complexity is 2 to the power of their mean.")


class ExampleReport(Schema):
    """The complexity of one example."""

    complexity: float | None
    percentile: float | None = Field(description="The share of the collection that is simpler, 0 to 100.")
    reason: str | None = Field(default=None, description="Why complexity is null.")
    blocks: BlockGrid | None = None


class Weakness(Schema):
    """One reason why a query is weak."""

    code: str = Field(description="`no_close_match`, `low_confidence`, `busy_image` or `examples_disagree`.")
    message: str


class Advice(Schema):
    """The weaknesses of a query, and images to mark as further examples."""

    reasons: list[Weakness] = Field(default=[], description="Empty unless the query is weak.")
    suggestions: list[str] = Field(default=[], description="The five images whose marking would help most.")


class ExpectedPrecision(Schema):
    """Confidence as a P@20, calibrated on the collection's labels."""

    value: float
    error: float = Field(description="The mean absolute error on held-out queries.")


class ComplexityResult(Schema):
    """One report per example, in input order. Iterating over the result yields the reports."""

    examples: list[ExampleReport]
    model_version: str | None = Field(default=None, description=_MODEL_VERSION_DESCRIPTION)

    def __iter__(self) -> Iterator[ExampleReport]:  # type: ignore[override]
        return iter(self.examples)


class SearchResult(Schema):
    """A ranking, best match first. Iteration, `len` and indexing apply to `matches`."""

    matches: list[Match]
    examples: list[ExampleReport]
    confidence: float = Field(ge=0, le=1, description="A forecast of this ranking: 0.2 is poor, 0.9 good.")
    method: Method = Field(description="The method that was used.")
    expected_precision: ExpectedPrecision | None = None
    advice: Advice = Advice()
    model_version: str | None = Field(default=None, description=_MODEL_VERSION_DESCRIPTION)
    notes: list[str] = Field(default=[], description="What the filter excluded or could not match, and why.")

    def __iter__(self) -> Iterator[Match]:  # type: ignore[override]
        return iter(self.matches)

    def __len__(self) -> int:
        return len(self.matches)

    def __getitem__(self, index: int) -> Match:
        return self.matches[index]
