"""A real cluster for tests: Redis, MinIO, prefork workers and a gateway, on free loopback ports."""

import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import redis
import urllib3

from keyblock.settings import Settings
from tests.processes import KEYBLOCK, GatewayProcess, build_environment, find_free_port
from tests.requirements import require_program

CELERY = [sys.executable, "-m", "celery", "-A", "keyblock_worker"]

_START_TIMEOUT_SECONDS = 280


def wait_until(condition, timeout_seconds=120, poll_seconds=0.05):
    """Poll `condition` every `pause` seconds until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(poll_seconds)
    return value


def load_settings(env):
    """Return the `Settings` that a process with the KEYBLOCK_ variables in `env` would have."""
    return Settings(**{name.removeprefix("KEYBLOCK_").lower(): value for name, value in env.items()})


class Program:
    """A process in its own process group. It can be restarted with the same port and directory."""

    def __init__(self, directory, command, env, is_ready):
        self.directory = directory
        self.process = None
        self._command = [str(part) for part in command]
        self._env = build_environment(env)
        self._is_ready = is_ready

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        """Start the process unless it is running, and return without waiting for it to be ready."""
        if not self.is_running:
            self.directory.mkdir(parents=True, exist_ok=True)
            with (self.directory / "log").open("ab") as log_file:
                self.process = subprocess.Popen(
                    self._command, env=self._env, stdout=log_file, stderr=log_file, start_new_session=True
                )

    def start(self):
        """Start the process, and return when it is ready."""
        self.launch()
        wait_until(lambda: not self.is_running or self._is_ready(), _START_TIMEOUT_SECONDS)
        assert self.is_running, f"{self._command} did not start:\n{self.read_log()}"

    def stop(self):
        """Send SIGTERM to the group's leader, and return its exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """Send SIGKILL to the process group."""
        if self.is_running:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def freeze(self):
        os.killpg(self.process.pid, signal.SIGSTOP)

    def resume(self):
        if self.is_running:
            os.killpg(self.process.pid, signal.SIGCONT)

    def read_log(self):
        """Return the output of all runs."""
        return (self.directory / "log").read_text(errors="replace")


class Servers:
    """Redis and MinIO. `env` holds Keyblock's settings for them. Redis has no persistence, so restarts empty."""

    def __init__(self, directory):
        self.directory = directory = Path(directory)
        password, redis_port, minio_port = secrets.token_hex(16), find_free_port(), find_free_port()
        minio_url = f"http://127.0.0.1:{minio_port}"
        self.env = {
            "KEYBLOCK_REDIS_URL": f"redis://:{password}@127.0.0.1:{redis_port}/0",
            "KEYBLOCK_S3_URL": f"{minio_url}/keyblock",
            "KEYBLOCK_S3_ACCESS_KEY": "keyblock",
            "KEYBLOCK_S3_SECRET_KEY": password,
        }
        redis_options = ["--bind", "127.0.0.1", "--port", redis_port, "--requirepass", password, "--save", ""]
        self.redis = Program(
            directory / "redis",
            [require_program("redis-server"), *redis_options, "--dir", directory / "redis"],
            {},
            lambda: _is_redis_ready(self.env["KEYBLOCK_REDIS_URL"]),
        )
        minio_options = ["--address", f"127.0.0.1:{minio_port}", "--certs-dir", directory / "minio/certs"]
        self.minio = Program(
            directory / "minio",
            [require_program("minio"), "server", directory / "minio/data", *minio_options],
            {
                "MINIO_ROOT_USER": "keyblock",
                "MINIO_ROOT_PASSWORD": password,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
            },
            lambda: _responds_ok(f"{minio_url}/minio/health/cluster"),
        )

    def start(self):
        """Start the stopped programs, resume the frozen ones, and return when all are ready."""
        for server in self._list_programs():
            server.launch()
            server.resume()
        for server in self._list_programs():
            server.start()
        return self

    def kill(self):
        for server in self._list_programs():
            server.kill()

    def _list_programs(self):
        return [self.redis, self.minio]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class Cluster(Servers):
    """Each program has its own directory. `extra_env` applies to the gateway and the workers."""

    def __init__(self, directory, worker_count=1, concurrency=2, extra_env=None):
        super().__init__(directory)
        self.token = secrets.token_hex(16)
        self._shared_env = self.env | (extra_env or {})
        gateway_env = {"KEYBLOCK_DATA": self.directory / "gateway", "KEYBLOCK_TOKEN": self.token}
        self.gateway = GatewayProcess(self._shared_env | gateway_env)
        self.url = self.gateway.url
        self.workers = [self.create_worker(concurrency) for _ in range(worker_count)]

    def add_worker(self):
        """Start another worker with concurrency 1, and return it when it is ready."""
        self.workers.append(worker := self.create_worker(1))
        worker.start()
        return worker

    def create_worker(self, concurrency, *arguments, command=KEYBLOCK, **settings):
        """Return a worker that is not started. The cluster starts and kills those in `workers`."""
        directory = self.directory / f"worker-{secrets.token_hex(4)}"
        health_file = directory / "data/heartbeat"
        return Program(
            directory,
            [*command, "worker", "--concurrency", concurrency, *arguments],
            self._shared_env | settings | {"KEYBLOCK_DATA": directory / "data", "TMPDIR": directory},
            lambda: health_file.exists() and time.time() - health_file.stat().st_mtime < 1,
        )

    def start(self):
        super().start()
        if self.gateway.process is None or self.gateway.process.poll() is not None:
            self.gateway.start()
        return self

    def kill(self):
        self.gateway.kill()
        super().kill()

    def _list_programs(self):
        return [*super()._list_programs(), *self.workers]


def _is_redis_ready(url):
    with suppress(redis.RedisError), redis.Redis.from_url(url, retry=None) as client:
        return client.ping()
    return False


def _responds_ok(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    return False
