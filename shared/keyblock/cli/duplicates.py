"""The `duplicates` command."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option, confirm

from keyblock.cli.app import CollectionArgument, JsonOption, app, get_collection
from keyblock.cli.output import print_note, print_table, show_progress

if TYPE_CHECKING:
    from keyblock.api.schemas.duplicates import DuplicateReport, RemovedDuplicates


@app.command("duplicates")
def find_duplicates(
    collection: CollectionArgument,
    as_json: JsonOption = False,
    similar: Annotated[
        bool, Option("--similar", help="Also list similar images that are not copies.")
    ] = False,
    remove: Annotated[bool, Option("--remove", help="Remove the copies, and merge their fields.")] = False,
    discard_conflicts: Annotated[
        bool, Option("--discard-conflicts", help="With --remove: also copies whose values would be lost.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="With --remove: do not confirm.")] = False,
) -> None:
    """Find groups of copies, and the image to keep in each. Nothing is removed without --remove."""
    if (discard_conflicts or yes) and not remove:
        raise BadParameter("--discard-conflicts and --yes require --remove")
    handle = get_collection(collection)
    with show_progress() as progress:
        report = handle.find_duplicates(similar=similar, progress=progress)
    if not as_json:
        _print_report(report)
    removal = None
    if remove:
        copy_count = _count_removable(report, discard_conflicts)
        if copy_count and not yes:
            question = f"Permanently remove {_format_copy_count(copy_count)} from '{collection}'?"
            confirm(question, abort=True, err=True)
        removal = handle.remove_duplicates(report, discard_conflicts=discard_conflicts)
    if as_json:
        output = report.model_dump(exclude=None if similar else {"similar"})
        print(json.dumps(output | ({"removal": removal.model_dump(exclude={"job"})} if removal else {})))
    elif removal:
        _print_removal(removal)


def _count_removable(report: DuplicateReport, discard_conflicts: bool) -> int:
    conflicting = {conflict.name for group in report.details for conflict in group.conflicts}
    return sum(len(group) - 1 for group in report.groups) - (0 if discard_conflicts else len(conflicting))


def _format_copy_count(count: int) -> str:
    return f"{count:,} {'copy' if count == 1 else 'copies'}"


def _iter_rows(report: DuplicateReport) -> Iterator[tuple[int, str, str | None, str]]:
    for number, group in enumerate(report.details, 1):
        for image in group.images:
            role = "keep" if image.relation == "keep" else f"{image.relation} copy"
            yield number, role, f"{image.width}x{image.height}", image.name
    for number, names in enumerate(report.similar, len(report.details) + 1):
        yield from ((number, "similar, not a copy", None, name) for name in names)


def _print_report(report: DuplicateReport) -> None:
    print_table(["group", "role", "size", "name"], _iter_rows(report))
    if not report.groups:
        print_note("No copies were found.")
    for group in report.details:
        for conflict in group.conflicts:
            print_note(f"Conflict in {conflict.name}: {conflict}")


def _print_removal(removal: RemovedDuplicates) -> None:
    for image in removal.skipped:
        print_note(f"Kept {image.name}: {image.reason}")
    if any(image.code == "field_conflict" for image in removal.skipped):
        print_note(
            "Correct the fields, or add --discard-conflicts to remove these copies and lose those values."
        )
    for conflict in removal.discarded:
        print_note(f"Discarded {conflict.field} = {conflict.value!r} of {conflict.name}")
    print(f"Removed {_format_copy_count(removal.removed)}.")
