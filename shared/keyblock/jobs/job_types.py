"""The stored records of jobs, one class for each set of options."""

import functools
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from keyblock.collection.manifest import StoredJobState
from keyblock.collection.records import Record, generate_id
from keyblock.jobs.step_types import IngestStep, ModelChanges, Step
from keyblock.search.options import BatchKind
from keyblock.validation import ErrorDetail


class JobRecord(Record):
    """Work that outlives any process. It is done when it is sealed and has no step left.

    The `_names` fields name objects below the job's own prefix, which last as long as its record.
    """

    id: str = Field(default_factory=generate_id)
    kind: str
    state: StoredJobState = "open"
    is_sealed: bool = Field(default=True, description="False while a client may still add to the job.")
    steps: list[Step] = []
    retry_steps: list[IngestStep] = Field(default=[], description="The failed files, for a retry.")
    snapshot_key: str | None = Field(default=None, description="The pinned version that the steps read.")
    pinned_keys: list[str] = Field(default=[], description="Further objects that the steps read.")
    artifact_keys: dict[str, str] = Field(default={}, description="Objects that steps pass to later steps.")
    done_unit_count: int = 0
    unplanned_unit_count: int = Field(default=0, description="Units of work that have no step yet.")
    counts: dict[str, int] = {}
    report_names: list[str] = Field(default=[], description="Lists of problems.")
    output_names: list[str] = Field(default=[], description="Pieces of the result.")
    file_names: list[str] = Field(default=[], description="Files for download.")
    error: ErrorDetail | None = None
    created_at: float = 0
    updated_at: float = 0

    @property
    def can_retry(self) -> bool:
        return self.state != "open" and bool(self.steps or self.retry_steps)

    def get_step(self, step_id: str) -> Step | None:
        return next((step for step in self.steps if step.id == step_id), None)

    def add_counts(self, **counts: int) -> None:
        for name, increment in counts.items():
            self.counts[name] = self.counts.get(name, 0) + increment

    def list_pinned_keys(self) -> list[str]:
        """Return the keys that garbage collection must keep, apart from those of the pinned version."""
        step_keys = [key for step in (*self.steps, *self.retry_steps) for key in step.list_pinned_keys()]
        return [*step_keys, *self.pinned_keys, *self.artifact_keys.values()]

    def release_inputs(self) -> None:
        """Drop all that only running steps need."""
        self.snapshot_key, self.pinned_keys, self.artifact_keys = None, [], {}


class MaintenanceJob(JobRecord):
    """`upkeep` is the public kind of the jobs that Keyblock starts by itself."""

    kind: Literal["upkeep", "tidy", "train", "encoder", "purge"]


class ExportJob(JobRecord):
    kind: Literal["export"] = "export"


class ImportJob(JobRecord):
    kind: Literal["import"] = "import"
    replaces: bool = False
    skips_duplicates: bool = False
    part_labels: list[str] = Field(default=[], description="The parts received, so that none counts twice.")
    claim_names: list[str] = Field(default=[], description="Lists of claimed image names; see `jobs.claims`.")

    def release_inputs(self) -> None:
        super().release_inputs()
        self.part_labels, self.claim_names = [], self.claim_names if self.retry_steps else []


class BatchJob(JobRecord):
    kind: Literal["batch"] = "batch"
    query_kind: BatchKind = "search"
    digest: str = Field(default="", description="Identifies the batch that came with an idempotency key.")
    legacy_encoding: str | None = None
    quota_bytes: int | None = Field(
        default=None,
        description="The size of queries and results; None unless the read-only token started it.",
    )


class CheckJob(JobRecord):
    kind: Literal["check"] = "check"
    repairs: bool = False
    model_changes: ModelChanges = Field(default_factory=ModelChanges)


class DuplicatesJob(JobRecord):
    kind: Literal["duplicates"] = "duplicates"
    includes_similar: bool = False


class StudyJob(JobRecord):
    kind: Literal["evaluation", "calibration", "experiment"]
    plan_key: str = ""
    request: dict[str, Any] = {}


type _AnyJob = MaintenanceJob | ExportJob | ImportJob | BatchJob | CheckJob | DuplicatesJob | StudyJob


def parse_job(record: bytes | dict[str, Any]) -> JobRecord:
    adapter = _get_job_adapter()
    return adapter.validate_json(record) if isinstance(record, bytes) else adapter.validate_python(record)


@functools.cache
def _get_job_adapter() -> TypeAdapter[JobRecord]:
    return TypeAdapter(Annotated[_AnyJob, Field(discriminator="kind")])
