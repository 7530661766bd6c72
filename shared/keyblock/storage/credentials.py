"""The S3 credentials that apply when KEYBLOCK_S3_ACCESS_KEY is not set."""

import configparser
import os
import re
import threading
import time
from contextlib import suppress

import urllib3
from minio.credentials import providers
from minio.credentials.credentials import Credentials

from keyblock.errors import Unavailable

_RELOAD_SECONDS = 60
_CONTAINER_VARIABLES = ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")


class StandardProvider(providers.Provider):
    """Unlike minio's `ChainedProvider`, it rereads a rotated credentials file and reports why a role failed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._reload_time = 0.0
        self._last_failure = (0.0, "")

    def retrieve(self) -> Credentials:
        start_time = time.monotonic()
        with self._lock:
            # Threads that waited for a lookup which failed must not each repeat it.
            if self._last_failure[0] > start_time:
                raise Unavailable(self._last_failure[1], "store_unavailable")
            cached = self._credentials
            if not cached or (cached.is_expired() if cached.expiration else start_time > self._reload_time):
                try:
                    self._credentials = cached = _load_credentials()
                except Unavailable as error:
                    self._last_failure = (time.monotonic(), error.message)
                    raise
                self._reload_time = start_time + _RELOAD_SECONDS
            return cached


def _load_credentials() -> Credentials:
    try:
        for provider in (providers.EnvAWSProvider, providers.EnvMinioProvider, providers.AWSConfigProvider):
            with suppress(ValueError):
                return provider().retrieve()
        http = urllib3.PoolManager(timeout=2, retries=False)
        return providers.IamAwsProvider(custom_endpoint=_get_role_endpoint(), http_client=http).retrieve()
    except configparser.Error:  # Its message quotes a line, which may contain the secret key.
        cause = "the AWS credentials file is malformed"
    except (ValueError, KeyError, SyntaxError, OSError, urllib3.exceptions.HTTPError) as error:
        # The query string of an STS request contains the web identity token.
        cause = "the environment and the AWS credentials file have none, and the IAM role lookup failed "
        cause += f"({re.sub(r'\?\S*', '', str(error))})"
    remedy = "set KEYBLOCK_S3_ACCESS_KEY and KEYBLOCK_S3_SECRET_KEY"
    raise Unavailable(f"no credentials for the MinIO/S3 store: {cause}; {remedy}", "store_unavailable")


def _get_role_endpoint() -> str | None:
    """Return the endpoint that overrides minio's default for a web identity, container or instance role."""
    if os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        return os.environ.get("AWS_ENDPOINT_URL_STS")
    if any(map(os.environ.get, _CONTAINER_VARIABLES)):
        return None
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise ValueError("AWS_EC2_METADATA_DISABLED is true")
    return os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "").rstrip("/")
