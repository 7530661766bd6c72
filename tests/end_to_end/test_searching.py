import json

import numpy as np
import pytest

from keyblock import Example, Filter, KeyblockError
from tests.photos import encode_image, make_scene

METHODS = [
    "fused",
    "vsm",
    "histogram",
    "color64",
    "irm",
    "lab",
    "luv",
    "yuv",
    "hsv",
    "rgb",
    "color-names",
    "gabor",
]
FIRST_NAME, SECOND_NAME = "0/0003.jpg", "1/0010.jpg"


def get_names(result):
    return [match.name for match in result.matches]


def get_distances(result):
    return {match.name: match.distance for match in result.matches}


@pytest.mark.parametrize("method", METHODS)
def test_an_upload_finds_its_copy_first_and_a_stored_example_is_excluded(scenes, scene_directory, method):
    uploaded = scenes.search(scene_directory / FIRST_NAME, method=method, k=1000, rerank=False)
    stored = scenes.search(Example(name=FIRST_NAME), method=method, k=1000, rerank=False)

    assert len(uploaded.matches) == 150
    assert uploaded.matches[0].name == FIRST_NAME
    assert stored.matches == uploaded.matches[1:]
    assert stored.examples == uploaded.examples
    assert 0 <= stored.confidence <= 1


@pytest.mark.parametrize(("combine", "reduce"), [("sum", sum), ("min", min), ("max", max)])
def test_several_examples_reduce_their_distances(scenes, combine, reduce):
    examples = [encode_image(make_scene(seed=900)), encode_image(make_scene(seed=901))]
    individual = [get_distances(scenes.search(example, method="yuv", k=150)) for example in examples]

    combined = get_distances(scenes.search(*examples, method="yuv", combine=combine, k=150))

    assert combined == pytest.approx(
        {name: reduce(d[name] for d in individual) for name in individual[0]}, rel=1e-5
    )


def test_consecutive_pages_concatenate_to_the_ranking(scenes):
    pages = [get_names(scenes.search(Example(name=FIRST_NAME), k=7, offset=offset)) for offset in (0, 7, 14)]
    assert [name for page in pages for name in page] == get_names(
        scenes.search(Example(name=FIRST_NAME), k=21)
    )


@pytest.mark.parametrize("method", ["fused", "vsm"])
def test_a_reranked_match_has_its_own_distance_and_scores_never_rise_across_pages(scenes, method):
    pages = [
        scenes.search(Example(name=FIRST_NAME), method=method, rerank=True, k=50, offset=n)
        for n in (0, 50, 100)
    ]
    matches = [match for page in pages for match in page.matches]
    plain = scenes.search(Example(name=FIRST_NAME), method=method, rerank=False, k=150)

    assert [match.name for match in matches] != get_names(plain)
    assert {match.name: match.distance for match in matches} == get_distances(plain)
    assert [match.score for match in matches] == sorted((match.score for match in matches), reverse=True)


def test_options_are_read_in_any_letter_case(scenes):
    line = {
        "id": 1,
        "examples": [{"name": FIRST_NAME}],
        "method": "YUV",
        "distance": "Euclidean",
        "combine": "MAX",
    }
    job = scenes.batch([line])
    job.wait()
    expected = scenes.search(Example(name=FIRST_NAME), method="yuv", distance="euclidean")
    assert json.loads(job.results().read()) == {"id": 1, **expected.model_dump(mode="json")}


def test_a_result_has_the_model_version_and_the_notes_of_its_filter(scenes):
    result = scenes.search(Example(name=FIRST_NAME), filter=Filter(folder="missing"))

    assert result.model_version and result.matches == []
    assert len(result.notes) == 1 and "missing" in result.notes[0]


def test_a_filter_applies_before_the_top_k(scenes):
    unfiltered = get_names(scenes.search(Example(name=FIRST_NAME), method="rgb", k=150))
    filtered = get_names(
        scenes.search(Example(name=FIRST_NAME), method="rgb", k=30, filter=Filter(folder="2"))
    )
    assert filtered == [name for name in unfiltered if name.startswith("2/")][:30]


