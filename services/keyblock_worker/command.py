"""The `keyblock worker` command. `keyblock --help` imports this module, so its imports are lazy."""

import os
from typing import Annotated

import typer

from keyblock.errors import Invalid


def worker(
    queues: Annotated[
        str | None, typer.Option(help="Some of ingest, train, search and batch, with commas. [default: all]")
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, help="Processes for searches, and as many for jobs. [default: one a core]"),
    ] = None,
) -> None:
    """Run the searches and jobs of a cluster."""
    from keyblock.jobs.runner import QUEUES, SINGLE_THREAD_ENVIRONMENT
    from keyblock.settings import Settings

    os.environ.update(
        SINGLE_THREAD_ENVIRONMENT
    )  # This precedes NumPy's import, as a fork loses thread pools.
    from keyblock_worker.application import run_worker

    requested_queues = set(QUEUES) if queues is None else {name.strip() for name in queues.split(",")}
    if unknown_queues := sorted(requested_queues.difference(QUEUES)):
        raise Invalid(
            f"--queues: there is no queue named '{unknown_queues[0]}'; choose from {', '.join(QUEUES)}"
        )
    run_worker(Settings.load(processes=concurrency), [queue for queue in QUEUES if queue in requested_queues])
