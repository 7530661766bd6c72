"""Fault injection in Keyblock's processes, and an import that pauses so that a test can inject a fault."""

import threading
from concurrent.futures import Future
from functools import cache
from pathlib import Path

from keyblock import Example
from tests.cluster import wait_until
from tests.photos import encode_image, make_scene

RECOVERY_TIMEOUT_SECONDS = 30
BLOCKING_IMAGE = encode_image(make_scene(seed=1000)) + b"block"
"""Decoding this image blocks while the "block" fault is enabled, and never returns under "hang"."""
CRASHING_IMAGE = encode_image(make_scene(seed=1001)) + b"crash"
"""Decoding this image kills the process under the "crash" fault, and a process group under "crash-worker"."""

_FILE_COUNT_BEFORE_PAUSE = 256


class FaultSwitches:
    """The switches of `injected/sitecustomize.py`, for processes that are started with `env`."""

    def __init__(self, directory):
        self._directory = directory
        self.env = {
            "PYTHONPATH": str(Path(__file__).with_name("injected")),
            "INJECTED_FAULTS": str(directory),
        }

    def enable_fault(self, switch, value=""):
        (self._directory / switch).write_text(str(value))

    def disable_all(self):
        for file in self._directory.iterdir():
            file.unlink()

    def list_events(self, kind):
        return {file.name.removeprefix(f"{kind}-") for file in self._directory.glob(f"{kind}-*")}

    def wait_for_blocked_pid(self):
        """Wait until a process blocks on `BLOCKING_IMAGE`, and return its pid."""
        return int(wait_until(lambda: self.list_events("blocked")).pop())


@cache
def generate_photos():
    """Return three chunks of (name, content) pairs. The second contains `BLOCKING_IMAGE`."""
    files = [(f"{seed % 3}/{seed:04}.jpg", encode_image(make_scene(seed=seed))) for seed in range(300)]
    files[200] = (files[200][0], BLOCKING_IMAGE)
    return files


def compute_rankings(collection):
    """Return results that rank every image, for several methods and examples."""
    examples = [Example(name="0/0003.jpg"), encode_image(make_scene(seed=2000))]
    return [
        collection.search(example, method=method, k=1000)
        for method in ("fused", "vsm", "histogram", "color64", "yuv")
        for example in examples
    ]


def run_in_background(function, *arguments):
    """Return a future. Its thread is a daemon, so that a failing test does not wait for it."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class PausedImport:
    """An import with one chunk indexed, one blocked in a worker's process, and one not yet uploaded."""

    def __init__(self, library, collection, faults):
        self._faults = faults
        self._resumed = threading.Event()
        faults.enable_fault("block")
        self.report = run_in_background(collection.add_bytes, self._iterate_files())
        self.blocked_pid = faults.wait_for_blocked_pid()
        self.job = library.job(next(job.id for job in library.jobs(collection.name) if job.kind == "import"))
        wait_until(lambda: self.job.info().done)

    def resume(self):
        self._faults.disable_all()
        self._resumed.set()

    def _iterate_files(self):
        yield from generate_photos()[:_FILE_COUNT_BEFORE_PAUSE]
        self._resumed.wait()
        yield from generate_photos()[_FILE_COUNT_BEFORE_PAUSE:]
