"""The `keyblock serve` command. `keyblock --help` imports this module, so its heavy imports are lazy."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from keyblock.cli.output import print_note, show_progress

if TYPE_CHECKING:
    from keyblock.settings import Settings


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs KEYBLOCK_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    sample: Annotated[bool, typer.Option("--sample", help="First add the collection 'sample'.")] = False,
) -> None:
    """Serve the dashboard and the HTTP API.

    \b
    Examples:
      keyblock serve --sample
      KEYBLOCK_TOKEN=$TOKEN keyblock serve --host 0.0.0.0
    """
    from keyblock.jobs.warmup import compile_kernels
    from keyblock.settings import Settings
    from keyblock_gateway.server import Server

    settings = Settings.load().model_copy(update={"server": None})
    server = Server(settings, host, port)
    if not settings.is_clustered:
        print_note("Loading the kernels. The first time, they are compiled, which takes a minute or two.")
        compile_kernels()
    if sample:
        _add_sample_collection(settings)
    server.run()


def _add_sample_collection(settings: Settings) -> None:
    from keyblock.client.collection import Collection
    from keyblock.client.connection import Connection
    from keyblock_gateway.sample import SAMPLE_IMAGE_COUNT, generate_sample_files

    connection = Connection(settings)
    with closing(connection.backend):
        collection = Collection(connection, "sample")
        info = collection.create()
        if info.images < SAMPLE_IMAGE_COUNT or not info.keyblocks:
            with show_progress(SAMPLE_IMAGE_COUNT) as progress:
                collection.add_bytes(
                    ((file.name, file.data) for file in generate_sample_files()), progress=progress
                )
    print_note(
        "The collection 'sample' holds crops of freely licensed photographs from scikit-image, by source."
    )
