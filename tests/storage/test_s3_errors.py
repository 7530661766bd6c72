"""Transient and permanent errors of a real MinIO, some of them injected by a proxy."""

import errno
import os
import secrets

import pytest

from keyblock.collection.handle import CollectionHandle
from keyblock.errors import Overloaded, Unavailable
from keyblock.storage.directory import DirectoryStore
from keyblock.storage.store import StoreRefused
from tests.storage.minio_support import BucketAdmin, Fault, MinioUser, open_s3_store, run_proxy

parametrize_transient_errors = pytest.mark.parametrize(
    ("status", "code"), [(409, "OperationAborted"), (500, "InternalError"), (503, "SlowDown")]
)


@pytest.fixture
def proxy(servers):
    with run_proxy(servers) as proxy:
        yield proxy


@pytest.fixture
def store(servers, proxy, tmp_path):
    return open_s3_store(servers, tmp_path, secrets.token_hex(8), proxy.address)


@parametrize_transient_errors
def test_every_request_is_retried_after_a_transient_error(store, proxy, tmp_path, status, code):
    requests = [
        ("PUT", "/probe"),
        ("PUT", "/a/b"),
        ("PUT", "/a/c"),
        ("GET", "/a/b"),
        ("GET", "list-type"),
        ("POST", "delete"),
    ]
    proxy.faults = [Fault(method, text, status, code, count=2) for method, text in requests]
    (file := tmp_path / "file").write_bytes(b"content")

    store.put("a/b", file)
    assert store.compare_and_swap("a/c", b"one", None)
    assert store.get("a/b") == b"content"
    store.delete(["a/b"])

    assert [listed.key for listed in store.list("a/")] == ["a/c"]
    assert [fault.hit_count for fault in proxy.faults] == [2] * len(requests)


@parametrize_transient_errors
def test_a_put_that_keeps_failing_is_not_reported_as_stored(store, proxy, status, code):
    proxy.faults = [fault := Fault("PUT", "/a/b", status, code)]
    with pytest.raises(Unavailable, match=code):
        store.put("a/b", b"content")
    assert 1 < fault.hit_count < 10


def test_a_plain_put_answered_412_is_an_error(store, proxy):
    proxy.faults = [Fault("PUT", "/a/b", 412, "PreconditionFailed")]
    with pytest.raises(StoreRefused, match="PreconditionFailed"):
        store.put("a/b", b"content")


def test_a_swap_that_was_applied_before_a_server_error_is_not_reported_as_lost(store, proxy):
    proxy.faults = [Fault("PUT", "/a/b", 500, "InternalError", count=1, is_applied=True)]
    assert store.compare_and_swap("a/b", b"ours", None)

    proxy.faults = [Fault("PUT", "/a/b", 500, "InternalError", count=1)]
    with pytest.raises(Unavailable, match="did not confirm"):
        store.compare_and_swap("a/b", b"late", None)
    assert store.get("a/b") == b"ours"


def test_creating_a_collection_stops_if_every_swap_is_refused(store, proxy, monkeypatch):
    monkeypatch.setattr("keyblock.collection.handle._MAX_COMMIT_ATTEMPTS", 3)
    proxy.faults = [Fault("PUT", "/manifests/", 412, "PreconditionFailed")]
    with pytest.raises(Overloaded):
        CollectionHandle.create(store, "photos")


def test_access_denied_is_permanent_and_leaves_the_store_readable(servers, tmp_path):
    bucket, user = BucketAdmin(servers), MinioUser(servers)
    open_s3_store(servers, tmp_path, bucket.name).put("a/b", b"content")
    user.deny("s3:PutObject", "s3:DeleteObject")
    store = open_s3_store(servers, tmp_path, bucket.name, **user.settings)
    for write in (
        lambda: store.put("a/c", b"small"),
        lambda: store.put("a/c", bytes(40 << 20)),
        lambda: store.compare_and_swap("a/c", b"", None),
        lambda: store.delete(["a/b"]),
    ):
        with pytest.raises(StoreRefused, match="AccessDenied"):
            write()
        assert store.get("a/b") == b"content"


def test_a_permanent_error_is_not_retried(store, proxy):
    proxy.faults = [fault := Fault("PUT", "/a/b", 400, "EntityTooLarge")]
    with pytest.raises(StoreRefused, match="EntityTooLarge"):
        store.put("a/b", b"content")
    assert fault.hit_count == 1


@pytest.mark.parametrize(
    ("error_number", "expected"), [(errno.EROFS, StoreRefused), (errno.EIO, Unavailable)]
)
def test_a_read_only_directory_is_a_permanent_error(tmp_path, monkeypatch, error_number, expected):
    def raise_os_error(*_):  # Permission bits do not stop root.
        raise OSError(error_number, "the cause")

    monkeypatch.setattr(os, "open", raise_os_error)
    with pytest.raises(expected, match="the cause"):
        DirectoryStore(tmp_path).put("a/b", b"content")
