"""A worker's monitor: the scheduler, step watchdogs and the health file. It has threads, so is its own process."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from keyblock.api.service import Service
from keyblock.errors import Unavailable
from keyblock.jobs.broker import Broker, translate_redis_errors
from keyblock.jobs.celery_runner import get_step_key
from keyblock.jobs.scheduler import run_scheduler
from keyblock.jobs.watchdog import StepWatchdog

_POLL_INTERVAL_SECONDS = 0.4


def run_monitor(service: Service, broker: Broker, node_names: Sequence[str]) -> None:
    arguments = (service.catalog, service.runner, threading.Event())
    threading.Thread(target=run_scheduler, args=arguments, daemon=True).start()
    watchdogs: dict[str, StepWatchdog] = {}
    while True:
        with suppress(Unavailable, OSError), translate_redis_errors():
            heartbeats = [beat for beat in broker.read_state().heartbeats if beat.node_name in node_names]
            steps = {task.id: task.step for beat in heartbeats for task in beat.tasks if task.step}
            watchdogs = {
                key: watchdogs.get(key) or StepWatchdog(service.catalog, steps[key]) for key in steps
            }
            for task_id, step in steps.items():
                if watchdogs[task_id].must_kill():
                    broker.redis.delete(broker.get_key("started", get_step_key(step)))  # This is not a crash.
                    broker.app.control.revoke(task_id, list(node_names), terminate=True, signal="SIGKILL")
            if sum(beat.process_count > 0 for beat in heartbeats) == len(node_names):
                (service.settings.data / "heartbeat").touch()
        time.sleep(_POLL_INTERVAL_SECONDS)
