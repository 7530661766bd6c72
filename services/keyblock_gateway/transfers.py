"""Moving bodies between clients and the WSGI application, on the event loop.

A thread runs the application only once a request's body is complete, and never waits for a client. So a stalled
client holds no thread, and a truncated body never reaches the application.
"""

import asyncio
import io
import logging
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, cast

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from werkzeug.exceptions import HTTPException

from keyblock import limits
from keyblock.errors import Invalid, KeyblockError, Overloaded
from keyblock.storage.directory import translate_disk_errors
from keyblock_gateway import connections
from keyblock_gateway.app import REFUSAL_KEY, GatewayApp
from keyblock_gateway.bodies import SMALL_BODY_BYTES, require_body_size
from keyblock_gateway.connections import ByteBudget, ClientConnection
from keyblock_gateway.forms import BLOCK_BYTES
from keyblock_gateway.operation_view import REQUEST_THREAD_COUNT
from keyblock_gateway.wsgi_call import WsgiCall, build_environ

RESPONSE_BUDGET_BYTES = 256 << 20
"""The memory limit for responses that clients have not yet accepted."""
READ_BODY_BUDGET_BYTES = 2 << 30
"""The disk space limit for request bodies with read-only access. Full access has `limits.UPLOAD_BYTES`."""
DOWNLOAD_QUEUE_SECONDS = 10.0

_DOWNLOAD_THREAD_COUNT = 8
_BUDGET_POLL_SECONDS = 0.1

log = logging.getLogger("keyblock.gateway")


