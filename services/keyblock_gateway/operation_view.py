"""The Flask view that runs an operation for an HTTP request."""

import threading
import time
from contextlib import nullcontext
from typing import Any

from flask import Response, request

from keyblock.api import logs
from keyblock.api.operations import GET_JOB, Operation
from keyblock.api.schemas.base import Download
from keyblock.api.schemas.jobs import GetJob, JobInfo
from keyblock.api.service import Service
from keyblock.errors import Overloaded
from keyblock_gateway.bodies import read_request
from keyblock_gateway.responses import build_download_response, build_json_response

REQUEST_THREAD_COUNT = 48
"""The number of requests that a gateway handles concurrently."""

MAX_LONG_POLL_COUNT = REQUEST_THREAD_COUNT // 2

_POLL_SLICE_SECONDS = 1


class OperationView:
    """The view behind every route of the operations table."""

    def __init__(self, service: Service, stopping: threading.Event) -> None:
        self._service = service
        self._stopping = stopping
        self._long_poll_slots = threading.Semaphore(MAX_LONG_POLL_COUNT)

    def handle_request(self, operation: Operation[Any, Any], /, **path_parameters: str) -> Response:
        with logs.bind_context_ids(job=path_parameters["job"]) if "job" in path_parameters else nullcontext():
            parameters, files = read_request(operation, request, path_parameters)
            if isinstance(parameters, GetJob) and parameters.wait:
                result: Any = self._wait_for_job(parameters)
            else:
                result = self._service.call(operation, parameters, files)
            if isinstance(result, Download):
                return build_download_response(result, request)
        response = build_json_response(result, operation.status)
        if operation.status == 202:
            response.headers["Location"] = GET_JOB.path.format(job=result.id)
        return response

    def _wait_for_job(self, parameters: GetJob) -> JobInfo:
        """Long polls may occupy only `MAX_LONG_POLL_COUNT` threads, and end when the server stops."""
        if not self._long_poll_slots.acquire(blocking=False):
            info = self._service.call(GET_JOB, GetJob(job=parameters.job))
            if info.finished:
                return info
            raise Overloaded(
                f"{MAX_LONG_POLL_COUNT} requests are waiting for jobs already; retry, or omit `wait`"
            )
        try:
            deadline = time.monotonic() + parameters.wait
            while True:
                remaining_seconds = max(deadline - time.monotonic(), 0)
                info = self._service.call(
                    GET_JOB, GetJob(job=parameters.job, wait=min(remaining_seconds, _POLL_SLICE_SECONDS))
                )
                if info.finished or remaining_seconds <= _POLL_SLICE_SECONDS or self._stopping.is_set():
                    return info
        finally:
            self._long_poll_slots.release()
