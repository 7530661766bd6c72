"""A step that loses the compare-and-swap stores its result, and another step's commit may publish it."""

import pytest

from keyblock.api import operations as ops
from keyblock.jobs import step_context
from keyblock.jobs.claims import get_import_scope
from keyblock.jobs.step_results import RESULTS_PREFIX
from keyblock.storage.local_files import write_atomically
from tests.jobs.harness import COLLECTION_NAME, make_photo, make_photos


class ProcessKilled(BaseException):
    """Ends a run at a store call, without the clean-up of its `finally` blocks taking effect."""


@pytest.fixture
def intercept_swaps(harness, monkeypatch):
    """Return a function that runs a step, and calls `actions[i]` before its i-th compare-and-swap."""
    compare_and_swap = harness.store.compare_and_swap

    def run_step(message, *actions):
        remaining = list(actions)

        def swap_after_action(*arguments):
            if remaining:
                with monkeypatch.context() as patch:
                    patch.setattr(harness.store, "compare_and_swap", compare_and_swap)
                    remaining.pop(0)()
            return compare_and_swap(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(harness.store, "compare_and_swap", swap_after_action)
            step_context.run_step(harness.catalog, message)

    return run_step


@pytest.fixture
def abandon_result(harness, intercept_swaps, monkeypatch):
    """Return a function that runs a step until it has stored its result, and then kills it."""

    def kill_process():
        raise ProcessKilled

    def run_step(message):
        with monkeypatch.context() as patch, pytest.raises(ProcessKilled):
            patch.setattr(harness.store, "delete", lambda keys: None)
            intercept_swaps(message, lambda: commit_unrelated_change(harness), kill_process)
        assert list_stored_results(harness)

    return run_step


def commit_unrelated_change(harness):
    def increment_sequence(manifest):
        manifest.sequence += 1

    harness.collection.commit(increment_sequence)


def list_stored_results(harness):
    return [item.key for item in harness.collection.list_objects("jobs/") if RESULTS_PREFIX in item.key]


def test_an_uncontended_step_stores_no_result(harness, intercept_swaps):
    harness.submit_import(make_photos([1]))
    stored_at_swap = []
    intercept_swaps(
        harness.list_runnable_messages()[0], lambda: stored_at_swap.append(list_stored_results(harness))
    )
    assert (stored_at_swap, harness.list_names()) == ([[]], ["p001.jpg"])


def test_one_commit_publishes_the_stored_results_of_several_steps(harness, abandon_result, intercept_swaps):
    job = harness.submit_import(make_photos([1]), make_photos([2]), make_photos([3]))
    *others, last = harness.list_runnable_messages()
    for message in others:
        abandon_result(message)
    revision = harness.manifest.revision

    intercept_swaps(last, lambda: commit_unrelated_change(harness))

    assert harness.manifest.revision == revision + 2
    assert harness.list_names() == ["p001.jpg", "p002.jpg", "p003.jpg"]
    for message in others:
        step_context.run_step(harness.catalog, message)
    assert harness.call(ops.GET_JOB, job=job, wait=1).counts["indexed"] == 3


def test_a_step_whose_result_another_has_published_applies_nothing_more(harness, intercept_swaps):
    job = harness.submit_import(make_photos([1]), make_photos([2]))
    first, second = harness.list_runnable_messages()

    def publish_both():
        intercept_swaps(second, lambda: commit_unrelated_change(harness))
        assert len(harness.list_names()) == 2

    intercept_swaps(first, lambda: commit_unrelated_change(harness), publish_both)

    info = harness.call(ops.GET_JOB, job=job, wait=1)
    assert (info.counts["indexed"], info.done, list_stored_results(harness)) == (2, 2, [])


def test_a_cancellation_that_commits_first_discards_all_results(harness, abandon_result, intercept_swaps):
    job = harness.submit_import(make_photos([1]), make_photos([2]))
    first, second = harness.list_runnable_messages()
    abandon_result(first)

    intercept_swaps(
        second, lambda: commit_unrelated_change(harness), lambda: harness.call(ops.CANCEL_JOB, job=job)
    )

    info = harness.call(ops.GET_JOB, job=job)
    assert (info.state, info.done, harness.list_names()) == ("cancelled", 0, [])
    harness.call(ops.RETRY_JOB, job=job)
    assert harness.call(ops.GET_JOB, job=job, wait=1).counts["indexed"] == 2


def test_a_cancellation_that_commits_second_keeps_the_published_result(harness, monkeypatch):
    job = harness.submit_import(make_photos([1]), make_photos([2]))
    first, _ = harness.list_runnable_messages()
    compare_and_swap = harness.store.compare_and_swap

    def swap_after_step(*arguments):
        monkeypatch.setattr(harness.store, "compare_and_swap", compare_and_swap)
        step_context.run_step(harness.catalog, first)
        return compare_and_swap(*arguments)

    monkeypatch.setattr(harness.store, "compare_and_swap", swap_after_step)
    info = harness.call(ops.CANCEL_JOB, job=job)

    assert (info.state, info.counts["indexed"], harness.list_names()) == ("cancelled", 1, ["p001.jpg"])


@pytest.mark.parametrize(
    ("later_write", "expected_images"),
    [
        (lambda harness: harness.call_on_collection(ops.REMOVE_IMAGES, names=["a.jpg"]), {"b.jpg": {}}),
        (lambda harness: harness.set_fields(**{"a.jpg": "Oslo"}), {"a.jpg": {"place": "Oslo"}, "b.jpg": {}}),
    ],
    ids=["removal", "field edit"],
)
def test_a_stored_result_does_not_undo_a_later_write(
    harness, abandon_result, intercept_swaps, later_write, expected_images
):
    harness.run_import([("a.jpg", make_photo(1))])
    harness.submit_import([("a.jpg", make_photo(2))], [("b.jpg", make_photo(4))], replace=True)
    first, second = harness.list_runnable_messages()
    abandon_result(first)

    intercept_swaps(second, lambda: later_write(harness))

    harness.run_until_idle()
    assert {
        image.name: image.fields for image in harness.call_on_collection(ops.LIST_IMAGES).images
    } == expected_images


def test_a_stored_result_is_ignored_once_its_objects_may_be_collected(
    harness, abandon_result, intercept_swaps, clock
):
    job = harness.submit_import(make_photos([1]), make_photos([2]))
    first, second = harness.list_runnable_messages()
    abandon_result(first)
    harness.call(ops.CANCEL_JOB, job=job)
    clock.now += 100
    harness.run_until_idle()
    assert not harness.list_orphan_keys()
    harness.call(ops.RETRY_JOB, job=job)

    intercept_swaps(second, lambda: commit_unrelated_change(harness))

    assert harness.list_names(COLLECTION_NAME) == ["p002.jpg"]
    harness.run_until_idle()
    assert harness.read_originals() == dict(make_photos([1, 2]))


def test_a_partially_written_result_is_ignored(harness, intercept_swaps):
    job = harness.submit_import(make_photos([1]))
    collection = harness.collection
    directory = f"{collection.prefix}jobs/{job.rpartition('.')[2]}/{RESULTS_PREFIX}"
    (results_directory := harness.settings.store_directory / directory).mkdir()

    with write_atomically(results_directory / "result"):
        intercept_swaps(harness.list_runnable_messages()[0], lambda: commit_unrelated_change(harness))

    assert (harness.call(ops.GET_JOB, job=job).error, harness.list_names()) == (None, ["p001.jpg"])


def test_the_claims_of_a_lost_group_commit_are_not_cached_as_committed(
    harness, abandon_result, intercept_swaps
):
    harness.run_import([("a.jpg", make_photo(1)), ("b.jpg", make_photo(2))])
    job = harness.submit_import([("b.jpg", make_photo(4))], [("a.jpg", make_photo(1))], replace=True)
    replacing, unchanged = harness.list_runnable_messages()
    abandon_result(replacing)
    # The second attempt claims a.jpg, validates the stored result, and loses to the cancellation.
    intercept_swaps(
        unchanged, lambda: commit_unrelated_change(harness), lambda: harness.call(ops.CANCEL_JOB, job=job)
    )
    scope = get_import_scope(harness.collection, harness.get_job_record(job))
    assert not scope.was_claimed("a.jpg")


def test_a_step_that_another_has_published_leaves_no_record_version(harness, intercept_swaps):
    harness.submit_import(make_photos([1]))
    [message] = harness.list_runnable_messages()
    intercept_swaps(message, lambda: step_context.run_step(harness.catalog, message))
    stored_keys = {item.key for item in harness.collection.list_objects("jobs/")}
    assert stored_keys == {reference.key for reference in harness.manifest.jobs}
