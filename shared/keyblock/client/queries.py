"""Searches, complexity measurements and query batches in the Python API."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.client.arguments import (
    Example,
    ExampleLike,
    FilterLike,
    convert_examples,
    flatten_arguments,
    require_path,
    require_type,
)
from keyblock.client.handle import CollectionBase
from keyblock.client.jobs import Job
from keyblock.collection.query.models import ComplexityResult, SearchResult
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.search.options import BatchKind, Combine, Distance, Method
from keyblock.storage.directory import open_spool_file
from keyblock.storage.local_files import PathLike


class QueryMethods(CollectionBase):
    """The methods of `Collection` that run queries."""

    def search(
        self,
        *examples: ExampleLike | Iterable[ExampleLike],
        text: str | Iterable[str] | None = None,
        method: Method = "auto",
        distance: Distance | None = None,
        combine: Combine = "sum",
        k: int = 20,
        offset: int = 0,
        rerank: bool | None = None,
        filter: FilterLike = None,
        blocks: bool = False,
    ) -> SearchResult:
        """Return the `k` best matches after the first `offset`, among the images that pass `filter`.

        `examples` are paths, bytes, open files, matches, `Example`s, or lists of them; `text` adds text examples.
        `method` ranks the images, `combine` merges the examples' distances, and None for `distance` or `rerank`
        selects the method's default. `blocks` also reports each example's blocks.
        Raises `UnreadableImage` for an undecodable example, and `Conflict` if `method` is not enabled.
        """
        texts = [] if text is None else [Example(text=value) for value in flatten_arguments(text)]
        return self._call(
            ops.SEARCH, examples=convert_examples([*examples, texts]), method=method,
            distance=distance, combine=combine, k=k, offset=offset, rerank=rerank, filter=filter, blocks=blocks,
        )  # fmt: skip

    def complexity(
        self,
        *examples: ExampleLike | Iterable[ExampleLike],
        nblock: NBlock | None = None,
        order: Order | None = None,
        smoothing: Smoothing | None = None,
        blocks: bool = False,
    ) -> ComplexityResult:
        """Return the complexity of each of `examples`, which like `blocks` and the errors are as in `search`.

        `nblock`, `order` and `smoothing` override the collection's settings.
        """
        return self._call(
            ops.MEASURE, examples=convert_examples(examples), nblock=nblock, order=order, smoothing=smoothing,
            blocks=blocks,
        )  # fmt: skip

    def batch(
        self,
        queries: PathLike | Iterable[Mapping[str, Any]],
        kind: BatchKind = "search",
        idempotency_key: str | None = None,
        *,
        encoding: str | None = None,
    ) -> Job:
        """Start answering `queries`, a JSON Lines file or dicts of the same shape, and return the job at once.

        `kind` selects searches or complexities, and `encoding` overrides a file's detected encoding. A repeated
        `idempotency_key` returns the first job, or raises `Conflict` if the queries differ.
        """
        from keyblock.client.batch_file import convert_batch_file, write_queries

        require_type("encoding", encoding, str | None, "the name of an encoding")
        self.info()  # A missing collection is reported before any image is read.
        with open_spool_file() as body:
            if isinstance(queries, str | os.PathLike):
                body_encoding = convert_batch_file(require_path("queries", queries), encoding, body)
            else:
                body_encoding = write_queries(queries, body)
            # The key makes the request safe to retry after a lost response.
            info = self.connection.call_with_retry(
                ops.START_BATCH, [Upload("queries.jsonl", body)], collection=self.name, kind=kind,
                idempotency_key=idempotency_key or os.urandom(16).hex(), encoding=body_encoding,
            )  # fmt: skip
        return Job(self.connection, info.id)
