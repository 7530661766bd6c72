import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from keyblock import Example, Filter
from tests.commands import Command
from tests.photos import encode_image, make_scene, write_scenes


def test_commands_from_add_to_delete(command, tmp_path):
    [first_name, *_] = write_scenes(tmp_path, range(9))
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / first_name).read_bytes()[:900])

    added = command("add", "session", tmp_path)
    assert "failed: truncated.jpg: the JPEG file is truncated" in added
    assert added.endswith("9 indexed, 0 unchanged, 0 skipped, 1 failed\n")
    assert command.run_json("train", "session", "--grid", 4, "--codebook-size", 12)["keyblocks"] == 12
    assert command("search", "session", tmp_path / first_name, "-k", 1).splitlines()[1].endswith(first_name)
    assert (
        len(
            command.run_json("complexity", "session", tmp_path / first_name, "--name", first_name)["examples"]
        )
        == 2
    )
    assert len(command("images", "session", "--folder", "1", "--sort", "-complexity").splitlines()) == 4
    assert command("remove", "session", first_name) == "Removed 1.\n"
    assert "import" in command("jobs", "session")
    assert command("delete", "session", "--yes") == "Deleted 'session' with 8 images.\n"
    assert "session" not in command("list")


def test_search_options_reach_the_query(command, scenes):
    output = command.run_json(
        "search", scenes.name, "--name", "0/0003.jpg", "--name", "1/0010.jpg", "--not-name", "2/0005.jpg",
        "--weight", 3, "--crop", "-", "--crop", "0,0,0.5,1", "--method", "hsv", "--distance", "euclidean",
        "--combine", "min", "-k", 4, "--offset", 2, "--folder", "2",
    )  # fmt: skip

    expected = scenes.search(
        Example(name="0/0003.jpg", weight=3), Example(name="1/0010.jpg", crop=(0, 0, 0.5, 1)),
        Example(name="2/0005.jpg", negative=True), method="hsv", distance="euclidean", combine="min", k=4,
        offset=2, filter=Filter(folder="2"),
    )  # fmt: skip
    assert output == json.loads(expected.model_dump_json())


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["search", "nothing", "--name", "a.jpg"], "there is no collection named 'nothing'"),
        (["search", "a b", "--name", "a.jpg"], "starting with a letter or digit, got 'a b'"),
        (["search", "trip/a.jpg"], "the collection name is missing: 'trip/a.jpg' is a path"),
        (["add", "Pictures"], "'Pictures' was read as the collection name"),
        (["encoder", "add", "scenes", "not a/model/name"], "got 'not a/model/name'"),
        (["--data", "", "list"], "--data must not be empty"),
        (["search", "scenes", "-"], "standard input: the file is empty"),
        (["search", "scenes", "--name", "0/0003.jpg", "--method", "best"], "'best' is not one of 'auto'"),
        (["search", "scenes", "--name", "0/0003.jpg", "--colour"], "No such option"),
        (["search", "scenes", "nothing.jpg"], "cannot read nothing.jpg: No such file"),
        (["search", "scenes"], "expected COLLECTION and then an example"),
        (["train", "scenes", "--grid", "1"], "grid: Input should be greater than or equal to 2, got 1"),
        (["add", "scenes", "nothing"], "nothing does not exist"),
        (["add", "scenes", ""], "the path must not be empty"),
        (["search", "scenes", "--name", "0/0003.jpg", "--crop", "10,10,90,90"], "as fractions from 0 to 1"),
        (["search", "scenes", "--name", "0/0003.jpg", "--crop", "0,0,1"], "crop: give left, top, right and"),
        (["images", "scenes", "--taken-from", "2020-13"], "taken_from: write YYYY, YYYY-MM or YYYY-MM-DD"),
        (["search", "scenes", "/dev/zero"], "/dev/zero is larger than"),
        (["search", "scenes", "--name", "0/0003.jpg", "--not", "/dev/null"], "/dev/null: the file is empty"),
        (["complexity", "scenes", "/dev/null"], "/dev/null: the file is empty"),
    ],
)
def test_user_error_prints_one_line_without_a_pattern(command, scenes, arguments, expected_text):
    line = command.run_failing(*arguments)
    assert expected_text in line
    assert "[A-Z" not in line


