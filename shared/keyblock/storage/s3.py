"""A store in a bucket of MinIO, or of another S3 server that supports conditional writes."""

import io
import shutil
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, cast

import xxhash
from cachetools import LRUCache
from minio.commonconfig import ENABLED
from minio.deleteobjects import DeleteObject
from urllib3.exceptions import ProtocolError

from keyblock.errors import KeyblockError, StorageFull
from keyblock.settings import Settings
from keyblock.storage.bucket import BLOCK_BYTES, Bucket, PutResult
from keyblock.storage.cache import FileCache
from keyblock.storage.s3_errors import build_unavailable_error, find_root_cause
from keyblock.storage.store import Content, ObjectInfo, ObjectNotFound, StoreRefused, VersionedObject

MAX_SINGLE_PUT_BYTES = 48 << 20

_PROBE_KEY = "probe"
_IF_ABSENT = {"If-None-Match": "*"}
_DELETE_BATCH_SIZE = 128  # The server must delete a batch within the request timeout.
# A multi-object delete reports each failure by a code, without an HTTP status.
_ALREADY_DELETED_CODES = {"NoSuchKey", "NoSuchVersion"}
_UNDELETABLE_CODES = {"AccessDenied", "InvalidRequest", "MethodNotAllowed", "ObjectLocked"}


