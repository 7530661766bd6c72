"""The dashboard's sessions. They are kept in the store, so that every gateway agrees on them after any restart."""

import hmac
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from keyblock.errors import Overloaded
from keyblock.storage.store import Store

Level = Literal["none", "read", "write"]

COOKIE_PREFIX = "keyblock_session_"
SESSION_SECONDS = 30 * 24 * 3600
MAX_SESSION_COUNT = 1000
"""For each token. A further sign-in revokes that token's oldest session."""

_STORE_KEY = "sessions/table.json"
_MAX_SWAP_ATTEMPTS = 50


class _SessionTable(BaseModel):
    """`expiry_times` maps a level, then a cookie's HMAC, to seconds since the epoch, oldest first."""

    # Browsers do not separate cookies by port, so each store has its own cookie name.
    cookie_name: str = Field(default_factory=lambda: COOKIE_PREFIX + secrets.token_hex(6))
    expiry_times: dict[Level, dict[str, int]] = {}


class SessionStore:
    """A cookie is a random value. Only its HMAC under the token is stored, so changing the token revokes it."""

    def __init__(self, store: Store, tokens: Mapping[Level, str]) -> None:
        self._store = store
        self._tokens = tokens
        self._cached: tuple[str | None, _SessionTable] = (None, _SessionTable())

    def get_level(self, cookies: Mapping[str, str]) -> Level:
        """Read the store on every call with a session cookie, so that a sign-out applies at once."""
        if not _has_session_cookie(cookies):
            return "none"
        _, table = self._read_table()
        for level, digest in self._compute_digests(cookies.get(table.cookie_name, "")).items():
            if table.expiry_times.get(level, {}).get(digest, 0) > time.time():
                return level
        return "none"

    def create_session(self, level: Level) -> tuple[str, str]:
        """Return the name and the value of the new session's cookie."""
        value, now = secrets.token_urlsafe(32), int(time.time())

        def add_session(table: _SessionTable) -> None:
            live = [entry for entry in table.expiry_times.get(level, {}).items() if entry[1] > now]
            live.append((self._compute_digests(value)[level], now + SESSION_SECONDS))
            table.expiry_times[level] = dict(live[-MAX_SESSION_COUNT:])

        return self._update_table(add_session).cookie_name, value

    def revoke_session(self, cookies: Mapping[str, str]) -> str | None:
        """Return the name of this store's cookie, or None if `cookies` does not contain it."""
        if not _has_session_cookie(cookies):
            return None

        def remove_session(table: _SessionTable) -> None:
            for level, digest in self._compute_digests(cookies.get(table.cookie_name, "")).items():
                table.expiry_times.get(level, {}).pop(digest, None)

        name = self._update_table(remove_session).cookie_name
        return name if name in cookies else None

    def _compute_digests(self, cookie_value: str) -> dict[Level, str]:
        return {
            level: hmac.digest(token.encode(), cookie_value.encode(), "sha256")[:16].hex()
            for level, token in self._tokens.items()
        }

    def _read_table(self) -> tuple[str | None, _SessionTable]:
        """Return the stored version and its table, which is parsed once per version and must not be modified."""
        stored, cached = self._store.get_versioned(_STORE_KEY), self._cached
        if stored is None:
            return None, _SessionTable()
        if stored.version != cached[0]:
            try:
                table = _SessionTable.model_validate_json(stored.data)
            except ValidationError:
                table = _SessionTable()  # Corruption signs everyone out, and the next sign-in overwrites it.
            self._cached = cached = (stored.version, table)
        return cached

    def _update_table(self, modify: Callable[[_SessionTable], None]) -> _SessionTable:
        """Apply `modify` by compare-and-swap. An unchanged table is not written."""
        for _ in range(_MAX_SWAP_ATTEMPTS):
            version, current = self._read_table()
            modify(table := current.model_copy(deep=True))
            if table == current or self._store.compare_and_swap(
                _STORE_KEY, table.model_dump_json().encode(), version
            ):
                return table
        raise Overloaded("too many concurrent sign-ins and sign-outs; try again")


def _has_session_cookie(cookies: Mapping[str, str]) -> bool:
    return any(name.startswith(COOKIE_PREFIX) for name in cookies)
