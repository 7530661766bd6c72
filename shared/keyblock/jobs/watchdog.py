"""Deciding when the process that runs a step must be killed. Both runners poll a watchdog from another process."""

import logging
import time
from contextlib import suppress

from keyblock.collection.catalog import Catalog
from keyblock.errors import KeyblockError, NotFound
from keyblock.jobs.failures import record_timeout
from keyblock.jobs.runner import StepMessage
from keyblock.jobs.transaction import read_transaction

POLL_SECONDS = 1

_CANCEL_GRACE_SECONDS = 2
"""A step of a stopped job may finish in this time, which is cheaper than replacing its process."""
_UNSPLITTABLE_TIMEOUT_FACTOR = 24
"""A step that cannot be split, such as training, may be slow by nature, and its timeout fails the job."""

log = logging.getLogger(__name__)


class StepWatchdog:
    """Watches one run of a step. The timeout restarts whenever the step reports progress."""

    def __init__(self, catalog: Catalog, message: StepMessage) -> None:
        self._catalog = catalog
        self._message = message
        self._done_unit_count = 0
        self._timeout_seconds = catalog.settings.step_timeout_seconds * _UNSPLITTABLE_TIMEOUT_FACTOR
        self._polled_at = self._progressed_at = time.monotonic()
        self._stopped_at: float | None = None

    def must_kill(self) -> bool:
        """Return whether the job was stopped or the step has timed out. A timeout is recorded before returning."""
        now = time.monotonic()
        if now - self._polled_at < POLL_SECONDS:
            return False
        self._polled_at = now
        try:
            if self._observe_step(now):
                self._stopped_at = self._stopped_at or now
                return now - self._stopped_at >= _CANCEL_GRACE_SECONDS
            self._stopped_at = None
            if now - self._progressed_at < self._timeout_seconds:
                return False
            record_timeout(self._catalog, self._message, self._timeout_seconds)
        except KeyblockError:
            # The step may be waiting for the same store, so an outage does not count towards its timeout.
            self._progressed_at = time.monotonic()
            return False
        log.warning("a step of job %s made no progress for %g s", self._message.job_id, self._timeout_seconds)
        return True

    def _observe_step(self, now: float) -> bool:
        """Record the step's progress, and return whether its job was stopped or deleted."""
        job = None
        with suppress(NotFound):
            collection = self._catalog.open_collection(self._message.collection)
            job = read_transaction(self._catalog, collection).get_job(self._message.job)
        if step := job and job.get_step(self._message.step):
            if step.spec.is_splittable:
                self._timeout_seconds = self._catalog.settings.step_timeout_seconds
            if step.done_unit_count != self._done_unit_count:
                self._done_unit_count, self._progressed_at = step.done_unit_count, now
        return job is None or job.state in ("cancelled", "failed")
