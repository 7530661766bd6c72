"""A real cluster on loopback: search overhead, import scaling, and behaviour under load."""

import json
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.empty import open_empty_endpoints
from benchmarks.harness import BenchmarkContext, ResultRow, decode_all, format_duration, time_interleaved
from keyblock import Example, Keyblock, KeyblockError
from keyblock.api import operations as ops
from keyblock.client.collection import Collection
from tests.cluster import Cluster

_IMPORT_COPY_COUNT = 10
_BATCH_LINE_COUNT = 10_000
_SEARCH_INTERVAL_SECONDS = 0.04
_IDLE_SECONDS = 15
_CLIENT_COUNT = 32
_WARM_UP_SHARE = 0.2


def measure_cluster_search(context: BenchmarkContext) -> Iterator[ResultRow]:
    photos = _read_photos(context)
    with (
        _start_cluster(context, workers=1) as (cluster, remote),
        open_empty_endpoints(cluster) as empty,
        Keyblock(data=cluster.directory / "embedded") as library,
    ):
        local = library.collection("photos")
        for collection in (remote, local):
            collection.add_bytes(_generate_copies(photos))
        stored = [Example(name=image.name) for image in local.images()]
        for kind, examples in {"an uploaded": photos, "a stored": stored}.items():
            searches = [lambda i, c=c, e=examples: c.search(e[i]) for c in (remote, local)]
            remote_seconds, local_seconds, flask, celery = time_interleaved(
                *searches, *empty, rounds=500, turn=25
            )
            measured = f"{format_duration(remote_seconds)} less {format_duration(local_seconds)} in process; "
            measured += f"empty Flask {format_duration(flask)}, Celery {format_duration(celery)}"
            label = f"What the cluster adds to a search by {kind} example"
            yield ResultRow(label, measured, (remote_seconds - local_seconds) / (flask + celery), 2)


def measure_cluster_import(context: BenchmarkContext) -> Iterator[ResultRow]:
    photos = _read_photos(context)
    image_count = len(photos) * _IMPORT_COPY_COUNT
    (one_worker_seconds, _), (two_worker_seconds, cpu) = (
        _measure_import_cost(context, photos, workers) for workers in (1, 2)
    )
    cores = os.sched_getaffinity(0)
    measured = f"{format_duration(two_worker_seconds)}; one worker {format_duration(one_worker_seconds)}; "
    measured += f"all servers and the client share {len(cores)} cores"
    yield ResultRow(
        f"Cluster `add` of {image_count:,} photos, two workers",
        measured,
        one_worker_seconds / two_worker_seconds,
        1.7,
        at_least=True,
    )
    decode_seconds = time_interleaved(lambda _: decode_all(photos), rounds=3)[0] / len(photos)
    cpu_per_image = (cpu["workers"] + cpu["gateway"] + cpu["client"]) / image_count
    parts = ", ".join(f"{name} {format_duration(seconds / image_count)}" for name, seconds in cpu.items())
    measured = f"{format_duration(cpu_per_image)} ({parts}); decode {format_duration(decode_seconds)}"
    yield ResultRow(
        "Its CPU per image, training included, without Redis and MinIO",
        measured,
        cpu_per_image / decode_seconds,
        7,
    )
    # A lone worker has a second core for the other programs, which two workers on two cores have not.
    os.sched_setaffinity(0, [min(cores)])
    try:
        pinned, _ = _measure_import_cost(context, photos, 1)
    finally:
        os.sched_setaffinity(0, cores)
    yield ResultRow(
        "The same `add`, against a whole cluster on one core",
        f"{format_duration(two_worker_seconds)}; {format_duration(pinned)}",
        pinned / two_worker_seconds,
    )


