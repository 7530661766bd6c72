"""Which pending uploads conflict, and how much other writes read of them."""

import hashlib

import pytest

from keyblock import limits
from keyblock.api import operations as ops
from keyblock.imaging.names import insert_hash
from keyblock.jobs import failures, step_context
from keyblock.jobs.name_conflicts import ConflictFilter
from tests.jobs.harness import make_photo, make_photos

OLD, NEW, THIRD = make_photo(1), make_photo(2), make_photo(4)


def compute_hash(content):
    return hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(
    "name",
    ["a.jpg", "a", ".hidden", "v1.2/a", "a.long-extension", "a-11111111.x-22222222", "scan-00000001.jpg"]
    + ["é" * (length // 2) + ".jpg" for length in range(limits.NAME_BYTES - 84, limits.NAME_BYTES - 3, 10)],
    ids=lambda name: f"{name[:24]}:{len(name)}",
)
def test_a_name_conflicts_with_its_collision_renamings(name):
    renamed = insert_hash(name, "1f0c9e2d")
    for other in (name, renamed, insert_hash(renamed, "f0c9e2d1")):
        assert ConflictFilter([name]).matches_name(other)
        assert ConflictFilter([other]).matches_name(name)


@pytest.mark.parametrize(
    "pattern", ["scan-0000000{}.jpg", "IMG-2024010{}-WA0001.jpg", "deep/" * 60 + "{}.jpg"]
)
def test_uploads_of_similar_names_run_in_parallel(harness, pattern):
    harness.submit_import(*([(pattern.format(index), make_photo(index))] for index in range(3)))
    assert len(harness.list_runnable_messages()) == 3


def test_a_removal_reads_only_the_index_of_an_uncontested_upload(harness, monkeypatch):
    harness.run_import(make_photos([1]))
    # The padding puts the other files beyond the first read of the pack's index.
    harness.submit_import(
        [("p001.jpg", make_photo(11) + bytes(1 << 16)), *make_photos(range(2, 10))], replace=True
    )
    read_object, contents = harness.store.get, []
    monkeypatch.setattr(
        harness.store, "get", lambda *args: contents.append(read_object(*args)) or contents[-1]
    )

    assert (
        harness.call_on_collection(
            ops.REMOVE_IMAGES, names=[name for name, _ in make_photos(range(1, 9))]
        ).removed
        == 8
    )

    assert contents and not any(make_photo(seed) in b"".join(contents) for seed in range(2, 10))
    harness.run_until_idle()
    assert harness.list_names() == ["p009.jpg"]


def test_a_removal_covers_both_pending_files_that_resolve_to_its_name(harness):
    renamed = insert_hash("a.jpg", compute_hash(NEW))
    harness.run_import([("a.jpg", OLD)])
    harness.submit_import([(renamed, NEW)])
    harness.submit_import([("a.jpg", NEW)])
    harness.call_on_collection(ops.REMOVE_IMAGES, names=[renamed])
    harness.run_until_idle()
    assert harness.read_originals() == {"a.jpg": OLD}


@pytest.mark.parametrize("damaged_offset", [-1, 10], ids=["image", "index"])
def test_a_damaged_pending_upload_does_not_block_a_removal(harness, damaged_offset):
    harness.run_import([("a.jpg", OLD)])
    job = harness.submit_import([("a.jpg", NEW)])
    harness.submit_import([("b.jpg", THIRD)])
    step = harness.get_job_record(job).steps[0]
    path = harness.store.get_local_path(harness.collection.prefix + step.pack_key)
    content = bytearray(path.read_bytes())
    content[damaged_offset] ^= 1
    path.write_bytes(content)

    assert harness.call_on_collection(ops.REMOVE_IMAGES, names=["a.jpg"]).removed == 1


def test_a_file_needs_an_upload_if_its_renamed_copy_is_about_to_be_replaced(harness):
    harness.run_import([("a.jpg", OLD)], [("a.jpg", NEW)])
    digests = [{"name": "a.jpg", "sha256": compute_hash(NEW)}]
    assert harness.call_on_collection(ops.CHECK_FILES, files=digests).unchanged == [True]
    harness.submit_import([(insert_hash("a.jpg", compute_hash(NEW)), THIRD)], replace=True)
    assert harness.call_on_collection(ops.CHECK_FILES, files=digests).unchanged == [False]


def test_a_cancelled_import_that_replaces_nothing_does_not_keep_duplicates_from_being_skipped(harness):
    harness.call(ops.CANCEL_JOB, job=harness.submit_import([("a.jpg", OLD)]))
    harness.run_import([("a.jpg", OLD)])
    assert harness.run_import([("b.jpg", OLD)], skip_duplicates=True).counts["skipped"] == 1


def test_the_parts_of_a_split_step_keep_the_order_of_their_files(harness):
    harness.submit_import([("a.jpg", OLD), ("a.jpg", NEW)])
    failures.record_timeout(harness.catalog, harness.list_runnable_messages()[0], timeout_seconds=1)
    while messages := harness.list_runnable_messages():
        step_context.run_step(harness.catalog, messages[-1])
    assert harness.read_originals() == {"a.jpg": OLD, insert_hash("a.jpg", compute_hash(NEW)): NEW}


def test_a_finished_import_keeps_no_claims_in_its_record(harness):
    harness.run_import([("a.jpg", OLD)])
    job = harness.run_import([("a.jpg", OLD)], replace=True)
    assert (job.counts["unchanged"], harness.get_job_record(job.id).claim_names) == (1, [])


def test_jobs_of_killed_clients_are_not_listed_as_running(harness, clock):
    harness.run_import(make_photos([1]))
    next(chunks := iter(harness.call_on_collection(ops.EXPORT_COLLECTION).chunks))
    harness.call_on_collection(ops.START_IMPORT)

    def list_unfinished():
        return {
            job.kind: job.state for job in harness.call_on_collection(ops.LIST_JOBS).jobs if not job.finished
        }

    assert list_unfinished() == {"export": "running", "import": "running"}
    clock.now += 4000
    assert list_unfinished() == {"import": "stalled"}
    chunks.close()


def test_a_removal_needs_no_free_job_slot(harness, monkeypatch):
    harness.run_import(make_photos(range(3)))
    monkeypatch.setattr(limits, "OPEN_JOBS", 1)
    harness.call_on_collection(ops.CHECK)
    assert harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"]).removed == 1
