"""The `add` and `remove` commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from keyblock.cli.app import CollectionArgument, JsonOption, app, get_client, get_collection
from keyblock.cli.output import format_for_terminal, show_progress

if TYPE_CHECKING:
    from keyblock.api.schemas.imports import AddReport

_MAX_PRINTED_SKIP_COUNT = 20
_ADD_EPILOG = """\b
Examples:
  keyblock add photos ~/Pictures scans.zip --exclude '*.png'
  keyblock add photos /media/card --prefix 2024 --skip-duplicates --dry-run
"""


@app.command("add", epilog=_ADD_EPILOG)
def add_images(
    collection: CollectionArgument,
    paths: Annotated[list[str], Argument(metavar="PATH", help="Files, directories and archives.")],
    replace: Annotated[bool, Option("--replace", help="Replace images of the same name.")] = False,
    prefix: Annotated[str | None, Option(help="A directory name to put before every image name.")] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Skip matching files and directories. Repeatable.")
    ] = None,
    skip_duplicates: Annotated[
        bool, Option("--skip-duplicates", help="Skip files that the collection holds under another name.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only predict the report.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add images. The collection is created if it is missing.

    With several directories, each one's name precedes the names of its files.
    """
    from keyblock.imaging.sources import estimate_item_count
    from keyblock.storage.local_files import expand_path

    file_count = estimate_item_count(
        map(expand_path, paths), get_client().connection.settings.data, exclude=exclude or []
    )
    with show_progress(file_count) as progress:
        report = get_collection(collection).add(
            paths, replace=replace, progress=progress, prefix=prefix, exclude=exclude or [],
            skip_duplicates=skip_duplicates, dry_run=dry_run,
        )  # fmt: skip
    if as_json:
        print(report.model_dump_json())
    else:
        _print_report(report, dry_run)
    if report.failed and not report.indexed + report.unchanged:
        raise Exit(1)


@app.command("remove")
def remove_images(
    collection: CollectionArgument, names: Annotated[list[str], Argument(metavar="NAME")]
) -> None:
    """Remove images by name."""
    print(f"Removed {get_collection(collection).remove(*names):,}.")


def _print_report(report: AddReport, dry_run: bool) -> None:
    """Print every problem, but at most `_MAX_PRINTED_SKIP_COUNT` skipped files."""
    skipped = [problem for problem in report.problems if problem.status == "skipped"]
    others = [problem for problem in report.problems if problem.status != "skipped"]
    for problem in skipped[:_MAX_PRINTED_SKIP_COUNT] + others:
        print(format_for_terminal(f"{problem.status}: {problem.name}: {problem.reason}"))
    if len(skipped) > _MAX_PRINTED_SKIP_COUNT:
        print(f"skipped: {len(skipped) - _MAX_PRINTED_SKIP_COUNT:,} more, which --json lists")
    if report.duplicate_count:
        print(
            f"duplicates: {report.duplicate_count:,} of the indexed files had the same bytes as an image of another "
            "name; --skip-duplicates leaves such files out"
        )
    counts = report.model_dump(include={"indexed", "unchanged", "skipped", "failed"})
    summary = ", ".join(f"{file_count:,} {status}" for status, file_count in counts.items())
    print(f"Dry run, nothing was changed: {summary}" if dry_run else summary)
