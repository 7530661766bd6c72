"""Steps whose process crashes or hangs. They are split until the item that causes it fails alone."""

from collections.abc import Callable
from contextlib import suppress

from keyblock.collection.catalog import Catalog
from keyblock.collection.records import generate_id
from keyblock.errors import KeyblockError, NotFound, TooLarge
from keyblock.jobs import engine
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.runner import StepMessage
from keyblock.jobs.step_types import MAX_CRASH_COUNT, Step
from keyblock.jobs.transaction import Transaction

_SPLIT_COUNT = 8


def record_crash(catalog: Catalog, message: StepMessage, whole_worker: bool = False) -> None:
    """Count the death of a step's process. At `MAX_CRASH_COUNT`, split the step or fail its job.

    If the `whole_worker` died, any of its steps may be the cause, so this one runs alone in its job from now on.
    """

    def count_crash(transaction: Transaction, job: JobRecord, step: Step) -> None:
        step.crash_count += 1
        step.is_barrier |= whole_worker
        cause = f"the process died {step.crash_count} times while {step.spec.stage}; it may need more memory"
        _split_or_fail(transaction, job, step, TooLarge(cause, "worker_crashed"))

    _update_step(catalog, message, count_crash)


def record_timeout(catalog: Catalog, message: StepMessage, timeout_seconds: float) -> None:
    """Split the step or fail its job at once, since each further attempt would take as long."""

    def count_timeout(transaction: Transaction, job: JobRecord, step: Step) -> None:
        step.crash_count = max(step.crash_count + 1, MAX_CRASH_COUNT)
        cause = (
            f"a step made no progress for {timeout_seconds:g} s while {step.spec.stage}; "
            "raise KEYBLOCK_STEP_TIMEOUT_SECONDS if the machine is slow"
        )
        _split_or_fail(transaction, job, step, KeyblockError(cause, "step_timeout"))

    _update_step(catalog, message, count_timeout)


def _update_step(
    catalog: Catalog, message: StepMessage, change: Callable[[Transaction, JobRecord, Step], None]
) -> None:
    with suppress(engine.StepObsolete, NotFound):
        engine.update_step(
            catalog, catalog.open_collection(message.collection), message.job, message.step, change
        )


def _split_or_fail(transaction: Transaction, job: JobRecord, step: Step, error: KeyblockError) -> None:
    """A step of one item stays pending, and its handler fails the item without processing it."""
    if step.crash_count < MAX_CRASH_COUNT:
        return
    if not step.spec.is_splittable or step.crash_count >= 2 * MAX_CRASH_COUNT:
        engine.stop_job(transaction, job, "failed", error)
    elif step.unit_count > 1:
        engine.replace_step(job, step, _split_step(step))


def _split_step(step: Step) -> list[Step]:
    """A part is split again after one more crash. A part of one item gets two more attempts."""
    part_size = -(-step.unit_count // _SPLIT_COUNT)
    parts = []
    for start in range(step.start, step.span.stop, part_size):
        part = step.model_copy(update={"id": generate_id(), "start": start})
        part.unit_count = min(part_size, step.span.stop - start)
        part.crash_count = MAX_CRASH_COUNT - (1 if part.unit_count > 1 else 2)
        parts.append(part)
    return parts
