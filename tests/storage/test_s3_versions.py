"""A versioned bucket retains nothing that Keyblock has overwritten or deleted."""

import pytest

from keyblock.collection.handle import CollectionHandle
from keyblock.storage.store import StoreRefused
from tests.storage.minio_support import BucketAdmin, MinioUser, open_s3_store


@pytest.fixture
def bucket(servers):
    return BucketAdmin(servers)


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_only_the_current_versions_below_the_prefix_remain(servers, bucket, tmp_path, status):
    store = open_s3_store(servers, tmp_path, bucket.name)
    keys = ["a/deleted", "a/kept", "b/other"]
    for content in (b"unversioned", b"old", b"new"):
        for key in keys:
            store.put(key, content)
        bucket.set_versioning("Enabled" if content == b"unversioned" else status)
    store.delete(["a/deleted"])
    other_count = len(bucket.list_versions("b/"))

    open_s3_store(servers, tmp_path, bucket.name).delete_old_versions("a/")

    assert [version.object_name for version in bucket.list_versions("a/")] == ["a/kept"]
    assert store.get("a/kept") == b"new"
    assert len(bucket.list_versions("b/")) == other_count > 1


def test_manifest_versions_do_not_accumulate(servers, bucket, tmp_path):
    bucket.set_versioning()
    store = open_s3_store(servers, tmp_path, bucket.name)
    collection = CollectionHandle.create(store, "photos")
    CollectionHandle.create(store, "photos-2")
    for change_count in range(1, 6):
        collection.commit(lambda manifest, count=change_count: setattr(manifest, "change_count", count))
    assert [v.object_name for v in bucket.list_versions("manifests/")] == [
        "manifests/photos",
        "manifests/photos-2",
    ]
    assert CollectionHandle.open(store, "photos").manifest.change_count == 5


def test_versions_that_may_not_be_deleted_fail_a_deletion_but_no_commit(servers, bucket, tmp_path):
    bucket.set_versioning()
    (user := MinioUser(servers)).deny("s3:DeleteObjectVersion", "s3:GetBucketVersioning")
    collection = CollectionHandle.create(
        open_s3_store(servers, tmp_path, bucket.name, **user.settings), "photos"
    )
    collection.put(b"original")
    collection.commit(lambda manifest: setattr(manifest, "change_count", 1))
    with pytest.raises(StoreRefused, match="AccessDenied"):
        collection.delete()


def test_an_unversioned_bucket_needs_no_permission_for_versions(servers, bucket, tmp_path):
    (user := MinioUser(servers)).deny("s3:ListBucketVersions", "s3:GetBucketVersioning")
    collection = CollectionHandle.create(
        open_s3_store(servers, tmp_path, bucket.name, **user.settings), "photos"
    )
    collection.put(b"original")
    collection.delete()
    assert bucket.list_versions("data/") == []
