"""The interface between the job engine and the processes that run steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from keyblock.jobs.task_names import TaskName
from keyblock.jobs.worker_info import WorkerList

Queue = Literal["ingest", "train", "search", "batch"]
QUEUES: tuple[Queue, ...] = get_args(Queue)

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
) | {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
"""The environment of a process that runs steps. It limits libraries to one thread, as each core has a process."""


@dataclass(frozen=True)
class StepMessage:
    """A hint that a step can run. It may be lost or duplicated: the job's record says what is pending."""

    collection: str
    job: str
    step: str
    queue: Queue
    task_name: TaskName = "keyblock.extract_features"

    @property
    def job_id(self) -> str:
        """The job's public id, which includes its collection."""
        return f"{self.collection}.{self.job}"


class JobRunner(Protocol):
    """Calls `step_context.run_step` for each message, and then `engine.advance_jobs`.

    A runner kills a step's process when its `StepWatchdog` says so, and calls `failures.record_crash` when a
    process dies during a step.
    """

    def submit(self, messages: Sequence[StepMessage]) -> None:
        """Submit all runnable steps of one job, in order. The call is repeated for as long as they are pending.

        The runner starts as many as it has capacity for, and skips those that are queued or running.
        """

    def list_workers(self) -> WorkerList: ...

    def close(self) -> None: ...
