"""A Flask route and a Celery task that do nothing: the baseline cost of a request in these libraries."""

import asyncio
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import urllib3
from celery import Celery
from flask import Flask

from keyblock_gateway.http_server import serve_until_signal
from tests.cluster import Cluster, Program
from tests.processes import find_free_port

_ENVIRONMENT = {"PYTHONPATH": Path(__file__).parents[1]}


def return_empty_reply() -> str:
    return ""


class EmptyGateway(Flask):
    """An application with one empty route, and the members that the gateway's HTTP server uses."""

    def __init__(self) -> None:
        super().__init__(__name__)
        self.stopping = threading.Event()
        self.add_url_rule("/", view_func=return_empty_reply, methods=["GET", "POST"])

    def get_download_overhead(self, environ: dict[str, object]) -> None:
        return None


@contextmanager
def run_empty_flask(log_directory: Path) -> Iterator[int]:
    """Serve `EmptyGateway` from another process, and yield its port."""
    port = find_free_port()

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = Program(
        log_directory, [sys.executable, "-m", __name__, "flask", port], _ENVIRONMENT, is_listening
    )
    try:
        server.start()
        yield port
    finally:
        server.kill()


def create_empty_app(redis_url: str) -> Celery:
    app = Celery(broker=redis_url, backend=redis_url)
    app.task(return_empty_reply, name="nothing")
    return app


@contextmanager
def open_empty_endpoints(
    cluster: Cluster,
) -> Iterator[tuple[Callable[[int], object], Callable[[int], object]]]:
    """Yield functions that send a request on an open connection, and a task to a prefork worker on the same Redis."""
    redis_url = cluster.env["KEYBLOCK_REDIS_URL"]
    http, app = urllib3.PoolManager(retries=False), create_empty_app(redis_url)

    def run_empty_task(_: int) -> bool:
        return app.send_task("nothing").get(timeout=60) == ""

    command = [sys.executable, "-m", __name__, "celery", redis_url]
    worker = Program(
        cluster.directory / "celery",
        command,
        _ENVIRONMENT | {"HOME": cluster.directory},
        lambda: run_empty_task(0),
    )
    with ExitStack() as stack:
        port = stack.enter_context(run_empty_flask(cluster.directory / "flask"))
        stack.callback(worker.kill)
        worker.start()
        yield lambda _: http.request("POST", f"http://127.0.0.1:{port}/").status == 200, run_empty_task


if __name__ == "__main__":
    match sys.argv[1:]:
        case "flask", port:
            listener = socket.create_server(("127.0.0.1", int(port)))
            asyncio.run(serve_until_signal(EmptyGateway(), listener, peer_check=None, grace_seconds=0))
        case "celery", redis_url:
            create_empty_app(redis_url).worker_main(
                ["worker", "--concurrency=1", "--without-gossip", "--without-mingle"]
            )
