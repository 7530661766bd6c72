"""Commands that export, import, check and purge collections."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from keyblock.cli.app import CollectionArgument, JsonOption, app, get_client, get_collection
from keyblock.cli.output import format_for_terminal, show_progress, write_download
from keyblock.errors import Conflict, Damaged, NotFound

if TYPE_CHECKING:
    from keyblock.api.schemas.backup import CheckReport
    from keyblock.collection.problems import Problem


@app.command("export")
def export_collection(
    collection: CollectionArgument,
    target: Annotated[
        Path, Argument(metavar="FILE", help="A .tar, .tar.gz or .tar.zst file, or - for standard output.")
    ],
    originals: Annotated[
        bool, Option("--originals", help="Write the images as ordinary files; FILE is then a directory.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Back up a collection as one archive, or write its originals to a directory."""
    from keyblock.storage.local_files import expand_path

    if originals:
        report = get_collection(collection).export_originals(target)
        _print_problems(report.problems)
        print(f"{report.written:,} written, {report.unchanged:,} already present, {report.failed:,} failed")
        raise Exit(1 if report.failed else 0)
    if str(target) == "-":
        write_download(get_collection(collection).export(), None)
        return
    if (path := expand_path(target)).is_dir():
        raise Conflict(
            f"{target} is a directory; name a file, or add --originals to get the images themselves"
        )
    if path.is_file() and path.stat().st_size and not force:
        raise Conflict(f"{target} exists; add --force to replace it", "file_exists")
    get_collection(collection).export_file(target)


@app.command("import")
def import_archive(
    collection: CollectionArgument,
    archive: Annotated[
        Path, Argument(metavar="FILE", help="A file from `keyblock export`, or - for standard input.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Create a collection from an exported archive."""
    info = get_collection(collection).import_archive(archive)
    print(info.model_dump_json() if as_json else f"Imported '{info.name}' with {info.images:,} images.")


@app.command("check")
def check_collections(
    collection: Annotated[str | None, Argument(metavar="[COLLECTION]", help="By default, all.")] = None,
    repair: Annotated[
        bool, Option("--repair", help="Recover a damaged manifest, and rebuild damaged objects.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each collection.")] = False,
) -> None:
    """Verify every stored object."""
    damaged_names = []
    for name in _list_all_names() if collection is None else [collection]:
        # A listed name may belong to a deleted collection whose tombstone is damaged.
        with suppress(*([NotFound] if collection is None else [])):
            with show_progress() as progress:
                report = get_collection(name).check(repair, progress)
            _print_report(report, as_json)
            damaged_names += [name] if report.damaged else []
    if damaged_names:
        advice = "some data was lost, as the report describes" if repair else "run the check with --repair"
        raise Damaged(f"damage was found in {', '.join(damaged_names)}; {advice}")


@app.command("purge")
def purge_collection(collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Erase the bytes of removed images now, not within KEYBLOCK_PURGE_HOURS."""
    with show_progress() as progress:
        report = get_collection(collection).purge(progress)
    if as_json:
        print(report.model_dump_json())
    elif report.problems:
        _print_problems(report.problems)
    else:
        print(f"Purged the removed images of '{collection}'.")
    if report.problems:
        raise Conflict(f"open jobs keep removed images of '{collection}' in the store", "purge_incomplete")


def _list_all_names() -> list[str]:
    listing = get_client().collections()
    return sorted([info.name for info in listing.collections] + listing.damaged)


def _print_report(report: CheckReport, as_json: bool) -> None:
    if as_json:
        print(report.model_dump_json())
        return
    _print_problems(report.problems)
    state = f"{report.damaged:,} damaged, {report.repaired:,} repaired" if report.problems else "no damage"
    print(f"{report.collection}: {report.images:,} images read, {state}")


def _print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems:
        print(format_for_terminal(f"{problem.name}: {problem.reason}"))
