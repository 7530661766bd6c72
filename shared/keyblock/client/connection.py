"""Calling operations on a local service or on a gateway."""

from collections.abc import Iterator, Sequence
from typing import Any

from keyblock.api.operations import Backend, Operation
from keyblock.api.schemas.base import Page, Upload
from keyblock.errors import Overloaded, Unavailable
from keyblock.settings import Settings
from keyblock.validation import Request

RETRY_TIMEOUT_SECONDS = 120.0
_RETRY_INTERVAL_SECONDS = 0.5
_PAGE_SIZE = 1000


class Connection:
    """Validates keyword arguments as an operation's request, and passes that to the backend."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backend = _open_backend(settings)
        self.is_remote = bool(settings.server or settings.is_clustered)

    def call[Q: Request, R](
        self, operation: Operation[Q, R], uploads: Sequence[Upload] = (), /, **fields: Any
    ) -> R:
        for upload in uploads:
            if upload.stream.seekable():
                upload.stream.seek(0)
        return self.backend.call(operation, operation.request.parse(fields), uploads)

    def call_with_retry[Q: Request, R](
        self,
        operation: Operation[Q, R],
        uploads: Sequence[Upload] = (),
        timeout: float = RETRY_TIMEOUT_SECONDS,
        /,
        **fields: Any,
    ) -> R:
        """Call an idempotent operation, and retry it for `timeout` seconds while a server is unavailable."""
        if not self.is_remote:
            return self.call(operation, uploads, **fields)
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((Unavailable, Overloaded)),
            stop=tenacity.stop_after_delay(timeout),
            wait=tenacity.wait_fixed(_RETRY_INTERVAL_SECONDS),
            reraise=True,
        )
        return retrying(lambda: self.call(operation, uploads, **fields))

    def iter_pages[Q: Request, P: Page](self, operation: Operation[Q, P], /, **fields: Any) -> Iterator[P]:
        cursor = None
        while True:
            page = self.call(operation, cursor=cursor, limit=_PAGE_SIZE, **fields)
            yield page
            if (cursor := page.next_cursor) is None:
                return


def _open_backend(settings: Settings) -> Backend:
    if settings.server:
        from keyblock.client.http import HttpBackend

        return HttpBackend(settings)
    from keyblock.api.service import Service

    return Service(settings)
