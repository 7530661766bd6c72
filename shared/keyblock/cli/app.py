"""The Typer application, and the arguments that commands share."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, CallbackParam, Context, Exit, Option, Typer

from keyblock.cli.command_group import CommandGroup
from keyblock.cli.output import print_note
from keyblock.errors import Invalid, NotFound

if TYPE_CHECKING:
    from keyblock.client.collection import Collection
    from keyblock.client.library import Keyblock

_HELP = """Search by example image, and learn how hard your query is.

\b
Examples:
  keyblock add photos ~/Pictures      Index a directory as the collection 'photos'
  keyblock search photos query.jpg    Find the most similar images
  keyblock serve                      Serve the dashboard on http://127.0.0.1:8000
"""
_EPILOG = """Collections, with a copy of every image, are stored in the data directory: by default
~/.local/share/keyblock on Linux, and ~/Library/Application Support/keyblock on macOS.

`keyblock COMMAND --help` lists a command's options, and `keyblock search --help` explains the ranking methods."""

app = Typer(
    cls=CommandGroup,
    help=_HELP,
    epilog=_EPILOG,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _reject_path(context: Context, name: str) -> str:
    """Report a path in COLLECTION's position, unless a collection has that name. `add *.jpg` would create one."""
    is_path = "/" in name or name in ("-", ".")
    # `add scans.zip scans.zip` names a collection after its file on purpose.
    if not is_path and "." in name and Path(name).is_file() and sys.argv.count(name) == 1:
        try:
            get_collection(name).info()
        except NotFound, Invalid:
            is_path = True
    if is_path:
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        raise Invalid(f"the collection name is missing: {name!r} is a path. Usage: {usage}")
    return name


def _override_setting(context: Context, option: CallbackParam, value: str | None) -> None:
    """Set the option's `KEYBLOCK_*` variable. As in Python, `--data` without `--server` selects local storage."""
    if value == "":
        raise Invalid(f"--{option.name} must not be empty")
    if value is not None:
        os.environ[f"KEYBLOCK_{option.name}".upper()] = context.meta[f"keyblock.{option.name}"] = value
        if "keyblock.server" not in context.meta:
            os.environ.pop("KEYBLOCK_SERVER", None)


def _define_setting_option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, callback=_override_setting, is_eager=True, expose_value=False)


CollectionArgument = Annotated[
    str, Argument(metavar="COLLECTION", help="A collection name.", callback=_reject_path)
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
EncodingOption = Annotated[str | None, Option(help="The encoding of a text file. By default, detected.")]
OutputOption = Annotated[Path | None, Option("--output", "-o", help="By default, standard output.")]
RerankOption = Annotated[bool | None, Option(help="Re-rank by diffusion. The default depends on the method.")]

_FILTER_QUANTITIES = {"width": "width", "height": "height", "bytes": "file size", "complexity": "complexity"}
_FILTERS: dict[str, tuple[type, str]] = {
    "folder": (str, "Only images in or below this directory. Repeatable."),
    "contains": (str, "Only names that contain this text."),
    "camera": (str, "Only cameras whose name contains this text."),
    "taken_from": (str, "Only photos taken since YYYY, YYYY-MM or YYYY-MM-DD."),
    "taken_to": (str, "Only photos taken until that date, inclusive."),
    **{
        f"{bound}_{quantity}": (float if quantity == "complexity" else int, f"The {bound}imum {description}.")
        for quantity, description in _FILTER_QUANTITIES.items()
        for bound in ("min", "max")
    },
    "where": (str, "A condition on one of your fields, such as place=Oslo or 'year>=1950'. Repeatable."),
}
_REPEATABLE_FILTERS = ("folder", "where")


@app.callback()
def _handle_top_level_options(
    context: Context,
    data: Annotated[str | None, _define_setting_option("DIR", "The data directory (KEYBLOCK_DATA).")] = None,
    server: Annotated[str | None, _define_setting_option("URL", "A gateway (KEYBLOCK_SERVER).")] = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("keyblock"))
        raise Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@functools.cache
def get_client() -> Keyblock:
    from keyblock.client.library import Keyblock

    return Keyblock()


def get_collection(name: str) -> Collection:
    return get_client().collection(name)


def print_encoding_note(encoding: str | None) -> None:
    if encoding:
        print_note(
            f"the file was read as {encoding}; if letters look wrong, name its encoding with --encoding"
        )


def add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filter options to `command`. It receives them as one `Filter`, in its `filter` parameter."""

    @functools.wraps(command)
    def call_with_filter(**options: Any) -> None:
        from keyblock.collection.fields.filter_model import ImageFilter

        conditions = {
            name: _collapse_values(name, values) for name in _FILTERS if (values := options.pop(name))
        }
        command(**options, filter=ImageFilter.parse(conditions) if conditions else None)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "filter"]
    for name, (value_type, help_text) in _FILTERS.items():
        option = Option(metavar=f"<{value_type.__name__}>", help=help_text)
        annotation = Annotated[list[value_type] | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    call_with_filter.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_filter.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_with_filter


def _collapse_values(name: str, values: list[Any]) -> Any:
    """Every filter option is parsed as a list, because Typer keeps only the last value of a repeated scalar."""
    if name in _REPEATABLE_FILTERS:
        return values
    if len(set(values)) > 1:
        raise Invalid(f"--{name.replace('_', '-')} takes one value, got {', '.join(map(repr, values))}")
    return values[0]
