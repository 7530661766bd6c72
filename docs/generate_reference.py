"""Generate docs/reference.md from the code. Run `python docs/generate_reference.py` after changing an interface."""

import annotationlib
import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from keyblock import Example, Filter, Keyblock, cli, errors, limits
from keyblock.api.operations import list_operations
from keyblock.api.schemas.base import Download
from keyblock.client.collection import Collection
from keyblock.client.jobs import BatchComplexityResult, BatchResults, BatchSearchResult, Job, WaitTimeout
from keyblock.client.studies import StudyResult
from keyblock.jobs.batch_lines import FailedLine
from keyblock.settings import Settings
from keyblock.storage.store import StoreRefused
from keyblock_gateway.access import get_required_level

ROOT = Path(__file__).parent.parent
REFERENCE_PATH = ROOT / "docs/reference.md"
PUBLIC_CLASSES = (Keyblock, Collection, Job, StudyResult, Download, BatchResults)

_LINE_WIDTH = 116
_SHARED_OPTION_LINE = re.compile(r"^  (--data DIR|--server URL|-h, --help) .*\n?", re.MULTILINE)
_INTRODUCTION = """# Reference

`python docs/generate_reference.py` generates this page from the code.

[Commands](#commands) · [Python](#python) · [Python results](#python-results) · [HTTP routes](#http-routes) ·
[Settings](#settings) · [Limits](#limits) · [Errors](#errors)"""


def generate_reference() -> str:
    sections = (
        _format_commands, _format_python_api, _format_result_types, _format_routes, _format_settings,
        _format_limits, _format_errors,
    )  # fmt: skip
    return "\n\n".join([_INTRODUCTION, *(block for section in sections for block in section())]) + "\n"


def iter_commands(command: Any = None, name: str = "keyblock", parent: Any = None) -> Iterator[Any]:
    """Yield the Typer context of the top-level command and of every subcommand, in the order of `--help`."""
    command = command or typer.main.get_command(cli.build_application())
    settings = command.context_settings | {"terminal_width": _LINE_WIDTH}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    yield context
    for child in command.list_commands(context) if hasattr(command, "commands") else ():
        yield from iter_commands(command.get_command(context, child), child, context)


def list_public_methods(public_class: type) -> list[Any]:
    members = inspect.getmembers(public_class, inspect.isfunction)
    return [method for name, method in members if not name.startswith("_")]


def _format_commands() -> Iterator[str]:
    top_level, *subcommands = iter_commands()
    yield f"## Commands\n\n```text\n{top_level.get_help()}\n```"
    yield "Every command also takes `--data`, `--server` and `--help`."
    for context in subcommands:
        if not hasattr(context.command, "commands"):
            text = _SHARED_OPTION_LINE.sub("", context.get_help()).rstrip().removesuffix("Options:").rstrip()
            yield f"### {context.command_path}\n\n```text\n{text}\n```"


def _format_python_api() -> Iterator[str]:
    yield "## Python\n\nImport `Keyblock`, `Example`, `Filter` and `KeyblockError` from `keyblock`."
    aliases = {}
    for public_class in PUBLIC_CLASSES:
        yield f"### {public_class.__name__}\n\n{inspect.getdoc(public_class)}"
        if public_class is Keyblock:
            yield _format_signature("Keyblock", Keyblock.__init__)
        for method in list_public_methods(public_class):
            yield f"#### {public_class.__name__}.{method.__name__}"
            yield _format_signature(method.__name__, method)
            yield inspect.getdoc(method) or ""
            annotations = annotationlib.get_annotations(method, format=annotationlib.Format.STRING)
            for name in re.findall(r"\w+", " ".join(annotations.values())):
                value = method.__globals__.get(name)
                if isinstance(value, TypeAliasType) or get_origin(value) is Literal:
                    aliases[name] = getattr(value, "__value__", value)
    for model in (Example, Filter):
        yield f"### {model.__name__}\n\n{inspect.getdoc(model)}"
        rows = (
            [f"`{name}`", _format_type(field.annotation), f"`{field.default!r}`", field.description or ""]
            for name, field in model.model_fields.items()
        )
        yield _format_table(["Argument", "Type", "Default", "Meaning"], rows)
    yield "### Type aliases"
    yield _format_table(["Alias", "Type"], ([f"`{n}`", _format_type(aliases[n])] for n in sorted(aliases)))


