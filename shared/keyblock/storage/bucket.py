"""The connection to a bucket prefix: signed requests with short timeouts and bounded retries."""

import html
import io
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NoReturn
from urllib.parse import unquote

import urllib3
from cachetools import TTLCache, cached
from minio import Minio
from minio.credentials.providers import StaticProvider
from minio.datatypes import Object
from minio.error import MinioException, S3Error

from keyblock.errors import Invalid
from keyblock.settings import Settings
from keyblock.storage import s3_errors
from keyblock.storage.credentials import StandardProvider
from keyblock.storage.s3_errors import build_unavailable_error

BLOCK_BYTES = 1 << 20

_TIMEOUT_SECONDS = 3.5
_MULTIPART_TIMEOUT_SECONDS = 60
_FAIL_FAST_SECONDS = 1
_MIN_WRITE_BYTES_PER_SECOND = 2 << 20
_URL_PATTERN = r"(https?)://([^/@?#\s]+)/([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/(?!\.\.?(?:/|$))[^/?#]+)*)/?"
# Connection errors are not retried: they are reported at once, and the caller decides whether to wait.
_RETRY = urllib3.Retry(total=4, connect=False, read=False, other=0, redirect=False).new(
    status_forcelist=s3_errors.RETRIED_STATUSES,
    allowed_methods=None,
    backoff_factor=0.05,
    backoff_jitter=0.05,
    raise_on_status=False,
    respect_retry_after_header=False,
)


@dataclass(frozen=True)
class PutResult:
    """`is_ambiguous` means that an attempt which ended in a server error may have been applied."""

    is_stored: bool
    is_ambiguous: bool = False


