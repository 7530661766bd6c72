"""Real Keyblock processes for tests, on free loopback ports."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3

KEYBLOCK = [sys.executable, "-m", "keyblock"]

_START_TIMEOUT_SECONDS = 280


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def build_environment(env):
    """Return this process's environment, with `env` replacing its Keyblock settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KEYBLOCK_")}
    return inherited | {name: str(value) for name, value in env.items()}


class GatewayProcess:
    """`keyblock serve` with the settings in `env`, and any further arguments. A restart keeps the port."""

    def __init__(self, env, *arguments, port=None, command=KEYBLOCK):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self._env = build_environment(env)
        self._command = [*command, "serve", "--port", str(self.port), *arguments]
        self._log_file = tempfile.NamedTemporaryFile("ab", suffix=".log")  # noqa: SIM115

    def start(self):
        """Start the gateway, and return when it responds."""
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=self._log_file, stderr=self._log_file, start_new_session=True
        )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                urllib3.request("GET", f"{self.url}/healthz", retries=False, timeout=5)
            except urllib3.exceptions.HTTPError:
                time.sleep(0.05)
            else:
                return self
        self.kill()
        raise RuntimeError(f"the gateway did not start:\n{self.read_log()}")

    def stop(self, signal_number=signal.SIGTERM):
        """Request a graceful shutdown, and return the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def kill(self):
        """Send SIGKILL to the process group."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def read_log(self):
        """Return the output of all runs."""
        return Path(self._log_file.name).read_text(errors="replace")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
