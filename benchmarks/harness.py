"""Support for the benchmarks: interleaved timing, the photo sets, and the rows of the result table."""

import json
import os
import pkgutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

KEYBLOCK = str(Path(sys.executable).with_name("keyblock"))

# A child inherits its parent's peak memory figure, so a small intermediate process starts the command.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024])
"""


@dataclass(frozen=True)
class ResultRow:
    """One result. `target` is an upper bound on `figure`, or a lower bound if `at_least` is true."""

    operation: str
    measured: str
    figure: float
    target: float | None = None
    at_least: bool = False
    unit: str = "x"

    def format_markdown(self) -> str:
        verdict = target = ""
        if self.target is not None:
            met = self.figure >= self.target if self.at_least else self.figure <= self.target
            target = f"{'≥' if self.at_least else '≤'} {self.target:g}{self.unit}"
            verdict = "met" if met else "**missed**"
        figure = f"{self.figure:.3g}" if self.figure < 100 else f"{self.figure:,.0f}"
        return f"| {self.operation} | {self.measured} | {figure}{self.unit} | {target} | {verdict} |"


@dataclass(frozen=True)
class BenchmarkContext:
    """`work_directory` is a scratch directory, which keeps the large collections between runs."""

    data_directory: Path
    work_directory: Path
    max_image_count: int

    def list_photos(self, photo_set: str) -> list[Path]:
        return sorted(self.data_directory.glob(f"{photo_set}/*/*/*"))

    @cached_property
    def sizes(self) -> list[int]:
        return [size for size in (1_000, 10_000, 100_000, 1_000_000) if size <= self.max_image_count]

    @property
    def library_directory(self) -> Path:
        return self.work_directory / "library"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def time_interleaved(*functions: Callable[[int], object], rounds: int = 30, turn: int = 1) -> list[float]:
    """Return each function's median seconds. After one warm-up call each, they alternate every `turn` calls."""
    durations_by_function: list[list[float]] = [[] for _ in functions]
    for function in functions:
        function(rounds)
    for first_index in range(0, rounds, turn):
        for function, durations in zip(functions, durations_by_function, strict=True):
            for index in range(first_index, min(first_index + turn, rounds)):
                start = time.perf_counter()
                function(index)
                durations.append(time.perf_counter() - start)
    return [statistics.median(durations) for durations in durations_by_function]


def decode_all(files: Sequence[bytes]) -> None:
    """Decode `files` with OpenCV, which is the baseline that import costs are divided by."""
    for data in files:
        cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


@dataclass(frozen=True)
class CommandCost:
    """The resource use of a command and its child processes. `peak_bytes` is that of the largest process."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure_command_cost(
    command: Sequence[object], data: Path | None = None, **settings: object
) -> CommandCost:
    arguments = [sys.executable, "-S", "-c", _MEASURE_SCRIPT, *map(str, command)]
    return CommandCost(
        *json.loads(subprocess.check_output(arguments, env=build_command_environment(data, **settings)))
    )


def build_command_environment(data: Path | None, **settings: object) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("KEYBLOCK_")}
    return env | {
        f"KEYBLOCK_{name.upper()}": str(value) for name, value in {"data": data, **settings}.items()
    }


def print_rows(target: str, data_directory: Path, work_directory: Path, max_image_count: int) -> None:
    """Run one benchmark, with every library on one thread unless the benchmark overrides that."""
    threadpool_limits(1)  # This precedes Faiss's import, as its own BLAS follows the setting below.
    import faiss

    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    module_name, name = target.split(":")
    for row in pkgutil.resolve_name(f"benchmarks.{module_name}:measure_{name}")(
        BenchmarkContext(data_directory, work_directory, max_image_count)
    ):
        print(row.format_markdown(), flush=True)
