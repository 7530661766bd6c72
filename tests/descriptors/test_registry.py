"""A descriptor or a method needs one module and one entry, and the tables are consistent."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

from keyblock.api import operations as ops
from keyblock.collection.extraction import extract_columns, load_function
from keyblock.collection.model_record import EncoderRecord, Model, ModelArtifact
from keyblock.collection.model_settings import ModelSettings
from keyblock.descriptors.registry import DESCRIPTORS, Descriptor
from keyblock.imaging.decode import decode_image
from tests.commands import Command
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos
from tests.photos import encode_image

TOY_MODULE = """
def extract_mean_color(pixels):
    return {"toy": pixels.mean(axis=(0, 1), dtype="float32")}
"""
TOY_ENTRIES = """
from keyblock.descriptors.registry import DESCRIPTORS, Descriptor
from keyblock.search.methods import METHODS, MethodSpec

DESCRIPTORS.append(Descriptor("toy", ("toy",), extract="toy:extract_mean_color", is_optional=True))
METHODS["toy-color"] = MethodSpec("Toy", "The mean color.", "toy", "vectors", ("euclidean",))
"""


@pytest.fixture
def command(tmp_path):
    """`sitecustomize` adds the entries in every process, as if they stood in the tables."""
    (tmp_path / "toy.py").write_text(TOY_MODULE)
    (tmp_path / "sitecustomize.py").write_text(TOY_ENTRIES)
    return Command({"KEYBLOCK_DATA": str(tmp_path / "data"), "PYTHONPATH": str(tmp_path)})


def test_a_registered_descriptor_is_backfilled_and_searched(command, tmp_path):
    (tmp_path / "images").mkdir()
    for level in (10, 50, 200):
        (tmp_path / f"images/{level}.png").write_bytes(
            encode_image(np.full((20, 20, 3), level, np.uint8), "PNG")
        )
    (tmp_path / "query.png").write_bytes(encode_image(np.full((20, 20, 3), 40, np.uint8), "PNG"))
    search_arguments = "search", "photos", tmp_path / "query.png", "--method", "toy-color"
    command("add", "photos", tmp_path / "images")
    assert "keyblock train photos --enable toy" in command.run_failing(*search_arguments)

    info = command.run_json("train", "photos", "--enable", "toy")
    matches = command.run_json(*search_arguments)["matches"]

    assert "toy-color" in info["methods"]
    assert [match["name"] for match in matches] == ["50.png", "10.png", "200.png"]
    assert [match["distance"] for match in matches] == pytest.approx(np.array([10, 30, 160]) * 3**0.5)


def test_registered_entries_appear_in_the_help_and_in_openapi(command):
    script = """
