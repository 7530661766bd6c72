"""The Flask application: its routes, and the authorization, error handling and logging of every request."""

import logging
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from flask import Flask, Request, Response, request
from werkzeug.exceptions import HTTPException

from keyblock.api import logs
from keyblock.api.handlers.access_level import mark_read_only_caller
from keyblock.api.operations import EXPORT_COLLECTION, GET_PATCH, GET_THUMBNAIL, Operation, list_operations
from keyblock.api.schemas.base import Download
from keyblock.api.service import Service
from keyblock.errors import KeyblockError
from keyblock.imaging.chunking import MAX_CHUNK_BYTES
from keyblock_gateway import health, pages, session
from keyblock_gateway.access import AccessControl, get_required_level
from keyblock_gateway.bodies import SMALL_BODY_BYTES, get_body_limit, require_body_size
from keyblock_gateway.metrics import Metrics
from keyblock_gateway.operation_view import OperationView
from keyblock_gateway.responses import add_security_headers, build_error_response, build_http_error_response
from keyblock_gateway.session_store import Level

REFUSAL_KEY = "keyblock.refusal"
"""The WSGI environ key of an error with which the server has refused the request already."""

_MIGRATION_TIMEOUT_SECONDS = 10
"""A request waits this long for the migration of a collection, which then continues in the background."""

_REQUEST_ID_PATTERN = re.compile(r"[\w.-]{1,64}", re.ASCII)

log = logging.getLogger("keyblock.gateway")


@dataclass(frozen=True)
class _RoutePolicy:
    """A route's access level and limits. With `is_quiet`, successful requests are not logged."""

    required_level: Level = "none"
    max_body_bytes: int = SMALL_BODY_BYTES
    is_quiet: bool = True
    download_overhead_bytes: int | None = None


@dataclass(frozen=True)
class Admission:
    """The caller's access level, and the size limit of the request's body."""

    level: Level
    max_body_bytes: int


class GatewayApp(Flask):
    """The WSGI application. Setting `stopping` ends its long polls."""

    def __init__(self, service: Service) -> None:
        super().__init__(__name__, static_folder=None)
        service.catalog.migrations.timeout_seconds = _MIGRATION_TIMEOUT_SECONDS
        self.stopping = threading.Event()
        self._access = AccessControl(service.settings, service.catalog.store)
        self._metrics = Metrics(service)
        self._policies: dict[str | None, _RoutePolicy] = {None: _RoutePolicy(is_quiet=False)}
        self.url_map.merge_slashes = False
        self._add_routes(service)
        self._url_adapter = self.url_map.bind("localhost")

    def admit_environ(self, environ: dict[str, Any]) -> Admission:
        """Check a request by its headers, before its body is received. Raises the error that refuses it."""
        with self.request_context(environ.copy()) as context:
            return self._admit_request(context.request)

    def get_download_overhead(self, environ: dict[str, Any]) -> int | None:
        """Return the bytes that a large download holds beside its current block, or None for any other request."""
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return None
        try:
            endpoint, _ = self._url_adapter.match(environ["PATH_INFO"], "GET")
        except HTTPException:
            return None
        return self._policies[endpoint].download_overhead_bytes

    def full_dispatch_request(self) -> Response:
        """Replace Flask's hooks, so that one method handles every outcome of every request."""
        start_time = time.perf_counter()
        http_request: Request = request._get_current_object()  # type: ignore[attr-defined]
        client_request_id = http_request.environ.get("HTTP_X_REQUEST_ID", "")
        request_id = (
            client_request_id
            if _REQUEST_ID_PATTERN.fullmatch(client_request_id)
            else f"{random.getrandbits(64):016x}"
        )
        with logs.bind_context_ids(request=request_id):
            response = add_security_headers(self._dispatch_request(http_request))
            response.headers.add("X-Request-Id", request_id)
            self._record_request(http_request, response, time.perf_counter() - start_time)
        return response

    def _admit_request(self, http_request: Request) -> Admission:
        policy = self._policies[http_request.endpoint]
        level = self._access.authorize_request(http_request, policy.required_level)
        if http_request.routing_exception:
            raise http_request.routing_exception
        require_body_size(http_request.content_length or 0, policy.max_body_bytes)
        return Admission(level, policy.max_body_bytes)

    def _dispatch_request(self, http_request: Request) -> Response:
        try:
            if REFUSAL_KEY in http_request.environ:
                raise http_request.environ.pop(REFUSAL_KEY)
            admission = self._admit_request(http_request)
            http_request.max_content_length = admission.max_body_bytes
            view: Callable[..., Any] = self.view_functions[str(http_request.endpoint)]
            with mark_read_only_caller() if admission.level == "read" else nullcontext():
                response: Response = view(**http_request.view_args or {})
        except KeyblockError as error:
            if error.status >= 500:
                log.warning("%s", error.message)
            return build_error_response(error)
        except HTTPException as error:
            return build_http_error_response(error)
        except Exception:
            log.exception("unhandled error in %s", http_request.endpoint)
            request_id = logs.get_context_ids()["request"]
            return build_error_response(
                KeyblockError(f"internal error; the server's log has request id {request_id}")
            )
        return response

    def _record_request(self, http_request: Request, response: Response, seconds: float) -> None:
        status = response.status_code
        self._metrics.observe_request(http_request.endpoint or "unknown", status, seconds)
        if log.isEnabledFor(logging.INFO) and (
            status >= 400 or not self._policies[http_request.endpoint].is_quiet
        ):
            fields = {
                "method": http_request.method,
                "path": http_request.path,
                "status": status,
                "ms": round(seconds * 1000, 2),
            }
            job = (
                response.location.rpartition("/")[2]
                if status == 202
                else (http_request.view_args or {}).get("job")
            )
            log.info("request", extra={"fields": fields | {"job": job} if job else fields})

    def _add_routes(self, service: Service) -> None:
        operation_view = OperationView(service, self.stopping)
        for name, operation in list_operations().items():
            policy = _RoutePolicy(
                get_required_level(operation),
                get_body_limit(operation),
                is_quiet=False,
                download_overhead_bytes=_get_download_overhead(operation),
            )
            rule = operation.path.replace("{", "<").replace("}", ">")
            self._add_route(
                operation.verb, rule, name, partial(operation_view.handle_request, operation), policy
            )
        for verb, view in session.VIEWS.items():
            self._add_route(
                verb, session.PATH, view.__name__, partial(view, self._access), _RoutePolicy(is_quiet=False)
            )
        self._add_route("GET", "/healthz", "healthz", health.check_liveness, _RoutePolicy())
        self._add_route("GET", "/readyz", "readyz", partial(health.check_readiness, service), _RoutePolicy())
        self._add_route("GET", "/metrics", "metrics", self._metrics.render_reply, _RoutePolicy("read"))
        for name, (rule, view_function) in pages.ROUTES.items():
            self._add_route("GET", rule, name, view_function, _RoutePolicy())

    def _add_route(
        self, verb: str, rule: str, name: str, view: Callable[..., Response], policy: _RoutePolicy
    ) -> None:
        self.add_url_rule(rule, name, view, provide_automatic_options=False, methods=[verb])
        self._policies[name] = policy


def _get_download_overhead(operation: Operation[Any, Any]) -> int | None:
    if operation.reply is not Download or operation in (GET_THUMBNAIL, GET_PATCH):
        return None
    # An export holds the files of a whole pack.
    return MAX_CHUNK_BYTES if operation is EXPORT_COLLECTION else 0
