"""Terminal output: results go to standard output, and progress and notes to standard error."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keyblock.api.schemas.base import Download
    from keyblock.api.schemas.jobs import JobInfo
    from keyblock.client.jobs import ProgressCallback

_LOG_INTERVAL_SECONDS = 10
_WARNINGS_BY_STATE = {"no_workers": "waiting: no workers", "stalled": "waiting: stalled"}


def format_for_terminal(value: object) -> str:
    """Format `value` for a terminal, escaping the control characters that users' text may contain."""
    if isinstance(value, float):
        return f"{value:.4g}" if value < 1000 else f"{value:.0f}"
    text = "-" if value is None else str(value)
    return "".join(char if char.isprintable() or char == "\u200d" else ascii(char)[1:-1] for char in text)


def format_choices(title: str, choices: Mapping[str, Any]) -> str:
    """Return a help section with the name and `description` of each choice. Typer does not rewrap it."""
    return "\n".join(
        ["\b", f"{title}:", *(f"  {name:13}{spec.description}" for name, spec in choices.items())]
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([format_for_terminal(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_note(text: str) -> None:
    print(format_for_terminal(text), file=sys.stderr)


def write_download(download: Download, path: Path | None) -> None:
    """Write `download` to `path`, or to standard output if `path` is None or `-`."""
    from keyblock.storage.local_files import save_file

    if path is None or str(path) == "-":
        sys.stdout.buffer.writelines(download.chunks)
    else:
        save_file(download.chunks, path)


@contextmanager
def show_progress(expected_total: int | None = None) -> Iterator[ProgressCallback]:
    """Show a job's stage, rate and time left: as a bar on a terminal, and otherwise as periodic lines."""
    start_time = log_time = time.monotonic()

    def get_total(job: JobInfo) -> int:
        return max(job.total, expected_total or 0)

    def format_status(job: JobInfo) -> str:
        total, rate = get_total(job), job.done / max(time.monotonic() - start_time, 0.001)
        text = _WARNINGS_BY_STATE.get(job.state, job.stage) + (f"  {job.done:,}/{total:,}" if total else "")
        if 0 < job.done < total:
            minutes, seconds = divmod(round((total - job.done) / rate), 60)
            text += f"  {rate:,.0f}/s  {minutes}:{seconds:02} left"
        return text

    def log_status(job: JobInfo) -> None:
        nonlocal log_time
        if time.monotonic() - log_time > _LOG_INTERVAL_SECONDS:
            log_time = time.monotonic()
            print_note(format_status(job))

    if not sys.stderr.isatty():
        yield log_status
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda job: bar.update(
            task, description=format_status(job), completed=job.done, total=get_total(job) or None
        )
