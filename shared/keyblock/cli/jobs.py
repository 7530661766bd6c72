"""Commands on batches, other jobs and workers."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from keyblock.api.schemas.options import ResultFormat
from keyblock.cli.app import (
    CollectionArgument,
    EncodingOption,
    JsonOption,
    OutputOption,
    app,
    get_client,
    get_collection,
    print_encoding_note,
)
from keyblock.cli.output import format_for_terminal, print_note, print_table, show_progress, write_download
from keyblock.errors import Invalid
from keyblock.search.options import BatchKind

if TYPE_CHECKING:
    from keyblock.api.schemas.jobs import JobInfo

_MAX_PRINTED_FAILURE_COUNT = 5
_FORMATS_BY_SUFFIX: dict[str, ResultFormat] = {".csv": "csv", ".trec": "trec", ".run": "trec"}

JobId = Annotated[str, Argument(metavar="JOB", help="An id from `keyblock jobs`.")]

job_app = Typer(help="Show, wait for, cancel, retry or delete one job.", rich_markup_mode=None)
app.add_typer(job_app, name="job")


@app.command("batch")
def run_batch(
    collection: CollectionArgument,
    queries: Annotated[Path, Argument(metavar="QUERIES.jsonl", help="One query a line.")],
    output: OutputOption = None,
    format: Annotated[ResultFormat | None, Option(help="By default, the suffix of --output.")] = None,
    kind: Annotated[BatchKind, Option(help="The kind of query on each line.")] = "search",
    idempotency_key: Annotated[str | None, Option(help="A repeated key resumes its first job.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Answer many queries against one version of a collection.

    \b
    A line has an id, examples and any options of a search:
      {"id": "q1", "examples": [{"path": "query.jpg"}, {"name": "trip/a.jpg"}], "k": 100}
    """
    if output and output.exists() and queries.exists() and output.samefile(queries):
        raise Invalid(f"--output {output} would overwrite the queries; name another file")
    format = format or _FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", "jsonl")
    job = get_collection(collection).batch(queries, kind, idempotency_key, encoding=encoding)
    with show_progress() as progress:
        info = job.wait(progress)
    counts = info.counts
    print_encoding_note(info.encoding)
    try:
        write_download(job.results(format), output)
    except Invalid as error:
        raise Invalid(f"{error}; `keyblock job results {job.id}` still has the answers") from None
    for problem in islice(job.problems(), _MAX_PRINTED_FAILURE_COUNT):
        print_note(f"failed: {problem.name}: {problem.reason.removeprefix(f'{problem.name}: ')}")
    print_note(f"{counts['answered']:,} answered, {counts['failed']:,} failed (job {job.id})")
    if not counts["answered"]:
        raise Exit(1)


@app.command("jobs")
def list_jobs(
    collection: Annotated[str | None, Argument(metavar="COLLECTION", help="By default, all.")] = None,
    limit: Annotated[int, Option(min=1, help="The maximum number of jobs to list.")] = 20,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """List jobs, the newest first."""
    _print_jobs(list(islice(get_client().jobs(collection), limit)), as_json)


@app.command("workers")
def list_workers(as_json: JsonOption = False) -> None:
    """List the workers."""
    listing = get_client().workers()
    if as_json:
        print(listing.model_dump_json())
    else:
        rows = ((w.name, w.processes, len(w.jobs), ",".join(w.queues)) for w in listing.workers)
        print_table(["worker", "processes", "busy", "queues"], rows)


@app.command("warm")
def compile_kernels() -> None:
    """Compile the kernels now, so that later commands start at once."""
    from keyblock.jobs import warmup

    print_note(f"{warmup.compile_kernels()} kernels are ready.")


@job_app.command("show")
def show_job(job_id: JobId, as_json: JsonOption = False) -> None:
    """Describe a job, with the items that it skipped or failed on."""
    handle = get_client().job(job_id)
    _print_jobs([handle.info()], as_json)
    for problem in () if as_json else handle.problems():
        print(format_for_terminal(f"{problem.status}: {problem.name}: {problem.reason}"))


@job_app.command("wait")
def wait_for_job(job_id: JobId, as_json: JsonOption = False) -> None:
    """Wait until a job is done. On one machine, this also resumes it."""
    with show_progress() as progress:
        info = get_client().job(job_id).wait(progress)
    _print_jobs([info], as_json)


@job_app.command("cancel")
def cancel_job(job_id: JobId, as_json: JsonOption = False) -> None:
    """Stop a job, and keep the work that it has finished."""
    _print_jobs([get_client().job(job_id).cancel()], as_json)


@job_app.command("retry")
def retry_job(job_id: JobId, as_json: JsonOption = False) -> None:
    """Resume a failed or cancelled job, and try its failed files again."""
    get_client().job(job_id).retry()
    wait_for_job(job_id, as_json)


@job_app.command("delete")
def delete_job(job_id: JobId) -> None:
    """Delete a finished job, or any batch, with its results."""
    get_client().job(job_id).delete()
    print(f"Deleted job {job_id}.")


@job_app.command("results")
def write_results(
    job_id: JobId,
    output: OutputOption = None,
    format: Annotated[ResultFormat, Option(help="The file format.")] = "jsonl",
) -> None:
    """Get the results of a finished batch."""
    write_download(get_client().job(job_id).results(format), output)


def _print_jobs(jobs: list[JobInfo], as_json: bool) -> None:
    if as_json:
        for job in jobs:
            print(job.model_dump_json())
    else:
        print_table(["job", "kind", "state", "done", "started", "error"], map(_format_job_row, jobs))


def _format_job_row(job: JobInfo) -> list[object]:
    start_time = f"{job.created.astimezone():%Y-%m-%d %H:%M}"
    message = job.error and job.error.message
    return [job.id, job.kind, job.state, f"{job.done}/{job.total}", start_time, message]
