"""The forms of arguments that the Python API accepts, and the errors for all others."""

import io
import json

import numpy as np
import pytest

from keyblock import Example, Filter, Keyblock, KeyblockError
from keyblock.api import operations as ops
from keyblock.api.schemas.search import SearchRequest
from keyblock.client.jobs import BatchResults
from tests.photos import encode_image, make_scene, write_scenes

IMAGE_NAME = "0/0003.jpg"


def test_all_forms_of_a_file_example_give_the_same_result(scenes, scene_directory):
    path = scene_directory / IMAGE_NAME
    expected = scenes.search(path.read_bytes(), k=3)
    with path.open("rb") as file:
        forms = [
            Example(path=path), Example(str(path)), Example.from_file(path), [path], {"path": path}, file,
            io.BytesIO(path.read_bytes()), bytearray(path.read_bytes()), scene_directory.glob(IMAGE_NAME),
        ]  # fmt: skip
        assert [scenes.search(form, k=3) for form in forms] == [expected] * len(forms)


def test_matches_are_accepted_as_examples_and_names(scenes):
    result = scenes.search(Example(name=IMAGE_NAME), k=2)

    assert (list(result), len(result), result[0]) == (result.matches, 2, result.matches[0])
    assert scenes.search(result) == scenes.search(*(Example(name=match.name) for match in result))
    assert scenes.original(result[0]) == scenes.original(result[0].name)
    [report] = scenes.complexity(scenes.image(result[1]))
    assert report.complexity == scenes.image(result[1].name).complexity


def test_text_keyword_becomes_a_text_example(scenes):
    with pytest.raises(KeyblockError) as expected:
        scenes.search(Example(text="a red bus"))
    with pytest.raises(KeyblockError) as raised:
        scenes.search(text="a red bus")
    assert (raised.value.code, raised.value.message) == (expected.value.code, expected.value.message)


def test_filter_may_be_a_dict(scenes):
    assert list(scenes.images({"folder": "1"})) == list(scenes.images(Filter(folder="1")))
    matches = scenes.search(Example(name=IMAGE_NAME), filter={"folder": "1"})
    assert {match.name[0] for match in matches} == {"1"}


def test_len_counts_images_and_an_empty_collection_is_true(new_collection, tmp_path):
    assert new_collection
    new_collection.create()
    assert (len(new_collection), bool(new_collection)) == (0, True)

    new_collection.add([tmp_path / name for name in write_scenes(tmp_path, range(3))])
    new_collection.add_bytes({"a.jpg": encode_image(make_scene(seed=9))})
    assert len(new_collection) == 4
    assert (new_collection.remove(new_collection.images({"contains": "000"})), len(new_collection)) == (3, 1)


@pytest.mark.parametrize(
    ("call", "expected_prefix"),
    [
        (lambda photos: photos.search(7), "examples: expected a path, bytes"),
        (lambda photos: photos.search(None), "examples: expected a path, bytes"),
        (lambda photos: photos.search(np.zeros((8, 8, 3))), "examples: expected a path, bytes"),
        (lambda photos: photos.search(io.StringIO("x")), "examples: the open file is in text mode"),
        (lambda photos: photos.search(), "examples: "),
        (lambda photos: photos.search(text=7), "text: Input should be a valid string, got 7"),
        (lambda photos: photos.search(b"x", k=0), "k: Input should be greater than or equal to 1, got 0"),
        (lambda photos: photos.search(b"x", filter="trip"), "filter: "),
        (lambda photos: list(photos.images("trip")), "filter: expected a Filter or a dict, got 'trip'"),
        (lambda photos: photos.add(7), "paths: expected a path, got 7"),
        (lambda photos: photos.add(".", exclude=7), "exclude: expected a glob, got 7"),
        (lambda photos: photos.add_bytes([], progress=True), "progress: expected a function"),
        (lambda photos: photos.add_bytes([b"x"], dry_run=True), "files: expected (name, bytes) pairs"),
        (lambda photos: photos.remove(7), "names.0: "),
        (lambda photos: photos.set_fields({"a.jpg": {}}), "table: expected a path"),
        (lambda photos: photos.batch(7), "queries: expected a path or an iterable of dicts, got 7"),
        (lambda photos: photos.batch([{"id": 1, "k": object()}]), "queries: query 1 is not serializable"),
        (lambda photos: photos.evaluate(labels={"a.jpg": "x"}), "labels: expected a path"),
        (lambda photos: photos.remove_duplicates([["a.jpg"]]), "report: expected the result of"),
        (lambda photos: photos.batch("queries.jsonl", encoding=7), "encoding: expected the name"),
        (lambda photos: photos.export_file("a\0"), "path: expected a path, got 'a\\x00'"),
        (lambda photos: photos.export_originals(""), "directory: expected a path, got ''"),
        (lambda photos: photos.search("x" * 5000), f"path: expected a path, got '{'x' * 37}..."),
        (lambda photos: Keyblock(data=7), "data: expected a path, got 7"),
        (lambda photos: Keyblock("http://127.0.0.1:8000"), "data: expected a directory, got a URL"),
        (lambda photos: Keyblock(server=8000), "server: expected a string"),
        (lambda photos: Keyblock(token=b"secret"), "token: expected a string, got a value of type bytes"),
        (lambda photos: Example(path=7), "path: expected a path, got 7"),
        (lambda photos: Example(path="a.jpg", name="a.jpg"), "path: cannot be combined"),
        (lambda photos: Example(nmae="a.jpg"), "nmae: there is no such option"),
        (lambda photos: Example(name="a.jpg", weight=0), "weight: "),
        (lambda photos: Filter(taken_from="May"), "taken_from: "),
    ],
)
def test_wrong_argument_raises_an_error_that_names_it(scenes, call, expected_prefix):
    with pytest.raises(KeyblockError) as raised:
        call(scenes)
    assert (raised.value.code, raised.value.message[: len(expected_prefix)]) == (
        "invalid_request",
        expected_prefix,
    )


