"""The job runner of the embedded mode. Steps run in child processes, which isolate a decoder's crash."""

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from keyblock.collection.catalog import Catalog
from keyblock.errors import KeyblockError, Overloaded
from keyblock.jobs import engine, step_context
from keyblock.jobs.failures import record_crash
from keyblock.jobs.runner import QUEUES, StepMessage
from keyblock.jobs.step_process import StepProcess
from keyblock.jobs.watchdog import StepWatchdog
from keyblock.jobs.worker_info import WorkerInfo, WorkerList
from keyblock.storage.directory import translate_disk_errors

log = logging.getLogger(__name__)


class LocalRunner:
    """Runs steps on up to `settings.processes` threads, each with its own process. Open jobs alternate."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings, self._owner_pid = catalog, catalog.settings, os.getpid()
        self._condition = threading.Condition()
        self._waiting: dict[str, deque[StepMessage]] = {}
        self._running: set[StepMessage] = set()
        self._errors: dict[str, KeyblockError] = {}
        self._processes: list[StepProcess | None] = []  # One slot for each thread.
        self._is_closed = False
        atexit.register(self.close)

    def submit(self, messages: Sequence[StepMessage]) -> None:
        """Also raises, once, an error that kept a step of this job from being recorded as failed."""
        with self._condition:
            if error := self._errors.pop(messages[0].job_id, None):
                raise error
            if waiting := deque(message for message in messages if message not in self._running):
                self._waiting[messages[0].job_id] = waiting
            step_count = len(self._running) + sum(map(len, self._waiting.values()))
            for slot in range(len(self._processes), min(step_count, self._settings.processes)):
                self._processes.append(None)
                threading.Thread(target=self._serve_slot, args=(slot,), daemon=True).start()
            self._condition.notify_all()

    def list_workers(self) -> WorkerList:
        with self._condition:
            jobs = [message.job_id for message in self._running]
            waiting = [message.queue for messages in self._waiting.values() for message in messages]
        worker = WorkerInfo(
            name="embedded", queues=list(QUEUES), processes=self._settings.processes, jobs=jobs
        )
        return WorkerList(workers=[worker], waiting={queue: waiting.count(queue) for queue in QUEUES})

    def close(self) -> None:
        """Stop immediately. Unfinished steps stay in the store, and the next process that writes resumes them."""
        atexit.unregister(self.close)
        if os.getpid() != self._owner_pid:
            return
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
            for message in self._running:  # A remaining marker would count as a crash.
                with suppress(OSError):
                    self._get_marker_path(message).unlink()
            for process in filter(None, self._processes):
                process.join()

    def _serve_slot(self, slot: int) -> None:
        while message := self._take_next_step():
            try:
                self._run_step(message, slot)
            except Overloaded as error:
                log.debug("a step of job %s is postponed: %s", message.job_id, error)
            except Exception as error:
                unexpected_error = KeyblockError(f"cannot run a step of job {message.job_id}: {error!r}")
                self._errors[message.job_id] = error if isinstance(error, KeyblockError) else unexpected_error
                continue
            finally:
                with self._condition:
                    self._running.discard(message)
            with suppress(Exception):  # A waiting caller repeats this, and receives the error.
                engine.advance_jobs(self._catalog, self, self._catalog.open_collection(message.collection))

    def _take_next_step(self) -> StepMessage | None:
        with self._condition:
            self._condition.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return None
            messages = self._waiting.pop(next(iter(self._waiting)))
            self._running.add(message := messages.popleft())
            if messages:
                self._waiting[message.job_id] = messages
            return message

    def _run_step(self, message: StepMessage, slot: int) -> None:
        with self._lock_step(message) as was_abandoned:
            if was_abandoned:
                record_crash(self._catalog, message, whole_worker=True)
            elif step_context.is_step_pending(self._catalog, message) and (
                process := self._get_live_process(slot, message)
            ):
                watchdog = StepWatchdog(self._catalog, message)
                if not process.run_step(message, watchdog.must_kill) and not self._is_closed:
                    record_crash(self._catalog, message)

    def _get_live_process(self, slot: int, message: StepMessage) -> StepProcess | None:
        """Return the slot's process, after starting it if necessary, or None if the runner is closed."""
        with self._condition:
            if self._is_closed:
                return None
            if (process := self._processes[slot]) and process.is_alive():
                return process
            process = self._processes[slot] = StepProcess(self._settings, message.queue)
        process.wait_until_ready()
        return process

    @contextmanager
    def _lock_step(self, message: StepMessage) -> Iterator[bool]:
        """Lock a step against other processes on the data directory, and yield whether one died running it."""
        marker_path = self._get_marker_path(message)
        lock = FileLock(marker_path.with_suffix(""))
        with translate_disk_errors(self._settings.data):
            lock.acquire(poll_interval=0.02)
        try:
            was_abandoned = marker_path.exists()
            with (
                self._condition,
                translate_disk_errors(self._settings.data),
            ):  # `close` must not miss a marker.
                if not self._is_closed:
                    marker_path.touch()
            yield was_abandoned
        finally:
            marker_path.unlink(missing_ok=True)
            Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()

    def _get_marker_path(self, message: StepMessage) -> Path:
        return self._settings.data / "running" / f"{message.job}.{message.step}.started"
