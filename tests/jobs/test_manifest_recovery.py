import shutil

import pytest

from keyblock.api import operations as ops
from keyblock.client.collection import Collection
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.history import list_history
from keyblock.errors import Damaged, NotFound, StorageFull
from tests.fixtures.loading import assert_expected_answers, extract_fixture
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos
from tests.jobs.test_check import CORRUPTIONS

MANIFEST_KEY = f"manifests/{COLLECTION_NAME}"


@pytest.fixture
def harness(tmp_path, clock):
    """Superseded objects stay in the store, and removed images are not purged."""
    harness = Harness(tmp_path / "data", grace=600, purge_hours=24)
    harness.run_import(make_photos(range(5)), make_photos(range(5, 9)), make_photos([9]))
    harness.set_fields(**{"p001.jpg": "Oslo", "p002.jpg": "Bergen"})
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p002.jpg", "p009.jpg"])
    harness.run_until_idle()
    return harness


def corrupt_manifest(harness, corruption="flip"):
    CORRUPTIONS[corruption](harness.store.get_local_path(MANIFEST_KEY))


def delete_history(harness):
    shutil.rmtree(harness.settings.store_directory / "history")


def read_images(harness):
    return {
        image.name: (image.sha256, image.fields) for image in Collection(harness, COLLECTION_NAME).images()
    }


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_manifest_is_recovered_from_history_without_loss(harness, corruption):
    collection, expected_answers = Collection(harness, COLLECTION_NAME), harness.get_query_results()
    corrupt_manifest(harness, corruption)
    assert harness.call(ops.LIST_COLLECTIONS).damaged == [COLLECTION_NAME]
    assert f"keyblock check {COLLECTION_NAME} --repair" in collection.check().problems[0].reason
    with pytest.raises(Damaged, match="--repair"):
        harness.run_import(make_photos([20]))
    report = collection.check(repair=True)
    assert (report.images, report.damaged, report.repaired) == (8, 0, 1)
    assert harness.get_query_results() == expected_answers
    assert collection.check().problems == []


def test_recovery_keeps_the_encoder_and_unfinished_jobs(tmp_path, clock):
    expected = extract_fixture(1, tmp_path)
    harness = Harness(tmp_path / "data")
    harness.call_on_collection(ops.GET_COLLECTION)
    corrupt_manifest(harness, "delete")
    harness.call_on_collection(ops.CHECK, repair=True)
    assert_expected_answers(harness, expected)
    assert harness.call(ops.GET_JOB, job=expected["jobs"]["open_import"], wait=1).counts["indexed"] == 3


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_removal_survives_the_loss_of_its_history_copy(harness, corruption):
    revision = harness.manifest.revision
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg", "p005.jpg"])
    expected_images = read_images(harness)
    for info in list_history(harness.store, COLLECTION_NAME)[: harness.manifest.revision - revision]:
        CORRUPTIONS[corruption](harness.store.get_local_path(info.key))
    corrupt_manifest(harness)
    Collection(harness, COLLECTION_NAME).check(repair=True)
    assert read_images(harness) == expected_images


def test_images_added_after_the_last_readable_copy_are_salvaged(harness):
    revision = harness.manifest.revision
    harness.run_import(make_photos([20, 21]))
    expected_images = read_images(harness)
    for info in list_history(harness.store, COLLECTION_NAME)[: harness.manifest.revision - revision]:
        CORRUPTIONS["flip"](harness.store.get_local_path(info.key))
    corrupt_manifest(harness)
    report = Collection(harness, COLLECTION_NAME).check(repair=True)
    assert any(
        f"revision {revision} is recovered, and 2 later" in problem.reason for problem in report.problems
    )
    assert read_images(harness) == expected_images


