import pytest

from keyblock.api import operations as ops
from keyblock.errors import NotFound, Unavailable
from keyblock.jobs import engine, failures, step_context
from tests.jobs.harness import Harness, make_photo, make_photos


def test_the_final_model_depends_on_neither_order_nor_a_provisional_one(harness, clock, tmp_path):
    harness.run_import(make_photos(range(20)), make_photos(range(20, 21)))
    other = Harness(tmp_path / "other")
    job = other.call_on_collection(ops.START_IMPORT).id
    other.send_part(job, make_photos(range(20, 0, -1)))
    other.run_until_idle()
    clock.now += 30
    other.run_until_idle()
    assert other.manifest.model.provisional_job_ids
    other.send_part(job, make_photos([0]))
    other.call(ops.SEAL_IMPORT, job=job)
    other.run_until_idle()
    assert other.get_query_results() == harness.get_query_results()


def test_an_import_does_not_wait_for_a_backfill(harness):
    harness.run_import(make_photos(range(4)))
    backfill_job = harness.call_on_collection(ops.TRAIN, enable=["gabor"]).id
    job = harness.call_on_collection(ops.START_IMPORT).id
    harness.send_part(job, make_photos([4]))
    harness.call(ops.SEAL_IMPORT, job=job)
    [ingest_message] = [message for message in harness.list_runnable_messages() if message.job_id == job]

    step_context.run_step(harness.catalog, ingest_message)

    assert [harness.call(ops.GET_JOB, job=job_id).finished for job_id in (job, backfill_job)] == [True, False]
    harness.run_until_idle()
    assert (
        len(
            harness.call_on_collection(
                ops.SEARCH, examples=[{"image": make_photo(9)}], method="gabor"
            ).matches
        )
        == 5
    )


def test_settings_survive_retraining(harness):
    harness.run_import(make_photos(range(4)))
    harness.run_job(ops.TRAIN, grid=3, codebook_size=9, nblock="uni", enable=["color-names"])
    previous_model = harness.manifest.model
    harness.run_import(make_photos(range(4, 12)))
    assert harness.manifest.model.codebook != previous_model.codebook
    assert (harness.manifest.model.settings, harness.manifest.model.keyblock_count) == (
        previous_model.settings,
        9,
    )


@pytest.mark.parametrize("seeds", [[], [1], range(5), [1] * 5])
def test_tiny_and_uniform_collections_are_searchable(harness, seeds):
    harness.run_import([(f"{index}.jpg", make_photo(seed)) for index, seed in enumerate(seeds)])
    assert [len(result.matches) for result in harness.get_query_results()[0]] == [len(seeds)] * 4


def test_a_file_that_keeps_crashing_fails_alone_and_can_be_retried(harness):
    job = harness.call_on_collection(ops.START_IMPORT).id
    harness.send_part(job, make_photos(range(20)))
    harness.call(ops.SEAL_IMPORT, job=job)
    while messages := harness.list_runnable_messages():
        step = harness.get_job_record(messages[0].job).get_step(messages[0].step)
        should_crash = step.type == "ingest" and 7 in range(20)[step.span] and step.crash_count < 3
        (failures.record_crash if should_crash else step_context.run_step)(harness.catalog, messages[0])
    assert [problem.name for problem in harness.call(ops.LIST_PROBLEMS, job=job).problems] == ["p007.jpg"]
    assert len(harness.list_names()) == 19
    harness.call(ops.RETRY_JOB, job=job)
    assert harness.call(ops.GET_JOB, job=job, wait=1).counts == {
        "indexed": 20,
        "unchanged": 0,
        "skipped": 0,
        "failed": 0,
    }


def test_an_archived_job_is_readable_until_it_expires(harness, clock, monkeypatch):
    monkeypatch.setattr(engine, "_MAX_FINISHED_JOB_COUNT", 1)
    job = harness.run_import([("broken.jpg", make_photo(1)[:40])]).id
    harness.run_job(ops.TIDY)
    assert harness.call(ops.GET_JOB, job=job).can_retry
    harness.run_import([("broken too.jpg", make_photo(2)[:40])])
    assert harness.get_job_record(job) is None
    clock.now += 6 * 86_400
    harness.run_job(ops.TIDY)
    assert harness.call(ops.LIST_PROBLEMS, job=job).problems[0].name == "broken.jpg"
    clock.now += 2 * 86_400
    harness.run_until_idle()
    with pytest.raises(NotFound):
        harness.call(ops.GET_JOB, job=job)


def test_an_abandoned_import_ends_with_the_files_received(harness, clock):
    harness.send_part(job := harness.call_on_collection(ops.START_IMPORT).id, make_photos(range(3)))
    assert not harness.call(ops.GET_JOB, job=job, wait=1).finished
    clock.now += 3601
    assert harness.call(ops.GET_JOB, job=job, wait=1).state == "done"
    assert len(harness.list_names()) == 3


def test_an_interrupted_garbage_collection_is_completed_by_the_next(harness, monkeypatch):
    harness.run_import(make_photos(range(3)))
    harness.call_on_collection(ops.REMOVE_IMAGES, names=["p001.jpg"])
    delete = harness.store.delete

    def fail_bulk_delete(keys):
        if len(keys := list(keys)) > 1:
            monkeypatch.setattr(harness.store, "delete", delete)
            raise Unavailable("the store does not answer")
        delete(keys)

    monkeypatch.setattr(harness.store, "delete", fail_bulk_delete)
    with pytest.raises(Unavailable):
        harness.run_until_idle()
    harness.run_until_idle()
    assert make_photo(1) not in harness.read_stored_bytes()
