"""`make bench`: print the tables of docs/performance.md. Run it on a quiet machine."""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

from benchmarks.harness import print_rows

BENCHMARKS = [
    "importing:features", "importing:small_photos", "importing:large_photos", "importing:two_cores",
    "importing:kmeans", "scans:fused", "scans:neural", "scans:hnsw", "scans:papers", "scans:batch",
    "serving:http_search", "serving:command", "serving:batch_command",
    "importing:import_memory", "serving:growth",
    "gateway:http_overhead", "gateway:archive_upload", "encoders:encoder", "studies:studies",
    "cluster:cluster_search", "cluster:cluster_import", "cluster:search_during_batch", "cluster:soak",
]  # fmt: skip
"""Each `module:name` refers to the function `measure_<name>` of that module."""


def main() -> None:
    targets_by_name = {target.partition(":")[2]: target for target in BENCHMARKS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"any of: {' '.join(targets_by_name)}")
    parser.add_argument("--largest", type=int, default=1_000_000, choices=[10_000, 100_000, 1_000_000])
    parser.add_argument("--work", type=Path, help="keep the large collections (16 GB) and the plot here")
    arguments = parser.parse_args()
    data_directory = Path(os.environ.get("KEYBLOCK_TEST_DATA", ""))
    if not (data_directory / "wang").is_dir():
        parser.error("KEYBLOCK_TEST_DATA must name the directory of photo sets; see docs/development.md")
    if unknown_names := set(arguments.only) - targets_by_name.keys():
        parser.error(f"there is no benchmark named {unknown_names.pop()}")
    print("| Operation | Measured | Figure | Target | |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = (arguments.work or Path(temporary_directory)).resolve()
        work_directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.only or targets_by_name:
            # Each benchmark has its own process, so that none inherits another's memory or threads.
            process_arguments = (
                targets_by_name[name],
                data_directory.resolve(),
                work_directory,
                arguments.largest,
            )
            process = multiprocessing.get_context("spawn").Process(target=print_rows, args=process_arguments)
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"the benchmark {name} failed")


if __name__ == "__main__":
    main()
