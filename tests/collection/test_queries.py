import numpy as np
import pytest

from keyblock import Example, Keyblock
from keyblock.collection.manifest import Calibration
from keyblock.search.confidence.advice import REASON_MESSAGES
from tests.photos import encode_image, make_scene

IMAGE_COUNT = 12
EXAMPLE = Example(name="é0.jpg")
NOISE = np.random.default_rng(0).integers(256, size=(80, 120, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with Keyblock(tmp_path_factory.mktemp("library")) as library:
        yield library


@pytest.fixture(scope="module")
def photos(library):
    collection = library.collection("photos")
    collection.add_bytes((f"é{seed}.jpg", encode_image(make_scene(seed=seed))) for seed in range(IMAGE_COUNT))
    handle = library.connection.backend.catalog.open_collection("photos")
    basis = handle.manifest.get_calibration_basis()
    calibration = Calibration(confidences=[0, 1], precisions=[0.2, 0.6], error=0.07, basis=basis)
    handle.commit(lambda manifest: manifest.calibrations.update(fused=calibration, yuv=calibration))
    return collection


@pytest.mark.parametrize("method", ["fused", "vsm"])
def test_every_page_has_the_same_confidence_and_advice(photos, method):
    full_result = photos.search(EXAMPLE, method=method, k=10_000)
    assert len(full_result.matches) == IMAGE_COUNT - 1 and 0 < full_result.confidence < 1
    assert len(set(full_result.advice.suggestions) & {match.name for match in full_result.matches}) == 5
    for offset in (0, 4, 50):
        page = photos.search(EXAMPLE, method=method, k=3, offset=offset)
        assert page == full_result.model_copy(update={"matches": full_result.matches[offset : offset + 3]})


@pytest.mark.parametrize("method", ["fused", "vsm", "yuv"])
@pytest.mark.parametrize("pixels", [NOISE, np.zeros_like(NOISE), np.full_like(NOISE, 255)])
def test_noise_and_blank_images_have_no_close_match(photos, pixels, method):
    result = photos.search(encode_image(pixels), method=method)
    reason = result.advice.reasons[0]
    assert (reason.code, reason.message) == ("no_close_match", REASON_MESSAGES["no_close_match"])
    assert result.confidence < 0.1


@pytest.mark.parametrize("image_count", [1, 2, 6])
def test_a_copy_of_an_unusual_member_has_a_close_match(library, image_count):
    collection = library.collection(f"with-noise-{image_count}")
    others = [(f"{seed}.jpg", encode_image(make_scene(seed=seed))) for seed in range(image_count - 1)]
    collection.add_bytes([("noise.png", encode_image(NOISE)), *others])
    copy, blank = (collection.search(encode_image(pixels)) for pixels in (NOISE, np.zeros_like(NOISE)))
    assert "no_close_match" not in [reason.code for reason in copy.advice.reasons]
    assert "no_close_match" in [reason.code for reason in blank.advice.reasons]


def test_suggestions_used_as_examples_are_not_suggested_again(photos):
    first = photos.search(EXAMPLE).advice.suggestions
    feedback_examples = [Example(name=name, negative=number > 1) for number, name in enumerate(first)]
    second = photos.search(EXAMPLE, *feedback_examples).advice.suggestions
    assert len({EXAMPLE.name, *first, *second}) == 11


@pytest.mark.parametrize(
    "options", [{}, {"rerank": True, "distance": "euclidean"}, {"method": "yuv", "distance": "manhattan"}]
)
def test_a_calibration_is_interpolated(photos, options):
    result = photos.search(EXAMPLE, **options)
    assert result.expected_precision.value == pytest.approx(0.2 + 0.4 * result.confidence)
    assert result.expected_precision.error == 0.07


@pytest.mark.parametrize(
    "options",
    [
        {"method": "vsm"},
        {"rerank": False},
        {"method": "yuv", "rerank": True},
        {"method": "yuv", "distance": "euclidean"},
    ],
)
def test_a_query_that_differs_from_the_calibration_has_no_expected_precision(photos, options):
    assert photos.search(EXAMPLE, **options).expected_precision is None


def test_an_empty_collection_gives_no_confidence(library):
    library.collection("empty").create()
    result = library.collection("empty").search(encode_image(make_scene()))
    assert (result.matches, result.confidence, result.advice.suggestions) == ([], 0, [])