class Bucket:
    """Keys are relative to `prefix`. GET and PUT are presigned, because `minio` cannot send conditions."""

    def __init__(self, settings: Settings) -> None:
        url, secret = str(settings.s3_url), settings.s3_secret_key
        self._provider = (
            StaticProvider(str(settings.s3_access_key), secret.get_secret_value())
            if secret
            else StandardProvider()
        )
        # The timeout applies to each block, so it does not limit an object's size.
        self._http = urllib3.PoolManager(
            maxsize=64, timeout=_TIMEOUT_SECONDS, retries=_RETRY, blocksize=BLOCK_BYTES
        )
        multipart_http = urllib3.PoolManager(timeout=_MULTIPART_TIMEOUT_SECONDS, retries=_RETRY)
        try:
            if not (match := re.fullmatch(_URL_PATTERN, unquote(url))):
                raise ValueError
            scheme, self.address, self.name, path = match.groups()
            build_client = partial(Minio, self.address, secure=scheme == "https", region=settings.s3_region)
            self.client = build_client(credentials=self._provider, http_client=self._http)
            self._multipart_client = build_client(credentials=self._provider, http_client=multipart_http)
        except ValueError:
            description = "a URL with credentials or a query" if re.search("[@?]", url) else repr(url)
            message = f"KEYBLOCK_S3_URL must be http(s)://host[:port]/bucket[/prefix], got {description}"
            raise Invalid(message, "invalid_setting") from None
        self.prefix = f"{path}/"[1:]
        self.has_seen_versions = False
        # Signing takes as long as a request, and every search reads the same manifest.
        self._sign_url = cached(TTLCache(256, 600), lock=threading.Lock())(self._sign_url_uncached)
        self._exists = False
        self._fail_fast_until = 0.0

    @contextmanager
    def use_connection(self) -> Iterator[None]:
        """Create the bucket if it is missing, and translate the block's failures into Keyblock's errors."""
        # Requests that were queued behind one that timed out must not each wait for the timeout again.
        if time.monotonic() < self._fail_fast_until:
            raise build_unavailable_error(self.address, "does not answer; check that it is running")
        try:
            if not self._exists:
                self._create_if_missing()
            yield
        except S3Error as error:
            self.raise_error(error.response.status, error.code, error.message)
        except (MinioException, SyntaxError) as error:  # An XML parse error is a `SyntaxError`.
            cause = f"sent a response that is not S3's ({str(error)[:200].strip()}); check KEYBLOCK_S3_URL"
            raise build_unavailable_error(self.address, cause) from None
        except urllib3.exceptions.HTTPError as error:
            if isinstance(root_cause := s3_errors.find_root_cause(error), TimeoutError):
                self._fail_fast_until = time.monotonic() + _FAIL_FAST_SECONDS
            cause = s3_errors.describe_network_error(root_cause)
            raise build_unavailable_error(self.address, cause) from None

    def get(self, key: str, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse | None:
        """Return a response with an unread body, or None if the object does not exist."""
        send_request = partial(self._http.urlopen, "GET", self._get_url("GET", key), headers=headers)
        try:
            response = send_request(preload_content=False)
        except urllib3.exceptions.ProtocolError:  # The server has just closed an idle connection.
            response = send_request(preload_content=False)
        if response.status in (200, 206, 304, 416):
            return response
        code, message = _parse_error(response)
        return None if code == "NoSuchKey" else self.raise_error(response.status, code, message)

    def put(self, key: str, data: bytes, conditions: Mapping[str, str]) -> PutResult:
        """Write an object in one request if `conditions` hold."""
        read_timeout = _TIMEOUT_SECONDS + len(data) / _MIN_WRITE_BYTES_PER_SECOND
        response = self._http.urlopen(
            "PUT",
            self._get_url("PUT", key),
            body=io.BytesIO(data),
            headers={"Content-Length": str(len(data)), **conditions},
            timeout=urllib3.Timeout(connect=_TIMEOUT_SECONDS, read=read_timeout),
            preload_content=False,
            release_conn=False,
        )
        if response.status == 200:
            self.has_seen_versions |= response.headers.get("x-amz-version-id", "null") != "null"
            response.drain_conn()
            return PutResult(is_stored=True)
        error = None if response.status == 412 and conditions else _parse_error(response)
        # MinIO resets a connection whose body it has not read, which would fail the next request.
        response.close()
        response.release_conn()
        if error:
            self.raise_error(response.status, *error)
        attempts = response.retries.history if response.retries else ()
        return PutResult(False, is_ambiguous=any((attempt.status or 0) >= 500 for attempt in attempts))

    def put_multipart(self, key: str, stream: BinaryIO, size: int) -> None:
        """Upload one part at a time. `minio` aborts the upload if a part fails."""
        result = self._multipart_client.put_object(
            bucket_name=self.name,
            object_name=self.prefix + key,
            data=stream,
            length=size,
            num_parallel_uploads=1,
        )
        if not result.etag:  # S3 can answer the final request with status 200 and an error document.
            raise build_unavailable_error(self.address, f"did not complete the upload of {key}; see its log")

    def list_objects(self, prefix: str, include_versions: bool = False) -> Iterator[Object]:
        """Yield the objects below `prefix`. Each `object_name` starts with `self.prefix`."""
        yield from self.client.list_objects(
            bucket_name=self.name,
            prefix=self.prefix + prefix,
            recursive=True,
            include_version=include_versions,
        )

    def raise_error(self, status: int, code: str | None, message: str | None) -> NoReturn:
        self._exists &= code != "NoSuchBucket"
        raise s3_errors.build_response_error(self.address, status, code, message) from None

    def _create_if_missing(self) -> None:
        """List instead of sending HEAD, which has no error document and needs access to the whole bucket."""
        try:
            try:
                next(self.list_objects("probe"), None)
            except S3Error as error:
                if error.code != "NoSuchBucket":
                    raise
                self.client.make_bucket(bucket_name=self.name)
        except S3Error as error:
            if error.code != "BucketAlreadyOwnedByYou":
                raise
        self._exists = True

    def _get_url(self, method: str, key: str) -> str:
        """The credentials are part of the cache key, so that no URL is used after they are replaced."""
        return self._sign_url(method, key, self._provider.retrieve())

    def _sign_url_uncached(self, method: str, key: str, _credentials: object) -> str:
        return self.client.get_presigned_url(
            method=method, bucket_name=self.name, object_name=self.prefix + key
        )


def _parse_error(response: urllib3.BaseHTTPResponse) -> tuple[str | None, str | None]:
    """Return the code and the message of an S3 error document; None for each that is absent."""
    document = response.read().decode(errors="replace")
    code, message = (re.search(f"<{tag}>([^<\n]{{1,200}})</{tag}>", document) for tag in ("Code", "Message"))
    return (code[1] if code else None), (html.unescape(message[1]) if message else None)
