"""The effect of training, recounting and writes on a collection's model version, complexity and calibration."""

import numpy as np
import pytest

from keyblock.api import operations as ops
from keyblock.collection.model_record import MIN_COMPLEXITY_IMAGE_COUNT
from keyblock.jobs import step_context
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos
from tests.photos import encode_image


def create_collection(harness, files):
    harness.call_on_collection(ops.CREATE_COLLECTION)
    harness.run_import(files)
    return harness


def get_info(harness):
    return harness.call_on_collection(ops.GET_COLLECTION)


def get_codebook(harness):
    return harness.catalog.get_current_snapshot(COLLECTION_NAME).model.codebook


def measure_image(harness, image, **options):
    return harness.call_on_collection(ops.MEASURE, examples=[{"image": image}], **options).examples[0]


def test_the_version_follows_the_models_content(harness, tmp_path):
    create_collection(harness, make_photos(range(50)))
    versions = [get_info(harness).model_version]
    assert (
        harness.call_on_collection(ops.MEASURE, examples=[{"name": "p001.jpg"}]).model_version == versions[0]
    )
    assert (
        get_info(create_collection(Harness(tmp_path / "other"), make_photos(range(50)))).model_version
        == versions[0]
    )

    harness.run_import(make_photos([50]))
    assert get_info(harness).model_version == versions[0]
    for options in ({}, {"nblock": "uni"}, {"seed": 1}, {"grid": 4}):
        harness.run_job(ops.TRAIN, **options)
        versions.append(get_info(harness).model_version)

    assert len(set(versions)) == len(versions)


def test_training_starts_from_the_codebook_in_use_unless_a_seed_is_given(harness, tmp_path):
    create_collection(harness, make_photos(range(100)))
    first = get_codebook(harness)
    harness.run_import(make_photos(range(100, 102)))
    other = create_collection(Harness(tmp_path / "other"), make_photos(range(102)))

    harness.run_job(ops.TRAIN)
    np.testing.assert_array_equal(get_codebook(harness), first)
    assert harness.manifest.model.codebook.image_count == 102

    harness.run_job(ops.TRAIN, seed=0)
    assert get_info(harness).model_version == get_info(other).model_version

    harness.run_job(ops.TRAIN, seed=7)
    assert get_info(harness).settings.seed == 7
    assert not np.array_equal(get_codebook(harness), get_codebook(other))


def test_models_trained_during_imports_do_not_affect_the_final_one(harness, clock, tmp_path):
    imports = [
        [make_photos(range(start, start + 20)) for start in starts] for starts in ((0, 20), (40, 60, 80))
    ]
    other = Harness(tmp_path / "other")
    for target in (harness, other):
        target.call_on_collection(ops.CREATE_COLLECTION)

    for parts in imports:
        other.run_import(*parts)
        job = harness.call_on_collection(ops.START_IMPORT).id
        for files in reversed(parts):
            harness.send_part(job, files)
            harness.run_until_idle()
            clock.now += 30
            harness.run_until_idle()
            assert harness.manifest.model.provisional_job_ids == [job.rpartition(".")[2]]
            assert harness.manifest.model.codebook.image_count == harness.manifest.image_count
        harness.call(ops.SEAL_IMPORT, job=job)
        harness.run_until_idle()

        assert get_info(harness).model_version == get_info(other).model_version


def test_a_small_collection_has_no_complexity_and_reports_the_reason(harness):
    create_collection(harness, make_photos(range(6)))

    for image, options in ((make_photo(1), {}), (make_photo(500), {}), (make_photo(500), {"nblock": "uni"})):
        report = measure_image(harness, image, blocks=True, **options)
        assert (report.complexity, report.percentile) == (None, None)
        assert (len(report.blocks.keyblocks), set(report.blocks.surprise)) == (36, {None})
        assert report.reason == get_info(harness).complexity_reason
        assert f"at least {MIN_COMPLEXITY_IMAGE_COUNT} distinct images" in report.reason