import json
from keyblock.api.handlers.methods import list_methods
from keyblock_gateway.openapi import build_document
print(json.dumps([build_document()["components"]["schemas"], list_methods(None, None).model_dump()]))
"""
    schemas, listing = json.loads(subprocess.check_output([sys.executable, "-c", script], env=command.env))

    assert "toy-color" in schemas["SearchResult"]["properties"]["method"]["enum"]
    assert "toy" in schemas["ModelSettings"]["properties"]["descriptors"]["items"]["enum"]
    assert (listing["methods"][-1]["label"], listing["descriptors"][-1]["name"]) == ("Toy", "toy")
    assert "toy-color" in command("search", "--help")
    assert "toy" in command("train", "--help")


def extract_points(pixels):
    return {"points": pixels[0, : 1 + pixels[0, 0, 0] % 7].copy()}


def fit_mean_color(training_set):
    return {"mean": training_set.read_sample("color64", 100).mean(axis=0)}


def encode_centered(color64, points, parameters):
    point_counts = np.array([len(points[row]) for row in range(len(points))])
    return {"centered": color64 - parameters["mean"], "point_count": point_counts}


def test_ragged_and_trained_descriptors_agree_between_backfill_import_and_query(tmp_path, monkeypatch):
    monkeypatch.setattr("keyblock.jobs.drafts.PIECE_ROW_COUNT", 4)
    monkeypatch.setattr("keyblock.jobs.steps.backfill.PIECE_ROW_COUNT", 4)
    entries = [
        Descriptor("points", ("points",), layout="ragged", extract=f"{__name__}:extract_points"),
        Descriptor(
            "centered",
            ("centered", "point_count"),
            inputs=("color64", "points"),
            fit=f"{__name__}:fit_mean_color",
            encode=f"{__name__}:encode_centered",
        ),
    ]
    harness = Harness(tmp_path)
    harness.call_on_collection(ops.CREATE_COLLECTION)
    harness.run_import(make_photos(range(11)))
    DESCRIPTORS.extend(entries)
    harness = Harness(tmp_path)  # A process caches models, whose tags have changed.
    try:
        harness.run_job(ops.TRAIN)
        harness.run_import(make_photos([11]))

        snapshot = harness.catalog.get_current_snapshot(COLLECTION_NAME)
        for seed, address in enumerate(
            snapshot.require_addresses([name for name, _ in make_photos(range(12))])
        ):
            expected = extract_columns(decode_image(make_photo(seed)).pixels, snapshot.model, ["centered"])
            for column in ("points", "centered", "point_count"):
                np.testing.assert_array_equal(snapshot.get_value(address, column), expected[column])
        centered = np.concatenate(list(snapshot.iter_live_columns("centered")))
        assert centered[:11].mean(axis=0) == pytest.approx(0, abs=1e-6)
    finally:
        del DESCRIPTORS[-len(entries) :]


def test_enabling_a_trained_descriptor_changes_the_training_inputs(monkeypatch):
    entry = Descriptor(
        "words", ("words",), inputs=("views",), fit="a:fit", encode="a:encode", is_optional=True
    )
    monkeypatch.setattr("keyblock.collection.model_record.DESCRIPTORS", [*DESCRIPTORS, entry])

    def get_training_inputs(*descriptors):
        return Model(settings=ModelSettings.model_construct(descriptors=descriptors)).get_training_inputs()

    assert get_training_inputs("words") > get_training_inputs() == get_training_inputs("gabor")


def test_tags_name_the_versions_of_each_groups_dependencies():
    codebook, counts = (ModelArtifact(key=key, image_count=1, change_count=1, digest="") for key in "KC")
    encoder = EncoderRecord(id="E", name="", reads_text=False, files={}, checksums={})
    settings = ModelSettings(grid=4, descriptors=("irm",))
    pixel_tags = ["blocks:4", "views", "colour", "irm", "neural:E"]

    model = Model(settings=settings, encoder=encoder, codebook=codebook, counts=counts)

    assert list(model.get_pixel_tags().values()) == pixel_tags
    assert list(model.get_tags().values()) == [*pixel_tags, "codes:K", "complexity:C"]
    assert list(Model().get_tags().values()) == ["blocks:6", "views", "colour"]


@pytest.mark.parametrize("descriptor", DESCRIPTORS, ids=lambda descriptor: descriptor.name)
def test_each_entrys_functions_exist_and_accept_its_dependencies(descriptor):
    keywords = dict.fromkeys([*descriptor.inputs, *descriptor.settings, *descriptor.artifacts])
    if descriptor.fit:
        keywords["parameters"] = None
    calls = [
        (descriptor.extract, ["pixels"], keywords),
        (descriptor.extract_text, ["text"], keywords),
        (descriptor.encode, [], keywords),
        (descriptor.extract_column, ["pixels", "column"], {}),
        (descriptor.build_index, ["column", "rows"], {}),
        (descriptor.fit, ["training_set"], {}),
    ]

    assert bool(descriptor.extract) != bool(descriptor.encode)
    for reference, arguments, keyword_arguments in calls:
        if reference:
            inspect.signature(load_function(reference)).bind(*arguments, **keyword_arguments)


def test_the_tables_import_no_numerical_library():
    script = "import sys, keyblock.descriptors.options, keyblock.search.options; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"numpy", "pydantic"} & set(modules)
