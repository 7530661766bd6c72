"""Reading .xlsx, .xls and .ods workbooks in a child process.

Calamine allocates the whole rectangle between a sheet's first and last cell, and aborts the process if that
fails. A 2 KB file can demand 3 GB, so the parser runs under resource limits in `workbook_process`.
"""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from keyblock import limits
from keyblock.errors import KeyblockError, TooLarge, deserialize_error
from keyblock.storage.directory import translate_disk_errors
from keyblock.tables.rows import RowBuilder, Sheet


def read_workbook(data: bytes) -> list[Sheet]:
    """Return the visible, non-empty sheets, with every cell as text."""
    # Calamine gives the cause of a failure only if the file name tells it the format.
    suffix = ".ods" if b"META-INF/manifest.xml" in data else ""
    with (
        translate_disk_errors(Path(tempfile.gettempdir())),
        tempfile.NamedTemporaryFile(suffix=suffix) as file,
    ):
        file.write(data)
        file.flush()
        return _run_reader(file.name)


def _run_reader(path: str) -> list[Sheet]:
    command = [sys.executable, "-P", "-m", "keyblock.tables.workbook_process", path]
    command += [str(limits.WORKBOOK_MEMORY_BYTES), str(limits.WORKBOOK_CPU_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            builder = RowBuilder()
            sheets = [
                Sheet(name, builder.build_rows((line, cells) for _, line, cells in records))
                for name, records in groupby(
                    _parse_output(process.stdout or ()), key=lambda record: record[0]
                )
            ]
        except BaseException:
            process.kill()
            raise
    if process.returncode in (-signal.SIGABRT, -signal.SIGKILL, -signal.SIGXCPU):
        raise TooLarge(
            f"the workbook needs more than {limits.WORKBOOK_MEMORY_BYTES >> 20:,} MiB of memory or "
            f"{limits.WORKBOOK_CPU_SECONDS} s to read; delete stray cells far from the table, or save it as CSV"
        )
    if process.returncode:
        raise KeyblockError(
            f"the workbook reader exited with status {process.returncode}; save the table as CSV"
        )
    return sheets


def _parse_output(lines: Iterable[bytes]) -> Iterator[tuple[str, int, list[str]]]:
    total_bytes = 0
    for line in lines:
        if not line.endswith(b"\n"):
            return  # The child was killed while writing; its exit status gives the cause.
        # Cells can share one long string, so the text may be far larger than the decompressed file.
        total_bytes += len(line)
        if total_bytes > limits.TABLE_BYTES:
            raise TooLarge(f"the workbook holds over {limits.TABLE_BYTES >> 20} MiB of text; split it")
        message = json.loads(line)
        if isinstance(message, dict):
            raise deserialize_error(*message["error"])
        yield tuple(message)
