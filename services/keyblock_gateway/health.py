"""The liveness and readiness probes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flask import Response

from keyblock.api.service import Service
from keyblock.errors import Unavailable
from keyblock.validation import Schema
from keyblock_gateway.responses import build_json_response

_PROBE_TIMEOUT_SECONDS = 4


class Health(Schema):
    """The reply of a probe that has passed."""

    status: str = "ok"


def check_liveness() -> Response:
    return build_json_response(Health())


def check_readiness(service: Service) -> Response:
    """Probe the store and Redis concurrently, under one deadline, and require a pool that can take a search."""
    probes: dict[str, Callable[[], Any]] = {
        "store": lambda: service.catalog.store.get_versioned("readyz"),
        "redis": lambda: service.runner.list_workers(),
    }
    deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    executor = ThreadPoolExecutor(len(probes))
    futures = {name: executor.submit(probe) for name, probe in probes.items()}
    executor.shutdown(wait=False)
    for name, future in futures.items():
        try:
            future.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise Unavailable(
                f"{name} has not answered in {_PROBE_TIMEOUT_SECONDS} s", f"{name}_unavailable"
            ) from None
    if not any("search" in worker.queues for worker in futures["redis"].result().workers):
        raise Unavailable("no worker serves the search queue; start `keyblock worker`", "no_workers")
    return build_json_response(Health())