def test_file_in_place_of_the_collection_name_creates_no_collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = Command({"KEYBLOCK_DATA": str(tmp_path / "data")})
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).write_bytes(encode_image(make_scene()))

    assert "the collection name is missing: 'a.jpg'" in command.run_failing("add", "a.jpg", "b.jpg")
    assert command.run_json("list")["collections"] == []
    command("create", "a.jpg")
    assert command.run_json("info", "a.jpg")["name"] == "a.jpg"


def test_data_option_overrides_the_environment_in_any_position(tmp_path):
    command = Command({"KEYBLOCK_DATA": str(tmp_path / "unused"), "KEYBLOCK_SERVER": "not a URL"})

    command("--data", tmp_path / "data", "create", "photos")

    assert command.run_json("info", "photos", "--data", tmp_path / "data")["images"] == 0
    assert "no job" in command.run_failing("job", "show", f"photos.{'0' * 16}", "--data", tmp_path / "data")
    assert not (tmp_path / "unused").exists()


def test_search_reads_stdin_and_prints_only_names(command, scenes, scene_directory):
    path = scene_directory / "0/0003.jpg"
    with path.open("rb") as file:
        output = command("search", scenes.name, "-", "-k", 3, "--names-only", stdin=file)
    assert output.splitlines() == [match.name for match in scenes.search(path, k=3)]


def test_complexity_measures_a_directory_and_reports_unreadable_images(command, scenes, tmp_path):
    paths = [tmp_path / name for name in write_scenes(tmp_path, range(3))]
    (tmp_path / "truncated.jpg").write_bytes(paths[0].read_bytes()[:900])
    (tmp_path / "notes.txt").write_text("text")

    process = command.start("complexity", scenes.name, tmp_path, "--json")
    output, errors = process.communicate()

    assert {example["name"]: example["complexity"] for example in json.loads(output)["examples"]} == {
        str(path): report.complexity for path, report in zip(paths, scenes.complexity(paths), strict=True)
    }
    assert errors.startswith(f"failed: {tmp_path}/truncated.jpg: ")
    assert (len(errors.splitlines()), process.returncode) == (1, 1)


def test_search_reports_that_no_image_passes_the_filter(command, scenes):
    assert "No image passes" in command("search", scenes.name, "--name", "0/0003.jpg", "--folder", "none")


def capture_write_error(output, command, *arguments):
    buffered_env = command.env | {"PYTHONUNBUFFERED": ""}
    process = subprocess.run(
        [command.program, *arguments], env=buffered_env, stdout=output, stderr=subprocess.PIPE
    )
    assert process.returncode == 1
    return process.stderr.decode()


@pytest.mark.parametrize("name", ["info", "images"])
def test_closed_pipe_prints_no_error(command, scenes, name):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "w") as pipe:
        assert capture_write_error(pipe, command, name, scenes.name, "--json") == ""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("name", ["info", "images"])
def test_full_disk_prints_one_error_line(command, scenes, name):
    with Path("/dev/full").open("w") as full:
        [line] = capture_write_error(full, command, name, scenes.name, "--json").splitlines()
    assert "No space left" in line


def list_imported_modules(*arguments):
    command_line = [sys.executable, "-X", "importtime", "-m", "keyblock", *arguments]
    trace = subprocess.run(command_line, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in trace.splitlines()}


def test_help_imports_no_array_library():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "cv2", "numba"}


def test_local_command_imports_no_http_client(tmp_path):
    modules = list_imported_modules("list", "--data", tmp_path)
    assert "keyblock.client.library" in modules
    assert "httpx2" not in modules


def test_entry_point_adds_a_command_that_builtin_commands_do_not_import(tmp_path):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text(
        "[keyblock.commands]\nwhere = plugin:main\n"
    )
    (tmp_path / "plugin.py").write_text(
        "import os\nprint('imported')\ndef main(): print(os.environ['KEYBLOCK_DATA'])\n"
    )
    command = Command({"PYTHONPATH": str(tmp_path)})

    assert command("where", "--data", "elsewhere") == "imported\nelsewhere\n"
    assert command("list", "--help").startswith("Usage")
    assert "Other commands:\n  where" in command("--help")