def measure_search_during_batch(context: BenchmarkContext) -> Iterator[ResultRow]:
    photos = _read_photos(context)
    with _start_cluster(context, workers=2) as (cluster, collection), ThreadPoolExecutor(1) as thread:
        collection.add_bytes(_generate_copies(photos))
        names = [image.name for image in collection.images()]
        lines = [
            {"id": i, "examples": [{"name": names[i % len(names)]}], "k": 100}
            for i in range(_BATCH_LINE_COUNT)
        ]

        def kill_worker_at_midpoint(info: Any) -> None:
            if info.done >= _BATCH_LINE_COUNT / 2 and not info.finished:
                cluster.workers[0].kill()

        _measure_latencies(collection, photos, _create_deadline_check(2))
        idle = _measure_latencies(collection, photos, _create_deadline_check(_IDLE_SECONDS))
        job, start = collection.batch(lines), time.perf_counter()
        waiting = thread.submit(job.wait, kill_worker_at_midpoint)
        busy, seconds = _measure_latencies(collection, photos, waiting.done), time.perf_counter() - start
        waiting.result()
        assert not cluster.workers[0].is_running
        answers = map(json.loads, job.results().read().splitlines())
        assert [(a["id"], len(a["matches"])) for a in answers] == [(i, 100) for i in range(_BATCH_LINE_COUNT)]
    during, before = np.percentile(busy, 95), np.percentile(idle, 95)
    measured = f"{format_duration(during)} of {len(busy)}, slowest {format_duration(max(busy))}; "
    measured += f"idle {format_duration(before)}; the batch {format_duration(seconds)}"
    label = f"Search p95 during a batch of {_BATCH_LINE_COUNT:,}, one of two workers killed half-way"
    yield ResultRow(label, measured, during / before, 3)


def measure_soak(context: BenchmarkContext) -> Iterator[ResultRow]:
    seconds, photos = float(os.environ.get("BENCH_SOAK_SECONDS", 600)), _read_photos(context)
    with (
        _start_cluster(context, workers=2) as (cluster, collection),
        ThreadPoolExecutor(_CLIENT_COUNT) as threads,
    ):
        collection.add_bytes(_generate_copies(photos))
        names = [image.name for image in collection.images()]
        clients = [_LoadClient(cluster, index, photos, names) for index in range(_CLIENT_COUNT)]
        resource_usage = []
        for share in (_WARM_UP_SHARE, 1 - _WARM_UP_SHARE):
            list(
                threads.map(
                    _LoadClient.run, clients, [_create_deadline_check(seconds * share)] * _CLIENT_COUNT
                )
            )
            resource_usage.append(_read_resource_usage(cluster))
        assert collection.info().images == len(names) + sum(len(client.added) for client in clients)
    replies = sum((client.replies for client in clients), Counter())
    server_error_count = sum(reply_count for (status, _), reply_count in replies.items() if status >= 500)
    error_summary = "".join(f", {reply_count} {code}" for (_, code), reply_count in replies.items() if code)
    label = f"Replies of 5xx to {_CLIENT_COUNT} clients of mixed load in {seconds:g} s"
    yield ResultRow(label, f"{replies.total():,} requests{error_summary}", server_error_count, 0, unit="")
    (memory_before, files_before), (memory, files) = resource_usage
    measured = f"{memory >> 20} MB; after warm-up {memory_before >> 20} MB"
    yield ResultRow(
        "Resident memory at its end, summed over gateway and workers", measured, memory / memory_before
    )
    yield ResultRow("Their open files", f"{files}; after warm-up {files_before}", files / files_before)


class _LoadClient:
    """A simulated user that counts every reply, including those that the Python client retries."""

    def __init__(self, cluster: Cluster, index: int, photos: Sequence[bytes], names: Sequence[str]) -> None:
        self.replies: Counter[tuple[int, str]] = Counter()
        self.added: list[str] = []
        self._photos, self._names, self._random = photos, names, random.Random(index)
        self._new_names = (f"client-{index}/{serial}.jpg" for serial in count())
        self._collection = Keyblock(server=cluster.url, token=cluster.token).collection("photos")
        backend = self._collection.connection.backend
        self._send, backend.call = backend.call, self._call_and_count

    def run(self, is_finished: Callable[[], bool]) -> None:
        shares = {
            self._run_search: 50,
            self._fetch_thumbnail: 30,
            self._list_gallery: 15,
            self._add_or_remove_images: 4,
            self._run_batch: 1,
        }
        while not is_finished():
            with suppress(KeyblockError):
                self._random.choices(list(shares), shares.values())[0]()

    def _call_and_count(self, *call: Any) -> Any:
        try:
            reply = self._send(*call)
        except KeyblockError as error:
            self.replies[error.status, error.code] += 1
            raise
        self.replies[200, ""] += 1
        return reply

    def _run_search(self) -> None:
        choose = self._random.choice
        example = choose([choose(self._photos), Example(name=choose(self._names))])
        self._collection.search(example, method=choose(["auto", "auto", "vsm", "hsv"]))

    def _fetch_thumbnail(self) -> None:
        self._collection.thumbnail(self._random.choice(self._names))

    def _list_gallery(self) -> None:
        sort = self._random.choice(["name", "-complexity"])
        self._collection.connection.call(ops.LIST_IMAGES, collection="photos", sort=sort, limit=60)

    def _add_or_remove_images(self) -> None:
        """Adds and removals alternate, so that growth in memory is not that of the collection."""
        if self.added:
            self._collection.remove(*self.added)
            self.added = []
        else:
            files = {next(self._new_names): self._random.choice(self._photos) for _ in range(3)}
            self._collection.add_bytes(files.items())
            self.added = list(files)

    def _run_batch(self) -> None:
        lines = [{"id": name, "examples": [{"name": name}]} for name in self._random.sample(self._names, 50)]
        job = self._collection.batch(lines)
        job.wait()
        assert job.results().read().count(b'"matches"') == len(lines)


