"""The `images` and `fields` commands."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from keyblock.api.schemas.options import Sort
from keyblock.cli.app import (
    CollectionArgument,
    EncodingOption,
    JsonOption,
    add_filter_options,
    app,
    get_collection,
    print_encoding_note,
)
from keyblock.cli.output import format_for_terminal, print_note, print_table, write_download
from keyblock.errors import Invalid

if TYPE_CHECKING:
    from keyblock.api.schemas.images import FieldsReport


@app.command("images")
@add_filter_options
def list_images(
    collection: CollectionArgument,
    sort: Annotated[Sort, Option(help="The sort key; a leading - reverses the order.")] = "name",
    limit: Annotated[int | None, Option(min=0, help="The maximum number of images to print.")] = None,
    csv: Annotated[Path | None, Option(help="Write all images to this CSV file, or - to print it.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines.")] = False,
    filter: Any = None,
) -> None:
    """List, filter and export images, with their complexity."""
    handle = get_collection(collection)
    for line in handle.get_filter_notes(filter):
        print_note(line)
    images = islice(handle.images(filter, sort), limit)
    if csv:
        write_download(handle.images_csv(filter, sort), csv)
    elif as_json:
        for image in images:
            print(image.model_dump_json())
    else:
        rows = ((i.complexity, i.percentile, f"{i.width}x{i.height}", i.taken, i.name) for i in images)
        print_table(["complexity", "percentile", "size", "taken", "name"], rows)
        if (info := handle.info()).images and info.complexity_reason:
            print_note(info.complexity_reason)


@app.command("fields")
def edit_fields(
    collection: CollectionArgument,
    table: Annotated[
        Path | None,
        Argument(metavar="[TABLE]", help="CSV, .xlsx or .ods: a column of image names, and one per field."),
    ] = None,
    key: Annotated[
        str | None, Option(help="The header of the column with the image names. By default, detected.")
    ] = None,
    encoding: EncodingOption = None,
    delete: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Delete this field from every image. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Set your own fields on images, to filter by, or delete fields."""
    if table and not delete:
        report = get_collection(collection).set_fields(table, key=key, encoding=encoding)
        _print_fields_report(report, as_json)
    elif delete and not table:
        _delete_fields(collection, delete, as_json)
    else:
        raise Invalid(
            f"expected COLLECTION and then either TABLE or --delete FIELD; COLLECTION is {collection!r}"
        )


def _print_fields_report(report: FieldsReport, as_json: bool) -> None:
    if as_json:
        print(report.model_dump_json())
        return
    if report.changed == 0:
        print(f"Nothing changed: the {report.updated:,} images already have the table's values.")
    else:
        print(format_for_terminal(f"Set {', '.join(report.fields)} on {report.updated:,} images."))
    if report.key and report.key.lower() != "name":
        print_note(f"image names were read from the column {report.key!r}; --key chooses another")
    print_encoding_note(report.encoding)
    for line in report.notes:
        print_note(line)
    if report.unknown:
        print_note(
            f"{report.unknown:,} rows name no image of the collection: {', '.join(report.unknown_names)}"
        )


def _delete_fields(collection: str, names: list[str], as_json: bool) -> None:
    from keyblock.api.schemas.images import DeletedField

    for name in dict.fromkeys(names):
        deleted = DeletedField(field=name, updated=get_collection(collection).delete_field(name))
        text = format_for_terminal(f"Deleted {name} from {deleted.updated:,} images.")
        print(deleted.model_dump_json() if as_json else text)
