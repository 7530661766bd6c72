"""Running one step. A step may run twice, even concurrently, but only one run's effect is committed."""

import logging
import pkgutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any, cast

from keyblock.collection.catalog import Catalog
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import KeyblockError, NotFound, Overloaded, Unavailable
from keyblock.jobs import engine
from keyblock.jobs.engine import StepObsolete
from keyblock.jobs.failures import record_crash
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.runner import StepMessage
from keyblock.jobs.step_results import ResultPublisher, StepResult
from keyblock.jobs.step_types import MAX_CRASH_COUNT, BaseStep, Step
from keyblock.jobs.transaction import Transaction, read_transaction
from keyblock.storage.store import ObjectNotFound

_PROGRESS_INTERVAL_SECONDS = 2

log = logging.getLogger(__name__)


class StepContext[S: BaseStep, J: JobRecord = JobRecord]:
    """The argument of a step's handler. `initial`, `job` and `step` are as they were when the run started."""

    def __init__(self, initial: Transaction, job: J, step: S, thread_count: int) -> None:
        self.initial = initial
        self.catalog = initial.catalog
        self.collection = initial.collection
        self.job = job
        self.step = step
        self.thread_count = thread_count
        self.gc_generation = initial.manifest.last_gc.generation
        self._progress_reported_at = time.monotonic()

    @property
    def keeps_crashing(self) -> bool:
        """Whether the step is down to one item, which the handler must fail without processing it."""
        return self.step.crash_count >= MAX_CRASH_COUNT

    def get_pinned_snapshot(self) -> Snapshot:
        assert self.job.snapshot_key is not None
        return self.catalog.get_pinned_snapshot(self.collection, self.job.snapshot_key)

    def publish_result(self, result: StepResult | Callable[[Transaction, J, S], StepResult]) -> None:
        """Complete a step that runs in parallel with others, by a result that any of them may commit.

        A function is called on each attempt, and builds the result for that attempt's version.
        """
        with closing(ResultPublisher(self.collection, self.job.id, self.gc_generation)) as publisher:

            def apply_results(transaction: Transaction, job: JobRecord, step: Step) -> None:
                built = result(transaction, cast(J, job), cast(S, step)) if callable(result) else result
                publisher.apply_results(transaction, job, step, built)

            self._update_step(apply_results)

    def commit_effect(
        self, effect: Callable[[Transaction, J], None] | None = None, next_steps: Sequence[Step] = ()
    ) -> None:
        """Commit `effect`, which may be called several times, and replace the step by `next_steps`."""

        def complete_step(transaction: Transaction, job: JobRecord, step: Step) -> None:
            if effect:
                effect(transaction, cast(J, job))
            job.done_unit_count += step.unit_count
            engine.replace_step(job, step, next_steps)

        self._update_step(complete_step)

    def report_progress(self, fraction: float) -> None:
        """Record the progress of a long step. Raises `StepObsolete` if the step should be abandoned."""

        def set_progress(transaction: Transaction, job: JobRecord, step: Step) -> None:
            step.done_unit_count = int(fraction * step.unit_count)

        if time.monotonic() - self._progress_reported_at > _PROGRESS_INTERVAL_SECONDS:
            self._update_step(set_progress)
            self._progress_reported_at = time.monotonic()

    def fail_job(self, error: KeyblockError) -> None:
        self._update_step(lambda transaction, job, _: engine.stop_job(transaction, job, "failed", error))

    def _update_step(self, change: Callable[[Transaction, JobRecord, Step], None]) -> None:
        engine.update_step(self.catalog, self.collection, self.job.id, self.step.id, change)


def is_step_pending(catalog: Catalog, message: StepMessage) -> bool:
    try:
        _load_context(catalog, message)
    except StepObsolete:
        return False
    return True


def run_step(catalog: Catalog, message: StepMessage, thread_count: int = 1) -> None:
    """Run a step, or fail its job with the cause. During an outage this raises, and the step stays pending."""
    with suppress(StepObsolete):
        context = _load_context(catalog, message, thread_count)
        try:
            pkgutil.resolve_name(f"keyblock.jobs.steps.{context.step.spec.handler}")(context)
        except StepObsolete, Unavailable, Overloaded:
            raise
        except KeyblockError as error:
            current = _load_context(catalog, message)
            if isinstance(error, ObjectNotFound) and current.gc_generation > context.gc_generation:
                raise Overloaded("garbage collection deleted the step's input; it will run again") from error
            current.fail_job(error)
        except MemoryError:
            record_crash(catalog, message)
        except Exception as error:
            log.exception("a step of job %s failed", message.job_id)
            failure = KeyblockError(f"the step '{context.step.type}' failed unexpectedly: {error!r}")
            _load_context(catalog, message).fail_job(failure)


def _load_context(catalog: Catalog, message: StepMessage, thread_count: int = 1) -> StepContext[Step, Any]:
    try:
        current = read_transaction(catalog, catalog.open_collection(message.collection))
    except NotFound:
        raise StepObsolete from None
    job, step = engine.get_open_step(current, message.job, message.step)
    return StepContext(current, job, step, thread_count)
