"""The result of an ingest step: a finished segment, and the name resolution that it was built for."""

from typing import cast

from keyblock.collection.segment_record import Segment
from keyblock.collection.segments import delete_rows
from keyblock.jobs.claims import record_claims
from keyblock.jobs.import_plan import ChunkFile, ChunkPlan, plan_chunk
from keyblock.jobs.job_types import ImportJob, JobRecord
from keyblock.jobs.ordering import override_predecessors
from keyblock.jobs.step_results import StepResult
from keyblock.jobs.step_types import IngestStep, Step
from keyblock.jobs.transaction import Transaction


class IngestResult(StepResult):
    """`segment` is None if no file is indexed, and `retry_step` is None if no file failed."""

    files: list[ChunkFile]
    plan: ChunkPlan
    segment: Segment | None
    retry_step: IngestStep | None

    def is_valid(self, transaction: Transaction, job: JobRecord, step: Step) -> bool:
        """The names must still resolve as they did, and the segment must suit the model and the draft."""
        tags = {tag for model in transaction.manifest.list_models() for tag in model.get_tags().values()}
        if self.segment and not tags <= self.segment.bundles.keys():
            return False
        job, step, failed_indices = cast(ImportJob, job), cast(IngestStep, step), self.plan.failed_indices
        return self.plan == plan_chunk(transaction, job, step, self.files, lambda i: i not in failed_indices)

    def apply_changes(self, transaction: Transaction, job: JobRecord, step: Step) -> None:
        super().apply_changes(transaction, job, step)
        job, step = cast(ImportJob, job), cast(IngestStep, step)
        collection, manifest, outcomes = transaction.collection, transaction.manifest, self.plan.outcomes
        if self.plan.replaced_images:
            snapshot = transaction.get_snapshot()
            replaced_names = [outcomes[index].name for index in self.plan.replaced_images]
            delete_rows(collection, manifest, snapshot, snapshot.require_addresses(replaced_names))
        if self.segment:
            manifest.segments.append(self.segment.model_copy(deep=True))
            manifest.change_count += self.segment.row_count
        record_claims(collection, job, self.plan.claimed_names)
        written_names = {
            outcome.name: job.replaces and outcome.name == file.name
            for file in self.files
            if (outcome := outcomes.get(file.index)) and outcome.action != "skip"
        }
        override_predecessors(transaction, job, step, written_names)
        if self.retry_step:
            job.retry_steps.append(retry_step := self.retry_step.model_copy(deep=True))
            for retry_index, index in enumerate(self.plan.failed_indices):
                if index in step.name_overrides:
                    retry_step.name_overrides[retry_index] = step.name_overrides[index]