def _format_result_types() -> Iterator[str]:
    yield "## Python results\n\nResults are immutable Pydantic models. `model_dump()` returns a dict."
    pending = [method.__annotations__["return"] for c in PUBLIC_CLASSES for method in list_public_methods(c)]
    pending += [*StudyResult.__annotations__.values(), BatchSearchResult]
    pending += [BatchComplexityResult, FailedLine]
    models: dict[str, type[BaseModel]] = {}
    while pending:
        annotation = pending.pop()
        pending += get_args(annotation)
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            models[annotation.__name__] = annotation
            pending += [field.annotation for field in annotation.model_fields.values()]
    for name, model in sorted(models.items()):
        inherited = getattr(model.__base__, "model_fields", {}) if model.__base__ in models.values() else {}
        rows = (
            [f"`{key}`", _format_type(field.annotation), field.description or ""]
            for key, field in model.model_fields.items()
            if key not in inherited
        )
        yield f"### {name}\n\n{inspect.getdoc(model)}"
        yield _format_table(["Attribute", "Type", "Meaning"], rows)


def _format_routes() -> Iterator[str]:
    yield (
        "## HTTP routes\n\nPaths are below `/api/v1`. A server describes every field at `/docs`, and as OpenAPI at "
        "`/api/v1/openapi.json`."
    )
    rows = (
        [
            f"`{operation.route}`",
            operation.summary,
            ", ".join(f"`{n}`" for n in operation.request.model_fields if f"{{{n}}}" not in operation.route),
            get_required_level(operation),
        ]
        for operation in list_operations().values()
    )
    yield _format_table(["Route", "Summary", "Parameters", "Access"], rows)


def _format_settings() -> Iterator[str]:
    def format_default(field: FieldInfo) -> str:
        """A computed default depends on the machine, so the field's description states it."""
        return "" if field.default_factory or field.default is None else f"`{field.default}`"

    yield "## Settings\n\nKeyblock reads its settings from the environment."
    rows = (
        [f"`KEYBLOCK_{name.upper()}`", format_default(field), field.description or ""]
        for name, field in Settings.model_fields.items()
    )
    yield _format_table(["Variable", "Default", "Meaning"], rows)


def _format_limits() -> Iterator[str]:
    yield "## Limits\n\nA file or batch line past a limit fails alone. Any other request is rejected as a whole."
    definitions = re.findall(r"^([A-Z_]+) = [^#\n]*(?:# (.*))?$", inspect.getsource(limits), re.MULTILINE)
    rows = ([comment, _format_limit(name), f"`{name}`"] for name, comment in definitions)
    yield _format_table(["Quantity", "Limit", "Constant"], rows)


def _format_limit(name: str) -> str:
    value = getattr(limits, name)
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if name.endswith("BYTES") and value % (1 << shift) == 0:
            return f"{value >> shift} {unit}"
    return f"{value:,}"


def _format_errors() -> Iterator[str]:
    yield (
        "## Errors\n\nEvery error has a stable `code` and a one-line `message`. Python raises a subclass of "
        "`KeyblockError` from `keyblock.errors`.\nSome codes occur only in commands or in a job's `error`. "
        "A gateway also answers `route_not_found` (404) and `method_not_allowed` (405)."
    )
    classes = [*dict(inspect.getmembers(errors, inspect.isclass)).values(), StoreRefused, WaitTimeout]
    codes = _find_error_codes()
    rows = (
        [
            f"`{error_class.__name__}`",
            "" if error_class is WaitTimeout else str(error_class.status),
            " ".join((inspect.getdoc(error_class) or "").split()),
            ", ".join(f"`{code}`" for code in sorted(codes[error_class.__name__] | {error_class.code})),
        ]
        for error_class in sorted(classes, key=lambda error_class: (error_class.status, error_class.__name__))
    )
    yield _format_table(["Class", "HTTP status", "Meaning", "Codes"], rows)


def _find_error_codes() -> defaultdict[str, set[str]]:
    """Return the string literals that the source passes as the second argument of each error class."""
    codes = defaultdict(set)
    for path in [*ROOT.glob("shared/**/*.py"), *ROOT.glob("services/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(func=ast.Name(id=class_name), args=[_, ast.Constant(value=str(code))]):
                    codes[class_name].add(code)
    return codes


def _format_signature(name: str, function: Any) -> str:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    if function.__name__ == "__init__":
        signature = signature.replace(return_annotation=signature.empty)
    text = signature.format(max_width=_LINE_WIDTH - len(name), quote_annotation_strings=False)
    return f"```text\n{name}{text}\n```"


def _format_type(annotation: Any) -> str:
    """Return a type as inline code, without module names and validation metadata."""

    def format_part(part: Any) -> str:
        origin, arguments = get_origin(part), get_args(part)
        if origin is Annotated:
            return format_part(arguments[0])
        if origin in (Union, UnionType, Literal):
            return " | ".join(map(repr if origin is Literal else format_part, arguments))
        if isinstance(part, list):
            return f"[{', '.join(map(format_part, part))}]"
        if origin:
            return f"{origin.__name__}[{', '.join(map(format_part, arguments))}]"
        return {NoneType: "None", None: "None", ...: "..."}.get(part) or part.__name__

    return f"`{format_part(annotation)}`"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines)


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference())
