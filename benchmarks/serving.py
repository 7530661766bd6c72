"""Whole operations on large collections, through the Python API, HTTP and the command."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil
import urllib3

from benchmarks import large, scans
from benchmarks.harness import (
    KEYBLOCK,
    BenchmarkContext,
    ResultRow,
    format_duration,
    measure_command_cost,
    time_interleaved,
)
from keyblock import Example, Keyblock
from keyblock.api import operations as ops
from tests.processes import GatewayProcess

_BASELINE_SCRIPT = """
import cv2, numba, numpy

@numba.njit(cache=True)
def sum_values(values):
    return values.sum()

sum_values(numpy.ones(3))
"""
_ROUND_COUNT = 40


def measure_http_search(context: BenchmarkContext) -> Iterator[ResultRow]:
    name, photos = large.ensure_collection(context, context.max_image_count), _read_query_photos(context)
    index = scans.build_flat_index(
        scans.concatenate_column(scans.open_snapshot(context, context.max_image_count), "fused")
    )
    probes = index.reconstruct_n(0, _ROUND_COUNT + 1)
    with _start_gateway(context) as gateway, urllib3.PoolManager() as http:

        def search(number: int) -> None:
            form = {"image": ("query.jpg", photos[number % len(photos)])}
            response = http.request("POST", f"{gateway.url}/api/v1/collections/{name}/search", fields=form)
            assert len(response.json()["matches"]) == 20

        own_seconds, baseline_seconds = time_interleaved(
            search, lambda i: index.search(probes[i : i + 1], 20), rounds=_ROUND_COUNT, turn=10
        )
        for number in range(1000):
            search(number)
        memory = psutil.Process(gateway.process.pid).memory_info().rss
    operation = f"Whole HTTP search at {context.max_image_count:,}: upload, re-ranking and confidence"
    yield ResultRow(
        operation,
        f"{format_duration(own_seconds)}; one bare `faiss.IndexFlat` scan {format_duration(baseline_seconds)}",
        own_seconds / baseline_seconds,
        1,
    )
    yield ResultRow(
        "Resident memory of that server after 1,000 searches",
        "with mapped files",
        memory / 2**30,
        1,
        unit=" GB",
    )


def measure_command(context: BenchmarkContext) -> Iterator[ResultRow]:
    script, photo = context.work_directory / "baseline.py", context.list_photos("wang")[-1]
    script.write_text(_BASELINE_SCRIPT)
    for size in (context.sizes[0], context.max_image_count):
        search = [KEYBLOCK, "search", large.ensure_collection(context, size), photo]
        timings = [
            (
                measure_command_cost(search, context.library_directory).seconds,
                measure_command_cost([sys.executable, script]).seconds,
            )
            for _ in range(12)
        ]
        own_seconds, baseline_seconds = (median(seconds) for seconds in zip(*timings[1:], strict=True))
        measured = f"{format_duration(own_seconds)}; a one-kernel script {format_duration(baseline_seconds)}"
        yield ResultRow(
            f"A warm `keyblock search` at {size:,}, whole process",
            measured,
            own_seconds / baseline_seconds,
            1.3,
        )


def measure_batch_command(context: BenchmarkContext) -> Iterator[ResultRow]:
    """Time the whole command: start-up, complexity, confidence, advice, and the file of results."""
    size, queries = min(context.max_image_count, 100_000), context.work_directory / "queries.jsonl"
    for rerank in (False, True):
        lines = (
            json.dumps({"id": n, "examples": [{"name": f"album-000/{n:05}.jpg"}], "rerank": rerank})
            for n in range(10_000)
        )
        queries.write_text("\n".join(lines))
        batch = [
            KEYBLOCK,
            "batch",
            large.ensure_collection(context, size),
            queries,
            "-o",
            context.work_directory / "results.jsonl",
        ]
        seconds = measure_command_cost(
            batch, context.library_directory, grace_seconds=large.NO_GC_GRACE_SECONDS
        ).seconds
        operation = f"`keyblock batch` of 10,000 at {size:,}, two cores, {'' if rerank else 'not '}re-ranked"
        yield ResultRow(operation, format_duration(seconds), 10_000 / seconds, unit=" queries/s")


def measure_growth(context: BenchmarkContext) -> Iterator[ResultRow]:
    """Compare operation times between collection sizes, and plot them."""
    costs = {size: _time_operations(context, size) for size in context.sizes}
    small, largest = costs[context.sizes[1]], costs[context.max_image_count]
    for operation in ("add one image", "remove one image", "gallery page", "gallery page by complexity"):
        measured = f"{format_duration(largest[operation])}; at {context.sizes[1]:,} {format_duration(small[operation])}"
        yield ResultRow(
            f"{operation.capitalize()} at {context.max_image_count:,}, over HTTP",
            measured,
            largest[operation] / small[operation],
            3,
        )
    _plot_times(costs, context.work_directory / "cost-by-size.png")


def _time_operations(context: BenchmarkContext, size: int) -> dict[str, float]:
    photos = _read_query_photos(context)
    with (
        large.borrow_collection(context, size) as name,
        _start_gateway(context) as gateway,
        Keyblock(server=gateway.url) as library,
    ):
        collection = library.collection(name)

        def list_page(sort: str) -> None:
            library.connection.call(ops.LIST_IMAGES, collection=collection.name, sort=sort, limit=60)

        operations = {
            "search, fused, uploaded": lambda i: collection.search(photos[i]),
            "search, vsm, stored": lambda i: collection.search(
                Example(name=f"album-000/{i:05}.jpg"), method="vsm"
            ),
            "gallery page": lambda _: list_page("name"),
            "gallery page by complexity": lambda _: list_page("-complexity"),
        }
        costs = dict(
            zip(operations, time_interleaved(*operations.values(), rounds=_ROUND_COUNT, turn=10), strict=True)
        )
        [costs["add one image"]] = time_interleaved(
            lambda i: collection.add_bytes([(f"new/{i}.jpg", photos[i])]), rounds=15
        )
        # These rows are in a large segment, whose mask a removal must rewrite.
        stored_names = [
            image.name for image, _ in zip(collection.images(sort="-complexity"), range(16), strict=False)
        ]
        [costs["remove one image"]] = time_interleaved(
            lambda i: collection.remove(stored_names[i]), rounds=15
        )
    return costs


def _read_query_photos(context: BenchmarkContext) -> list[bytes]:
    return [path.read_bytes() for path in sorted(context.data_directory.glob("wang/queries/*/*"))[::3]]


def _start_gateway(context: BenchmarkContext) -> GatewayProcess:
    return GatewayProcess(
        {"KEYBLOCK_DATA": context.library_directory, "KEYBLOCK_GRACE_SECONDS": large.NO_GC_GRACE_SECONDS}
    )


def _plot_times(costs: dict[int, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, sizes = figure.subplots(), list(costs)
    for operation in costs[sizes[0]]:
        axes.loglog(sizes, [1000 * costs[size][operation] for size in sizes], marker="o", label=operation)
    axes.set(xlabel="Images in the collection", ylabel="Median time over HTTP (ms)")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_yticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=130)
