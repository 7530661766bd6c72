"""Prefixes, exclusions, duplicates and dry runs of `add`, in both modes."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from keyblock import KeyblockError
from tests.photos import encode_image, make_scene


def write_images(directory, seeds_by_name):
    for name, seed in seeds_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_image(make_scene(seed=seed)))
    return directory


def list_names(collection):
    return [image.name for image in collection.images()]


def test_directory_names_become_prefixes_and_prefix_option_targets_one(command, new_collection, tmp_path):
    write_images(tmp_path, {"2023/IMG_0001.jpg": 1, "2024/IMG_0001.jpg": 2})
    command("add", new_collection.name, tmp_path / "2023", tmp_path / "2024")
    write_images(tmp_path, {"2024/IMG_0001.jpg": 3})

    output = command("add", new_collection.name, tmp_path / "2024", "--prefix", "2024", "--replace")

    assert "2024/IMG_0001.jpg: replaced" in output
    assert {name: new_collection.original(name) for name in list_names(new_collection)} == {
        name: (tmp_path / name).read_bytes() for name in ("2023/IMG_0001.jpg", "2024/IMG_0001.jpg")
    }


def test_excluded_files_are_skipped(command, new_collection, tmp_path):
    write_images(tmp_path, {"a.jpg": 1, "b.jpeg": 2, "drafts/c.jpg": 3})
    report = command.run_json(
        "add", new_collection.name, tmp_path, "--exclude", "*.jpeg", "--exclude", "drafts"
    )
    assert (report["indexed"], report["skipped"], list_names(new_collection)) == (1, 2, ["a.jpg"])


def test_duplicates_are_counted_or_skipped(command, new_collection, tmp_path):
    trip = write_images(tmp_path / "Trip", {"a.jpg": 1, "b.jpg": 2})
    assert new_collection.add(shutil.make_archive(trip, "zip", tmp_path, "Trip")).duplicate_count == 0
    write_images(trip, {"c.jpg": 3, "c - Copy.jpg": 3})

    skip_report = command.run_json("add", new_collection.name, trip, "--skip-duplicates")
    assert "c.jpg" in list_names(new_collection)
    keep_report = command.run_json("add", new_collection.name, trip)

    assert (skip_report["indexed"], skip_report["skipped"], skip_report["duplicate_count"]) == (1, 3, 0)
    assert skip_report["problems"][0] == {
        "name": "a.jpg",
        "status": "skipped",
        "reason": "a duplicate of Trip/a.jpg",
    }
    assert (keep_report["indexed"], keep_report["unchanged"], keep_report["duplicate_count"]) == (3, 1, 3)


def test_removed_image_does_not_count_as_a_duplicate(new_collection, tmp_path):
    new_collection.add(write_images(tmp_path, {"a.jpg": 1, "b.jpg": 2}))
    new_collection.remove("a.jpg")
    assert new_collection.add(tmp_path, prefix="again", skip_duplicates=True).indexed == 1


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"skip_duplicates": True}], ids=str)
def test_a_dry_run_predicts_the_report_and_changes_nothing(new_collection, tmp_path, options, monkeypatch):
    monkeypatch.setattr("keyblock.client.dry_run.limits", SimpleNamespace(UPLOAD_FILES=4))
    write_images(tmp_path, {"same.jpg": 1, "changed.jpg": 2})
    assert new_collection.add(tmp_path, dry_run=True).indexed == 2
    with pytest.raises(KeyblockError, match="no collection"):
        new_collection.info()
    new_collection.add(tmp_path)
    write_images(tmp_path, {"changed.jpg": 3, "copy.jpg": 1, "a new.jpg": 4, "z new copy.jpg": 4})
    (tmp_path / "notes.txt").write_text("text")
    images_before = list(new_collection.images())

    prediction = new_collection.add(tmp_path, dry_run=True, **options)

    assert list(new_collection.images()) == images_before
    assert prediction == new_collection.add(tmp_path, **options)


@pytest.mark.parametrize("request_size", [3, 300])
def test_dry_run_predicts_name_collisions(new_collection, request_size, monkeypatch):
    monkeypatch.setattr("keyblock.client.dry_run.limits", SimpleNamespace(UPLOAD_FILES=request_size))
    files = [
        (name, encode_image(make_scene(seed=seed)))
        for seed, name in enumerate(["a.jpg", "a.jpg", "b.jpg", "b.jpg"])
    ]
    new_collection.add_bytes(files[1:2])
    assert new_collection.add_bytes(files, dry_run=True) == new_collection.add_bytes(files)


def test_json_output_is_valid_in_an_ascii_locale(command, new_collection, tmp_path):
    name = "é Москва 😀.jpg"
    new_collection.add_bytes([(name, encode_image(make_scene(seed=1)))])
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = replace(command, settings=command.settings | ascii_locale)(
        "images", new_collection.name, "--json"
    )
    assert output.isascii()
    assert json.loads(output)["name"] == name
