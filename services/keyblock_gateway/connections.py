"""Client connections, and the limits on their number, their idle time and the bytes held for them."""

import asyncio
import logging
import math
import resource
import time
from collections.abc import Awaitable, Iterable
from typing import Any, cast

from werkzeug.exceptions import BadRequest

from keyblock_gateway.peers import Address, PeerCheck
from keyblock_gateway.responses import add_security_headers, build_http_error_response

MAX_CONNECTION_COUNT = 2000
MAX_HEADER_BYTES = 256 << 10
RECEIVE_TIMEOUT_SECONDS = 30.0
"""The timeout for a request's complete headers, from the previous response, and then for each part of its body."""
SEND_TIMEOUT_SECONDS = 120.0
"""The timeout for the client to accept each further block of a response."""
STALL_SECONDS = 5.0
"""A transfer that has made no progress for this long is aborted when another needs its buffer space."""

_TIMEOUT_CHECK_SECONDS = 1

log = logging.getLogger("keyblock.gateway")


class ClientConnection(asyncio.Protocol):
    """Wraps aiohttp's protocol for one client, and keeps a deadline whenever the server waits for that client."""

    def __init__(self, http_protocol: asyncio.Protocol, registry: ConnectionRegistry) -> None:
        self.is_handling_request = False
        self.is_expecting_body = False
        self._http_protocol = http_protocol
        self._registry = registry
        self._header_bytes = 0
        self._is_own_account = False
        self._start_waiting(RECEIVE_TIMEOUT_SECONDS)

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.server_address: Address = transport.get_extra_info("sockname")[:2]
        # The peer is None if the client has reset the connection already.
        self.client_address: Address = (transport.get_extra_info("peername") or ("0.0.0.0", 0))[:2]
        self._http_protocol.connection_made(cast(asyncio.Transport, _ParserTransport(self._transport, self)))
        self._registry.add_connection(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._registry.connections.discard(self)
        self._http_protocol.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Limit the headers' total size. aiohttp limits each line, which allows 128 times as much."""
        if self._header_bytes > MAX_HEADER_BYTES:
            self.abort_transport(f"request headers exceed {MAX_HEADER_BYTES:,} bytes")
            return
        if not self.is_expecting_body:
            self._header_bytes += len(data)
        self._http_protocol.data_received(data)

    def pause_writing(self) -> None:
        self._http_protocol.pause_writing()

    def resume_writing(self) -> None:
        self._http_protocol.resume_writing()

    def begin_request(self, is_body_complete: bool) -> None:
        self.is_handling_request, self.is_expecting_body = True, not is_body_complete
        self._header_bytes = 0
        self._stop_waiting()

    def end_request(self) -> None:
        self.is_handling_request = False
        self._start_waiting(RECEIVE_TIMEOUT_SECONDS)

    def close_if_idle(self) -> None:
        """Close after sending what is buffered, unless a request is in progress."""
        if not self.is_handling_request:
            self._transport.close()

    async def wait_for_client[T](self, transfer: Awaitable[T], timeout_seconds: float) -> T:
        """Await a read or a write. After `timeout_seconds` the registry aborts the connection, which fails it."""
        self._start_waiting(timeout_seconds)
        try:
            return await transfer
        finally:
            self._stop_waiting()

    def abort_transport(self, reason: str | None = None) -> None:
        """Close at once and discard unsent data. `reason` is logged."""
        if reason:
            log.info("connection aborted", extra={"fields": {"reason": reason}})
        self._registry.connections.discard(self)
        self._transport.abort()

    def is_own_account(self) -> bool:
        """Whether the server's account owns the client's socket. Called from request threads, as it can block."""
        if not self._is_own_account and (check := self._registry.peer_check):
            self._is_own_account = check(self.client_address, self.server_address)
        return self._is_own_account

    def _start_waiting(self, timeout_seconds: float) -> None:
        self.waiting_since = time.monotonic()
        self.deadline = self.waiting_since + timeout_seconds

    def _stop_waiting(self) -> None:
        self.waiting_since = self.deadline = math.inf


class _ParserTransport:
    """The transport that aiohttp is given. It replaces aiohttp's own error responses, which have no setting."""

    def __init__(self, transport: asyncio.Transport, connection: ClientConnection) -> None:
        self._transport = transport
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        """Outside a request, aiohttp writes only to refuse malformed HTTP, in plain text that quotes the request."""
        if self._connection.is_handling_request:
            self._transport.write(data)
            return
        response = add_security_headers(
            build_http_error_response(
                BadRequest("the request is not valid HTTP; check its headers, and percent-encode its URL")
            )
        )
        head = f"HTTP/1.1 {response.status}\r\nConnection: close\r\n{response.headers}"
        self._transport.write(head.encode() + response.get_data())
        self._transport.close()

    def writelines(self, chunks: Iterable[bytes]) -> None:
        self.write(b"".join(chunks))


class ConnectionRegistry:
    """The open connections. `peer_check` is None when tokens decide access."""

    def __init__(self, peer_check: PeerCheck | None) -> None:
        self.connections: set[ClientConnection] = set()
        self.peer_check = peer_check
        # A connection can need a second descriptor for its body, and the store needs the rest.
        self._max_count = min(MAX_CONNECTION_COUNT, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3)

    def add_connection(self, connection: ClientConnection) -> None:
        """At the limit, abort the connection nearest to its timeout, so that idle clients cannot block new ones."""
        self.connections.add(connection)
        if len(self.connections) > self._max_count:
            nearest = min(self.connections, key=lambda other: other.deadline)
            nearest.abort_transport(f"more than {self._max_count:,} connections")

    async def enforce_timeouts(self) -> None:
        """Run until cancelled."""
        while True:
            await asyncio.sleep(_TIMEOUT_CHECK_SECONDS)
            now = time.monotonic()
            for connection in [other for other in self.connections if other.deadline < now]:
                connection.abort_transport("client timeout" if connection.is_handling_request else None)


class ByteBudget:
    """Bounds the bytes held for transfers. The largest transfer is not counted, so that any one of them fits."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held_bytes: dict[ClientConnection, int] = {}

    def record_usage(self, connection: ClientConnection, byte_count: int) -> None:
        """Raise the bytes counted for `connection` to at least `byte_count`."""
        self._held_bytes[connection] = max(byte_count, self._held_bytes.get(connection, 0))

    def release_usage(self, connection: ClientConnection) -> None:
        self._held_bytes.pop(connection, None)

    def reclaim_space(self) -> bool:
        """Abort stalled transfers, longest stalled first, until the rest fit. Return whether they fit."""
        while sum(self._held_bytes.values()) - max(self._held_bytes.values(), default=0) > self._max_bytes:
            stalled = min(self._held_bytes, key=lambda connection: connection.waiting_since)
            if time.monotonic() - stalled.waiting_since < STALL_SECONDS:
                return False
            stalled.abort_transport("stalled while other transfers needed its buffer space")
            self.release_usage(stalled)
        return True
