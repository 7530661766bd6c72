"""Commands on whole collections and their models."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Abort, Argument, Option, Typer, confirm

from keyblock.cli.app import CollectionArgument, JsonOption, app, get_client, get_collection
from keyblock.cli.output import format_choices, format_for_terminal, print_note, print_table, show_progress
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.descriptors.registry import DESCRIPTORS
from keyblock.errors import NotFound

if TYPE_CHECKING:
    from keyblock.api.schemas.collections import CollectionInfo

_TRAIN_EPILOG = format_choices("Optional descriptors", {d.name: d for d in DESCRIPTORS if d.is_optional})

encoder_app = Typer(help="Add or remove a collection's pretrained encoder.", rich_markup_mode=None)
app.add_typer(encoder_app, name="encoder")


@app.command("list")
def list_collections(as_json: JsonOption = False) -> None:
    """List the collections."""
    listing = get_client().collections()
    if as_json:
        print(listing.model_dump_json())
        return
    rows = ((info.name, info.images, info.keyblocks, info.encoder) for info in listing.collections)
    print_table(["collection", "images", "keyblocks", "encoder"], rows)
    for name in listing.damaged:
        print_note(f"{name} cannot be opened; `keyblock info {name}` reports the cause")


@app.command("create")
def create_collection(
    collection: Annotated[str, Argument(metavar="COLLECTION")], as_json: JsonOption = False
) -> None:
    """Create an empty collection."""
    _print_info(get_collection(collection).create(), as_json)


@app.command("info")
def describe_collection(collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Describe a collection."""
    _print_info(get_collection(collection).info(), as_json)


@app.command("delete")
def delete_collection(
    collection: CollectionArgument,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not confirm.")] = False,
) -> None:
    """Delete a collection with its copies of the images."""
    handle = get_collection(collection)
    if not yes:
        try:
            image_count = handle.info().images
        except NotFound:
            question = f"'{collection}' is not a collection. Delete any unfinished import into that name?"
            # Without an answer, as in a script, the unknown name is the error to report.
            with suppress(Abort):
                yes = confirm(question, err=True)
            if not yes:
                raise
        else:
            question = f"Permanently delete '{collection}' and its {image_count:,} images?"
            confirm(question, abort=True, err=True)
    print(f"Deleted '{collection}' with {handle.delete():,} images.")


@app.command("train", epilog=_TRAIN_EPILOG)
def train_model(
    collection: CollectionArgument,
    grid: Annotated[int | None, Option(help="The number of blocks per side.")] = None,
    codebook_size: Annotated[int | None, Option(help="The number of keyblocks; 0 is automatic.")] = None,
    nblock: Annotated[NBlock | None, Option(help="The n-block model.")] = None,
    order: Annotated[Order | None, Option(help="The order in which blocks are read.")] = None,
    smoothing: Annotated[Smoothing | None, Option(help="How unseen n-blocks are scored.")] = None,
    enable: Annotated[list[str] | None, Option(help="An optional descriptor to enable.")] = None,
    disable: Annotated[list[str] | None, Option(help="An optional descriptor to disable.")] = None,
    seed: Annotated[int | None, Option(help="Train a new codebook from this seed.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Change the model's settings, or retrain it."""
    with show_progress() as progress:
        info = get_collection(collection).train(
            grid, codebook_size, nblock, order, smoothing, enable or [], disable or [], progress, seed=seed
        )
    _print_info(info, as_json)


@app.command("tidy")
def run_maintenance(collection: CollectionArgument) -> None:
    """Run any retraining, compaction and garbage collection that is due."""
    with show_progress() as progress:
        get_collection(collection).tidy(progress)


@encoder_app.command("add")
def add_encoder(
    collection: CollectionArgument,
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or a directory.")],
    as_json: JsonOption = False,
) -> None:
    """Encode every image with a pretrained encoder, which the method auto then uses."""
    with show_progress() as progress:
        info = get_collection(collection).add_encoder(model, progress)
    _print_info(info, as_json)


@encoder_app.command("remove")
def remove_encoder(collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Remove the encoder."""
    _print_info(get_collection(collection).remove_encoder(), as_json)


def _print_info(info: CollectionInfo, as_json: bool) -> None:
    if as_json:
        print(info.model_dump_json())
        return
    settings = info.settings
    grid = f"{settings.grid}x{settings.grid}"
    print(f"{info.name}: {info.images:,} images, {info.keyblocks:,} keyblocks on a {grid} grid")
    print(f"complexity: {settings.nblock}-block, {settings.order} order, {settings.smoothing} smoothing")
    if info.images and info.complexity_reason:
        print(f"  {info.complexity_reason}")
    print(f"model version: {info.model_version} (seed {settings.seed})")
    print(f"methods: {', '.join(info.methods)}")
    if info.encoder:
        print(f"encoder: {format_for_terminal(info.encoder)}")
    if info.calibrations:
        print(f"calibrated: {', '.join(info.calibrations)}")
    for reason in dict.fromkeys(info.dropped_calibrations.values()):
        methods = ", ".join(method for method, cause in info.dropped_calibrations.items() if cause == reason)
        print(f"calibration dropped ({methods}): {reason}; run `keyblock calibrate {info.name}`")
