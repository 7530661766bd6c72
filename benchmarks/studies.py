"""What the three experiments cost, in plain OpenCV decodes of the same files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    KEYBLOCK,
    BenchmarkContext,
    ResultRow,
    decode_all,
    format_duration,
    measure_command_cost,
    time_interleaved,
)


def measure_studies(context: BenchmarkContext) -> Iterator[ResultRow]:
    """Adding the collection is not counted. Imports and plots are."""
    wang, files = context.data_directory / "wang", [path.read_bytes() for path in context.list_photos("wang")]
    with tempfile.TemporaryDirectory(dir=context.work_directory) as scratch:
        data = Path(scratch)
        measure_command_cost([KEYBLOCK, "add", "wang", wang / "database"], data)
        cost = measure_command_cost(
            [KEYBLOCK, "experiment", "all", "wang", wang / "queries", "-o", data / "out"], data
        )
    [unit] = time_interleaved(lambda _: decode_all(files), rounds=5)
    measured = f"{format_duration(cost.cpu_seconds)}; decode of its 1,000 files {format_duration(unit)}"
    yield ResultRow("All three studies on Wang, CPU", measured, cost.cpu_seconds / unit, 150)
