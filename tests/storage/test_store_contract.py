"""The contract of the `Store` protocol, on a directory and on a bucket prefix of a real MinIO."""

import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from keyblock.errors import Unavailable
from keyblock.storage.directory import DirectoryStore
from keyblock.storage.store import ObjectNotFound, StoreRefused
from tests.processes import find_free_port
from tests.storage.minio_support import open_s3_store, run_proxy

THREAD_COUNT = 8


@pytest.fixture(params=["directory", "minio"])
def open_store(request, tmp_path):
    """Return a function that opens the same new store as a separate process would."""
    if request.param == "directory":
        return lambda: DirectoryStore(tmp_path / "store")
    servers, path, machines = request.getfixturevalue("servers"), f"{secrets.token_hex(8)}/a prefix", count()
    return lambda: open_s3_store(servers, tmp_path / f"machine-{next(machines)}", path)


@pytest.fixture
def store(open_store):
    return open_store()


def list_keys(store, prefix):
    return sorted(listed.key for listed in store.list(prefix))


def run_concurrently(function):
    barrier = threading.Barrier(THREAD_COUNT)
    with ThreadPoolExecutor(THREAD_COUNT) as threads:
        return list(threads.map(lambda index: (barrier.wait(), function(index))[1], range(THREAD_COUNT)))


@pytest.mark.parametrize("size", [0, 1, (3 << 20) + 1])
@pytest.mark.parametrize("form", ["bytes", "buffers", "file"])
def test_another_process_reads_a_written_object(open_store, tmp_path, size, form):
    data, file = random.Random(size).randbytes(size), tmp_path / "file"
    file.write_bytes(data)
    forms = {"bytes": data, "buffers": [data[:7], b"", memoryview(data)[7:]], "file": file}

    open_store().put("a/b/c", forms[form])
    file.write_bytes(b"the store has its own copy")

    other = open_store()
    assert (
        other.get("a/b/c")
        == other.get_versioned("a/b/c").data
        == other.get_local_path("a/b/c").read_bytes()
        == data
    )


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_a_range_is_truncated_to_the_object_size(store, data):
    store.put("a/b", data)
    for offset in (0, 3, 9, 10, 50):
        for length in (None, 0, 1, 4, 100):
            assert store.get("a/b", offset, length) == data[offset:][:length], (offset, length)


def test_reading_an_absent_object_raises_object_not_found(store):
    for read in (store.get, store.get_local_path, lambda key: store.get(key, 5, 0)):
        with pytest.raises(ObjectNotFound, match="a/b"):
            read("a/b")
    assert store.get_versioned("a/b") is None
    assert list_keys(store, "a/") == []


def test_compare_and_swap_writes_only_at_the_expected_version(open_store):
    store, other = open_store(), open_store()
    assert store.compare_and_swap("a/manifest", b"one", None)
    assert not other.compare_and_swap("a/manifest", b"late", None)
    first = store.get_versioned("a/manifest")
    assert first.data == b"one" and first == other.get_versioned("a/manifest") == store.get_versioned(
        "a/manifest"
    )

    assert other.compare_and_swap("a/manifest", b"two", first.version)
    assert not store.compare_and_swap("a/manifest", b"stale", first.version)

    second = store.get_versioned("a/manifest")
    assert second.data == b"two" and second.version != first.version


def test_requests_succeed_after_a_large_conditional_write_is_rejected(store):
    store.put("a/manifest", b"one")
    for _ in range(5):
        assert not store.compare_and_swap("a/manifest", bytes(200_000), None)
        assert store.get("a/manifest") == b"one"


def test_one_of_many_creators_wins(open_store):
    stores = [open_store() for _ in range(THREAD_COUNT)]
    for key in (f"a/{index}" for index in range(5)):
        results = run_concurrently(
            lambda index, key=key: stores[index].compare_and_swap(key, b"%d" % index, None)
        )
        assert results.count(True) == 1
        assert stores[0].get(key) == b"%d" % results.index(True)


def test_contended_swaps_lose_nothing_and_apply_nothing_twice(open_store):
    stores = [open_store(), open_store()]
    stores[0].compare_and_swap("a/log", b"", None)

    def append_entries(index):
        store = stores[index % 2]
        for iteration in range(6):
            while True:
                current = store.get_versioned("a/log")
                if store.compare_and_swap(
                    "a/log", current.data + b"%d.%d " % (index, iteration), current.version
                ):
                    break

    run_concurrently(append_entries)

    assert sorted(stores[0].get("a/log").split()) == [
        b"%d.%d" % (n, t) for n in range(THREAD_COUNT) for t in range(6)
    ]


def test_a_reader_never_sees_part_of_a_write(store):
    contents = [bytes([index]) * (300_000 + index) for index in range(THREAD_COUNT)]
    store.put("a/b", contents[0])

    def write_and_read(index):
        for _ in range(4):
            store.put("a/b", contents[index])
            assert contents.count(store.get("a/b")) == 1

    run_concurrently(write_and_read)
    assert list_keys(store, "a/") == ["a/b"]