@pytest.mark.parametrize("pair", [(b"pixels", "a.jpg"), ("a.jpg", [b"pixels"]), ["a.jpg", b"pixels", 1]])
def test_error_message_shows_no_image_bytes(scenes, pair):
    with pytest.raises(KeyblockError, match=r"files: .*'a\.jpg'") as raised:
        scenes.add_bytes([pair], dry_run=True)
    assert "pixels" not in raised.value.message


def test_error_message_shows_no_base64_image():
    request = {"collection": "scenes", "examples": [{"image": "cGl4ZWxz!"}]}
    with pytest.raises(KeyblockError, match=r"examples\.0\.image: ") as raised:
        SearchRequest.parse(json.dumps(request))
    assert "cGl4ZWxz" not in raised.value.message


@pytest.mark.parametrize("method", ["train", "tidy", "check", "purge", "find_duplicates", "calibrate"])
def test_wrong_progress_is_rejected_before_a_job_starts(library, new_collection, method):
    new_collection.create()
    with pytest.raises(KeyblockError, match="progress: expected a function"):
        getattr(new_collection, method)(progress=True)
    assert list(library.jobs(new_collection.name)) == []


def test_request_model_rejects_a_path(scene_directory):
    request = {"collection": "scenes", "examples": [{"path": str(scene_directory / IMAGE_NAME)}]}
    for encoded_request in (request, json.dumps(request)):
        with pytest.raises(KeyblockError, match=r"examples\.0\.path: there is no such option"):
            SearchRequest.parse(encoded_request)


def test_batch_results_are_parsed_by_iteration(scenes):
    job = scenes.batch(
        [{"id": i, "examples": [{"name": n}], "k": 2} for i, n in enumerate([IMAGE_NAME, "x"])]
    )
    job.wait(timeout=200)

    answered, failed = job.results()

    assert (answered.id, answered.error, failed.id, failed.error.code) == (0, None, 1, "image_not_found")
    assert answered.matches == scenes.search(Example(name=IMAGE_NAME), k=2).matches
    single_bytes = [bytes([byte]) for byte in job.results().read()]
    assert list(BatchResults("application/jsonl", single_bytes)) == [answered, failed]
    with pytest.raises(KeyblockError, match="format: only 'jsonl'"):
        list(job.results("csv"))


def test_wait_raises_after_its_timeout_and_leaves_the_job_open(library, new_collection):
    job = library.job(library.connection.call(ops.START_IMPORT, collection=new_collection.name).id)

    with pytest.raises(TimeoutError, match=r"not done after 0\.1 s") as raised:
        job.wait(timeout=0.1)
    with pytest.raises(KeyblockError, match="progress: expected a function or None, got 30"):
        job.wait(30)

    assert (raised.value.code, job.info().finished) == ("wait_timeout", False)
    job.cancel()
