"""The workers of a job runner, and the length of its queues."""

from pydantic import Field

from keyblock.validation import Schema


class WorkerInfo(Schema):
    """A worker that can take tasks."""

    name: str
    queues: list[str]
    processes: int
    jobs: list[str] = Field(description="The job of each step that it is running.")


class WorkerList(Schema):
    """The workers, and how many messages wait in each queue."""

    workers: list[WorkerInfo]
    waiting: dict[str, int]
