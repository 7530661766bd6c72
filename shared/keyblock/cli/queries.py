"""The `search` and `complexity` commands."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from keyblock.cli.app import (
    CollectionArgument,
    JsonOption,
    RerankOption,
    add_filter_options,
    app,
    get_client,
    get_collection,
)
from keyblock.cli.output import format_choices, format_for_terminal, print_note
from keyblock.cli.query_output import print_example_reports, print_search_result
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.errors import Invalid, TooLarge, UnreadableImage
from keyblock.search.methods import AUTO, AUTO_SPEC, METHODS
from keyblock.search.options import Combine, Distance, Method

type _ExampleFields = dict[str, Any]

Names = Annotated[list[str] | None, Option("--name", help="A stored image as an example. Repeatable.")]
Crops = Annotated[
    list[str] | None,
    Option("--crop", metavar="L,T,R,B", help="Edges as fractions, or - for none; one for each example."),
]
WithBlocks = Annotated[bool, Option("--blocks", help="With --json, add each block's surprise.")]

_SEARCH_EPILOG = f"""{format_choices("Methods", {AUTO: AUTO_SPEC, **METHODS})}

\b
Examples:
  keyblock search photos query.jpg -k 5 --where 'year>=1950'
  keyblock search photos --name trip/a.jpg --not-name trip/b.jpg
  keyblock search photos - --names-only < query.jpg