class S3Store:
    """The store is thread-safe. It connects on first use, so services may start in any order."""

    def __init__(self, settings: Settings) -> None:
        self._bucket = bucket = Bucket(settings)
        store_id = xxhash.xxh3_64_hexdigest(f"{bucket.address}/{bucket.name}/{bucket.prefix}".encode())
        self._cache = FileCache(settings.data / "cache", store_id)
        self._versioned_objects: LRUCache[str, VersionedObject] = LRUCache(64)
        self._lock = threading.Lock()
        self._etag_format: str | None = None

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        # HTTP has no empty range, so at least one byte is requested.
        end = "" if length is None else offset + max(length, 1) - 1
        headers = {"Range": f"bytes={offset}-{end}"} if offset or end != "" else {}
        with self._connect():
            if (response := self._bucket.get(key, headers)) is None:
                raise ObjectNotFound(key)
            data = response.read()
        return b"" if response.status == 416 else data[:length]

    def put(self, key: str, content: Content) -> None:
        with self._connect():
            try:
                self._upload_content(key, content)
            except ProtocolError as error:  # The server may just have closed an idle connection.
                if not isinstance(find_root_cause(error), ConnectionError):
                    raise
                self._upload_content(key, content)

    def get_versioned(self, key: str) -> VersionedObject | None:
        with self._lock:
            cached = self._versioned_objects.get(key)
        with self._connect():
            response = self._bucket.get(key, {"If-None-Match": cached.version} if cached else {})
            if response is None:
                return None
            data = response.read()
        if response.status != 304:
            with self._lock:
                cached = self._versioned_objects[key] = VersionedObject(data, response.headers["ETag"])
        return cached

    def compare_and_swap(self, key: str, data: bytes, version: str | None) -> bool:
        """Raise `Unavailable` if it is unknown whether the write was applied."""
        with self._bucket.use_connection():
            etag_format = self._probe_conditional_writes()
            condition = _build_if_match(etag_format, version) if version else _IF_ABSENT
            try:
                result = self._bucket.put(key, data, condition)
            except ProtocolError:
                result = PutResult(is_stored=False, is_ambiguous=True)
        # Different bytes prove nothing: this write may have been applied and replaced, or may still be applied.
        if result.is_ambiguous and not ((current := self.get_versioned(key)) and current.data == data):
            raise build_unavailable_error(self._bucket.address, f"did not confirm the write of {key}")
        if result.is_stored:
            self._discard_replaced_versions(key)
        return result.is_stored or result.is_ambiguous

    def get_local_path(self, key: str) -> Path:
        def download_object(file: BinaryIO) -> None:
            with self._connect():
                if (response := self._bucket.get(key, {})) is None:
                    raise ObjectNotFound(key)
                with response:
                    shutil.copyfileobj(response, file, BLOCK_BYTES)

        return self._cache.fetch(key, download_object)

    def evict_cached(self, key: str) -> None:
        self._cache.evict_file(key)

    def list_cached(self) -> set[str]:
        return self._cache.list_keys()

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        self._cache.trim()  # The scheduler lists periodically, so an idle machine's cache is trimmed too.
        with self._connect():
            for entry in self._bucket.list_objects(prefix):
                assert entry.object_name and entry.last_modified
                key = entry.object_name.removeprefix(self._bucket.prefix)
                yield ObjectInfo(key, entry.last_modified.timestamp())

    def delete(self, keys: Iterable[str]) -> None:
        keys = [*keys]
        self._delete_objects(DeleteObject(name=self._bucket.prefix + key) for key in keys)
        for key in keys:
            self.evict_cached(key)

    def delete_old_versions(self, prefix: str) -> None:
        with self._connect():
            if (versioning := self._get_versioning_status()) is None:
                return
            versions = [*self._bucket.list_objects(prefix, include_versions=True)]
        deleted_keys = {v.object_name for v in versions if v.is_delete_marker and v.is_latest == "true"}
        obsolete = [
            version
            for version in versions
            if (version.is_delete_marker or version.is_latest == "false")
            # While versioning is suspended, the next write of a key takes the version id "null".
            and (version.version_id != "null" or versioning == ENABLED or version.object_name in deleted_keys)
        ]
        # Delete markers are deleted last: without its marker, an older version would become current again.
        for is_marker in (False, True):
            self._delete_objects(
                DeleteObject(name=str(version.object_name), version_id=version.version_id or "null")
                for version in obsolete
                if version.is_delete_marker == is_marker
            )

    def _upload_content(self, key: str, content: Content) -> None:
        if isinstance(content, Path):
            size, stream = content.stat().st_size, cast(BinaryIO, content.open("rb"))
        else:
            buffers = [content] if isinstance(content, bytes) else content
            size = sum(memoryview(buffer).nbytes for buffer in buffers)
            stream = io.BufferedReader(_ConcatenatedBuffers(buffers))
        with stream:
            if size > MAX_SINGLE_PUT_BYTES:
                self._bucket.put_multipart(key, stream, size)
            else:
                self._bucket.put(key, content if isinstance(content, bytes) else stream.read(size), {})

    def _discard_replaced_versions(self, key: str) -> None:
        """This follows a successful write, so it must not raise. The next write of `key` repeats it."""
        if self._bucket.has_seen_versions:
            with suppress(KeyblockError):
                self.delete_old_versions(key)

    def _get_versioning_status(self) -> str | None:
        """Return None if the bucket has never had versioning."""
        try:
            with self._bucket.use_connection():
                return self._bucket.client.get_bucket_versioning(bucket_name=self._bucket.name).status
        except StoreRefused:  # The server lacks this call, or the credentials may not make it.
            return ENABLED if self._bucket.has_seen_versions else None

    def _delete_objects(self, objects: Iterable[DeleteObject]) -> None:
        bucket = self._bucket
        for batch in batched(objects, _DELETE_BATCH_SIZE, strict=False):
            with self._connect():
                for error in bucket.client.remove_objects(bucket_name=bucket.name, delete_object_list=batch):
                    if error.code not in _ALREADY_DELETED_CODES:
                        status = 403 if error.code in _UNDELETABLE_CODES else 500
                        bucket.raise_error(status, error.code, error.message)

    @contextmanager
    def _connect(self) -> Iterator[None]:
        with self._bucket.use_connection():
            with suppress(StorageFull, StoreRefused):  # A full or read-only store can still be read.
                self._probe_conditional_writes()
            yield

    def _probe_conditional_writes(self) -> str:
        """Return the ETag format that the server accepts in `If-Match`. Raise if its conditions are unsafe."""
        if self._etag_format:
            return self._etag_format
        write_probe = partial(self._bucket.put, _PROBE_KEY, b"probe")
        write_probe(_IF_ABSENT)
        defect = "rejects a correct If-Match, quoted or not, so no commit could succeed"
        # Each format has several attempts: in an encrypted bucket, another process's probe changes the ETag.
        for etag_format in ('"{}"', "{}") * 4:
            if (response := self._bucket.get(_PROBE_KEY, {})) is None:
                continue
            response.drain_conn()
            if write_probe(_build_if_match(etag_format, response.headers.get("ETag", ""))).is_stored:
                false_conditions = (_IF_ABSENT, _build_if_match(etag_format, "0" * 32))
                if not any(write_probe(condition).is_stored for condition in false_conditions):
                    self._etag_format = etag_format
                    self._discard_replaced_versions(_PROBE_KEY)
                    return etag_format
                defect = "ignores conditional writes, so it would lose commits"
                break
        raise build_unavailable_error(self._bucket.address, f"{defect}; upgrade it", "store_unsafe")


class _ConcatenatedBuffers(io.RawIOBase):
    """A stream over several buffers that does not join them in memory."""

    def __init__(self, buffers: Iterable[bytes | memoryview]) -> None:
        self._views = deque(memoryview(buffer).cast("B") for buffer in buffers if memoryview(buffer).nbytes)

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        view = self._views.popleft() if self._views else memoryview(b"")
        if len(view) > (size := min(len(view), len(target))):
            self._views.appendleft(view[size:])
        target[:size] = view[:size]
        return size


def _build_if_match(etag_format: str, etag: str) -> dict[str, str]:
    return {"If-Match": etag_format.format(etag.strip('"'))}
