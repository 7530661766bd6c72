"""A cluster on a versioned bucket, whose gateway and worker have MinIO users of their own."""

import secrets
from contextlib import suppress

import psutil
import pytest
from minio import S3Error

from keyblock import Example, Keyblock, KeyblockError
from keyblock.api import operations as ops
from keyblock.storage.directory import DirectoryStore
from tests.cluster import Cluster, Program, wait_until
from tests.fixtures.loading import extract_fixture
from tests.jobs.harness import COLLECTION_NAME, make_photo, make_photos
from tests.processes import KEYBLOCK, GatewayProcess
from tests.storage.minio_support import BucketAdmin, MinioUser, open_s3_store


class Deployment:
    def __init__(self, cluster):
        self.cluster = cluster
        cluster.minio.start()
        self.bucket = BucketAdmin(cluster, "keyblock")
        self.bucket.set_versioning()
        self.gateway_user, self.worker_user = MinioUser(cluster), MinioUser(cluster)
        self.data_directories = [cluster.directory / "gateway", cluster.directory / "worker/data"]
        gateway_env, worker_env = (
            cluster.env | user.env | {"KEYBLOCK_DATA": directory, "KEYBLOCK_GRACE_SECONDS": 1}
            for user, directory in zip(
                (self.gateway_user, self.worker_user), self.data_directories, strict=True
            )
        )
        cluster.gateway = GatewayProcess(gateway_env | {"KEYBLOCK_TOKEN": cluster.token})
        command, heartbeat = [*KEYBLOCK, "worker", "--concurrency", 1], self.data_directories[1] / "heartbeat"
        cluster.workers.append(Program(cluster.directory / "worker", command, worker_env, heartbeat.exists))
        cluster.start()
        self.library = Keyblock(server=cluster.gateway.url, token=cluster.token)

    def list_cached_files(self, name):
        return [file for directory in self.data_directories for file in directory.glob(f"cache/*{name}*")]

    def list_mapped_files(self, name):
        roots = [
            psutil.Process(program.process.pid) for program in (self.cluster.gateway, *self.cluster.workers)
        ]
        paths = []
        for process in (process for root in roots for process in (root, *root.children(recursive=True))):
            with suppress(psutil.NoSuchProcess):
                paths += [file.path for file in process.memory_maps() if name in file.path]
        return paths

    def is_cached(self, name, content):
        with suppress(FileNotFoundError):
            return any(content in file.read_bytes() for file in self.list_cached_files(name))
        return True


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("versioned"), worker_count=0)
    try:
        yield Deployment(cluster)
    finally:
        cluster.kill()


@pytest.fixture
def collection(deployment):
    collection = deployment.library.collection(secrets.token_hex(8))
    collection.add_bytes(make_photos(range(4)))
    collection.search(make_photo(1))
    list(collection.images())
    yield collection
    deployment.gateway_user.deny()
    deployment.worker_user.deny()


def test_delete_erases_versions_caches_and_an_interrupted_import(deployment, collection, tmp_path):
    name, store = collection.name, open_s3_store(deployment.cluster, tmp_path, "keyblock")
    store.put(f"data/{name}/{'0' * 16}/staged", b"")
    store.put(f"data/{name}/{'0' * 16}/{'1' * 16}", make_photo(9))
    assert len({file.parent for file in deployment.list_cached_files(name)}) == 2
    assert deployment.list_mapped_files(name)

    collection.delete()

    wait_until(lambda: not deployment.bucket.list_versions(f"data/{name}/"))
    wait_until(lambda: not deployment.list_cached_files(name) and not deployment.list_mapped_files(name))
    assert len(deployment.bucket.list_versions(f"manifests/{name}")) == 1


def test_purge_erases_a_removed_image_from_versions_and_caches(deployment, collection):
    def is_stored():
        with suppress(S3Error):  # A version may be deleted between the listing and the read.
            return make_photo(2) in deployment.bucket.read_all_versions(f"data/{collection.name}/")
        return True

    assert is_stored() and deployment.is_cached(collection.name, b"p002.jpg")

    collection.remove("p002.jpg")
    assert collection.purge().problems == []

    assert not is_stored()
    wait_until(lambda: not deployment.is_cached(collection.name, b"p002.jpg"), poll_seconds=0.5)
    assert collection.original("p001.jpg") == make_photo(1)


def test_format_1_in_a_bucket_is_migrated_and_its_damaged_manifest_is_recovered(deployment, tmp_path):
    expected, store = extract_fixture(1, tmp_path), open_s3_store(deployment.cluster, tmp_path, "keyblock")
    source = DirectoryStore(tmp_path / "data/store")
    for info in (*source.list("data/"), *source.list("manifests/")):
        store.put(info.key, source.get(info.key))
    collection = deployment.library.collection(COLLECTION_NAME)

    assert deployment.library.job(expected["jobs"]["open_import"]).wait().counts["indexed"] == 3
    wait_until(lambda: not collection.info().open_jobs)
    images = {image.name: (image.sha256, image.fields) for image in collection.images()}
    assert all(images[image["name"]] == (image["sha256"], image["fields"]) for image in expected["images"])
    matches = collection.search(Example(name="p002.jpg"), method="neural", rerank=False, k=99).matches
    expected_names = [name for name, _ in expected["rankings"]["neural"]]
    assert [match.name for match in matches if match.name in expected_names] == expected_names

    store.put(f"manifests/{COLLECTION_NAME}", b"damaged")
    assert collection.check(repair=True).repaired == 1
    assert {image.name: (image.sha256, image.fields) for image in collection.images()} == images


@pytest.mark.parametrize("resource", ["keyblock/data/*", "*"], ids=["objects", "manifest too"])
def test_a_worker_without_write_access_fails_the_job_with_the_cause(deployment, collection, resource):
    wait_until(lambda: not collection.info().open_jobs)
    deployment.worker_user.deny("s3:PutObject", resource=resource)
    with pytest.raises(KeyblockError, match="AccessDenied") as error_info:
        collection.add_bytes(make_photos([5]))
    assert error_info.value.code == "store_refused"
    [failed] = [
        job
        for job in deployment.library.jobs(collection.name)
        if job.state == "failed" and job.kind == "import"
    ]
    assert "AccessDenied" in failed.error.message


def test_wait_raises_the_refusal_that_no_process_can_record(deployment, collection):
    deployment.worker_user.deny("s3:PutObject")
    deployment.cluster.workers[0].freeze()
    try:
        job = deployment.library.job(collection.connection.call(ops.CHECK, collection=collection.name).id)
        deployment.gateway_user.deny("s3:PutObject")
    finally:
        deployment.cluster.workers[0].resume()
    with pytest.raises(KeyblockError, match="AccessDenied"):
        job.wait()
    assert collection.export().read()
