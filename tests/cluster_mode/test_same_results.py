"""Results do not depend on the mode, on the number of workers, or on losing one."""

import json

from keyblock import Example
from tests.cluster import wait_until
from tests.cluster_mode.faults import BLOCKING_IMAGE, RECOVERY_TIMEOUT_SECONDS, generate_photos

_LINE_COUNT = 10_000


def test_one_worker_matches_the_embedded_rankings(indexed_collection, assert_matches_embedded):
    assert_matches_embedded(indexed_collection)


def test_three_workers_match_the_embedded_rankings(
    cluster, remote_library, empty_collection, assert_matches_embedded
):
    cluster.add_worker()
    cluster.add_worker()
    assert len(remote_library.workers().workers) == 3

    empty_collection.add_bytes(reversed(generate_photos()))

    assert_matches_embedded(empty_collection)
    assert all(any(worker.directory.glob("data/cache/*")) for worker in cluster.workers)


def test_imported_embedded_export_has_equal_rankings_and_scores(
    embedded_collection, empty_collection, assert_matches_embedded, tmp_path
):
    (tmp_path / "photos.tar").write_bytes(embedded_collection.export().read())

    empty_collection.import_archive(tmp_path / "photos.tar")

    assert_matches_embedded(empty_collection)
    expected, actual = (
        collection.evaluate(methods=["fused", "vsm"], sample=60).reports[0]
        for collection in (embedded_collection, empty_collection)
    )
    assert actual.tables == expected.tables


def test_batch_answers_each_line_once_after_its_worker_is_killed(cluster, indexed_collection, faults):
    methods = ["fused", "vsm", "hsv"]
    queries = [(Example(name=name), methods[i % 3]) for i, (name, _) in enumerate(generate_photos()[:99])]
    queries.append((Example(image=BLOCKING_IMAGE), "fused"))
    query_indices = [99 if line == _LINE_COUNT // 2 else line % 99 for line in range(_LINE_COUNT)]
    expected_results = [
        indexed_collection.search(e, method=method, k=5).model_dump(mode="json") for e, method in queries
    ]
    faults.enable_fault("block")

    job = indexed_collection.batch(
        {"id": line, "examples": [queries[i][0]], "method": queries[i][1], "k": 5}
        for line, i in enumerate(query_indices)
    )
    faults.wait_for_blocked_pid()
    cluster.workers[0].kill()
    faults.disable_all()
    done_count = job.info().done
    assert _LINE_COUNT // 3 < done_count < _LINE_COUNT
    cluster.workers[0].start()
    wait_until(lambda: job.info().done > done_count, RECOVERY_TIMEOUT_SECONDS)

    assert job.wait().counts == {"answered": _LINE_COUNT, "failed": 0}
    answers = [json.loads(line) for line in job.results().read().splitlines()]
    assert answers == [{"id": line, **expected_results[i]} for line, i in enumerate(query_indices)]
