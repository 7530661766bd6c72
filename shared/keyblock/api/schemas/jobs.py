"""Requests and replies about jobs."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from keyblock.api.schemas.base import JobRequest, Page, PageRequest
from keyblock.collection.problems import Problem
from keyblock.validation import CollectionName, ErrorDetail, Schema

JobState = Literal["queued", "running", "no_workers", "stalled", "done", "failed", "cancelled"]


class JobInfo(Schema):
    """The current status of a job."""

    id: str
    collection: str
    kind: str
    state: JobState
    stage: str = Field(description="A short description of the current step.")
    done: int = Field(description="Units of work finished: files, lines or images.")
    total: int
    counts: dict[str, int] = Field(description="For an import: indexed, unchanged, skipped and failed.")
    duplicate_count: int | None = Field(
        default=None, description="For an import: the indexed files that equal an image of another name."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of a batch's file, unless it is UTF."
    )
    files: list[str] = Field(description="The names of its output files.")
    error: ErrorDetail | None
    can_retry: bool
    created: datetime
    updated: datetime

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed", "cancelled")


class DeletedJob(Schema):
    """A job that no longer exists."""

    id: str


class GetJob(JobRequest):
    """One job."""

    wait: float = Field(default=0, ge=0, le=30, description="Wait up to this many seconds for it to finish.")


class ListJobs(PageRequest):
    """A page of jobs, the newest first."""

    collection: CollectionName | None = None


class JobPage(Page):
    """A page of jobs."""

    jobs: list[JobInfo]


class JobPageRequest(JobRequest, PageRequest):
    """A request for one page of a job's results or problems."""


class ProblemPage(Page):
    """A page of a job's problems."""

    problems: list[Problem]


class GetJobFile(JobRequest):
    """One of a job's output files."""

    name: str = Field(min_length=1, max_length=255)
