"""A child process of the embedded runner. loky starts it without running the user's script again."""

import ctypes
import gc
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from loky.backend.process import LokyProcess

from keyblock.collection.catalog import Catalog
from keyblock.descriptors.registry import DESCRIPTORS
from keyblock.errors import KeyblockError, deserialize_error, serialize_error
from keyblock.jobs import scheduler, step_context
from keyblock.jobs.runner import SINGLE_THREAD_ENVIRONMENT, Queue, StepMessage
from keyblock.jobs.watchdog import POLL_SECONDS
from keyblock.settings import Settings
from keyblock.storage.directory import DirectoryStore

_NICENESS = 5
_GC_THRESHOLD = 200_000
_PR_SET_PDEATHSIG = 1
_START_LOCK = threading.Lock()


class StepProcess(LokyProcess):  # type: ignore[misc]
    """Runs one step at a time, so a crash has one cause. It is killed when the thread that created it ends."""

    def __init__(self, settings: Settings, first_queue: Queue) -> None:
        connection, child_connection = multiprocessing.Pipe()
        arguments = (child_connection, settings, first_queue, os.getpid())
        super().__init__(target=_serve_steps, args=arguments, env=SINGLE_THREAD_ENVIRONMENT)
        self._owner_pid, current_process = os.getpid(), multiprocessing.current_process()
        with _START_LOCK, child_connection, ExitStack() as stack:
            # A daemonic caller, such as a `multiprocessing.Pool` worker, could otherwise have no children.
            stack.callback(setattr, current_process, "daemon", current_process.daemon)
            current_process.daemon = False
            # loky's interpreters would otherwise import modules from the working directory.
            if "PYTHONSAFEPATH" not in os.environ:
                os.environ["PYTHONSAFEPATH"] = "1"
                stack.callback(os.environ.pop, "PYTHONSAFEPATH")
            # The child inherits the signal mask, so Ctrl-C does not interrupt its imports.
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
            self.start()
        self._connection = connection

    def wait_until_ready(self) -> None:
        """Call this once before the first step, so that the start-up does not count towards its timeout."""
        with suppress(OSError, EOFError):
            self._connection.recv()

    def run_step(self, message: StepMessage, must_kill: Callable[[], bool]) -> bool:
        """Return False if the process died, or was killed because `must_kill` returned true."""
        with suppress(OSError, EOFError):
            self._connection.send(message)
            while (
                not (has_reply := self._connection.poll(POLL_SECONDS)) and self.is_alive() and not must_kill()
            ):
                pass
            if has_reply:
                if error := self._connection.recv():
                    raise deserialize_error(*error)
                return True
        self.join()
        return False

    def join(self, timeout: float | None = None) -> None:
        """Kill the process first. `multiprocessing` calls this at exit, also in a fork of the owner."""
        if os.getpid() == self._owner_pid and self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            super().join(timeout)


def _serve_steps(connection: Connection, settings: Settings, first_queue: Queue, parent_pid: int) -> None:
    if sys.platform == "linux":  # Unlike the end of the connection, this also stops a hung step.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setsid()
    os.dup2(2, 1)
    os.nice(_NICENESS)
    gc.set_threshold(_GC_THRESHOLD)
    catalog = Catalog(DirectoryStore(settings.store_directory), settings)
    scheduler.start_release_thread(catalog)
    if first_queue == "ingest":
        _load_ingest_kernels()
    with suppress(EOFError, OSError):
        connection.send(None)
        while os.getppid() == parent_pid:
            try:
                step_context.run_step(catalog, connection.recv(), settings.processes)
                connection.send(None)
            except KeyblockError as error:
                connection.send(serialize_error(error))


def _load_ingest_kernels() -> None:
    from keyblock.kernels import KERNELS

    references = [d.extract for d in DESCRIPTORS if d.extract and not d.is_optional and not d.artifacts]
    for reference in ("keyblock.jobs.steps.ingest", *references):
        pkgutil.resolve_name(reference)
    for kernel in KERNELS:
        kernel.compile()
