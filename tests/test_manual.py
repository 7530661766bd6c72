"""The examples of the README and the manual work as printed. tests/gateway/test_guide.py runs docs/api.md."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from keyblock import Keyblock
from tests.descriptors.encoders.models import require_neural_extra
from tests.doc_examples import MANUAL_PAGES, ROOT, read_runnable_examples, run_examples, write_example_files
from tests.processes import build_environment
from tests.requirements import require_program, skip_or_fail


def run_page(page, directory):
    # Each step process imports the libraries again, so one process costs the least CPU time.
    settings = {"KEYBLOCK_DATA": directory / "data", "KEYBLOCK_PROCESSES": 1}
    return run_examples(read_runnable_examples(page), directory, settings)


@pytest.fixture
def workspace(tmp_path):
    write_example_files(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def collections_page_run(tmp_path_factory):
    """Return the directory in which docs/collections.md has run, and the outputs of its examples."""
    directory = tmp_path_factory.mktemp("manual")
    write_example_files(directory)
    return directory, run_page("docs/collections.md", directory)


@pytest.fixture
def indexed_workspace(collections_page_run, tmp_path):
    """Return a workspace with the collection `photos`, which the later pages assume."""
    return shutil.copytree(collections_page_run[0], tmp_path / "workspace")


def test_every_page_with_runnable_examples_has_a_test():
    page_names = {Path(page).stem for page in MANUAL_PAGES if read_runnable_examples(page)}
    assert page_names == {"README", "collections", "search", "api", "evaluation", "backup"}


def test_collections_page_examples_run(collections_page_run):
    directory, (added, _, duplicates) = collections_page_run

    assert "43 indexed" in added
    assert "Oslo" in (directory / "images.csv").read_text(encoding="utf-8")
    assert duplicates.index("trip/b.jpg") < duplicates.index("trip/b2.jpg")


def test_search_page_examples_run(indexed_workspace):
    searched, filtered = run_page("docs/search.md", indexed_workspace)

    assert searched.splitlines()[1].endswith("trip/a.jpg")
    assert "trip/a.jpg" in filtered and "trip/b.jpg" not in filtered


def test_evaluation_page_examples_run(indexed_workspace):
    by_class, *_ = run_page("docs/evaluation.md", indexed_workspace)

    assert "fused" in by_class and "vsm" in by_class
    report_names = {path.name for path in (indexed_workspace / "report").iterdir()}
    assert {"evaluation.html", "run-fused.trec", "qrels.trec", "complexity.html"} <= report_names
    with Keyblock(indexed_workspace / "data") as library:
        assert library.collection("photos").info().calibrations == ["fused"]


def test_backup_page_examples_run(indexed_workspace):
    run_page("docs/backup.md", indexed_workspace)

    original, exported = (indexed_workspace / name / "trip/a.jpg" for name in ("photos", "originals"))
    assert exported.read_bytes() == original.read_bytes()
    with Keyblock(indexed_workspace / "data") as library:
        assert (len(library.collection("photos")), len(library.collection("restored"))) == (43, 42)


def test_readme_examples_run(workspace):
    """Of the README's `make` commands, `make run` is tested below, and .ci/run runs the others."""
    require_neural_extra()

    _, from_python, with_encoder = run_page("README.md", workspace)

    assert from_python.startswith("trip/a.jpg")
    assert "encoder: facebook/dinov2-small" in with_encoder


@pytest.mark.parametrize(
    ("has_own_images", "name", "image_count"), [(False, "sample", 300), (True, "photos", 43)]
)
def test_make_run_serves_a_collection(workspace, has_own_images, name, image_count):
    if Path(sys.prefix) != ROOT.resolve() / ".venv" or not (ROOT / ".venv/installed").exists():
        skip_or_fail("these tests were not started by `make test`")
    command = [
        require_program("make"),
        "--silent",
        "run",
        "PORT=0",
        *([f"IMAGES={workspace / 'photos'}"] if has_own_images else []),
    ]
    env = build_environment({"KEYBLOCK_DATA": workspace / "data"})
    with subprocess.Popen(
        command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as make:
        try:
            url = next(line.split()[-1] for line in make.stdout if line.startswith("Keyblock is at"))
            collection = Keyblock(server=url).collection(name)
            assert collection.info().images == image_count
            assert len(collection.search(workspace / "query.jpg", k=5).matches) == 5
        finally:
            os.killpg(make.pid, signal.SIGTERM)
