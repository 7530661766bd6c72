"""The interface of an object store, which a directory and an S3 bucket implement."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from keyblock.errors import Damaged, KeyblockError

type Content = bytes | list[bytes | memoryview] | Path
"""An object's content: bytes, a list of buffers to concatenate, or a local file to copy."""


class ObjectNotFound(Damaged):
    """The store has no object under a key."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the stored object {key} is missing; run `keyblock check`")


class StoreRefused(KeyblockError):
    """The store refuses a request permanently, as with AccessDenied. Retrying cannot help."""

    code = "store_refused"
    status = 502


@dataclass(frozen=True)
class ObjectInfo:
    """An object's key, and its modification time, in seconds since the epoch."""

    key: str
    modified_at: float


@dataclass(frozen=True)
class VersionedObject:
    """An object's bytes, and a token that changes when they do."""

    data: bytes
    version: str


class Store(Protocol):
    """Durable objects under keys such as `a/b/c`. Every write is atomic.

    Any call may raise `Unavailable` or `StoreRefused`, and any write `StorageFull`.
    """

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        """Return an object, or the existing part of a byte range of it. Raises `ObjectNotFound`."""

    def put(self, key: str, content: Content) -> None: ...

    def get_versioned(self, key: str) -> VersionedObject | None: ...

    def compare_and_swap(self, key: str, data: bytes, version: str | None) -> bool:
        """Write only if the object is still at `version`, or is absent for None. False means not written."""

    def get_local_path(self, key: str) -> Path:
        """Return a local file with the content of an immutable object. Raises `ObjectNotFound`."""

    def evict_cached(self, key: str) -> None:
        """Drop any cached copy, so that the next `get_local_path` fetches the object again."""

    def list_cached(self) -> set[str]:
        """Return the keys of which this machine has a cached copy."""

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        """Yield the objects at any depth below `prefix`, which ends with `/`, in any order."""

    def delete(self, keys: Iterable[str]) -> None:
        """Delete objects, and ignore keys that do not exist."""

    def delete_old_versions(self, prefix: str) -> None:
        """Erase what a versioned store retains of the overwritten and deleted objects below `prefix`."""
