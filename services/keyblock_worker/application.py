"""The workers' Celery application, and `keyblock worker`, which runs one node for searches and one for steps."""

import logging
import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any

from celery import signals

from keyblock.api import logs
from keyblock.api.service import Service
from keyblock.errors import Invalid
from keyblock.jobs.broker import Broker
from keyblock.jobs.runner import QUEUES, Queue
from keyblock.jobs.scheduler import start_release_thread
from keyblock.jobs.warmup import compile_kernels
from keyblock.settings import Settings
from keyblock.storage.directory import translate_disk_errors
from keyblock_worker.node import NodeConsumer, SupervisedProcess
from keyblock_worker.tasks import register_tasks

SHUTDOWN_GRACE_SECONDS = 20

_NODE_OPTIONS = {"quiet": True, "without_gossip": True, "without_mingle": True}
_STEP_NICENESS = 10
_MAX_STEP_PROCESS_KIB = 2 << 20

log = logging.getLogger(__name__)


def create_worker_app(settings: Settings) -> Any:
    """Forked processes share the service, which is safe because a node's main process never uses it."""
    if not settings.is_clustered:
        raise Invalid("a worker needs KEYBLOCK_REDIS_URL and KEYBLOCK_S3_URL; embedded mode needs no worker")
    with translate_disk_errors(settings.data):
        settings.data.mkdir(parents=True, exist_ok=True)
    service, broker = Service(settings), Broker(settings)
    broker.app.conf.update(
        task_queues={queue: {"exchange": queue, "routing_key": queue} for queue in QUEUES},
        task_default_queue="batch",
        task_acks_late=True,
        worker_prefetch_multiplier=1,  # With late acknowledgement, a node takes a task only for a free process.
        worker_enable_prefetch_count_reduction=False,
        worker_consumer=type("Consumer", (NodeConsumer,), {"service": service, "broker": broker}),
        worker_lost_wait=0.2,
        worker_proc_alive_timeout=30,
    )
    register_tasks(service, broker)
    signals.worker_init.connect(lambda **_: compile_kernels(), weak=False)
    signals.worker_process_init.connect(lambda **_: start_release_thread(service.catalog), weak=False)
    return broker.app


def run_worker(settings: Settings, queues: Sequence[Queue]) -> None:
    """Serve `queues` until SIGTERM or SIGINT, and restart any node that dies. A second signal stops at once."""
    app, name = create_worker_app(settings), f"{socket.gethostname()}-{secrets.token_hex(3)}"
    _configure_logging()
    compile_kernels()
    queues_by_node: dict[str, list[Queue]] = {}
    for queue in queues:
        queues_by_node.setdefault(f"{'search' if queue == 'search' else 'steps'}@{name}", []).append(queue)

    def run_node(node_name: str) -> None:
        if node_name.startswith("steps"):
            signals.worker_process_init.connect(lambda **_: os.nice(_STEP_NICENESS), weak=False)
            app.conf.worker_max_memory_per_child = _MAX_STEP_PROCESS_KIB
        options = {"hostname": node_name, "queues": queues_by_node[node_name], "peers": list(queues_by_node)}
        app.Worker(concurrency=settings.processes, **options, **_NODE_OPTIONS).start()

    log.info("worker %s serves %s with concurrency %d", name, ", ".join(queues), settings.processes)
    nodes = [SupervisedProcess(run_node, node_name) for node_name in queues_by_node]
    stop_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda received, _: stop_signals.append(received))
    while not stop_signals:
        for node in nodes:
            node.ensure_running()
        time.sleep(0.5)
    log.info("stopping: running tasks have %d s to finish", SHUTDOWN_GRACE_SECONDS)
    for node in nodes:
        node.process.terminate()
    deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    for node in nodes:
        while node.process.is_alive() and time.monotonic() < deadline and len(stop_signals) < 2:
            node.process.join(0.2)
        node.process.kill()


def _configure_logging() -> None:
    """Make all output JSON, and suppress what Celery writes as plain text or at each reconnection."""
    logs.configure_logging()
    signals.setup_logging.connect(lambda **_: None, weak=False)
    logging.getLogger("py.warnings").addFilter(lambda record: "CPendingDeprec" not in record.getMessage())
    logging.getLogger("multiprocessing").disabled = True
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
