"""The named Celery tasks, which run in a node's pool processes."""

import functools
import logging
from contextlib import suppress
from typing import Any

from redis.exceptions import LockError

from keyblock.api import logs
from keyblock.api.operations import list_operations
from keyblock.api.search_dispatcher import SEARCH_TIMEOUT_SECONDS
from keyblock.api.service import Service
from keyblock.errors import KeyblockError, NotFound, TooLarge, serialize_error
from keyblock.jobs import engine, step_context
from keyblock.jobs.broker import HEARTBEAT_TIMEOUT_SECONDS, Broker, translate_redis_errors
from keyblock.jobs.celery_runner import get_step_key
from keyblock.jobs.failures import record_crash
from keyblock.jobs.runner import StepMessage
from keyblock.jobs.task_names import TASK_NAMES
from keyblock.storage.store import StoreRefused

_STEP_TIME_LIMIT_FACTOR = 288  # This gives one day by default. The watchdog stops a stalled step much sooner.
_REFUSAL_TTL_SECONDS = 6

log = logging.getLogger(__name__)


def register_tasks(service: Service, broker: Broker) -> None:
    """Register a task for each step task name, and one for each operation that runs on workers."""
    register = functools.partial(broker.app.task, bind=True, shared=False, service=service, broker=broker)
    time_limit = _STEP_TIME_LIMIT_FACTOR * service.settings.step_timeout_seconds
    # Celery resends the step of a dead process immediately, and `record_crash` bounds the attempts.
    retry_options = {"retry_on_worker_lost": True, "max_retries": None, "default_retry_delay": 0}
    for name in TASK_NAMES:
        register(handle_step, name=name, time_limit=time_limit, ignore_result=True, **retry_options)
    for operation in (operation for operation in list_operations().values() if operation.on_worker):
        task_name = f"keyblock.{operation.name}"
        register(handle_search, name=task_name, time_limit=SEARCH_TIMEOUT_SECONDS, operation=operation)


def handle_step(task: Any, **fields: Any) -> None:
    """Run a step unless it is locked, and submit its successors. After an outage, a scheduler resends it."""
    message, catalog = StepMessage(**fields), task.service.catalog
    lock_key = task.broker.get_key("running", get_step_key(message))
    with logs.bind_context_ids(job=message.job_id):
        try:
            with translate_redis_errors(), suppress(LockError, NotFound):
                if task.request.retries:  # The dead process still holds the lock.
                    task.broker.redis.delete(lock_key)
                with task.broker.redis.lock(lock_key, HEARTBEAT_TIMEOUT_SECONDS, blocking=False):
                    _run_locked_step(task, message)
                engine.advance_jobs(catalog, task.service.runner, catalog.open_collection(message.collection))
        except KeyblockError as error:
            log.warning("a step is postponed: %s", error)


def _run_locked_step(task: Any, message: StepMessage) -> None:
    """A `started` key that outlives its run is evidence of a crash, and is kept until that is recorded."""
    broker, process_died = task.broker, task.request.retries > 0
    started_key = broker.get_key("started", get_step_key(message))
    node_died = bool(broker.redis.set(started_key, 1, ex=7 * 86_400, get=True)) and not process_died
    try:
        if node_died or process_died:
            record_crash(task.service.catalog, message, whole_worker=node_died)
        try:
            if not node_died:  # Otherwise the engine resubmits the step when it can run alone.
                step_context.run_step(task.service.catalog, message)
        finally:
            broker.redis.delete(started_key)
    except StoreRefused as error:  # The worker cannot record this failure, so the next sender does.
        broker.redis.set(broker.get_key("refusal", message.job_id), error.message, ex=_REFUSAL_TTL_SECONDS)
        raise


def handle_search(task: Any) -> object:
    """Return the reply as JSON, a serialized error, or None if the request has expired."""
    try:
        with translate_redis_errors():
            request_json = task.broker.redis.get(task.broker.get_key("request", task.request.id))
        if request_json is None:
            return None
        request = task.operation.request.parse(request_json)
        return task.service.call_locally(task.operation, request).model_dump_json()
    except KeyblockError as error:
        return serialize_error(error)
    except MemoryError:  # Celery would stop the whole node.
        return serialize_error(TooLarge("the worker has too little memory for this query; give it more"))
    except Exception as error:
        log.exception("%s failed", task.name)
        return serialize_error(KeyblockError(f"{task.name} failed unexpectedly: {type(error).__name__}"))
