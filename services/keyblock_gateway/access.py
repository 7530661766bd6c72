"""Authorization: tokens, sessions, the server's own account, and the guards against other web sites."""

import hashlib
import hmac
import re
from typing import Any

from werkzeug import Request

from keyblock.api.operations import Operation
from keyblock.client.http import get_token_text
from keyblock.errors import Forbidden, Invalid, Unauthorized
from keyblock.settings import Settings
from keyblock.storage.store import Store
from keyblock_gateway.session_store import Level, SessionStore

OWN_ACCOUNT_KEY = "keyblock.is_own_account"
"""The WSGI environ key of a function that returns whether the server's account owns the client's socket."""

_LOOPBACK_HOST = re.compile(
    r"(([\w-]+\.)*localhost\.?|127(\.[0-9]{1,3}){3}|\[::1\]|\[::ffff:(127(\.[0-9]{1,3}){3}|7f[0-9a-f]{2}:[0-9a-f]+)\])"
    r"(:(?P<port>[0-9]+))?",
    re.IGNORECASE,
)
_PROXY_HEADER = re.compile(r"HTTP_(VIA|(X_)?FORWARDED(_\w+)?|\w+_(REAL|CLIENT|CONNECTING)_IP)")
_LINKABLE_PATHS = ("/", "/docs")


def get_required_level(operation: Operation[Any, Any]) -> Level:
    return "write" if operation.writes and not operation.allows_read_token else "read"


def parse_tokens(settings: Settings) -> dict[Level, str]:
    """Return the configured tokens by level. Raises `Invalid` for a combination that cannot work."""
    if settings.read_token and settings.token in (None, settings.read_token):
        raise Invalid("KEYBLOCK_READ_TOKEN requires a different KEYBLOCK_TOKEN", "invalid_setting")
    tokens: dict[Level, Any] = {"write": settings.token, "read": settings.read_token}
    return {level: get_token_text(token) for level, token in tokens.items() if token}


class AccessControl:
    """With no token set, only direct connections from the server's own account have access."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._tokens = parse_tokens(settings)
        self.sessions = SessionStore(store, self._tokens)

    @property
    def token_required(self) -> bool:
        return bool(self._tokens)

    def authorize_request(self, request: Request, required_level: Level) -> Level:
        """Return the caller's level, or raise. On a public route the caller is not identified, and has `none`."""
        host = request.environ.get("HTTP_HOST", "localhost")
        # This check prevents DNS rebinding, in which a page of another site has no token and no cookie.
        if not self._tokens and not _LOOPBACK_HOST.fullmatch(host):
            raise Forbidden(
                "without a token this server answers only to localhost; set KEYBLOCK_TOKEN to use another name",
                "forbidden_host",
            )
        if _is_cross_site(request, host):
            raise Forbidden("pages of other web sites cannot use this server", "forbidden_origin")
        if required_level == "none":
            return "none"
        if (level := self.get_request_level(request)) in (required_level, "write"):
            return level
        if level == "none":
            raise Unauthorized(
                "the token is missing or wrong; set KEYBLOCK_TOKEN, or send it as a bearer token"
            )
        raise Forbidden("this token can only read; use the server's KEYBLOCK_TOKEN", "read_only")

    def get_request_level(self, request: Request) -> Level:
        """With no token set, raises `Forbidden` for a proxy or another account, which cannot sign in either."""
        if not self._tokens:
            _require_own_account(request.environ)
            return "write"
        scheme, _, token = request.environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.get_token_level(token.strip())
        return self.sessions.get_level(request.cookies)

    def get_token_level(self, offered_token: str) -> Level:
        """Compare digests, so that the time taken does not reveal a token's length either."""
        matched_level: Level = "none"
        for level, token in self._tokens.items():
            if hmac.compare_digest(_hash_token(offered_token), _hash_token(token)):
                matched_level = level
        return matched_level


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _require_own_account(environ: dict[str, Any]) -> None:
    if _is_proxied(environ):
        raise Forbidden(
            "without a token this server refuses requests through a proxy or a forwarded port; "
            "restart it with KEYBLOCK_TOKEN set",
            "forbidden_proxy",
        )
    if not (OWN_ACCOUNT_KEY in environ and environ[OWN_ACCOUNT_KEY]()):
        raise Forbidden(
            "without a token this server admits only the account that runs it; "
            "restart it with KEYBLOCK_TOKEN set to admit others",
            "forbidden_account",
        )


def _is_proxied(environ: dict[str, Any]) -> bool:
    """A proxy that runs under the server's account passes the account check, so detect it by its headers."""
    host = _LOOPBACK_HOST.fullmatch(environ.get("HTTP_HOST", ""))
    return (
        any(map(_PROXY_HEADER.fullmatch, environ))
        # A TCP relay passes on the port that its client connected to.
        or (host is not None and host["port"] not in (None, environ["SERVER_PORT"]))
        # nginx adds no header by default, but downgrades to this combination.
        or (environ["SERVER_PROTOCOL"] == "HTTP/1.0" and environ.get("HTTP_CONNECTION") == "close")
    )


def _is_cross_site(request: Request, host: str) -> bool:
    """Use Sec-Fetch-Site, or Origin if the browser omits that header, as it does over plain HTTP."""
    headers = request.environ
    if site := headers.get("HTTP_SEC_FETCH_SITE"):
        is_link = request.path in _LINKABLE_PATHS and headers.get("HTTP_SEC_FETCH_DEST") == "document"
        return site not in ("same-origin", "none") and not is_link
    if origin := headers.get("HTTP_ORIGIN"):
        return origin.partition("://")[2] not in (host, headers.get("HTTP_X_FORWARDED_HOST"))
    return False