def test_salvage_without_history_restores_exactly_the_live_images_and_fields(harness, clock):
    for seed in (30, 4):  # The second replacement restores the first bytes under the same id.
        harness.run_import([("p004.jpg", make_photo(seed))], replace=True)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p000.jpg", "p005.jpg"])
    clock.now += 600
    harness.run_until_idle()  # Compaction moves p003 and p006 to new packs, and the old bundles still list them.
    assert not any(segment.deleted_count for segment in harness.manifest.segments)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p003.jpg", "p006.jpg"])
    expected_images = read_images(harness)
    delete_history(harness)
    corrupt_manifest(harness, "delete")
    collection = Collection(harness, COLLECTION_NAME)
    [loss] = [problem for problem in collection.check(repair=True).problems if problem.status == "failed"]
    assert "4 images are salvaged" in loss.reason and "encoder" in loss.reason
    assert read_images(harness) == expected_images
    assert collection.search(make_photo(4)).matches[0].name == "p004.jpg"
    assert collection.check().problems == []
    harness.run_import(make_photos([40]))
    snapshot = harness.catalog.get_current_snapshot(COLLECTION_NAME)
    assert len(set(map(snapshot.get_image_id, snapshot.require_addresses(harness.list_names())))) == 5


def test_packs_alone_restore_the_originals_that_no_mask_removes(harness):
    harness.submit_import(make_photos([20]))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p020.jpg"])
    expected_originals, collection = harness.read_originals(), harness.collection
    for info in list(collection.list_objects()):
        if b"name_hash" in harness.store.get(collection.prefix + info.key):
            harness.store.delete([collection.prefix + info.key])
    delete_history(harness)
    corrupt_manifest(harness)
    Collection(harness, COLLECTION_NAME).check(repair=True)
    assert harness.read_originals() == expected_originals


def test_deleted_collection_is_not_recovered_even_if_its_objects_remain(harness, monkeypatch):
    monkeypatch.setattr("keyblock.collection.handle.delete_former_data", lambda store, name: None)
    harness.call_on_collection(ops.DELETE_COLLECTION)
    corrupt_manifest(harness)
    with pytest.raises(NotFound):
        Collection(harness, COLLECTION_NAME).check(repair=True)
    listing = harness.call(ops.LIST_COLLECTIONS)
    assert listing.collections == listing.damaged == []


def test_recovery_restores_the_current_incarnation(harness):
    harness.call_on_collection(ops.DELETE_COLLECTION)
    assert len(list_history(harness.store, COLLECTION_NAME)) == 1
    harness.run_import(make_photos([20]))
    corrupt_manifest(harness)
    Collection(harness, COLLECTION_NAME).check(repair=True)
    assert harness.list_names() == ["p020.jpg"]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_collection_with_a_damaged_manifest_can_be_deleted(harness, corruption):
    corrupt_manifest(harness, corruption)
    harness.call_on_collection(ops.DELETE_COLLECTION)
    assert not list(harness.store.list("data/"))
    assert harness.run_import(make_photos([1])).counts["indexed"] == 1


def test_history_is_kept_for_the_grace_period_and_lets_garbage_collection_stop(harness, clock):
    assert len(list_history(harness.store, COLLECTION_NAME)) == harness.manifest.revision + 1
    revisions = []
    for _ in range(5):
        clock.now += 601
        harness.run_until_idle()
        revisions.append(harness.manifest.revision)
    assert revisions[-1] == revisions[-2]
    history = list_history(harness.store, COLLECTION_NAME)
    assert len(history) <= 3 and harness.store.get(history[0].key) == harness.store.get(MANIFEST_KEY)


def test_commit_on_a_full_store_leaves_no_stale_history(harness, monkeypatch):
    put = harness.store.put

    def refuse_history(key, content):
        if key.startswith("history/"):
            raise StorageFull("full")
        put(key, content)

    monkeypatch.setattr(harness.store, "put", refuse_history)
    CollectionHandle.open(harness.store, COLLECTION_NAME).commit(
        lambda manifest: setattr(manifest, "change_count", 99)
    )
    assert (harness.manifest.change_count, list_history(harness.store, COLLECTION_NAME)) == (99, [])
