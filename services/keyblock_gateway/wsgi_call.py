"""One call of the WSGI application, in steps that each need a thread only while the application runs."""

import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication

from aiohttp import web

from keyblock_gateway.access import OWN_ACCOUNT_KEY
from keyblock_gateway.connections import ClientConnection
from keyblock_gateway.forms import BLOCK_BYTES


def build_environ(request: web.BaseRequest, connection: ClientConnection) -> dict[str, Any]:
    """Return the PEP 3333 environ of `request`, with an empty body."""
    url = request.rel_url
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(url.raw_path.encode(errors="surrogateescape")).decode("latin-1"),
        "QUERY_STRING": url.raw_query_string.encode(errors="surrogateescape").decode("latin-1"),
        "SERVER_PROTOCOL": f"HTTP/{request.version.major}.{request.version.minor}",
        "SERVER_NAME": connection.server_address[0],
        "SERVER_PORT": str(connection.server_address[1]),
        "REMOTE_ADDR": connection.client_address[0],
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
        OWN_ACCOUNT_KEY: connection.is_own_account,
    }
    for raw_name, raw_value in request.raw_headers:
        # A name with an underscore could impersonate a hyphenated header. The body is passed on without its framing.
        if b"_" in raw_name or (name := raw_name.decode("latin-1").upper()) == "TRANSFER-ENCODING":
            continue
        key = (name if name in ("CONTENT-TYPE", "CONTENT-LENGTH") else f"HTTP_{name}").replace("-", "_")
        value, separator = raw_value.decode("latin-1"), "; " if name == "COOKIE" else ", "
        environ[key] = environ[key] + separator + value if key in environ else value
    return environ


class WsgiCall:
    """Every method blocks. The constructor runs the application and reads the first block of its response."""

    def __init__(self, application: WSGIApplication, environ: dict[str, Any]) -> None:
        self.is_finished = False
        self._iterable: Iterable[bytes] = application(environ, self._start_response)
        self._chunks: Iterator[bytes] = iter(self._iterable)
        self.read_block()

    def read_block(self) -> None:
        """Replace `block` by the next `BLOCK_BYTES` or more of the response. The last block can be shorter."""
        self.block = b""
        chunks, byte_count = [], 0
        try:
            for chunk in self._chunks:
                chunks.append(chunk)
                if (byte_count := byte_count + len(chunk)) >= BLOCK_BYTES:
                    break
            else:
                self.close_response()
        except BaseException:
            self.close_response()
            raise
        self.block = b"".join(chunks)

    def close_response(self) -> None:
        self.is_finished = True
        if hasattr(self._iterable, "close"):
            self._iterable.close()

    def _start_response(self, status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Any:
        self.status, self.headers = int(status[:3]), headers
