"""Finding and removing copies, in Python and with the command."""

import json
import subprocess

import numpy as np
import pytest

from keyblock import KeyblockError
from tests.photos import build_exif_block, encode_image
from tests.search.verify.documents import draw_invoice, draw_white_logo, save_frames
from tests.search.verify.scenes import draw_textured_scene

PHOTO = draw_textured_scene(0, 320, 240)
ORIGINAL, CROP, OTHER = (
    encode_image(PHOTO),
    encode_image(PHOTO[12:, 16:], quality=70),
    encode_image(draw_textured_scene(1, 320, 240)),
)


def list_names(collection):
    return [image.name for image in collection.images()]


def list_skipped(removal):
    return {image.name: image.code for image in removal.skipped}


@pytest.fixture
def set_fields(new_collection, tmp_path):
    def set_from_text(text):
        (tmp_path / "fields.csv").write_text(text)
        new_collection.set_fields(tmp_path / "fields.csv")

    return set_from_text


def test_only_copies_are_grouped_and_similar_images_come_on_request(new_collection):
    pages = [draw_textured_scene(seed, 120, 90) for seed in (2, 3, 4)]
    files = {
        "a-crop.jpg": CROP,
        "a-turned.jpg": encode_image(np.rot90(PHOTO).copy(), quality=30),
        "photo - Copy.jpg": ORIGINAL,
        "photo.jpg": ORIGINAL,
        "invoice-1.png": encode_image(draw_invoice("No. 1056"), "PNG"),
        "invoice-2.png": encode_image(draw_invoice("No. 1066"), "PNG"),
        "scan-1.tif": save_frames(pages[:2], "TIFF"),
        "scan-2.tif": save_frames(pages[::2], "TIFF"),
        "logo-1.png": encode_image(draw_white_logo("A"), "PNG"),
        "logo-2.png": encode_image(draw_white_logo("K"), "PNG"),
    }
    new_collection.add_bytes(files.items())

    report = new_collection.find_duplicates(similar=True)

    [group] = report.details
    assert group.keep == "photo.jpg"
    assert {image.name: image.relation for image in group.images} == {
        "photo.jpg": "keep",
        "photo - Copy.jpg": "identical",
        "a-turned.jpg": "equivalent",
        "a-crop.jpg": "reduced",
    }
    assert ["invoice-1.png", "invoice-2.png"] in report.similar
    assert ["scan-1.tif", "scan-2.tif"] in report.similar
    assert list_skipped(new_collection.remove_duplicates(report, ["invoice-2.png"])) == {
        "invoice-2.png": "not_a_copy"
    }
    default = new_collection.find_duplicates()
    assert (default.groups, default.similar) == ([[image.name for image in group.images]], [])
    assert list_names(new_collection) == sorted(files)


def test_removal_carries_fields_over_and_keeps_a_copy_with_a_conflict(new_collection, set_fields):
    dated = encode_image(PHOTO[:, 20:], exif=build_exif_block("2020:01:01 10:00:00"))
    new_collection.add_bytes([("b.jpg", ORIGINAL), ("c.jpg", CROP), ("dated.jpg", dated)])
    new_collection.add_bytes([("b (1).jpg", ORIGINAL)])
    set_fields("name,place,year,owner\nb.jpg,Oslo,,\nb (1).jpg,Oslo,1952,\nc.jpg,,1953,archive\n")
    report = new_collection.find_duplicates()
    conflicts = {
        (conflict.name, conflict.field, conflict.kept_value) for conflict in report.details[0].conflicts
    }
    assert conflicts == {("c.jpg", "year", "1952"), ("dated.jpg", "EXIF date", "")}

    removal = new_collection.remove_duplicates(report)

    assert removal.removed == 1
    assert list_skipped(removal) == {"c.jpg": "field_conflict", "dated.jpg": "field_conflict"}
    assert new_collection.image("b.jpg").fields == {"place": "Oslo", "year": "1952"}

    removal = new_collection.remove_duplicates(report, ["c.jpg"], discard_conflicts=True)

    assert [(conflict.field, conflict.value) for conflict in removal.discarded] == [("year", "1953")]
    assert new_collection.image("b.jpg").fields == {"place": "Oslo", "year": "1952", "owner": "archive"}
    assert list_names(new_collection) == ["b.jpg", "dated.jpg"]


@pytest.mark.parametrize("replaced", ["a.jpg", "b.jpg"])
def test_nothing_is_removed_after_a_member_was_replaced(new_collection, replaced):
    new_collection.add_bytes([("a.jpg", ORIGINAL), ("b.jpg", CROP)])
    report = new_collection.find_duplicates()
    assert report.groups == [["a.jpg", "b.jpg"]]
    new_collection.add_bytes([(replaced, OTHER)], replace=True)

    assert list_skipped(new_collection.remove_duplicates(report)) == {"b.jpg": "not_a_copy"}
    assert list_names(new_collection) == ["a.jpg", "b.jpg"]


def test_a_complete_copy_always_remains(new_collection, library):
    new_collection.add_bytes([("a.jpg", ORIGINAL), ("b.jpg", ORIGINAL), ("crop.jpg", CROP)])
    report = new_collection.find_duplicates()

    for names in (["a.jpg", "b.jpg", "crop.jpg"], ["a.jpg", "b.jpg"]):
        assert list_skipped(new_collection.remove_duplicates(report, names)) == dict.fromkeys(
            names, "no_copy_remains"
        )
    assert new_collection.remove_duplicates(report, ["a.jpg"]).removed == 1
    assert list_skipped(new_collection.remove_duplicates(report)) == dict.fromkeys(
        ["b.jpg", "crop.jpg"], "no_copy_remains"
    )
    assert list_names(new_collection) == ["b.jpg", "crop.jpg"]
    with pytest.raises(KeyblockError, match="does not belong to collection 'other'"):
        library.collection("other").remove_duplicates(report)


def test_the_command_lists_asks_and_removes(new_collection, command):
    invoices = [(f"{text}.png", encode_image(draw_invoice(text), "PNG")) for text in ("1056", "1066")]
    new_collection.add_bytes([("p01 - Copy.jpg", ORIGINAL), ("p01.jpg", ORIGINAL), *invoices])

    listed = command.run_json("duplicates", new_collection.name)
    assert listed["groups"] == [["p01.jpg", "p01 - Copy.jpg"]]
    assert "similar" not in listed
    assert [
        " ".join(line.split())
        for line in command("duplicates", new_collection.name, "--similar").splitlines()
    ] == [
        "group role size name",
        "1 keep 320x240 p01.jpg",
        "1 identical copy 320x240 p01 - Copy.jpg",
        "2 similar, not a copy - 1056.png",
        "2 similar, not a copy - 1066.png",
    ]
    arguments = [command.program, "duplicates", new_collection.name, "--remove", "--similar", "--json"]
    declined = subprocess.run(arguments, env=command.env, input="n\n", text=True, capture_output=True)
    assert "Permanently remove 1 copy" in declined.stderr
    assert len(list_names(new_collection)) == 4
    assert json.loads(command(*arguments[1:], "--yes"))["removal"]["removed"] == 1
    assert list_names(new_collection) == ["1056.png", "1066.png", "p01.jpg"]
