"""Each job has its own record, which the manifest references."""

import pytest

from keyblock.api import operations as ops
from keyblock.collection.records import RECORD_VERSION_PREFIX
from keyblock.errors import StorageFull
from keyblock.jobs import failures, step_context, transaction
from tests.jobs.harness import make_photo, make_photos


def list_record_keys(harness):
    return {
        item.key for item in harness.collection.list_objects("jobs/") if RECORD_VERSION_PREFIX in item.key
    }


def get_image_ids(harness):
    snapshot = harness.catalog.get_snapshot(harness.collection)
    names = snapshot.list_names()
    return dict(zip(names, map(snapshot.get_image_id, snapshot.require_addresses(names)), strict=True))


def test_the_manifest_does_not_grow_with_pending_steps(harness):
    job = harness.call_on_collection(ops.START_IMPORT).id
    initial_size = len(harness.collection.manifest_version.text)
    for seed in range(30):
        harness.send_part(job, make_photos([seed]))
    assert len(harness.collection.manifest_version.text) < initial_size + 30


def test_only_the_current_version_of_a_record_is_stored(harness):
    harness.run_import(make_photos([1]), make_photos([2]))
    harness.submit_import(make_photos([3]))
    assert list_record_keys(harness) == {reference.key for reference in harness.manifest.jobs}


def test_a_reader_of_a_replaced_record_gets_the_newest_version(harness):
    job = harness.submit_import(make_photos([1]))
    outdated_handle = harness.collection
    harness.call(ops.CANCEL_JOB, job=job)
    current = transaction.read_transaction(harness.catalog, outdated_handle)
    assert current.get_job(job.rpartition(".")[2]).state == "cancelled"


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"{")])
def test_a_damaged_record_fails_its_job_and_blocks_no_other(harness, damage):
    harness.run_import(make_photos(range(3)))
    job = harness.call_on_collection(ops.TRAIN, enable=["gabor"]).id
    [reference] = harness.manifest.list_open_jobs()
    assert harness.manifest.maintenance_job_id == reference.id
    damage(harness.store.get_local_path(harness.collection.prefix + reference.key))
    transaction._records_by_job.clear()

    info = harness.call(ops.GET_JOB, job=job)

    assert (info.state, info.error.code) == ("failed", "job_record_damaged")
    assert harness.run_import(make_photos([5])).counts["indexed"] == 1
    assert harness.run_job(ops.TRAIN, grid=3).state == "done"


def test_image_ids_are_unique_after_a_split_and_a_retry(harness):
    job = harness.submit_import(make_photos(range(4)), make_photos(range(4, 6)))
    first_message = harness.list_runnable_messages()[0]
    failures.record_timeout(harness.catalog, first_message, timeout_seconds=1)
    step_context.run_step(harness.catalog, harness.list_runnable_messages()[0])
    failures.record_timeout(harness.catalog, harness.list_runnable_messages()[0], timeout_seconds=1)
    assert harness.call(ops.GET_JOB, job=job, wait=1).counts["failed"] == 1
    harness.call(ops.RETRY_JOB, job=job)
    harness.run_until_idle()
    assert len(set(get_image_ids(harness).values())) == 6


def test_an_image_keeps_its_id_when_it_is_replaced_and_compacted(harness):
    harness.run_import(*(make_photos([seed]) for seed in range(4)))
    initial_ids = get_image_ids(harness)
    harness.run_import(
        [("p001.jpg", make_photo(40))], *(make_photos([seed]) for seed in range(4, 12)), replace=True
    )
    assert len(harness.manifest.segments) < 4
    assert get_image_ids(harness).items() > initial_ids.items()


def test_a_job_fails_with_the_cause_when_the_disk_is_full(harness, monkeypatch):
    job = harness.submit_import(make_photos([1]))
    [message] = harness.list_runnable_messages()
    put, reserve_path = harness.store.put, harness.store.get_local_path("reserve")

    def put_into_freed_reserve(key, content):
        if reserve_path.exists() or key == "reserve":
            raise StorageFull("the disk is full")
        put(key, content)

    monkeypatch.setattr(harness.store, "put", put_into_freed_reserve)
    step_context.run_step(harness.catalog, message)

    info = harness.call(ops.GET_JOB, job=job)
    assert (info.state, info.error.message, info.can_retry) == ("failed", "the disk is full", True)


def test_a_removal_does_not_postpone_an_overdue_purge(harness):
    def make_overdue(manifest):
        manifest.segments[0].first_deleted_at = 0  # As the migration does.

    harness.run_import(make_photos(range(3)))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p000.jpg"])
    harness.collection.commit(make_overdue)
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    assert harness.manifest.segments[0].first_deleted_at == 0
