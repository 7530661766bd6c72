"""Starting and stopping the gateway."""

import asyncio
import errno
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keyblock.api import logs
from keyblock.api.operations import list_operations
from keyblock.api.service import Service
from keyblock.errors import Invalid
from keyblock.jobs.scheduler import run_scheduler
from keyblock.settings import Settings
from keyblock_gateway.access import parse_tokens
from keyblock_gateway.app import GatewayApp
from keyblock_gateway.forms import BLOCK_BYTES
from keyblock_gateway.http_server import BACKLOG, serve_until_signal
from keyblock_gateway.peers import parse_ip_address, select_peer_check

GRACE_SECONDS = 20
"""The time that active requests get to finish after a stop signal."""

_TCP_NOTSENT_LOWAT = 25  # From linux/tcp.h. Portable builds of Python lack the constant.


class Server:
    """The constructor validates the settings and binds the port, so that errors precede the slow start-up."""

    def __init__(self, settings: Settings, host: str, port: int) -> None:
        self._settings = settings
        self._requested_address = f"{host}:{port}"
        with self._translate_socket_errors():
            family, _, _, _, address = (
                socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
                if host != "localhost"
                else (socket.AF_INET, 0, 0, "", ("127.0.0.1", port))
            )
            has_token = bool(parse_tokens(settings))
            if not has_token and not parse_ip_address(str(address[0])).is_loopback:
                raise Invalid(
                    f"other machines could reach {address[0]}; set KEYBLOCK_TOKEN to a long random secret first",
                    "token_required",
                )
            self._peer_check = None if has_token else select_peer_check(family, str(address[0]))
            self._socket = socket.socket(family)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if sys.platform == "linux":
                # Connections inherit this. Without it the kernel buffers several MB for each stalled download.
                with suppress(OSError):
                    self._socket.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, BLOCK_BYTES)
            self._socket.bind(address)

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT."""
        logs.configure_logging(is_interactive=sys.stderr.isatty() and not self._settings.is_clustered)
        with start_application(self._settings) as gateway:
            is_idle = asyncio.run(
                serve_until_signal(gateway, self._listen(), self._peer_check, GRACE_SECONDS)
            )
        if not is_idle:
            os._exit(0)  # A normal exit would join the request threads, however long they run.

    def _listen(self) -> socket.socket:
        with self._translate_socket_errors():
            self._socket.listen(BACKLOG)
        host, port = self._socket.getsockname()[:2]
        print(f"Keyblock is at http://{f'[{host}]' if ':' in host else host}:{port}/", flush=True)
        return self._socket

    @contextmanager
    def _translate_socket_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise Invalid(
                    f"{self._requested_address} is in use; choose another port with --port", "port_in_use"
                ) from None
            raise Invalid(
                f"cannot listen on {self._requested_address}: {getattr(error, 'strerror', error)}"
            ) from None


@contextmanager
def start_application(settings: Settings) -> Iterator[GatewayApp]:
    """Yield the application with its scheduler running and its lazy imports and models loaded."""
    service = Service(settings)
    gateway = GatewayApp(service)
    for operation in list_operations().values():
        operation.request.model_rebuild()
        if operation.on_worker and not settings.is_clustered:
            _ = operation.handler
    scheduler_thread = threading.Thread(
        target=run_scheduler, args=(service.catalog, service.runner, gateway.stopping), daemon=True
    )
    scheduler_thread.start()
    try:
        yield gateway
    finally:
        gateway.stopping.set()
        service.close()
