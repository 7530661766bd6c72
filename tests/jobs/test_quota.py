"""The read-only token's jobs are limited apart from everyone else's, and can be deleted."""

import io
import json

import pytest

from keyblock import limits
from keyblock.api import operations as ops
from keyblock.api.handlers.access_level import mark_read_only_caller
from keyblock.api.schemas.base import Upload
from keyblock.errors import Conflict, Forbidden, NotFound, Overloaded
from tests.jobs.harness import make_photos


@pytest.fixture
def harness(harness):
    harness.run_import(make_photos(range(8)))
    return harness


def start_batch(harness, line_count=1):
    lines = "\n".join(json.dumps({"id": n, "examples": [{"name": "p001.jpg"}]}) for n in range(line_count))
    with mark_read_only_caller():
        return harness.call_on_collection(
            ops.START_BATCH, [Upload("queries.jsonl", io.BytesIO(lines.encode()))]
        ).id


def test_open_batches_of_the_read_token_take_no_slot_from_writes(harness, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_JOBS", 2)
    for _ in range(limits.READ_TOKEN_OPEN_JOBS):
        start_batch(harness)
    with pytest.raises(Overloaded, match="read-only token"):
        start_batch(harness)
    assert harness.run_import(make_photos([9])).counts["indexed"] == 1


def test_finished_batches_do_not_displace_a_job_that_can_be_retried(harness):
    harness.call(ops.CANCEL_JOB, job=(job := harness.submit_import(make_photos([9]))))
    for _ in range(25):
        start_batch(harness)
        harness.run_job(ops.TIDY)
    harness.call(ops.RETRY_JOB, job=job)
    assert harness.call(ops.GET_JOB, job=job, wait=1).counts["indexed"] == 1


def test_deleting_a_batch_frees_its_quota_and_its_objects(harness, monkeypatch):
    monkeypatch.setattr(limits, "READ_TOKEN_JOBS", 1)
    job = harness.call(ops.GET_JOB, job=start_batch(harness), wait=1).id
    with pytest.raises(Overloaded, match="job delete"):
        start_batch(harness)

    with mark_read_only_caller():
        harness.call(ops.DELETE_JOB, job=job)

    with pytest.raises(NotFound):
        harness.call(ops.GET_RESULTS, job=job)
    assert not list(harness.collection.list_objects(f"jobs/{job.rpartition('.')[2]}/"))
    assert harness.call(ops.GET_JOB, job=start_batch(harness), wait=1).state == "done"


def test_stored_bytes_are_bounded_for_queries_and_for_results(harness, monkeypatch):
    monkeypatch.setattr(limits, "READ_TOKEN_BYTES", 2000)
    stored_before = harness.read_stored_bytes()
    with pytest.raises(Overloaded, match="would exceed"):
        start_batch(harness, line_count=100)
    assert harness.read_stored_bytes() == stored_before

    info = harness.call(ops.GET_JOB, job=start_batch(harness, line_count=20), wait=1)

    assert (info.state, info.error.code) == ("failed", "quota_exceeded")


def test_the_read_token_deletes_only_its_own_jobs(harness):
    job = harness.run_job(ops.TIDY).id
    with mark_read_only_caller(), pytest.raises(Forbidden):
        harness.call(ops.DELETE_JOB, job=job)
    assert harness.call(ops.DELETE_JOB, job=job).id == job


def test_an_open_import_cannot_be_deleted(harness):
    with pytest.raises(Conflict, match="cancel it first"):
        harness.call(ops.DELETE_JOB, job=harness.submit_import(make_photos([9])))
