"""The `keyblock` command. Its modules import the library only inside commands, so that `--help` is quick."""

import codecs
import gc
import importlib
import io
import json
import os
import pkgutil
import sys

import typer

from keyblock.cli.app import app
from keyblock.errors import KeyblockError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def build_application() -> typer.Typer:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")  # Each module registers its commands.
    return app


def main() -> None:
    """Run the command. A user error prints one line on standard error and exits with a non-zero status."""
    # A query's matrices are small, so more threads would only spin. Parallel work has its own processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage; scanning them takes a tenth of a search's time.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("json-escape", _escape_as_json)
        sys.stdout.reconfigure(errors="json-escape")
    try:
        status = _run_command(sys.argv[1:])
        sys.stdout.flush()
    except KeyblockError as error:
        status = _print_error(error.message, 1)
    except (KeyboardInterrupt, typer.Abort) as error:
        status = _print_error(". ".join(["interrupted", *getattr(error, "__notes__", ())]), 130)
    except typer.TyperException as error:
        status = _print_error(_format_usage_error(error), error.exit_code)
    except OSError as error:
        # Buffered output would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1 if isinstance(error, BrokenPipeError) else _print_error(str(error), 1)
    gc.freeze()
    sys.exit(status)


def _run_command(arguments: list[str]) -> int:
    """Invoke the command directly, because Typer's own entry point discards a `KeyboardInterrupt` and its notes."""
    command = typer.main.get_command(build_application())
    try:
        with command.make_context("keyblock", arguments) as context:
            command.invoke(context)
    except typer.Exit as exit_request:
        return exit_request.exit_code
    return 0


def _format_usage_error(error: typer.TyperException) -> str:
    """If an argument is missing, its value may have been parsed as COLLECTION, so the message says so."""
    message = error.format_message().replace("Value error, ", "")
    is_missing = isinstance(error, typer.BadParameter) and not error.message
    if is_missing and (context := getattr(error, "ctx", None)) and (name := context.params.get("collection")):
        return f"{message} {name!r} was read as the collection name, which must come first."
    return message


def _escape_as_json(error: UnicodeError) -> tuple[str, int]:
    """Write characters that the locale lacks as JSON escapes, so that `--json` output stays valid."""
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def _print_error(message: str, status: int) -> int:
    print(f"keyblock: {' '.join(message.split())}", file=sys.stderr)
    return status
