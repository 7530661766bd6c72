"""Computing columns as the descriptor registry specifies, for imports, back-fills and queries alike."""

import functools
import pkgutil
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from keyblock.arrays import Array, Columns, Pixels
from keyblock.collection.model import LoadedModel
from keyblock.descriptors.registry import Descriptor, Layout, get_descriptor, get_layout
from keyblock.storage.columns import RaggedArray

type TaggedColumns = Mapping[str, Columns]
"""The columns of each group, by the group's tag."""

_STACK_FUNCTIONS: dict[Layout, Callable[[list[Array]], Any]] = {
    "fixed": np.stack,
    "bin-major": np.asfortranarray,
    "ragged": RaggedArray.from_rows,
}


def extract_tagged_features(
    pixels: Pixels, model: LoadedModel, known_tags: Container[str] = ()
) -> dict[str, Columns]:
    """Return one image's columns for each of the model's pixel tags that is not among `known_tags`."""
    columns: dict[str, Array] = {}
    features: dict[str, Columns] = {}
    for descriptor in model.descriptors:
        if descriptor.extract and (tag := model.tags[descriptor.group]) not in known_tags:
            _add_columns(columns, pixels, model, descriptor.columns)
            own_columns = {name: row for name, row in columns.items() if get_descriptor(name) is descriptor}
            features[tag] = {**features.get(tag, {}), **own_columns}
    return features


def build_tagged_columns(model: LoadedModel, images: Sequence[TaggedColumns]) -> dict[str, Columns]:
    """Return the columns of all the model's tags, one row per image, from each image's extracted features."""
    tagged_columns: dict[str, Columns] = {}
    columns: dict[str, Array] = {}
    for group, tag in model.tags.items():
        tagged_columns[tag] = (
            stack_rows([image[tag] for image in images])
            if tag in images[0]
            else encode_group(model, group, columns.__getitem__)
        )
        columns |= tagged_columns[tag]
    return tagged_columns


def encode_group(model: LoadedModel, group: str, get_column: Callable[[str], Array]) -> Columns:
    """Return the columns of a group that is not computed from pixels. `get_column` reads its inputs."""
    columns: dict[str, Array] = {}
    for descriptor in model.descriptors:
        if descriptor.group == group:
            columns |= _encode_rows(descriptor, model, {name: get_column(name) for name in descriptor.inputs})
    return columns


def extract_columns(pixels: Pixels, model: LoadedModel, names: Sequence[str]) -> Columns:
    """Return the columns `names` of one image, and their inputs. Optional descriptors need not be enabled."""
    columns: dict[str, Array] = {}
    _add_columns(columns, pixels, model, names)
    return columns


def extract_text_columns(text: str, model: LoadedModel, descriptor: Descriptor) -> Columns:
    assert descriptor.extract_text is not None
    columns = load_function(descriptor.extract_text)(text, **model.get_arguments(descriptor))
    return _index_row(descriptor, columns)


def stack_rows(images: Sequence[Columns]) -> dict[str, Any]:
    """Join the columns of single images, in the layout that each column declares."""
    return {name: _STACK_FUNCTIONS[get_layout(name)]([image[name] for image in images]) for name in images[0]}


def get_first_row(columns: Columns) -> dict[str, Array]:
    return {name: column[0] for name, column in columns.items()}


@functools.cache
def load_function(reference: str) -> Callable[..., Any]:
    """Import the function that a registry entry names."""
    function: Callable[..., Any] = pkgutil.resolve_name(reference)
    return function


def _add_columns(columns: dict[str, Array], pixels: Pixels, model: LoadedModel, names: Sequence[str]) -> None:
    """Compute those of `names` that one image's `columns` lack, inputs first."""
    for name in names:
        if name in columns:
            continue
        descriptor = get_descriptor(name)
        _add_columns(columns, pixels, model, descriptor.inputs)
        inputs = {input_name: columns[input_name] for input_name in descriptor.inputs}
        if descriptor.extract is None:
            columns |= get_first_row(_encode_rows(descriptor, model, stack_rows([inputs])))
        elif descriptor.extract_column and not set(descriptor.columns) <= set(names):
            columns[name] = load_function(descriptor.extract_column)(pixels, name)
        else:
            row = load_function(descriptor.extract)(pixels, **inputs, **model.get_arguments(descriptor))
            columns |= _index_row(descriptor, row)


def _encode_rows(descriptor: Descriptor, model: LoadedModel, inputs: Columns) -> Columns:
    assert descriptor.encode is not None
    columns = load_function(descriptor.encode)(**inputs, **model.get_arguments(descriptor))
    return _build_index(descriptor, columns)


def _build_index(descriptor: Descriptor, columns: Columns) -> Columns:
    indexed = dict(columns)
    if descriptor.build_index:
        for name in descriptor.columns:
            indexed |= load_function(descriptor.build_index)(name, columns[name])
    return indexed


def _index_row(descriptor: Descriptor, row: Columns) -> Columns:
    return get_first_row(_build_index(descriptor, stack_rows([row]))) if descriptor.build_index else row
