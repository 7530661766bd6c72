"""Writes take effect in the order in which they were accepted, whenever their steps run."""

import hashlib
import random
import time

import pytest

from keyblock.api import operations as ops
from keyblock.errors import Conflict, NotFound
from keyblock.imaging.names import insert_hash
from keyblock.jobs import failures, step_context
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo, make_photos
from tests.write_model import WriteDriver

OLD, NEW, THIRD = make_photo(1), make_photo(2), make_photo(4)


def get_collision_name(name, content):
    return insert_hash(name, hashlib.sha256(content).hexdigest())


class ShuffledSystem:
    """Runs the offered steps in a seeded random order. Some runs crash, and a restart drops every cache."""

    def __init__(self, directory, seed):
        self._directory, self._random = directory, random.Random(seed)
        self.restart()

    def call(self, *args, **fields):
        return self._harness.call(*args, **fields)

    def restart(self):
        self._harness = Harness(self._directory)

    def run_some_steps(self):
        messages = self._harness.list_runnable_messages()
        for message in self._random.sample(messages, min(len(messages), 2)):
            step = (job := self._harness.get_job_record(message.job)) and job.get_step(message.step)
            if step and step.type == "ingest" and step.unit_count > 1 and self._random.random() < 0.2:
                failures.record_timeout(self._harness.catalog, message, timeout_seconds=1)
            else:
                step_context.run_step(self._harness.catalog, message)


@pytest.mark.parametrize("seed", range(12))
def test_random_writes_end_equal_to_a_dictionary(seed, tmp_path, clock, monkeypatch):
    system = ShuffledSystem(tmp_path, seed)
    monkeypatch.setattr(time, "sleep", lambda seconds: system.run_some_steps())
    driver = WriteDriver(system, COLLECTION_NAME, seed)
    driver.run(40)
    driver.assert_final_state()


def test_an_upload_waits_only_for_earlier_uploads_of_its_names(harness):
    first, _, unrelated = (harness.submit_import([(name, OLD)]) for name in ("a.jpg", "a.jpg", "b.jpg"))
    assert {message.job_id for message in harness.list_runnable_messages()} == {first, unrelated}


def test_a_later_unreadable_file_does_not_cancel_an_earlier_replacement(harness):
    harness.run_import([("a.jpg", OLD)])
    harness.submit_import([("a.jpg", NEW)], replace=True)
    assert harness.run_import([("a.jpg", THIRD[:40])], replace=True).counts["failed"] == 1
    assert harness.read_originals() == {"a.jpg": NEW}


def test_a_removal_with_an_unknown_name_leaves_pending_files_alone(harness):
    harness.submit_import([("a.jpg", OLD)])
    with pytest.raises(NotFound, match=r"b\.jpg"):
        harness.call_on_collection(ops.REMOVE_IMAGES, names=["a.jpg", "b.jpg"])
    harness.run_until_idle()
    assert harness.list_names() == ["a.jpg"]


@pytest.mark.parametrize(
    ("later_write", "expected"),
    [
        (lambda harness: None, {"a.jpg": NEW}),
        (lambda harness: harness.run_import([("a.jpg", THIRD)], replace=True), {"a.jpg": THIRD}),
        (lambda harness: harness.run_import([("a.jpg", OLD)], replace=True), {"a.jpg": OLD}),
        (
            lambda harness: harness.run_import([("a.jpg", OLD)]),
            {"a.jpg": OLD, get_collision_name("a.jpg", NEW): NEW},
        ),
        (lambda harness: harness.call_on_collection(ops.REMOVE_IMAGES, names=["a.jpg"]), {}),
    ],
    ids=["none", "replace", "unchanged replace", "unchanged add", "remove"],
)
@pytest.mark.parametrize("stop_cause", ["cancelled", "file failed"])
def test_a_retry_does_not_undo_a_later_write(harness, stop_cause, later_write, expected):
    harness.run_import([("a.jpg", OLD)])
    job = harness.submit_import([("a.jpg", NEW)], replace=True)
    if stop_cause == "cancelled":
        harness.call(ops.CANCEL_JOB, job=job)
    else:
        failures.record_timeout(harness.catalog, harness.list_runnable_messages()[0], timeout_seconds=1)
        assert harness.call(ops.GET_JOB, job=job, wait=1).counts["failed"] == 1
    later_write(harness)

    harness.call(ops.RETRY_JOB, job=job)

    assert sum(harness.call(ops.GET_JOB, job=job, wait=1).counts.values()) == 1
    assert harness.read_originals() == expected


def test_a_file_of_a_cancelled_import_is_no_image(harness):
    harness.call(ops.CANCEL_JOB, job=harness.submit_import([("a.jpg", OLD)]))
    with pytest.raises(NotFound):
        harness.call_on_collection(ops.REMOVE_IMAGES, names=["a.jpg"])


def test_the_bytes_of_a_removed_pending_file_are_purged(harness):
    job = harness.submit_import(make_photos([1, 2]))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    harness.run_until_idle()
    [problem] = harness.call(ops.LIST_PROBLEMS, job=job).problems
    assert (problem.name, problem.status) == ("p001.jpg", "skipped")
    assert (make_photo(1) in harness.read_stored_bytes(), make_photo(2) in harness.read_stored_bytes()) == (
        False,
        True,
    )


def test_a_field_edit_is_refused_while_its_image_cannot_be_indexed(harness, monkeypatch):
    monkeypatch.setattr("keyblock.jobs.waiting._PENDING_FILES_TIMEOUT_SECONDS", 0)
    harness.submit_import([("a.jpg", OLD)])
    with pytest.raises(Conflict, match="nothing was changed"):
        harness.set_fields(**{"a.jpg": "Oslo"})


@pytest.mark.parametrize("first_part_is_indexed_first", [False, True])
def test_a_second_file_of_a_name_does_not_replace_an_unchanged_first(harness, first_part_is_indexed_first):
    harness.run_import([("a.jpg", OLD)])
    job = harness.call_on_collection(ops.START_IMPORT, replace=True).id
    harness.send_part(job, [("a.jpg", OLD)])
    if first_part_is_indexed_first:
        harness.run_until_idle()
    harness.send_part(job, [("a.jpg", NEW)])
    harness.run_until_idle()
    assert harness.read_originals() == {"a.jpg": OLD, get_collision_name("a.jpg", NEW): NEW}


def test_a_file_that_was_skipped_as_a_duplicate_keeps_its_copy(harness):
    harness.run_import([("a.jpg", OLD)])
    harness.run_import([("b.jpg", OLD)], [("a.jpg", NEW)], replace=True, skip_duplicates=True)
    assert set(harness.read_originals().values()) == {OLD, NEW}


def test_no_file_is_skipped_for_a_copy_that_is_about_to_be_replaced(harness):
    harness.run_import([("a.jpg", OLD)])
    harness.submit_import([("a.jpg", NEW)], replace=True)
    job = harness.submit_import([("b.jpg", OLD)], skip_duplicates=True)
    step_context.run_step(
        harness.catalog,
        next(message for message in harness.list_runnable_messages() if message.job_id == job),
    )
    harness.run_until_idle()
    assert harness.read_originals() == {"a.jpg": NEW, "b.jpg": OLD}
