"""A service whose steps run in the test's own process, when the test calls for it."""

import functools
import io
import os
import time
from pathlib import Path

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.api.service import Service
from keyblock.collection.references import ReferenceFinder
from keyblock.jobs import engine, step_context
from keyblock.jobs.steps.garbage_collection import list_referenced_keys
from keyblock.jobs.transaction import read_transaction
from keyblock.jobs.worker_info import WorkerList
from keyblock.settings import Settings
from keyblock.storage.directory import DirectoryStore
from tests.photos import encode_image, make_scene

COLLECTION_NAME = "photos"


@functools.cache
def make_photo(seed):
    """Return an encoded image. Every third seed gives a PNG, which gets a preview."""
    return encode_image(make_scene(48, 32, seed), "JPEG" if seed % 3 else "PNG")


def make_photos(seeds):
    return [(f"p{seed:03}.jpg", make_photo(seed)) for seed in seeds]


class FakeClock:
    """A fake clock that advances by 0.1 ms on each read, and otherwise only by assignment to `now`."""

    def __init__(self):
        self.now = 1.8e9

    def __call__(self):
        self.now += 1e-4
        return self.now


class ClockedStore(DirectoryStore):
    def put(self, key, content):
        super().put(key, content)
        os.utime(self.get_local_path(key), (time.time(), time.time()))


class ManualRunner:
    def __init__(self):
        self.submitted = {}

    def submit(self, messages):
        self.submitted |= dict.fromkeys(messages)

    def list_workers(self):
        return WorkerList(workers=[], waiting={})

    def close(self):
        pass


class Harness:
    """It also implements `Connection`: waiting for a job runs the job's steps."""

    def __init__(self, directory, grace=0, purge_hours=0, wrap=lambda store: store):
        self.settings = Settings(data=Path(directory), grace_seconds=grace, purge_hours=purge_hours)
        self.store = ClockedStore(self.settings.store_directory)
        self.service = Service(self.settings, wrap(self.store))
        self.runner = self.service._runner = ManualRunner()
        self.catalog = self.service.catalog

    def call(self, operation, uploads=(), /, **fields):
        if operation is ops.GET_JOB and fields.pop("wait", 0):
            self.run_until_idle(fields["job"].rpartition(".")[0])
        return self.service.call(operation, operation.request.parse(fields), uploads)

    def call_with_retry(self, operation, uploads=(), timeout=None, /, **fields):
        return self.call(operation, uploads, **fields)

    def iter_pages(self, operation, /, **fields):
        yield self.call(operation, limit=1000, **fields)

    def call_on_collection(self, operation, uploads=(), /, **fields):
        return self.call(operation, uploads, collection=COLLECTION_NAME, **fields)

    def run_job(self, operation, uploads=(), /, **fields):
        """Start a job, and run it to its end."""
        return self.call(ops.GET_JOB, job=self.call_on_collection(operation, uploads, **fields).id, wait=1)

    @property
    def collection(self):
        return self.catalog.open_collection(COLLECTION_NAME)

    @property
    def manifest(self):
        return self.collection.manifest

    def read_transaction(self):
        return read_transaction(self.catalog, self.collection)

    def get_job_record(self, job_id):
        """`job_id` may be a public id. Returns None for a job that the manifest does not reference."""
        return self.read_transaction().get_job(job_id.rpartition(".")[2])

    def send_part(self, job, files):
        self.call(ops.ADD_PART, [Upload(name, io.BytesIO(data)) for name, data in files], job=job)

    def submit_import(self, *parts, **options):
        """Submit an import without running it, and return its job id."""
        job = self.call_on_collection(ops.START_IMPORT, **options).id
        for files in parts:
            self.send_part(job, files)
        self.call(ops.SEAL_IMPORT, job=job)
        return job

    def run_import(self, *parts, **options):
        return self.call(ops.GET_JOB, job=self.submit_import(*parts, **options), wait=1)

    def read_originals(self):
        return {
            name: self.call_on_collection(ops.GET_ORIGINAL, name=name).read() for name in self.list_names()
        }

    def set_fields(self, **place_by_name):
        table = "name,place\n" + "".join(f"{name},{place}\n" for name, place in place_by_name.items())
        return self.call_on_collection(ops.SET_FIELDS, [Upload("fields.csv", io.BytesIO(table.encode()))])

    def list_runnable_messages(self, name=COLLECTION_NAME):
        """Return the messages of the steps that can run now."""
        self.runner.submitted.clear()
        engine.advance_jobs(self.catalog, self.runner, self.catalog.open_collection(name))
        return list(self.runner.submitted)

    def run_until_idle(self, name=COLLECTION_NAME):
        """Run steps, including those of maintenance, until none is submitted."""
        for _ in range(200):
            if not (messages := self.list_runnable_messages(name)):
                return
            for message in messages:
                step_context.run_step(self.catalog, message)
        raise AssertionError(f"steps are still pending after 200 rounds: {messages}")

    def list_names(self, name=COLLECTION_NAME):
        return [image.name for image in self.call(ops.LIST_IMAGES, collection=name, limit=1000).images]

    def get_query_results(self, name=COLLECTION_NAME, methods=("fused", "vsm", "lab", "color64")):
        """Return results and a listing that together read every column."""
        examples = [{"image": make_photo(500)}]
        results = [
            self.call(ops.SEARCH, collection=name, examples=examples, method=m, k=999) for m in methods
        ]
        return results, self.call(ops.LIST_IMAGES, collection=name, limit=1000)

    def list_orphan_keys(self):
        """Return the keys of unreferenced objects, apart from those of jobs."""
        collection = self.collection
        referenced_keys = {
            collection.prefix + key
            for key in list_referenced_keys(self.read_transaction(), ReferenceFinder(collection))
        }
        keys = {item.key for item in self.store.list(f"data/{COLLECTION_NAME}/")}
        return {key for key in keys - referenced_keys if not key.startswith(f"{collection.prefix}jobs/")}

    def read_stored_bytes(self):
        return b"".join(
            self.store.get(item.key)
            for directory in ("data/", "manifests/", "history/")
            for item in self.store.list(directory)
        )
