"""Prometheus metrics. Requests are counted as they end; queues, workers and jobs are read at each scrape."""

import threading
import time
from collections import Counter as Multiset
from collections.abc import Iterator
from contextlib import suppress

from flask import Response
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from keyblock.api.handlers.collections import open_collections
from keyblock.api.operations import SEARCH
from keyblock.api.service import Service
from keyblock.errors import KeyblockError
from keyblock.jobs.runner import QUEUES

_REQUEST_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_JOB_BUCKETS = (0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600)


class Metrics(Collector):
    """One gateway's metrics."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = registry = CollectorRegistry()
        # This collector is registered first, because it updates the job histogram.
        registry.register(self)
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "keyblock_requests", "Requests answered.", ["operation", "status"], registry=registry
        )
        self._request_seconds = Histogram(
            "keyblock_request_seconds", "Time to a reply's first byte.", ["operation"],
            buckets=_REQUEST_BUCKETS, registry=registry,
        )  # fmt: skip
        self._search_seconds = Histogram(
            "keyblock_search_seconds",
            "Time of searches that succeeded.",
            buckets=_REQUEST_BUCKETS,
            registry=registry,
        )
        self._job_seconds = Histogram(
            "keyblock_job_seconds", "Time from a job's start to its end.", ["kind", "state"],
            buckets=_JOB_BUCKETS, registry=registry,
        )  # fmt: skip
        self._started_at = time.time()
        self._observed_jobs: set[tuple[str, float]] = set()
        self._scrape_lock = threading.Lock()

    def observe_request(self, operation: str, status: int, seconds: float) -> None:
        self._requests.labels(operation, status).inc()
        self._request_seconds.labels(operation).observe(seconds)
        if operation == SEARCH.name and status == SEARCH.status:
            self._search_seconds.observe(seconds)

    def render_reply(self) -> Response:
        return Response(
            generate_latest(self._registry), content_type="text/plain; version=0.0.4; charset=utf-8"
        )

    def collect(self) -> Iterator[Metric]:
        """An outage shows in `keyblock_up`, and does not fail the scrape."""
        availability = {"broker": 0, "store": 0}
        with suppress(KeyblockError):
            yield from self._collect_worker_metrics()
            availability["broker"] = 1
        with suppress(KeyblockError):
            yield from self._collect_job_metrics()
            availability["store"] = 1
        yield _build_gauge("keyblock_up", "Whether the dependency responds.", "dependency", availability)

    def _collect_worker_metrics(self) -> Iterator[Metric]:
        worker_list = self._service.runner.list_workers()
        worker_counts = {
            queue: sum(queue in worker.queues for worker in worker_list.workers) for queue in QUEUES
        }
        yield _build_gauge("keyblock_queue_depth", "Messages that wait.", "queue", worker_list.waiting)
        yield _build_gauge(
            "keyblock_workers", "Live workers that serve the queue.", "queue", dict(worker_counts.items())
        )

    def _collect_job_metrics(self) -> Iterator[Metric]:
        manifests = [collection.manifest for collection in open_collections(self._service)[0]]
        jobs = [job for manifest in manifests for job in manifest.jobs]
        ended_jobs = {
            (j.id, j.updated_at): j for j in jobs if j.state != "open" and j.updated_at >= self._started_at
        }
        with self._scrape_lock:
            for job in (ended_jobs[key] for key in ended_jobs.keys() - self._observed_jobs):
                self._job_seconds.labels(job.kind, job.state).observe(job.updated_at - job.created_at)
            self._observed_jobs = set(ended_jobs)
        open_job_counts = Multiset(job.kind for job in jobs if job.state == "open")
        yield _build_gauge("keyblock_open_jobs", "Jobs that have not ended.", "kind", open_job_counts)
        yield _build_gauge(
            "keyblock_images", "Images.", "collection", {m.name: m.image_count for m in manifests}
        )


def _build_gauge(name: str, description: str, label: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
