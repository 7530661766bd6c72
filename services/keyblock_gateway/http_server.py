"""The HTTP server of both modes: aiohttp on the main thread, in front of the Flask application."""

import asyncio
import logging
import signal
import socket
import time

from aiohttp import web

from keyblock_gateway.app import GatewayApp
from keyblock_gateway.connections import MAX_HEADER_BYTES, ClientConnection, ConnectionRegistry
from keyblock_gateway.peers import PeerCheck
from keyblock_gateway.transfers import TransferHandler

BACKLOG = 1024

_CLEANUP_SECONDS = 2
_STOP_POLL_SECONDS = 0.05


async def serve_until_signal(
    gateway: GatewayApp, listener: socket.socket, peer_check: PeerCheck | None, grace_seconds: float
) -> bool:
    """After SIGTERM or SIGINT, accept no connection, and give active requests `grace_seconds` or until a second signal.

    Return whether every request thread has finished.
    """
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, signals.put_nowait, signal_number)
    handler, registry = TransferHandler(gateway), ConnectionRegistry(peer_check)
    # This logger's only records are of malformed requests, which they quote with any token.
    parser_log = logging.Logger("aiohttp.server", logging.CRITICAL)
    server = web.Server(
        handler.handle_request,
        logger=parser_log,
        access_log=None,
        auto_decompress=False,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    acceptor = await loop.create_server(
        lambda: ClientConnection(server(), registry), sock=listener, backlog=BACKLOG
    )
    timeout_task = asyncio.create_task(registry.enforce_timeouts())

    await signals.get()
    gateway.stopping.set()
    acceptor.close()
    deadline = time.monotonic() + grace_seconds
    while registry.connections and signals.empty() and time.monotonic() < deadline:
        await asyncio.sleep(_STOP_POLL_SECONDS)
        for connection in registry.connections:
            connection.close_if_idle()
    timeout_task.cancel()
    for connection in list(registry.connections):
        connection.abort_transport()
    # An aborted export still has to release its pin.
    deadline = time.monotonic() + _CLEANUP_SECONDS
    while handler.active_request_count and time.monotonic() < deadline:
        await asyncio.sleep(_STOP_POLL_SECONDS)
    return not handler.active_request_count
