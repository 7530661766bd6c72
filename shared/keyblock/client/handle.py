"""The state that all methods of `Collection` share."""

from collections.abc import Sequence
from typing import Any

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.collections import CollectionInfo
from keyblock.api.schemas.jobs import JobInfo
from keyblock.client.arguments import require_callback
from keyblock.client.connection import Connection
from keyblock.client.jobs import Job, ProgressCallback


class CollectionBase:
    """A connection and a collection name. Each subclass adds the methods of one subject."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.name = name

    def info(self) -> CollectionInfo:
        """Return the collection's image count, settings and available methods."""
        return self._call(ops.GET_COLLECTION)

    def _call[R](
        self, operation: ops.Operation[Any, R], uploads: Sequence[Upload] = (), /, **fields: Any
    ) -> R:
        return self.connection.call(operation, uploads, collection=self.name, **fields)

    def _run_job(
        self,
        operation: ops.Operation[Any, JobInfo],
        progress: ProgressCallback | None,
        /,
        *uploads: Upload,
        **fields: Any,
    ) -> JobInfo:
        """Start a job and wait until it is done. An invalid `progress` is rejected before the job starts."""
        require_callback(progress)
        return Job(self.connection, self._call(operation, uploads, **fields).id).wait(progress)
