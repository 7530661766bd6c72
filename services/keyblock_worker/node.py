"""The main process of a Celery node. It forks the pool at any time, so it must start no thread."""

import functools
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
from celery import bootsteps
from celery.platforms import set_pdeathsig
from celery.worker import state
from celery.worker.consumer import Consumer
from redis import RedisError

from keyblock.api.service import Service
from keyblock.jobs.broker import (
    HEARTBEAT_TIMEOUT_SECONDS,
    ActiveTask,
    Broker,
    Heartbeat,
    describe_redis_error,
)
from keyblock.jobs.celery_runner import get_step_key
from keyblock_worker.monitor import run_monitor

_HEARTBEAT_INTERVAL_SECONDS = 0.4

log = logging.getLogger(__name__)


class SupervisedProcess:
    """A forked process that runs `target(*arguments)`, and is killed when its parent dies."""

    def __init__(self, target: Callable[..., None], *arguments: object) -> None:
        self._target, self._arguments, self._parent_pid = target, arguments, os.getpid()
        self.process: Any = None

    def ensure_running(self) -> None:
        if self.process and not self.process.is_alive():
            log.warning("restarting process %d after exit status %d", self.process.pid, self.process.exitcode)
            self.process = None
        if not self.process:
            self.process = multiprocessing.get_context("fork").Process(target=self._run, daemon=True)
            self.process.start()

    def _run(self) -> None:
        set_pdeathsig("SIGKILL")
        multiprocessing.current_process().daemon = False  # A node has children of its own.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if os.getppid() == self._parent_pid:
            self._target(*self._arguments)


class NodeConsumer(Consumer):  # type: ignore[misc]
    """Celery's consumer with a heartbeat, which its event loop sends even while a step holds the GIL."""

    service: Service
    broker: Broker
    _monitor: SupervisedProcess | None = None

    def start(self) -> None:
        """Of the nodes that share a data directory, the first runs the monitor for all."""
        node_names = self.controller.options.get("peers", [self.hostname])
        if self.hostname == node_names[0]:
            self._monitor = SupervisedProcess(run_monitor, self.service, self.broker, node_names)
        super().start()

    def stop(self) -> None:
        super().stop()
        self._send_heartbeat()

    def ensure_connected(self, conn: Any) -> Any:
        """Reconnect at a fixed interval, and log each cause once. Celery's own interval grows to 32 s."""
        log_once = functools.cache(log.warning)
        return conn.ensure_connection(
            lambda error, _: log_once(describe_redis_error(error)),
            interval_start=_HEARTBEAT_INTERVAL_SECONDS,
            interval_step=0,
            callback=state.maybe_shutdown,
        )

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_HEARTBEAT_INTERVAL_SECONDS, self._send_heartbeat)
        # Celery's own timer would report the task of a dead process only after up to 5 s.
        hub.call_repeatedly(_HEARTBEAT_INTERVAL_SECONDS / 2, self.pool.maintain_pool)

    def _send_heartbeat(self) -> None:
        """Publish the node's state, and extend the locks of its running steps."""
        is_serving, client = self.blueprint.state == bootsteps.RUN, self.broker.redis
        if self._monitor and is_serving:
            self._monitor.ensure_running()
        pids = set(filter(_is_responsive, self.pool.info["processes"]))
        requests = [request for request in tuple(state.active_requests) if request.worker_pid in pids]
        with suppress(RedisError):
            seconds, microseconds = client.time()
            heartbeat = Heartbeat(
                node_name=self.hostname,
                queues=list(self.app.amqp.queues.consume_from),
                process_count=len(pids) if is_serving else 0,
                tasks=[ActiveTask(id=request.id, step=request.kwargs or None) for request in requests],
                redis_time=seconds + microseconds / 1e6,
            )
            client.hset(self.broker.get_key("heartbeats"), self.hostname, heartbeat.model_dump_json())
            for step_key in (get_step_key(task.step) for task in heartbeat.tasks if task.step):
                client.pexpire(self.broker.get_key("running", step_key), int(HEARTBEAT_TIMEOUT_SECONDS * 1e3))


def _is_responsive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False
