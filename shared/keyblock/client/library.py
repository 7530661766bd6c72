"""The entry point of the Python API."""

import weakref
from collections.abc import Iterator
from typing import Self

from keyblock.api import operations as ops
from keyblock.api.schemas.collections import CollectionList
from keyblock.api.schemas.jobs import JobInfo
from keyblock.client.arguments import require_path
from keyblock.client.collection import Collection
from keyblock.client.connection import Connection
from keyblock.client.jobs import Job
from keyblock.errors import Invalid
from keyblock.jobs.worker_info import WorkerList
from keyblock.settings import Settings
from keyblock.storage.local_files import PathLike


class Keyblock:
    """The collections in the local directory `data`, or on the gateway at the URL `server`, which may need `token`.

    Omitted arguments come from the `KEYBLOCK_*` environment variables. Raises `Invalid` for a wrong setting.
    An instance is a context manager, and threads and forked processes may share it.
    """

    def __init__(
        self, data: PathLike | None = None, server: str | None = None, token: str | None = None
    ) -> None:
        for parameter, value in {"server": server, "token": token}.items():
            if not isinstance(value, str | None):  # The value may be a secret, so only its type is shown.
                raise Invalid(f"{parameter}: expected a string, got a value of type {type(value).__name__}")
        if data is not None and require_path("data", data).parts[:1] in [("http:",), ("https:",)]:
            raise Invalid("data: expected a directory, got a URL; pass it as `server`")
        settings = Settings.load(data=data, server=server, token=token)
        if data is not None and server is None:
            settings = settings.model_copy(update={"server": None})
        self.connection = Connection(settings)
        self._close = weakref.finalize(self.connection, self.connection.backend.close)

    def collection(self, name: str) -> Collection:
        """Return a handle on the collection `name`, without checking that it exists."""
        return Collection(self.connection, name)

    def collections(self) -> CollectionList:
        """Return the descriptions of all collections, and the names of damaged ones."""
        return self.connection.call(ops.LIST_COLLECTIONS)

    def job(self, job_id: str) -> Job:
        """Return a handle on the job `job_id`, without checking that it exists."""
        return Job(self.connection, job_id)

    def jobs(self, collection: str | None = None) -> Iterator[JobInfo]:
        """Yield the status of each job of `collection`, or of all collections, newest first."""
        for page in self.connection.iter_pages(ops.LIST_JOBS, collection=collection):
            yield from page.jobs

    def workers(self) -> WorkerList:
        """Return the running workers and the lengths of their queues."""
        return self.connection.call(ops.LIST_WORKERS)

    def close(self) -> None:
        """Stop the local worker processes and close the connections. This also happens at exit."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
