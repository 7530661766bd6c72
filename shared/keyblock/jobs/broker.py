"""Access to the cluster's Redis: Celery's queues, and the heartbeats of its worker nodes. No key is durable."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import redis
from kombu.exceptions import KombuError
from pydantic import BaseModel

from keyblock.errors import Unavailable
from keyblock.jobs.celery_config import create_celery_app, create_redis_client, get_key_prefix
from keyblock.jobs.runner import QUEUES, Queue, StepMessage
from keyblock.settings import Settings

HEARTBEAT_TIMEOUT_SECONDS = 3.5


class ActiveTask(BaseModel):
    id: str
    step: StepMessage | None


class Heartbeat(BaseModel):
    """The state of one Celery node. `inspect` cannot replace it: that waits out a timeout, and misses frozen pools."""

    node_name: str
    queues: list[str]
    process_count: int  # Pool processes that are alive and not frozen; 0 during a shutdown.
    tasks: list[ActiveTask]
    redis_time: float


@dataclass(frozen=True)
class ClusterState:
    heartbeats: list[Heartbeat]
    queue_lengths: dict[str, int]

    def count_processes(self, queue: Queue) -> int:
        return sum(heartbeat.process_count for heartbeat in self.heartbeats if queue in heartbeat.queues)

    def is_running(self, task_id_prefix: str) -> bool:
        return any(task.id.startswith(task_id_prefix) for node in self.heartbeats for task in node.tasks)


class Broker:
    """Thread-safe, and connects on first use. Callers wrap their calls in `translate_redis_errors`."""

    def __init__(self, settings: Settings) -> None:
        self.redis: Any = create_redis_client(settings)
        self.app = create_celery_app(settings)
        self.prefix = get_key_prefix(settings)

    def get_key(self, kind: str, name: str = "") -> str:
        return f"{self.prefix}{kind}:{name}"

    def read_state(self) -> ClusterState:
        """Heartbeats expire by Redis's clock, so the machines' clocks need not agree."""
        pipeline = self.redis.pipeline(transaction=False).time().hvals(self.get_key("heartbeats"))
        for queue in QUEUES:
            pipeline.llen(self.prefix + queue)
        (seconds, microseconds), records, *lengths = pipeline.execute()
        heartbeats = []
        for heartbeat in map(Heartbeat.model_validate_json, records):
            age_seconds = seconds + microseconds / 1e6 - heartbeat.redis_time
            if age_seconds < HEARTBEAT_TIMEOUT_SECONDS:
                heartbeats.append(heartbeat)
            elif age_seconds > 100 * HEARTBEAT_TIMEOUT_SECONDS:
                self.redis.hdel(self.get_key("heartbeats"), heartbeat.node_name)
        return ClusterState(heartbeats, dict(zip(QUEUES, lengths, strict=True)))

    def exclude_queued(self, queue: Queue, task_id_prefixes: Sequence[str]) -> list[str]:
        """Return the prefixes that no waiting task has. Senders keep the queues short enough to scan."""
        messages = b"".join(self.redis.lrange(self.prefix + queue, 0, -1)) if task_id_prefixes else b""
        return [prefix for prefix in task_id_prefixes if prefix.encode() not in messages]

    def close(self) -> None:
        self.redis.close()
        self.app.close()


@contextmanager
def translate_redis_errors() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, KombuError, RuntimeError) as error:
        # Celery's result backend reports a failed reconnection as a RuntimeError.
        if isinstance(error, RuntimeError) and not isinstance(error.__cause__, redis.RedisError):
            raise
        raise Unavailable(describe_redis_error(error), "redis_unavailable") from None


def describe_redis_error(error: BaseException | None) -> str:
    match error:
        case None:
            return "Redis does not answer; check that it is running"
        case ssl.SSLCertVerificationError(verify_message=reason):
            return f"Redis's certificate is not trusted ({reason}); set ssl_ca_certs in KEYBLOCK_REDIS_URL"
        case redis.AuthenticationError():
            return "Redis refuses the password; check KEYBLOCK_REDIS_URL"
        case redis.ResponseError():
            return f"Redis refuses a command ({type(error).__name__}); see its log"
    return describe_redis_error(error.__cause__ or error.__context__)
