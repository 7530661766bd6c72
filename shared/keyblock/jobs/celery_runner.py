"""The job runner of a cluster. It sends each step as a named Celery task, and resends those that were lost."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict

from keyblock.jobs.broker import Broker, translate_redis_errors
from keyblock.jobs.runner import QUEUES, StepMessage
from keyblock.jobs.worker_info import WorkerInfo, WorkerList
from keyblock.settings import Settings
from keyblock.storage.store import StoreRefused

_STEPS_PER_PROCESS = 2
_RESEND_INTERVAL_SECONDS = 2


def get_step_key(message: StepMessage) -> str:
    """Return the name of a step's locks, which is also the prefix of its task ids."""
    return f"{message.job_id}.{message.step}:"


class CeleryRunner:
    """Thread-safe and stateless: any number of gateways and workers may submit the same steps."""

    def __init__(self, settings: Settings) -> None:
        self._broker = Broker(settings)

    @translate_redis_errors()
    def submit(self, messages: Sequence[StepMessage]) -> None:
        """A job has at most one step running and one waiting for each process, so that jobs alternate."""
        broker = self._broker
        if refusal := broker.redis.get(broker.get_key("refusal", messages[0].job_id)):
            raise StoreRefused(refusal.decode())
        state = broker.read_state()
        for queue in dict.fromkeys(message.queue for message in messages):
            window_size = _STEPS_PER_PROCESS * state.count_processes(queue)
            window = {get_step_key(m): m for m in [m for m in messages if m.queue == queue][:window_size]}
            for key in broker.exclude_queued(queue, [key for key in window if not state.is_running(key)]):
                # The lock is left to expire, which keeps concurrent senders from duplicating the task.
                send_lock = broker.redis.lock(broker.get_key("sent", key), _RESEND_INTERVAL_SECONDS)
                if not broker.redis.exists(broker.get_key("running", key)) and send_lock.acquire(
                    blocking=False
                ):
                    options = {"task_id": key + secrets.token_hex(4), "queue": queue, "ignore_result": True}
                    broker.app.send_task(window[key].task_name, kwargs=asdict(window[key]), **options)

    @translate_redis_errors()
    def list_workers(self) -> WorkerList:
        """Nodes whose names are equal after the `@`, as the two of `keyblock worker` are, form one worker."""
        state, workers = self._broker.read_state(), dict[str, WorkerInfo]()
        for heartbeat in filter(lambda heartbeat: heartbeat.process_count, state.heartbeats):
            name = heartbeat.node_name.partition("@")[2]
            worker = workers.get(name) or WorkerInfo(name=name, queues=[], processes=0, jobs=[])
            workers[name] = WorkerInfo(
                name=name,
                queues=[queue for queue in QUEUES if queue in worker.queues + heartbeat.queues],
                processes=max(worker.processes, heartbeat.process_count),
                jobs=worker.jobs + [task.step.job_id for task in heartbeat.tasks if task.step],
            )
        return WorkerList(workers=[workers[name] for name in sorted(workers)], waiting=state.queue_lengths)

    def close(self) -> None:
        self._broker.close()