def test_a_failed_put_keeps_the_previous_content(store, tmp_path):
    store.put("a/b", b"before")
    with pytest.raises((Unavailable, OSError)):
        store.put("a/b", tmp_path / "no-such-file")
    assert (store.get("a/b"), list_keys(store, "a/")) == (b"before", ["a/b"])


def test_concurrent_threads_get_a_complete_local_file(store):
    data = random.Random(0).randbytes(2 << 20)
    store.put("a/b", data)
    assert all(run_concurrently(lambda _: store.get_local_path("a/b").read_bytes() == data))


def test_an_evicted_copy_is_fetched_again(open_store):
    store, other = open_store(), open_store()
    store.put("a/b", b"damaged")
    store.get_local_path("a/b")
    other.put("a/b", b"repaired")

    store.evict_cached("a/b")
    store.evict_cached("a/never-fetched")

    assert store.get_local_path("a/b").read_bytes() == b"repaired"


def test_a_listing_is_recursive_and_has_modification_times(store):
    nested_keys, start_time = ["a/b/c", "a/b/d/e/f.part-1", "a/b/é +%20&?#"], time.time()
    for key in [*nested_keys, "a/bc/d", "a/c", "b/b/c"]:
        store.put(key, key.encode())

    assert list_keys(store, "a/b/") == nested_keys
    assert [store.get(key).decode() for key in nested_keys] == nested_keys
    assert all(start_time - 1 <= listed.modified_at <= time.time() + 1 for listed in store.list("a/"))


def test_listing_and_deletion_span_several_pages(store):
    keys = [f"a/b/{index:04}" for index in range(1010)]
    run_concurrently(lambda index: [store.put(key, b"") for key in keys[index::THREAD_COUNT]])
    assert list_keys(store, "a/") == keys

    store.delete(key for key in keys[1:])

    assert list_keys(store, "a/") == keys[:1]


def test_deletion_ignores_absent_keys_and_evicts_cached_copies(store):
    for key in ("a/b/gone", "a/kept"):
        store.put(key, b"data")
        store.get_local_path(key), store.get_versioned(key)

    store.delete([])
    store.delete(["a/never/there", "a/b/gone", "a/b/gone"])

    assert list_keys(store, "a/") == ["a/kept"]
    assert store.get_versioned("a/b/gone") is None
    with pytest.raises(ObjectNotFound):
        store.get_local_path("a/b/gone")
    assert store.compare_and_swap("a/b/gone", b"again", None)


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_server_that_ignores_a_condition_is_refused(servers, tmp_path, header):
    bucket = secrets.token_hex(8)
    with run_proxy(servers, lambda headers: {k: v for k, v in headers.items() if k != header}) as proxy:
        store = open_s3_store(servers, tmp_path, bucket, proxy.address)
        for operation in (
            lambda: store.compare_and_swap("a/b", b"", None),
            lambda: store.put("a/b", b""),
            lambda: store.get("a/b"),
        ):
            with pytest.raises(Unavailable, match="ignores conditional writes") as raised:
                operation()
            assert raised.value.code == "store_unsafe"
    assert list_keys(open_s3_store(servers, tmp_path, bucket), "a/") == []


def test_a_server_that_accepts_only_unquoted_etags_is_used(servers, tmp_path):
    def reject_quoted_etag(headers):
        return headers | {"If-Match": "mismatch"} if '"' in headers.get("If-Match", "") else headers

    with run_proxy(servers, reject_quoted_etag) as proxy:
        store = open_s3_store(servers, tmp_path, secrets.token_hex(8), proxy.address)
        assert store.compare_and_swap("a/b", b"one", None)
        version = store.get_versioned("a/b").version
        assert store.compare_and_swap("a/b", b"two", version)
        assert not store.compare_and_swap("a/b", b"stale", version)


def test_a_server_that_rejects_a_true_if_match_is_refused(servers, tmp_path):
    def reject_every_etag(headers):
        return headers | {"If-Match": "mismatch"} if "If-Match" in headers else headers

    with run_proxy(servers, reject_every_etag) as proxy:
        store = open_s3_store(servers, tmp_path, secrets.token_hex(8), proxy.address)
        with pytest.raises(Unavailable, match="rejects a correct If-Match") as raised:
            store.put("a/b", b"")
    assert raised.value.code == "store_unsafe"


def test_a_wrong_secret_key_is_reported(servers, tmp_path):
    with pytest.raises(StoreRefused, match="KEYBLOCK_S3_SECRET_KEY"):
        open_s3_store(servers, tmp_path, "bucket", s3_secret_key="not the secret").get("a/b")


def test_every_call_to_a_server_that_is_down_is_unavailable(servers, tmp_path):
    store = open_s3_store(servers, tmp_path, "bucket", f"http://127.0.0.1:{find_free_port()}")
    writes = [
        lambda key: store.put(key, b""),
        lambda key: store.compare_and_swap(key, b"", None),
        lambda key: store.delete([key]),
    ]
    for call in [
        store.get,
        store.get_versioned,
        store.get_local_path,
        lambda _: list_keys(store, "a/"),
        *writes,
    ]:
        with pytest.raises(Unavailable, match="does not answer"):
            call("a/b")
