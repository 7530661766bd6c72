"""The manual stays within its size, its links resolve, and the commands and settings that it names exist."""

import re
import shlex
import subprocess
from importlib.util import find_spec

import pytest
from celery.bin.celery import celery
from markdown_it import MarkdownIt

from docs.generate_reference import iter_commands
from keyblock.settings import Settings
from tests.doc_examples import MANUAL_PAGES, REFERENCE_PAGE, ROOT, read_examples

MAX_PAGE_COUNT = 12
MAX_WORD_COUNT = 20_000

LINKED_PAGES = [*MANUAL_PAGES, REFERENCE_PAGE, "CHANGELOG.md"]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_inline_tokens(page):
    tokens = MarkdownIt().enable("table").parse(read_page(page))
    return [child for token in tokens for child in token.children or ()]


def list_link_targets(page):
    """Return the path and the anchor of each relative link and image."""
    urls = (token.attrs.get("href") or token.attrs.get("src") for token in list_inline_tokens(page))
    parts = (url.partition("#") for url in urls if url and not url.startswith(("http:", "https:")))
    return [
        ((ROOT / page).parent.joinpath(path).resolve() if path else (ROOT / page).resolve(), anchor)
        for path, _, anchor in parts
    ]


def list_anchors(path):
    """Return the anchors that GitHub derives from a page's headings."""
    tokens = MarkdownIt().parse(read_page(path))
    headings = [
        tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"
    ]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def command_contexts():
    """Return the context of each command by its words, such as ("keyblock", "job", "wait")."""
    return {tuple(context.command_path.split()): context for context in iter_commands()}


def find_command(command_contexts, words):
    """Return the context of the command that `words` invoke, and its arguments."""
    word_count = max(count for count in (1, 2, 3) if tuple(words[:count]) in command_contexts)
    context, arguments = command_contexts[tuple(words[:word_count])], words[word_count:]
    is_group = hasattr(context.command, "list_commands")
    assert not is_group or not arguments or arguments[0].startswith("-"), f"Unknown command: {words}"
    return context, arguments


def assert_make_arguments_exist(arguments):
    makefile = read_page("Makefile")
    for argument in arguments:
        name, is_variable, _ = argument.partition("=")
        assert re.search(rf"\b{name}\b" if is_variable else rf"^{name}:", makefile, re.MULTILINE), argument


def test_manual_is_within_its_page_and_word_limits():
    assert len(MANUAL_PAGES) <= MAX_PAGE_COUNT
    assert sum(len(read_page(page).split()) for page in MANUAL_PAGES) <= MAX_WORD_COUNT


@pytest.mark.parametrize("page", LINKED_PAGES)
def test_links_and_anchors_resolve(page):
    for path, anchor in list_link_targets(page):
        assert path.exists()
        assert not anchor or anchor in list_anchors(path), f"{path.name} has no heading for #{anchor}"


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_link_targets("README.md")}
    assert {path.resolve() for path in ROOT.glob("docs/*.md")} <= linked_paths


def test_every_image_is_used():
    linked_paths = {path for page in MANUAL_PAGES for path, _ in list_link_targets(page)}
    assert {path.resolve() for path in ROOT.glob("docs/images/*")} <= linked_paths


@pytest.mark.parametrize("page", MANUAL_PAGES)
def test_commands_that_tests_cannot_run_are_valid(page, command_contexts):
    """This covers the examples that state a requirement, and those with `make` commands."""
    for example in read_examples(page):
        if not example.code.startswith(("# Requires: ", "make ")):
            continue
        subprocess.run(["bash", "-n", "-c", example.code], check=True)
        for command in re.split(r"\n| && ", example.code):
            match shlex.split(command, comments=True):
                case ["keyblock", *_] as words:
                    context, arguments = find_command(command_contexts, words)
                    context.command.make_context(context.info_name, arguments, parent=context.parent)
                case ["make", *arguments]:
                    assert_make_arguments_exist(arguments)
                case ["python", "-m", module_name, *_]:
                    assert find_spec(module_name)
                case ["celery", "-A", package_name, command_name, *_]:
                    assert find_spec(f"{package_name}.celery") and command_name in celery.commands
                case [] | ["export", *_] | ["docker", "compose", "ps"]:
                    pass
                case words:
                    pytest.fail(f"{example.location}: no check exists for the command {words}")


@pytest.mark.parametrize("page", MANUAL_PAGES)
def test_commands_and_options_in_prose_exist(page, command_contexts):
    options = {
        option
        for context in command_contexts.values()
        for parameter in context.command.params
        for option in (*parameter.opts, *parameter.secondary_opts)
    }
    options |= {
        "--data",
        "--server",
        "--volumes",
        "--largest",
    }  # The last two are Compose's and the benchmarks'.
    for words in (token.content.split() for token in list_inline_tokens(page) if token.type == "code_inline"):
        if words[0] == "make":
            assert_make_arguments_exist(words[1:])
        elif words[0] == "keyblock" or words[0].startswith("--"):
            if words[0] == "keyblock":
                find_command(command_contexts, words)
            assert {word for word in words if word.startswith("--")} <= options


@pytest.mark.parametrize("page", MANUAL_PAGES)
def test_settings_in_prose_exist(page):
    names = {f"KEYBLOCK_{name.upper()}" for name in Settings.model_fields} | {"KEYBLOCK_TEST_DATA"}
    names |= set(re.findall(r"KEYBLOCK_\w+", read_page("docker-compose.yml")))
    assert set(re.findall(r"KEYBLOCK_\w+", read_page(page))) <= names
