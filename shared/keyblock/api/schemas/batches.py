"""Requests about query batches."""

from pydantic import Field

from keyblock.api.schemas.base import JobRequest
from keyblock.api.schemas.options import ResultFormat
from keyblock.search.options import BatchKind
from keyblock.validation import CollectionRequest, ShortText


class StartBatch(CollectionRequest):
    """Answer a JSON Lines file of queries against one version of a collection."""

    kind: BatchKind = "search"
    encoding: ShortText | None = Field(
        default=None, description="The encoding of the file, such as `cp1251`. Null detects it."
    )
    idempotency_key: str | None = Field(
        default=None,
        min_length=1,
        max_length=255,
        description="A repeated request with the same key returns the first job.",
    )


class GetResults(JobRequest):
    """The results of a finished batch, in input order."""

    format: ResultFormat = "jsonl"
