"""Whether the current request has read-only access, which puts its jobs under a separate quota."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_READ_ONLY = ContextVar("is_read_only", default=False)


@contextmanager
def mark_read_only_caller() -> Iterator[None]:
    """Attribute the operations called in the block to the read-only token."""
    with _IS_READ_ONLY.set(True):
        yield


def is_read_only_caller() -> bool:
    return _IS_READ_ONLY.get()
