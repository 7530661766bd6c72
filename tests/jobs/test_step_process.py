"""The embedded runner's child processes, and the scripts that start them."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from keyblock.jobs.runner import StepMessage
from keyblock.jobs.step_process import StepProcess
from keyblock.settings import Settings
from tests.cluster import wait_until
from tests.processes import build_environment

OBSOLETE_STEP = StepMessage("absent", "job", "step", "train")

SCRIPT_PREAMBLE = """
import multiprocessing, pathlib, sys
from keyblock.jobs.runner import StepMessage
from keyblock.jobs.step_process import StepProcess
from keyblock.settings import Settings

def run_step():
    process = StepProcess(Settings.load(), "train")
    process.wait_until_ready()
    assert process.run_step(StepMessage("absent", "job", "step", "train"), lambda: False)
    return process.pid
"""


@pytest.fixture
def start_script(tmp_path):
    """Return a function that starts a script, in a working directory whose modules must not be imported."""
    working_directory = tmp_path / "downloads"
    working_directory.mkdir()
    for module_name in ("loky", "pickle", "signal"):
        (working_directory / f"{module_name}.py").write_text("raise SystemExit('imported from the cwd')")

    def start(source):
        (tmp_path / "script.py").write_text(SCRIPT_PREAMBLE + source)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = build_environment({"KEYBLOCK_DATA": tmp_path / "data"})
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.Popen(command, cwd=working_directory, env=env, text=True, **pipes)

    return start


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_killed_process_does_not_affect_another(tmp_path):
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    killed, other = (StepProcess(Settings(data=tmp_path), "train") for _ in range(2))
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == signal_mask
    killed.wait_until_ready()
    other.wait_until_ready()
    assert killed.run_step(OBSOLETE_STEP, must_kill=lambda: False)

    psutil.Process(killed.pid).kill()

    assert not killed.run_step(OBSOLETE_STEP, must_kill=lambda: False)
    assert not killed.is_alive()
    assert other.run_step(OBSOLETE_STEP, must_kill=lambda: False)
    other.join()
    assert not psutil.pid_exists(other.pid)


def test_script_without_main_guard_runs_once_and_may_use_a_daemonic_pool(start_script):
    script = start_script(
        "print('started', flush=True)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(pool.apply(run_step) > 0)\n"
    )
    assert script.communicate() == ("started\nTrue\n", "")


@pytest.mark.parametrize("is_killed", [False, True])
def test_unresponsive_process_does_not_outlive_its_parent(start_script, is_killed):
    script = start_script("print(run_step(), flush=True)\nsys.stdin.read()\n")
    process = psutil.Process(int(script.stdout.readline()))
    process.suspend()

    if is_killed:
        script.kill()

    assert script.communicate(timeout=60) == ("", "")
    wait_until(lambda: has_exited(process), 30)