@contextmanager
def _start_cluster(context: BenchmarkContext, workers: int) -> Iterator[tuple[Cluster, Collection]]:
    with (
        tempfile.TemporaryDirectory(dir=context.work_directory) as directory,
        Cluster(Path(directory), workers, concurrency=1) as cluster,
        Keyblock(server=cluster.url, token=cluster.token) as library,
    ):
        yield cluster, library.collection("photos")


def _read_photos(context: BenchmarkContext) -> list[bytes]:
    return [path.read_bytes() for path in context.list_photos("wang")]


def _generate_copies(photos: Sequence[bytes], copies: int = 1) -> Iterator[tuple[str, bytes]]:
    """Each copy gets a unique suffix, so that it counts as another image."""
    for index in range(len(photos) * copies):
        yield f"{index:06}.jpg", photos[index % len(photos)] + b"%d" % index


def _measure_import_cost(
    context: BenchmarkContext, photos: Sequence[bytes], workers: int
) -> tuple[float, dict[str, float]]:
    """Return the wall-clock seconds and each program's CPU seconds of an import, after a warm-up."""
    with _start_cluster(context, workers) as (cluster, collection):
        Collection(collection.connection, "warm-up").add_bytes(_generate_copies(photos))
        before, start = _read_cpu_seconds(cluster), time.perf_counter()
        report = collection.add_bytes(_generate_copies(photos, _IMPORT_COPY_COUNT))
        seconds, after = time.perf_counter() - start, _read_cpu_seconds(cluster)
    assert report.indexed == len(photos) * _IMPORT_COPY_COUNT
    return seconds, {name: after[name] - before[name] for name in after}


def _list_processes(*programs: Any) -> list[psutil.Process]:
    roots = [psutil.Process(program.process.pid) for program in programs]
    return [process for root in roots for process in (root, *root.children(recursive=True))]


def _read_cpu_seconds(cluster: Cluster) -> dict[str, float]:
    """The times include those of child processes that have exited."""
    groups = {
        "workers": cluster.workers,
        "gateway": [cluster.gateway],
        "Redis and MinIO": [cluster.redis, cluster.minio],
    }
    cpu_seconds = {
        name: sum(sum(p.cpu_times()[:4]) for p in _list_processes(*group)) for name, group in groups.items()
    }
    return {"client": time.process_time()} | cpu_seconds


def _read_resource_usage(cluster: Cluster) -> tuple[int, int]:
    processes = _list_processes(cluster.gateway, *cluster.workers)
    return sum(process.memory_info().rss for process in processes), sum(
        process.num_fds() for process in processes
    )


def _create_deadline_check(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def _measure_latencies(
    collection: Collection, photos: Sequence[bytes], is_finished: Callable[[], bool]
) -> list[float]:
    """Searches start on a fixed schedule, so that a slow one does not delay the next."""

    def search(photo: bytes, due: float) -> float:
        collection.search(photo)
        return time.perf_counter() - due

    searches = []
    with ThreadPoolExecutor(_CLIENT_COUNT) as threads:
        while not is_finished():
            searches.append(threads.submit(search, photos[len(searches) % len(photos)], time.perf_counter()))
            time.sleep(_SEARCH_INTERVAL_SECONDS)
    return [future.result() for future in searches]