class TransferHandler:
    """The aiohttp request handler."""

    def __init__(self, gateway: GatewayApp) -> None:
        self.active_request_count = 0
        self._gateway = gateway
        self._request_threads = ThreadPoolExecutor(REQUEST_THREAD_COUNT, "request")
        # Downloads have their own threads, so that a burst of them does not delay searches.
        self._download_threads = ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT, "download")
        self._download_starts = asyncio.Semaphore(_DOWNLOAD_THREAD_COUNT)
        self._response_budget = ByteBudget(RESPONSE_BUDGET_BYTES)
        self._body_budgets = {
            "read": ByteBudget(READ_BODY_BUDGET_BYTES),
            "write": ByteBudget(limits.UPLOAD_BYTES),
        }

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None:
            return web.Response(status=400)
        connection = cast(ClientConnection, request.transport.get_protocol())
        connection.begin_request(request.content.is_eof())
        self.active_request_count += 1
        try:
            environ = build_environ(request, connection)
            download_bytes = self._gateway.get_download_overhead(environ)
            call = await self._call_application(request, connection, environ, download_bytes)
            return await self._send_response(request, connection, call, download_bytes)
        except Exception as error:
            # After the status is sent, only an abort tells the client that the body is incomplete.
            if not isinstance(error, ConnectionError):
                log.exception("the response to %s failed", request.path)
            connection.abort_transport()
            return web.Response(status=400)  # aiohttp requires a response, and discards it.
        finally:
            self._response_budget.release_usage(connection)
            self.active_request_count -= 1
            connection.end_request()

    async def _call_application(
        self,
        request: web.BaseRequest,
        connection: ClientConnection,
        environ: dict[str, Any],
        download_bytes: int | None,
    ) -> WsgiCall:
        try:
            try:
                if request.body_exists:
                    await self._receive_body(request, connection, environ)
                if download_bytes is not None:
                    return await self._start_download(connection, environ, download_bytes)
            except (KeyblockError, HTTPException) as error:
                # The application answers, so that a refusal is logged, counted and formatted like any other.
                environ[REFUSAL_KEY] = error.with_traceback(None)
            return await _run_in_thread(self._request_threads, WsgiCall, self._gateway, environ)
        finally:
            if not isinstance(body := environ["wsgi.input"], io.BytesIO):
                await asyncio.to_thread(body.close)  # Deleting a file of many GB takes seconds.
            body.close()
            for budget in self._body_budgets.values():
                budget.release_usage(connection)

    async def _receive_body(
        self, request: web.BaseRequest, connection: ClientConnection, environ: dict[str, Any]
    ) -> None:
        """Put the complete body in `environ`: in memory up to `BLOCK_BYTES`, otherwise in a temporary file."""
        max_bytes, budget = SMALL_BODY_BYTES, None
        expects_continue = request.version == HttpVersion11 and "HTTP_EXPECT" in environ
        if expects_continue or request.content_length is None or request.content_length > SMALL_BODY_BYTES:
            admission = await _run_in_thread(self._request_threads, self._gateway.admit_environ, environ)
            max_bytes, budget = admission.max_body_bytes, self._body_budgets.get(admission.level)
        if expects_continue and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        buffer, byte_count = bytearray(), 0
        while data := await _read_body_part(request, connection):
            buffer += data
            byte_count += len(data)
            require_body_size(byte_count, max_bytes)
            if len(buffer) > BLOCK_BYTES:
                assert budget, "a route that needs no access takes at most SMALL_BODY_BYTES"
                budget.record_usage(connection, byte_count)
                if not budget.reclaim_space():
                    raise Overloaded(
                        "other uploads are using all the temporary disk space allowed; try again"
                    )
                await asyncio.to_thread(_append_to_file, environ, buffer)
                buffer.clear()
        connection.is_expecting_body = False
        if byte_count == len(buffer):
            environ["wsgi.input"] = io.BytesIO(buffer)
        else:
            await asyncio.to_thread(_append_to_file, environ, buffer)
            environ["wsgi.input"] = io.BufferedReader(environ["wsgi.input"], SMALL_BODY_BYTES)
            environ["wsgi.input"].seek(0)
        environ["CONTENT_LENGTH"] = str(byte_count)

    async def _start_download(
        self, connection: ClientConnection, environ: dict[str, Any], overhead_bytes: int
    ) -> WsgiCall:
        """Wait for space in the response budget first, as a download's size is known only once it is in memory."""
        try:
            async with asyncio.timeout(DOWNLOAD_QUEUE_SECONDS) as timeout, self._download_starts:
                while not self._response_budget.reclaim_space():
                    await asyncio.sleep(_BUDGET_POLL_SECONDS)
                timeout.reschedule(None)
                if not connection.is_open:
                    raise ConnectionResetError
                call = await _run_in_thread(self._download_threads, WsgiCall, self._gateway, environ)
                self._response_budget.record_usage(connection, len(call.block) + overhead_bytes)
                return call
        except TimeoutError:
            raise Overloaded("too many downloads are in progress; try again") from None

    async def _send_response(
        self,
        request: web.BaseRequest,
        connection: ClientConnection,
        call: WsgiCall,
        download_bytes: int | None,
    ) -> web.StreamResponse:
        if is_small := call.is_finished and len(call.block) <= BLOCK_BYTES:
            response: web.StreamResponse = web.Response(
                status=call.status, headers=call.headers, body=call.block
            )
        else:
            response = web.StreamResponse(status=call.status, headers=call.headers)
        response.headers["Server"] = "keyblock"
        if connection.is_expecting_body or self._gateway.stopping.is_set():
            response.force_close()
        threads = self._request_threads if download_bytes is None else self._download_threads
        try:
            await response.prepare(request)
            while not is_small:
                self._response_budget.record_usage(connection, len(call.block) + (download_bytes or 0))
                self._response_budget.reclaim_space()
                for start in range(0, len(call.block), BLOCK_BYTES):
                    sending = response.write(call.block[start : start + BLOCK_BYTES])
                    await connection.wait_for_client(sending, connections.SEND_TIMEOUT_SECONDS)
                if call.is_finished:
                    break
                await _run_in_thread(threads, call.read_block)
            await connection.wait_for_client(response.write_eof(), connections.SEND_TIMEOUT_SECONDS)
        finally:
            if not call.is_finished:
                await _run_in_thread(threads, call.close_response)
        return response


def _run_in_thread[T](
    threads: ThreadPoolExecutor, function: Callable[..., T], *arguments: Any
) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(threads, function, *arguments)


async def _read_body_part(request: web.BaseRequest, connection: ClientConnection) -> bytes:
    """Return b"" only at the end of a complete body. A disconnection or a timeout raises `ConnectionError`."""
    try:
        return await connection.wait_for_client(
            request.content.readany(), connections.RECEIVE_TIMEOUT_SECONDS
        )
    except web.RequestPayloadError, HttpProcessingError:
        raise Invalid("the request body is truncated, or its chunked encoding is malformed") from None
    except OSError as error:
        raise ConnectionResetError from error


def _append_to_file(environ: dict[str, Any], data: bytearray) -> None:
    """Append to the body's temporary file, which is created on first use and is unbuffered."""
    with translate_disk_errors(Path(tempfile.gettempdir())):
        if isinstance(environ["wsgi.input"], io.BytesIO):
            environ["wsgi.input"] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        file: IO[bytes] = environ["wsgi.input"]
        written_bytes = 0
        while written_bytes < len(data):
            written_bytes += file.write(data[written_bytes:] if written_bytes else data)
