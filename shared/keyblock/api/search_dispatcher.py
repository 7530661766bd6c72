"""Running searches and complexity measurements on a cluster's workers, through Celery's result backend."""

import secrets
import time
from contextlib import suppress
from typing import Any, cast

from celery.exceptions import TimeLimitExceeded
from celery.exceptions import TimeoutError as ResultTimeout

from keyblock.api.operations import Operation
from keyblock.errors import Invalid, Overloaded, Unavailable, deserialize_error
from keyblock.jobs.broker import HEARTBEAT_TIMEOUT_SECONDS, Broker, ClusterState, translate_redis_errors
from keyblock.settings import Settings
from keyblock.validation import Request

SEARCH_TIMEOUT_SECONDS = 300

_ATTEMPT_COUNT = 3
_MAX_WAITING_PER_PROCESS = 64
_REQUEST_TTL_SECONDS = 6


class SearchDispatcher:
    """Thread-safe. Searches only read, so one that is lost with its worker or with Redis's data is resent."""

    def __init__(self, settings: Settings) -> None:
        self._broker = Broker(settings)

    @translate_redis_errors()
    def dispatch[Q: Request, R](self, operation: Operation[Q, R], request: Q) -> R:
        state, deadline = self._broker.read_state(), time.monotonic() + SEARCH_TIMEOUT_SECONDS
        if state.queue_lengths["search"] >= _MAX_WAITING_PER_PROCESS * _count_search_processes(state):
            raise Overloaded(
                f"{state.queue_lengths['search']} searches are waiting; try again, or add workers"
            )
        for _ in range(_ATTEMPT_COUNT):
            match self._run_task(f"keyblock.{operation.name}", request.model_dump_json(), deadline):
                case str(reply):
                    return cast(R, cast(Any, operation.reply).model_validate_json(reply))
                case [status, code, message]:
                    raise deserialize_error(status, code, message)
                case TimeLimitExceeded():
                    raise Unavailable(f"no worker answered in {SEARCH_TIMEOUT_SECONDS} s", "no_answer")
        raise Invalid("this query crashed its worker; export its images again", "worker_crashed")

    def close(self) -> None:
        self._broker.close()

    def _run_task(self, task_name: str, request: str, deadline: float) -> Any:
        """Return the task's result or its exception, or None if the task was lost."""
        broker, task_id = self._broker, secrets.token_hex(16)
        # The images stay out of the message, which a node's event loop would have to decode.
        request_key, seen_at = broker.get_key("request", task_id), time.monotonic()
        broker.redis.set(request_key, request, ex=_REQUEST_TTL_SECONDS)
        result = broker.app.send_task(task_name, task_id=task_id, queue="search")
        try:
            while time.monotonic() < deadline:
                with suppress(ResultTimeout):
                    value = result.get(timeout=0.5, propagate=False, disable_sync_subtasks=False)
                    broker.redis.unlink(request_key, result.backend.get_key_for_task(task_id))
                    return value
                broker.redis.expire(request_key, _REQUEST_TTL_SECONDS)
                state = broker.read_state()
                if state.is_running(task_id) or (
                    _count_search_processes(state) and not broker.exclude_queued("search", [task_id])
                ):
                    seen_at = time.monotonic()
                elif time.monotonic() - seen_at > HEARTBEAT_TIMEOUT_SECONDS:
                    return None
            return TimeLimitExceeded()
        finally:
            result.backend.remove_pending_result(result)


def _count_search_processes(state: ClusterState) -> int:
    if process_count := state.count_processes("search"):
        return process_count
    raise Unavailable("no worker serves searches; start one with `keyblock worker`", "no_workers")
