"""Running the fenced `sh` and `python` examples of a Markdown page, as a reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from markdown_it import MarkdownIt

from tests.photos import encode_image, make_scene, write_scenes
from tests.processes import build_environment

ROOT = Path(__file__).parent.parent
REFERENCE_PAGE = "docs/reference.md"
MANUAL_PAGES = [
    "README.md",
    *sorted({f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} - {REFERENCE_PAGE}),
]

_REQUIREMENT_MARKER = "# Requires: "
_MAKE_COMMAND = re.compile(r"^make .+?(?: && |$)", re.MULTILINE)


@dataclass(frozen=True)
class CodeExample:
    location: str
    language: str
    code: str


def read_examples(page, languages=("sh", "python")):
    """Return the examples of a page, such as "docs/api.md", in order."""
    return [
        CodeExample(f"{page}:{token.map[0] + 1}", token.info, token.content)
        for token in MarkdownIt().parse((ROOT / page).read_text())
        if token.type == "fence" and token.info in languages
    ]


def read_runnable_examples(page):
    """Return a page's examples, without those that state a requirement and without `make` commands."""
    return [
        replace(example, code=code)
        for example in read_examples(page)
        if not example.code.startswith(_REQUIREMENT_MARKER)
        and (code := _MAKE_COMMAND.sub("", example.code).strip())
    ]


def write_example_files(directory):
    """Write the files that the examples name, and return the image names below `photos/` in sorted order."""
    names = write_scenes(directory / "photos", range(40))
    write_scenes(directory / "queries", range(100, 106))
    (directory / "photos/trip").mkdir()
    files = {
        "photos/trip/a.jpg": encode_image(make_scene(seed=50)),
        "photos/trip/b.jpg": encode_image(make_scene(seed=51)),
        "photos/trip/b2.jpg": encode_image(make_scene(seed=51)),
        "query.jpg": encode_image(make_scene(seed=50), quality=70),
        "queries/q1.jpg": encode_image(make_scene(seed=50), quality=70),
    }
    for path, content in files.items():
        (directory / path).write_bytes(content)
    shutil.make_archive(directory / "photos", "zip", directory / "photos")
    return [*names, "trip/a.jpg", "trip/b.jpg", "trip/b2.jpg"]


def run_examples(examples, directory, settings, replacements=None):
    """Run `examples` in order in `directory`, and return what each printed. The first command that fails raises.

    The `sh` examples share one shell, and each `python` example is a program of its own. `settings` are the only
    `KEYBLOCK_*` variables, this environment's programs are on PATH, and `replacements` maps texts such as URLs.
    """
    assert examples
    env = build_environment(settings) | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    with tempfile.TemporaryDirectory() as output_directory:
        output_paths = [Path(output_directory, f"{number:03}") for number in range(len(examples))]
        script = "\n".join(
            f"{{\n{_format_shell_code(example, replacements or {})}\n}} > {shlex.quote(str(output))}"
            for example, output in zip(examples, output_paths, strict=True)
        )
        shell = ["bash", "-eu", "-o", "pipefail", "-c", script]
        process = subprocess.run(shell, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        outputs = [output.read_text() for output in output_paths if output.exists()]
    location = examples[len(outputs) - 1].location if outputs else "the page"
    assert process.returncode == 0, f"{location} failed:\n{''.join(outputs[-1:])}{process.stderr.decode()}"
    return outputs


def _format_shell_code(example, replacements):
    code = example.code
    for old, new in replacements.items():
        code = code.replace(old, new)
    return shlex.join([sys.executable, "-c", code]) if example.language == "python" else code