def test_a_crop_searches_for_that_region_only(scenes):
    both = encode_image(np.hstack([make_scene(seed=3), make_scene(seed=10)]))
    left, right = (
        scenes.search(Example(image=both, crop=box), k=1) for box in [(0, 0, 0.5, 1), (0.5, 0, 1, 1)]
    )
    assert (get_names(left), get_names(right)) == ([FIRST_NAME], [SECOND_NAME])


def test_a_negative_example_demotes_similar_images(scenes, scene_directory):
    before = get_names(scenes.search(Example(name=FIRST_NAME), k=150))
    after = get_names(
        scenes.search(
            Example(name=FIRST_NAME), Example.from_file(scene_directory / before[1], negative=True), k=150
        )
    )
    assert after.index(before[1]) > 1


def test_blocks_explain_the_complexity(scenes):
    [report] = scenes.complexity(Example(name=FIRST_NAME), blocks=True).examples

    assert len(report.blocks.keyblocks) == 36
    assert 2 ** np.mean(report.blocks.surprise) == pytest.approx(report.complexity, rel=1e-4)
    assert (report.complexity, report.percentile) == (
        scenes.image(FIRST_NAME).complexity,
        scenes.image(FIRST_NAME).percentile,
    )


def test_a_variant_on_request_equals_that_variant_as_a_setting(new_collection, scene_directory):
    variant = {"nblock": "tri", "order": "zigzag", "smoothing": "witten-bell"}
    new_collection.add(scene_directory)
    default, on_request = (
        new_collection.complexity(Example(name=FIRST_NAME), **options) for options in ({}, variant)
    )

    new_collection.train(**variant)

    assert (
        new_collection.complexity(Example(name=FIRST_NAME)).examples
        == on_request.examples
        != default.examples
    )


@pytest.mark.parametrize(("grid", "size"), [(2, 7), (16, 300)])
def test_any_grid_and_codebook_size_can_be_trained(new_collection, scene_directory, grid, size):
    new_collection.add(scene_directory)

    assert new_collection.train(grid=grid, codebook_size=size).keyblocks == size

    [report] = new_collection.complexity(scene_directory / FIRST_NAME, blocks=True).examples
    assert len(report.blocks.keyblocks) == grid * grid
    assert report.complexity == new_collection.image(FIRST_NAME).complexity


def test_a_missing_descriptor_error_names_the_command_that_adds_it(new_collection):
    new_collection.add_bytes([("a.jpg", encode_image(make_scene()))])
    with pytest.raises(KeyblockError, match=f"keyblock train {new_collection.name} --enable gabor") as raised:
        new_collection.search(encode_image(make_scene()), method="gabor")
    assert raised.value.code == "descriptor_missing"


@pytest.mark.parametrize(
    ("examples", "options", "code"),
    [
        ([b"not an image"], {}, "unreadable_image"),
        ([Example(name="nothing.jpg")], {}, "image_not_found"),
        ([Example(text="a horse")], {}, "text_not_supported"),
        ([Example(name=FIRST_NAME, negative=True)], {}, "invalid_request"),
        ([Example(name=FIRST_NAME)], {"k": 10_001}, "invalid_request"),
        ([Example(name=FIRST_NAME)], {"method": "vsm", "distance": "manhattan"}, "invalid_request"),
        ([Example(name=FIRST_NAME)], {"filter": Filter(where=["place=Oslo"])}, "unknown_field"),
        ([Example(name=FIRST_NAME)] * 101, {}, "too_large"),
    ],
)
def test_an_invalid_query_has_a_stable_error_code(scenes, examples, options, code):
    with pytest.raises(KeyblockError) as raised:
        scenes.search(*examples, **options)
    assert raised.value.code == code


def test_duplicates_are_grouped_and_nothing_is_deleted(new_collection, data):
    from keyblock.imaging.decode import decode_image

    photos = sorted((data / "wang/database/buses").iterdir())[:12]
    rotated = encode_image(
        np.rot90(decode_image(photos[0].read_bytes()).pixels[8:-8, 8:-8]).copy(), quality=60
    )
    new_collection.add_bytes(
        [*((photo.name, photo.read_bytes()) for photo in photos), ("rotated.jpg", rotated)]
    )

    assert new_collection.duplicates() == [[photos[0].name, "rotated.jpg"]]
    assert new_collection.info().images == 13
