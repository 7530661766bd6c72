"""The generated reference is current and complete."""

import inspect
import re
import shlex

import pytest

from docs.generate_reference import (
    PUBLIC_CLASSES,
    REFERENCE_PATH,
    generate_reference,
    iter_commands,
    list_public_methods,
)
from keyblock import Example, Filter, limits
from keyblock.api.operations import list_operations
from keyblock.settings import Settings

PUBLIC_METHODS = [method for public_class in PUBLIC_CLASSES for method in list_public_methods(public_class)]


@pytest.fixture(scope="module")
def reference():
    return generate_reference()


def test_reference_page_is_current(reference):
    assert REFERENCE_PATH.read_text() == reference, "run `python docs/generate_reference.py`"


@pytest.mark.parametrize("method", PUBLIC_METHODS, ids=lambda method: method.__qualname__)
def test_public_method_has_explicit_parameters_and_documents_them(method):
    parameters = list(inspect.signature(method).parameters.values())[1:]
    assert not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    assert method.__doc__
    # The docstring of `Collection` describes `progress` for all methods.
    assert [p.name for p in parameters if f"`{p.name}`" not in method.__doc__] in ([], ["progress"])


@pytest.mark.parametrize(("model", "extra_names"), [(Example, {"path"}), (Filter, set())])
def test_argument_model_signature_lists_its_fields(model, extra_names):
    assert set(inspect.signature(model).parameters) == set(model.model_fields) | extra_names


def test_every_setting_has_a_description():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []


def test_every_limit_has_a_description(reference):
    described = re.findall(r"^\| \w.* \| \d.* \| `([A-Z_]+)` \|$", reference, re.MULTILINE)
    assert described == [name for name in vars(limits) if name.isupper()]


def test_error_codes_are_listed_under_their_class(reference):
    assert re.search(r"^\| `Conflict` \| 409 \|.*`job_not_done`", reference, re.MULTILINE)


def test_help_examples_parse():
    top_level, *_ = contexts = list(iter_commands())
    help_text = "\n".join(context.get_help() for context in contexts)
    examples = re.findall(r"^ {4}keyblock (.+?)(?:  | < | > | \| |$)", help_text, re.MULTILINE)
    assert len(examples) >= 8
    for name, *arguments in map(shlex.split, examples):
        top_level.command.get_command(top_level, name).make_context(name, arguments, parent=top_level)


@pytest.mark.parametrize("operation", list_operations().values(), ids=list_operations())
def test_handler_annotations_match_the_operation(operation):
    annotations = operation.handler.__annotations__
    assert (annotations["request"], annotations["return"]) == (operation.request, operation.reply)
    assert ("files" in annotations) == bool(operation.upload)
