"""Large objects are uploaded in parts."""

import random
import tracemalloc

import pytest

from keyblock.errors import Unavailable
from keyblock.storage import s3
from tests.storage.minio_support import BucketAdmin, Fault, open_s3_store, run_proxy

PART_BYTES = 5 << 20


@pytest.fixture
def bucket(servers):
    return BucketAdmin(servers)


@pytest.mark.parametrize("form", ["bytes", "buffers", "file"])
def test_a_large_object_is_uploaded_in_parts_without_a_copy_in_memory(servers, bucket, tmp_path, form):
    data = random.Random(0).randbytes(1_000_003) * 52
    assert len(data) > s3.MAX_SINGLE_PUT_BYTES
    (path := tmp_path / "file").write_bytes(data)
    content = {"bytes": data, "buffers": [data[:7], b"", memoryview(data)[7:]], "file": path}[form]
    store = open_s3_store(servers, tmp_path, f"{bucket.name}/prefix")

    tracemalloc.start()
    try:
        store.put("a/b", content)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak_bytes < 4 * PART_BYTES
    assert bucket.client.stat_object(bucket_name=bucket.name, object_name="prefix/a/b").etag.endswith("-10")
    assert store.get("a/b") == data


def test_a_failed_part_aborts_the_upload_and_keeps_the_old_object(servers, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "MAX_SINGLE_PUT_BYTES", PART_BYTES)
    with run_proxy(servers) as proxy:
        store = open_s3_store(servers, tmp_path, bucket.name, proxy.address)
        store.put("a/b", b"before")
        proxy.faults = [Fault("PUT", "partNumber=2", 500, "InternalError")]
        with pytest.raises(Unavailable, match="InternalError"):
            store.put("a/b", bytes(PART_BYTES + 1))
        assert store.get("a/b") == b"before"
    assert b"<Upload>" not in bucket.list_uploads()


def test_an_error_document_with_status_200_fails_the_upload(servers, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "MAX_SINGLE_PUT_BYTES", PART_BYTES)
    with run_proxy(servers) as proxy:
        proxy.faults = [Fault("POST", "uploadId=", 200, "InternalError")]
        with pytest.raises(Unavailable, match="did not complete the upload of a/b"):
            open_s3_store(servers, tmp_path, bucket.name, proxy.address).put("a/b", bytes(PART_BYTES + 1))
