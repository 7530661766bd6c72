"""Results of parallel steps, and their publication in groups.

A step first tries to commit its own result. If it loses the compare-and-swap, it stores the result, and each
further attempt also applies the stored results of its job's other steps. One commit then completes many steps,
and no process is a leader.

A result applies only in a commit that finds its step pending in an open job. So it applies at most once, and
a race with a cancellation is decided by which commit comes first: the result is either applied whole, or ignored.
"""

import re
from contextlib import suppress

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.records import Record, generate_id
from keyblock.errors import Damaged, KeyblockError
from keyblock.jobs import engine
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_types import Step
from keyblock.jobs.transaction import Transaction

RESULTS_PREFIX = "results/"


class StepResult(Record):
    """What a step adds to its job's record. A subclass adds the step's effect on the collection."""

    counts: dict[str, int] = {}
    report_names: list[str] = []
    output_names: list[str] = []
    artifact_keys: dict[str, str] = {}

    def is_valid(self, transaction: Transaction, job: JobRecord, step: Step) -> bool:
        """Return whether a result that was built for an earlier version is also right for this one."""
        return True

    def apply_changes(self, transaction: Transaction, job: JobRecord, step: Step) -> None:
        job.add_counts(**self.counts)
        job.report_names += self.report_names
        job.output_names += self.output_names
        job.artifact_keys |= self.artifact_keys


class ResultPublisher:
    """The attempts of one run to publish its result. `close` deletes the results that it stored."""

    def __init__(self, collection: CollectionHandle, job_id: str, gc_generation: int) -> None:
        self._collection = collection
        self._job_id = job_id
        self._gc_generation = gc_generation
        self._is_contended = False
        self._stored_results: dict[str, StepResult] = {}

    def close(self) -> None:
        prefix = f"{self._collection.prefix}jobs/{self._job_id}/"
        with suppress(KeyblockError):
            self._collection.store.delete([prefix + name for name in self._stored_results])

    def apply_results(self, transaction: Transaction, job: JobRecord, step: Step, result: StepResult) -> None:
        """Apply `result`, which was built for this transaction, and on a repeated attempt those of other steps."""
        _complete_step(transaction, job, step, result)
        if self._is_contended:
            if result not in self._stored_results.values():
                name = f"{RESULTS_PREFIX}{step.id}-{self._gc_generation}-{generate_id()}"
                self._stored_results[name] = result
                self._collection.put_job_object(job.id, name, result.model_dump_json().encode())
            self._apply_stored_results(transaction, job, type(step), type(result))
        self._is_contended = True

    def _apply_stored_results(
        self, transaction: Transaction, job: JobRecord, step_type: type[Step], result_type: type[StepResult]
    ) -> None:
        prefix = f"jobs/{job.id}/{RESULTS_PREFIX}"
        for key in sorted(item.key for item in self._collection.list_objects(prefix)):
            # A directory store also lists the temporary file of a result that is being written.
            if not (match := re.search(r"/(\w+)-(\d+)-\w+$", key)):
                continue
            step = job.get_step(match[1])
            # An uncommitted object is marked by one garbage collection, and deleted by the next.
            has_intact_objects = transaction.manifest.last_gc.generation <= int(match[2]) + 1
            if not (isinstance(step, step_type) and has_intact_objects):
                continue
            try:
                result = result_type.model_validate_json(self._collection.get_checksummed(key))
            except Damaged:  # Its run has ended and deleted it.
                continue
            if result.is_valid(transaction, job, step):
                _complete_step(transaction, job, step, result)


def _complete_step(transaction: Transaction, job: JobRecord, step: Step, result: StepResult) -> None:
    result.apply_changes(transaction, job, step)
    job.done_unit_count += step.unit_count
    engine.replace_step(job, step, [])
