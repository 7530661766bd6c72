"""Translation of S3 error responses and network failures into errors that name their cause."""

import socket
import ssl

from keyblock.errors import KeyblockError, StorageFull, Unavailable
from keyblock.storage.store import StoreRefused

RETRIED_STATUSES = frozenset({408, 409, 429, 500, 502, 503, 504})

_STORAGE_FULL_CODES = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}
_TRANSIENT_CODES = {"BadDigest", "ExpiredToken", "IncompleteBody", "NoSuchBucket", "RequestTimeout"}
_KEY_CODES = {"InvalidAccessKeyId", "InvalidToken", "InvalidTokenId", "SignatureDoesNotMatch"}


def build_unavailable_error(address: str, cause: str, code: str = "store_unavailable") -> Unavailable:
    return Unavailable(f"the MinIO/S3 store at {address} {cause}", code)


def build_response_error(address: str, status: int, code: str | None, message: str | None) -> KeyblockError:
    """Return `StorageFull`, `Unavailable` if a retry may succeed, and otherwise `StoreRefused`."""
    if code in _STORAGE_FULL_CODES:
        return StorageFull(f"the MinIO/S3 store at {address} is full; give it more space")
    cause = (code or f"HTTP {status}") + (f" ({message.rstrip('.')})" if message else "")
    # A proxy whose upstream is restarting may answer 404, without an S3 error code.
    is_transient = status in RETRIED_STATUSES or status > 501 or (status, code) == (404, None)
    if is_transient or code in _TRANSIENT_CODES:
        return build_unavailable_error(address, f"answered with {cause}; see its log")
    if code in _KEY_CODES:
        remedy = "check KEYBLOCK_S3_ACCESS_KEY and KEYBLOCK_S3_SECRET_KEY, or the AWS credentials"
    elif code == "AccessDenied":
        remedy = "check the permissions that the credentials have on the bucket and the prefix"
    elif status == 301 or "region" in cause.lower():
        remedy = "set KEYBLOCK_S3_REGION to the bucket's region"
    else:
        remedy = "check KEYBLOCK_S3_URL and the bucket's configuration"
    return StoreRefused(f"the MinIO/S3 store at {address} refused a request with {cause}; {remedy}")


def find_root_cause(error: BaseException) -> BaseException:
    """Return the operating system's error that urllib3 wrapped, or `error` itself."""
    inner = next((cause for cause in (error.__cause__, *error.args) if isinstance(cause, Exception)), None)
    return error if isinstance(error, OSError) or inner is None else find_root_cause(inner)


def describe_network_error(cause: BaseException) -> str:
    """Quote only the operating system's messages, because urllib3's may contain a presigned URL."""
    match cause:
        case ssl.SSLCertVerificationError():
            return (
                f"has an untrusted certificate ({cause.verify_message}); set SSL_CERT_FILE to its CA's file"
            )
        case ssl.SSLError():
            return f"failed to negotiate TLS ({cause.reason}); check the scheme and port of KEYBLOCK_S3_URL"
        case socket.gaierror():
            return f"has an unknown host name ({cause.strerror}); check KEYBLOCK_S3_URL"
        case OSError():
            return f"does not answer ({cause.strerror or cause}); check that it is running"
    return f"sent an incomplete or malformed HTTP response ({type(cause).__name__}); see its log"