def test_complexity_appears_with_the_image_that_reaches_the_minimum(harness):
    # A collection is too small only if some keyblock belongs to a single image, which a large codebook ensures.
    create_collection(harness, make_photos(range(MIN_COMPLEXITY_IMAGE_COUNT - 1))).run_job(
        ops.TRAIN, codebook_size=500
    )
    harness.run_import([("copy.jpg", make_photo(0))])
    assert measure_image(harness, make_photo(500)).complexity is None
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["copy.jpg"])
    harness.run_job(ops.TRAIN)

    harness.run_import(make_photos([100]))

    assert measure_image(harness, make_photo(500)).complexity > 1
    assert get_info(harness).complexity_reason is None


def test_a_large_collections_reference_is_a_sample_of_its_complexities(harness, monkeypatch):
    monkeypatch.setattr("keyblock.collection.counting.MAX_REFERENCE_IMAGES", 30)
    create_collection(harness, make_photos(range(50)))

    images = sorted(harness.call_on_collection(ops.LIST_IMAGES).images, key=lambda image: image.sha256)

    assert harness.catalog.get_current_snapshot(COLLECTION_NAME).model.reference.tolist() == sorted(
        i.complexity for i in images[:30]
    )


def test_a_single_keyblock_is_named_as_the_reason(harness):
    create_collection(harness, make_photos(range(50))).run_job(ops.TRAIN, codebook_size=1)

    assert "single keyblock" in measure_image(harness, make_photo(500)).reason


def test_the_worked_example_holds_for_a_collection_of_images(harness):
    def draw_codes(codes):
        colors = np.array([[200, 0, 0], [0, 200, 0], [0, 0, 200]], np.uint8)
        return encode_image(colors[np.reshape(codes, (2, 2))].repeat(16, axis=0).repeat(16, axis=1), "PNG")

    strings = [0, 0, 1, 1], [0, 0, 0, 2], [1, 2, 0, 0]
    create_collection(harness, [(f"{codes}.png", draw_codes(codes)) for codes in strings]).run_job(
        ops.TRAIN, grid=2
    )

    assert measure_image(harness, draw_codes([0, 0, 1, 0])).complexity == pytest.approx(4.4392, abs=5e-5)
    assert measure_image(harness, draw_codes([2, 1, 0, 0]), nblock="tri").complexity == pytest.approx(
        21.4057, abs=5e-5
    )


@pytest.fixture
def calibrated(harness):
    create_collection(harness, [(f"{seed % 2}/{seed}.jpg", make_photo(seed)) for seed in range(50)])
    harness.run_job(ops.CALIBRATE, methods=["fused"])
    assert get_calibration_state(harness) == (True, None)
    return harness


def get_calibration_state(harness):
    """Return whether a search has an expected precision, and the reason that `info` reports if it has none."""
    info = get_info(harness)
    has_precision = (
        harness.call_on_collection(ops.SEARCH, examples=[{"image": make_photo(500)}]).expected_precision
        is not None
    )
    assert info.calibrations == ["fused"] * has_precision
    return has_precision, info.dropped_calibrations.get("fused")


def test_a_calibration_lasts_until_a_fifth_of_the_images_have_changed(calibrated):
    calibrated.run_import(make_photos(range(50, 59)))
    calibrated.run_job(ops.TRAIN)
    assert get_calibration_state(calibrated) == (True, None)

    calibrated.call_on_collection(ops.REMOVE_IMAGES, names=["0/0.jpg"])
    assert get_calibration_state(calibrated) == (False, "a fifth of the images were added or removed")

    calibrated.run_job(ops.CALIBRATE, methods=["fused"])
    assert get_calibration_state(calibrated) == (True, None)


def test_restoring_the_settings_does_not_restore_a_calibration(calibrated):
    for grid in (4, 6):
        calibrated.run_job(ops.TRAIN, grid=grid)
        assert get_calibration_state(calibrated) == (False, "the model's settings changed")


def test_a_calibration_that_finishes_after_a_change_of_settings_is_dropped(calibrated):
    job_id = calibrated.call_on_collection(ops.CALIBRATE, methods=["fused"]).id.rpartition(".")[2]
    calibrated.call_on_collection(ops.TRAIN, nblock="uni")
    while messages := [message for message in calibrated.list_runnable_messages() if message.job != job_id]:
        step_context.run_step(calibrated.catalog, messages[0])
    assert calibrated.get_job_record(job_id).state == "open"

    calibrated.run_until_idle()

    assert get_calibration_state(calibrated) == (False, "the model's settings changed")