"""


@app.command("search", epilog=_SEARCH_EPILOG)
@add_filter_options
def search_images(
    collection: CollectionArgument,
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Example images; - reads standard input.")
    ] = None,
    names: Names = None,
    texts: Annotated[list[str] | None, Option("--text", help="Words, if the encoder reads text.")] = None,
    negative_files: Annotated[list[str] | None, Option("--not", help="A file as a negative example.")] = None,
    negative_names: Annotated[
        list[str] | None, Option("--not-name", help="A stored negative example.")
    ] = None,
    weights: Annotated[
        list[float] | None,
        Option("--weight", help="One for each example, in the order files, names, texts, negatives."),
    ] = None,
    crops: Crops = None,
    method: Annotated[Method, Option(metavar="METHOD", help="One of the methods below.")] = "auto",
    combine: Annotated[
        Combine,
        Option(help="sum: like all examples; min: like any; max: like each; mean: like their average."),
    ] = "sum",
    distance: Annotated[Distance | None, Option(help="By default, the method's own.")] = None,
    k: Annotated[int, Option("-k", help="The number of matches.")] = 20,
    offset: Annotated[int, Option(help="The number of better matches to skip.")] = 0,
    rerank: RerankOption = None,
    blocks: WithBlocks = False,
    names_only: Annotated[bool, Option("--names-only", help="Print one image name a line.")] = False,
    as_json: JsonOption = False,
    filter: Any = None,
) -> None:
    """Find the images most like one or more examples."""
    if names_only and as_json:
        raise Invalid("--names-only cannot be combined with --json")
    specs = _collect_examples({"path": files, "name": names, "text": texts})
    specs += _collect_examples({"path": negative_files, "name": negative_names}, negative=True)
    _apply_example_options(collection, specs, crops or [], weights or [])
    labels = [_get_label(spec) for spec in specs]
    with _label_example_errors(labels):
        result = get_collection(collection).search(
            map(_read_stdin_example, specs), method=method, distance=distance, combine=combine, k=k,
            offset=offset, rerank=rerank, filter=filter, blocks=blocks,
        )  # fmt: skip
    for line in result.notes:
        print_note(line)
    if names_only:
        for match in result:
            print(format_for_terminal(match.name) if sys.stdout.isatty() else match.name)
    elif as_json:
        print(result.model_dump_json())
    else:
        print_search_result(result, labels, offset, filter is not None)


@app.command("complexity")
def measure_complexity(
    collection: CollectionArgument,
    paths: Annotated[
        list[str] | None, Argument(metavar="PATH", help="Images or directories; - reads standard input.")
    ] = None,
    names: Names = None,
    crops: Crops = None,
    nblock: Annotated[NBlock | None, Option(help="By default, the collection's setting.")] = None,
    order: Annotated[Order | None, Option(help="By default, the collection's setting.")] = None,
    smoothing: Annotated[Smoothing | None, Option(help="By default, the collection's setting.")] = None,
    blocks: WithBlocks = False,
    as_json: JsonOption = False,
) -> None:
    """Measure how complex images are, relative to a collection.

    An unreadable image in a directory is reported, and the exit status is then 1.
    """
    specs = _collect_examples({"path": paths, "name": names})
    _apply_example_options(collection, specs, crops or [], [])
    measure = partial(get_collection(collection).complexity, nblock=nblock, order=order, smoothing=smoothing)
    labels, results, failures = [], [], list[str]()
    for label, example, is_in_directory in _expand_directories(specs, failures):
        try:
            with _label_example_errors([label]):
                results.append(measure(example, blocks=blocks))
            labels.append(label)
        except (UnreadableImage, TooLarge) as error:
            if not is_in_directory:
                raise
            failures.append(error.message)
    for failure in failures:
        print_note(f"failed: {failure}")
    if not (reports := [report for result in results for report in result]):
        raise Invalid(f"no readable image was found in {', '.join(paths or ())}")
    if as_json:
        examples = [{"name": name, **r.model_dump()} for name, r in zip(labels, reports, strict=True)]
        print(json.dumps(results[-1].model_dump() | {"examples": examples}))
    else:
        print_example_reports(reports, labels)
    raise Exit(1 if failures else 0)


def _collect_examples(sources: dict[str, list[str] | None], negative: bool = False) -> list[_ExampleFields]:
    return [{key: value, "negative": negative} for key, values in sources.items() for value in values or ()]


def _apply_example_options(
    collection: str, specs: list[_ExampleFields], crops: list[str], weights: list[float]
) -> None:
    if not specs:
        raise Invalid(f"expected COLLECTION and then an example (FILE or --name), got only {collection!r}")
    if max(len(crops), len(weights)) > len(specs):
        raise Invalid(f"there are more --crop or --weight options than the {len(specs)} examples")
    for spec, crop in zip(specs, crops, strict=False):
        spec["crop"] = None if crop == "-" else crop.split(",")
    for spec, weight in zip(specs, weights, strict=False):
        spec["weight"] = weight


def _read_stdin_example(spec: _ExampleFields) -> _ExampleFields:
    from keyblock.client.arguments import read_image_file

    if spec.get("path") != "-":
        return spec
    if sys.stdin is None or sys.stdin.isatty():
        raise Invalid("- reads an image from standard input, which is a terminal; pipe an image into it")
    return spec | {"path": None, "image": read_image_file(sys.stdin.buffer, "standard input")}


def _expand_directories(
    specs: list[_ExampleFields], failures: list[str]
) -> Iterator[tuple[str, _ExampleFields, bool]]:
    """Yield each example's label, its fields, and whether it is in a directory. Unreadable files go to `failures`."""
    from keyblock.imaging.sources import SourceFile, iterate_source_items
    from keyblock.storage.local_files import expand_path

    for spec in specs:
        if "path" not in spec or not expand_path(spec["path"]).is_dir():
            yield _get_label(spec), _read_stdin_example(spec), False
            continue
        for item in iterate_source_items([expand_path(spec["path"])], get_client().connection.settings.data):
            label = str(Path(spec["path"], item.name))
            if isinstance(item, SourceFile):
                yield label, spec | {"path": None, "image": item.data}, True
            elif item.status == "failed":
                failures.append(f"{label}: {item.reason}")


def _get_label(spec: _ExampleFields) -> str:
    label = "standard input" if spec.get("path") == "-" else next(iter(spec.values()))
    return f"not {label}" if spec["negative"] else label


@contextmanager
def _label_example_errors(labels: Sequence[str]) -> Iterator[None]:
    """Replace the example's number in an error message with its label, which the server does not know."""
    try:
        yield
    except (UnreadableImage, TooLarge) as error:
        message = re.sub(r"^example (\d+)", lambda match: labels[int(match[1]) - 1], error.message)
        raise type(error)(message, error.code) from None
