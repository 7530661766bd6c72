import io

import numpy as np
import pytest

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.client.collection import Collection
from keyblock.collection import compaction
from keyblock.errors import Overloaded
from keyblock.jobs.step_context import run_step
from tests.fixtures.loading import extract_fixture
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos
from tests.photos import encode_image

GRACE_SECONDS = 600


@pytest.fixture
def harness(tmp_path, clock, monkeypatch):
    """A service with the default grace period and purge deadline."""
    monkeypatch.setattr("keyblock.jobs.steps.garbage_collection._IMMEDIATE_GRACE_SECONDS", 0)
    return Harness(tmp_path / "data", grace=GRACE_SECONDS, purge_hours=24)


def advance_time(harness, clock, seconds):
    for _ in range(seconds // GRACE_SECONDS):
        clock.now += GRACE_SECONDS
        harness.run_until_idle()


def get_object_sizes(harness):
    paths = harness.settings.store_directory.rglob("*")
    return {path: path.stat().st_size for path in paths if path.is_file()}


def test_one_removal_writes_a_few_kilobytes_and_is_purged_by_the_deadline(harness, clock):
    harness.run_import(make_photos(range(20)))
    advance_time(harness, clock, 3 * GRACE_SECONDS)
    sizes_before = get_object_sizes(harness)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p003.jpg"])
    assert sum(size for path, size in get_object_sizes(harness).items() if path not in sizes_before) < 16_000
    advance_time(harness, clock, 23 * 3600)
    assert harness.manifest.segments[0].deleted_count == 1
    advance_time(harness, clock, 3600)
    assert not any(trace in harness.read_stored_bytes() for trace in (make_photo(3), b"p003"))


def test_segment_with_a_quarter_of_its_rows_deleted_is_purged_before_the_deadline(harness, clock):
    harness.run_import(make_photos(range(8)), make_photos(range(8, 16)))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg", "p002.jpg", "p010.jpg"])
    advance_time(harness, clock, 3 * GRACE_SECONDS)
    assert [make_photo(seed) in harness.read_stored_bytes() for seed in (1, 2, 10)] == [False, False, True]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_purge_of_half_the_images_shrinks_the_store_and_leaves_no_trace(harness, tmp_path, is_migrated):
    if is_migrated:
        extract_fixture(1, tmp_path)
    random = np.random.default_rng(0)
    files = {
        f"noise{i:02}.png": encode_image(random.integers(0, 256, (400, 400, 3), np.uint8), "PNG")
        for i in range(20)
    }
    harness.run_import(list(files.items()))
    removed_names = list(files)[::2]
    harness.set_fields(**dict.fromkeys(removed_names, "Confidential"))
    size_before = sum(get_object_sizes(harness).values())
    harness.call_on_collection(ops.REMOVE_IMAGES, names=removed_names)
    assert Collection(harness, COLLECTION_NAME).purge().problems == []
    assert sum(get_object_sizes(harness).values()) <= 0.6 * size_before
    traces = [
        b"Confidential",
        *(name.encode() for name in removed_names),
        *(files[n][-999:] for n in removed_names),
    ]
    stored_bytes = harness.read_stored_bytes()
    assert not any(trace in stored_bytes for trace in traces)
    assert Collection(harness, COLLECTION_NAME).check().problems == []


def test_purge_erases_the_copy_in_a_cancelled_import_and_keeps_its_other_files(harness):
    harness.run_import(make_photos(range(3)))
    job_id = harness.submit_import(make_photos([1, 5]))
    harness.call(ops.CANCEL_JOB, job=job_id)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    Collection(harness, COLLECTION_NAME).purge()
    assert not any(trace in harness.read_stored_bytes() for trace in (make_photo(1), b"p001"))
    harness.call(ops.RETRY_JOB, job=job_id)
    harness.run_until_idle()
    assert harness.read_originals() == dict(make_photos([0, 2, 5]))


def test_purge_erases_the_version_that_a_cancelled_job_pins(harness):
    harness.run_import(make_photos(range(3)))
    queries = Upload("queries.jsonl", io.BytesIO(b'{"examples": [{"name": "p000.jpg"}]}\n'))
    job_id = harness.call(ops.CANCEL_JOB, job=harness.call_on_collection(ops.START_BATCH, [queries]).id).id
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    Collection(harness, COLLECTION_NAME).purge()
    assert make_photo(1) not in harness.read_stored_bytes()
    assert not harness.call(ops.GET_JOB, job=job_id).can_retry


def test_purge_spares_and_reports_a_running_export(harness):
    harness.run_import(make_photos(range(3)))
    first_chunk = next(chunks := iter(harness.call_on_collection(ops.EXPORT_COLLECTION).chunks))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    [problem] = Collection(harness, COLLECTION_NAME).purge().problems
    assert "purge again" in problem.reason
    assert make_photo(1) in first_chunk + b"".join(chunks)
    assert Collection(harness, COLLECTION_NAME).purge().problems == []
    assert make_photo(1) not in harness.read_stored_bytes()


def test_purge_deletes_the_stored_result_of_a_killed_step(harness):
    job_id = harness.run_import(make_photos(range(3))).id.rpartition(".")[2]
    harness.collection.put_job_object(job_id, "results/step", b"Confidential")
    Collection(harness, COLLECTION_NAME).purge()
    assert b"Confidential" not in harness.read_stored_bytes()


def test_purge_reports_an_open_import_that_holds_a_removed_file(harness):
    harness.run_import(make_photos(range(3)))
    import_id = harness.submit_import(make_photos([5]))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p005.jpg"])
    job_id = harness.call_on_collection(ops.PURGE).id
    while harness.call(ops.GET_JOB, job=job_id).state != "done":
        run_step(
            harness.catalog,
            next(message for message in harness.list_runnable_messages() if message.queue != "ingest"),
        )
    assert [problem.name for problem in harness.call(ops.LIST_PROBLEMS, job=job_id).problems] == [
        f"job {import_id}"
    ]


def test_write_whose_object_a_purge_has_deleted_cannot_commit(harness):
    harness.run_import(make_photos(range(3)))
    writer = harness.collection
    key = writer.put(b"uncommitted")
    Collection(harness, COLLECTION_NAME).purge()
    assert key not in [info.key for info in writer.list_objects()]
    with pytest.raises(Overloaded, match="try again"):
        writer.commit(lambda manifest: manifest.segments[0].bundles.update(tag=key))


def test_purge_repeats_a_compaction_that_a_field_edit_has_overtaken(harness, monkeypatch):
    harness.run_import(make_photos(range(20)))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    edits, write_pack = [{"p002.jpg": "Oslo"}], compaction.write_pack

    def edit_fields_and_write_pack(*arguments):
        while edits:
            harness.set_fields(**edits.pop())
        return write_pack(*arguments)

    monkeypatch.setattr(compaction, "write_pack", edit_fields_and_write_pack)
    job_id = harness.call_on_collection(ops.PURGE).id
    while harness.call(ops.GET_JOB, job=job_id).state != "done":
        run_step(harness.catalog, harness.list_runnable_messages()[0])
    assert not edits and make_photo(1) not in harness.read_stored_bytes()
    assert harness.call_on_collection(ops.GET_IMAGE, name="p002.jpg").fields == {"place": "Oslo"}
