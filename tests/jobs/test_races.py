"""Seeded races. Any action may be interleaved before any store call of another, and any store call may fail.

KEYBLOCK_TEST_SEEDS=0:500 runs more seeds.
"""

import dataclasses
import io
import json
import os
import random
import secrets
import time
from contextlib import contextmanager, suppress

import pytest

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.collection.query.models import QueryExample, SearchResult
from keyblock.errors import Conflict, Invalid, NotFound, Overloaded, Unavailable
from keyblock.jobs import drafts, engine, failures, maintenance, scheduler, step_context
from keyblock.jobs.steps import backfill
from keyblock.storage.store import ObjectNotFound
from tests.jobs.harness import COLLECTION_NAME, Harness, make_photo
from tests.jobs.oracle import PHOTO_SEEDS, TRUNCATED_PHOTO, Oracle

SEEDS = range(*map(int, os.environ.get("KEYBLOCK_TEST_SEEDS", "0:8").split(":")))
ACTION_COUNT = 300
"""The number of actions for each seed, including interleaved ones."""
QUERY = {"method": "fused", "rerank": False, "k": 1000}
ACTION_WEIGHTS = {
    "run_step": 60, "advance_jobs": 8, "start_import": 5, "send_part": 12, "seal_import": 5, "remove_images": 6,
    "set_fields": 3, "train_model": 3, "start_maintenance": 2, "search_collection": 6, "start_batch": 2,
    "cancel_job": 2, "retry_job": 3, "crash_step": 3, "advance_clock": 2, "start_check": 1, "copy_collection": 1,
    "run_scheduler": 2, "remove_all_images": 0.5, "delete_collection": 0.3, "start_purge": 2.5,
    "run_step_group": 5,
}  # fmt: skip


class RacingStore:
    def __init__(self, store, simulation):
        self._store, self._simulation = store, simulation

    def __getattr__(self, method):
        def call(*arguments):
            self._simulation.maybe_interleave()
            if method == "compare_and_swap" and self._simulation.run_swap_action():
                return False
            result = getattr(self._store, method)(*arguments)
            if method == "list":
                result = list(result)
            if method == "compare_and_swap" and result and arguments[0].endswith(COLLECTION_NAME):
                self._simulation.oracle.record_commit(self._simulation.effects[-1])
            if method == "delete":
                self._simulation.oracle.assert_references_exist()
            self._simulation.maybe_fail()
            return result

        return call


class RaceSimulation:
    def __init__(self, directory, seed, clock):
        self.random, self.clock = random.Random(seed), clock
        self.interleave_rate, self.failure_rate = (
            self.random.choice([0.01, 0.04, 0.1]),
            self.random.choice([0, 0.004, 0.015]),
        )
        purge_hours, self.swap_actions_by_depth = (0, 24)[seed % 2], {}
        self.harness = Harness(
            directory, purge_hours=purge_hours, wrap=lambda store: RacingStore(store, self)
        )
        self.oracle = Oracle(self.harness.store, self.harness.settings)
        self.effects, self.action_count = [None], 0
        self.imports, self.jobs, self.batches, self.checks, self.delivered_messages = [], [], {}, [], []

    def maybe_interleave(self):
        if len(self.effects) < 4 and self.random.random() < self.interleave_rate / len(self.effects) ** 2 * 4:
            for _ in range(self.random.choice([1, 1, 2, 6])):
                self.run_action()
        self.maybe_fail()

    def run_swap_action(self):
        """Run what the current action has planned for its next compare-and-swap, and return whether it is lost."""
        actions = self.swap_actions_by_depth.get(len(self.effects))
        return bool(actions and actions.pop(0)())

    def maybe_fail(self):
        if self.random.random() < self.failure_rate:
            raise Unavailable("the store does not answer")

    def run_action(self, action=None):
        action = action or self.random.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))[0]
        first_index = len(self.oracle.versions) - 1
        self.effects.append(None)
        self.action_count += 1
        try:
            with suppress(Unavailable, Overloaded, NotFound, Conflict):
                getattr(self, action)()
        except ObjectNotFound:
            # Without a grace period, deletion or garbage collection may remove the objects that a reader uses.
            assert len(
                {version.gc_generation for version in self.oracle.versions[first_index:]}
            ) > 1 or self._was_emptied(first_index)
        finally:
            self.effects.pop()

    def _was_emptied(self, first_index):
        return any(not version.images for version in self.oracle.versions[first_index:])

    def choose_recent(self, items):
        if not items:
            raise NotFound("there is no item to choose")
        return self.random.choice(list(items)[-6:])

    def record_job(self, info):
        self.jobs.append(info.id)
        return info.id

    def run_step(self):
        """Deliver a random message, which may be lost, duplicated or late."""
        submitted = self.harness.runner.submitted
        if not submitted:
            self.advance_jobs()
        message = self.choose_recent(self.delivered_messages if self.random.random() < 0.15 else submitted)
        submitted.pop(message, None)
        self.delivered_messages.append(message)
        if self.random.random() < 0.95:
            step_context.run_step(self.harness.catalog, message)
            self.advance_jobs()

    def run_step_group(self):
        """Run parallel steps so that each stores its result before the last one commits."""
        self.start_import()
        job = self.choose_recent(self.imports)
        for _ in range(3):
            self.send_part(job, max_file_count=2, name_count=70)
        self._run_contending_steps([m for m in self.harness.runner.submitted if m.job_id == job])

    def _run_contending_steps(self, messages):
        if messages:
            depth = len(self.effects)
            self.swap_actions_by_depth[depth] = [
                lambda: True,
                lambda: self._run_contending_steps(messages[1:]),
            ]
            try:
                step_context.run_step(self.harness.catalog, messages[0])
            finally:
                self.swap_actions_by_depth.pop(depth, None)

    def advance_jobs(self):
        engine.advance_jobs(self.harness.catalog, self.harness.runner, self.harness.collection)

    def run_scheduler(self):
        scheduler.Scheduler(self.harness.catalog, self.harness.runner).visit_collection(COLLECTION_NAME)

    def crash_step(self):
        message = self.choose_recent(self.harness.runner.submitted)
        for _ in range(self.random.randint(1, 3)):
            failures.record_crash(self.harness.catalog, message)

    def advance_clock(self):
        self.clock.now += self.random.choice([25, 25, 70, 700, 4000])

    def start_import(self):
        self.imports.append(
            self.record_job(
                self.harness.call_on_collection(ops.START_IMPORT, replace=self.random.random() < 0.4)
            )
        )

    def send_part(self, job=None, max_file_count=7, name_count=14):
        if not self.imports:
            self.start_import()
        contents = [TRUNCATED_PHOTO, *map(make_photo, PHOTO_SEEDS)]
        names = [
            f"image-{self.random.randrange(name_count):02}.jpg"
            for _ in range(self.random.randint(1, max_file_count))
        ]
        self.harness.send_part(
            job or self.choose_recent(self.imports), [(name, self.random.choice(contents)) for name in names]
        )

    def seal_import(self):
        self.imports.remove(job := self.choose_recent(self.imports))
        self.harness.call(ops.SEAL_IMPORT, job=job)

    def choose_names(self, count):
        return [
            self.choose_recent(self.random.sample(sorted(self.oracle.images), len(self.oracle.images)))
            for _ in range(count)
        ]

    def remove_images(self, names=None):
        names = set(names or self.choose_names(self.random.randint(1, 3)))
        self.effects[-1] = lambda: [self.oracle.images.pop(name) for name in names]
        self.harness.call_on_collection(ops.REMOVE_IMAGES, names=sorted(names))

    def remove_all_images(self):
        self.remove_images(list(self.oracle.images))

    def set_fields(self):
        images, place = self.oracle.images, f"place-{self.random.randrange(99)}"
        [name] = self.choose_names(1)
        self.effects[-1] = lambda: (
            name in images and images.update({name: dataclasses.replace(images[name], place=place)})
        )
        with self.record_versions() as versions:
            try:
                self.harness.set_fields(**{name: place})
                return
            except Invalid:
                pass
        # A table that matches no image is refused, which requires that another action removed this one.
        assert any(name not in version.images for version in versions)

    def train_model(self):
        option_sets = [
            {},
            {"grid": 3},
            {"grid": 4},
            {"codebook_size": 12},
            {"nblock": "uni"},
            {"order": "zigzag"},
        ]
        option_sets += [
            {option: [descriptor]}
            for option in ("enable", "disable")
            for descriptor in ("color-names", "fingerprint")
        ]
        self.record_job(self.harness.call_on_collection(ops.TRAIN, **self.random.choice(option_sets)))

    def start_maintenance(self):
        self.record_job(self.harness.call_on_collection(ops.TIDY))

    def start_purge(self):
        self.record_job(self.harness.call_on_collection(ops.PURGE))

    def start_check(self):
        self.checks.append(
            self.record_job(self.harness.call_on_collection(ops.CHECK, repair=self.random.random() < 0.5))
        )

    def cancel_job(self):
        self.jobs.append(
            job := f"{COLLECTION_NAME}.{self.choose_recent(self.harness.manifest.list_open_jobs()).id}"
        )
        self.harness.call(ops.CANCEL_JOB, job=job)

    def retry_job(self):
        self.harness.call(ops.RETRY_JOB, job=self.choose_recent(self.jobs))

    def delete_collection(self):
        self.harness.call_on_collection(ops.DELETE_COLLECTION)

    @contextmanager
    def record_versions(self):
        """Yield a list that, on exit, holds every version that was current during the block."""
        first_index, versions = len(self.oracle.versions) - 1, []
        yield versions
        versions += self.oracle.versions[first_index:]

    def search_collection(self, collection=COLLECTION_NAME, versions=None):
        seed = self.random.choice(PHOTO_SEEDS)
        with self.record_versions() as concurrent_versions:
            result = self.harness.call(
                ops.SEARCH, collection=collection, examples=[{"image": make_photo(seed)}], **QUERY
            )
        assert any(version.matches_result(result, seed) for version in versions or concurrent_versions)

    def start_batch(self):
        seeds = self.random.sample(PHOTO_SEEDS, 2)
        examples = [json.loads(QueryExample(image=make_photo(seed)).model_dump_json()) for seed in seeds]
        lines = "\n".join(
            json.dumps({"id": s, "examples": [e], **QUERY}) for s, e in zip(seeds, examples, strict=True)
        )
        with self.record_versions() as versions:
            job = self.record_job(
                self.harness.call_on_collection(ops.START_BATCH, [Upload("q", io.BytesIO(lines.encode()))])
            )
        self.batches[job] = seeds, versions

    def copy_collection(self):
        """An export is one version, and its import appears whole or not at all."""
        name = f"copy{secrets.token_hex(4)}"
        with self.record_versions() as versions:
            archive = self.harness.call_on_collection(ops.EXPORT_COLLECTION).read()
        self.harness.call(ops.IMPORT_COLLECTION, [Upload("a", io.BytesIO(archive))], collection=name)
        assert self.harness.list_names(name) in [sorted(version.images) for version in versions]
        if self.harness.catalog.open_collection(name).manifest.is_searchable:
            self.search_collection(name, versions)

    def run_until_idle(self):
        self.interleave_rate = self.failure_rate = 0
        self.harness.call_on_collection(ops.CREATE_COLLECTION)
        self.harness.call_on_collection(ops.TIDY)
        for _ in range(2):
            self.clock.now += 4000
            self.harness.run_until_idle()
        assert not self.harness.manifest.list_open_jobs()
        assert self.harness.manifest.is_searchable
        self.search_collection()

    def assert_jobs_consistent(self):
        for job in self.harness.call(ops.LIST_JOBS, collection=COLLECTION_NAME, limit=1000).jobs:
            assert job.error is None or job.error.code == "worker_crashed", job
            if job.state != "done":
                continue
            assert job.done == job.total
            if job.kind == "import":
                assert sum(job.counts.values()) == job.total
            if job.kind == "check":
                assert self.harness.call(ops.LIST_PROBLEMS, job=job.id).problems == []
            if job.id in self.batches:
                self._assert_batch_consistent(job.id, *self.batches[job.id])

    def _assert_batch_consistent(self, job, seeds, versions):
        lines = self.harness.call(ops.GET_RESULTS, job=job).read().splitlines()
        assert [json.loads(line)["id"] for line in lines] == seeds
        answered = [
            (SearchResult.parse(line), json.loads(line)["id"])
            for line in lines
            if b"worker_crashed" not in line
        ]
        assert any(all(version.matches_result(*answer) for answer in answered) for version in versions)

    def assert_no_garbage(self):
        """Once the jobs' records have expired, only the live images are in the store."""
        assert not self.harness.list_orphan_keys()
        self.clock.now += 8 * 86_400
        self.harness.run_until_idle()
        assert not self.harness.list_orphan_keys()
        assert not self.harness.manifest.jobs
        assert not list(self.harness.collection.list_objects("jobs/"))
        stored = b"".join(
            self.harness.store.get(item.key) for item in self.harness.store.list(f"data/{COLLECTION_NAME}/")
        )
        live = {image.seed for image in self.oracle.images.values()}
        assert {seed for seed in PHOTO_SEEDS if make_photo(seed) in stored} == live
        for name in {
            name for version in self.oracle.versions for name in version.images
        } - self.oracle.images.keys():
            # A chunk's list of files keeps the name that a renamed image came with.
            assert name.encode() not in stored or any(
                other.startswith(name[:-4]) for other in self.oracle.images
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_interleaved_actions_preserve_all_invariants(seed, tmp_path, clock, monkeypatch, caplog):
    simulation, ids = RaceSimulation(tmp_path, seed, clock), random.Random(seed)
    monkeypatch.setattr(secrets, "token_hex", lambda size: ids.randbytes(size).hex())
    monkeypatch.setattr(
        time, "sleep", lambda seconds: len(simulation.effects) < 5 and simulation.run_action("run_step")
    )
    monkeypatch.setattr("keyblock.jobs.waiting._EMBEDDED_TRAINING_TIMEOUT_SECONDS", 0)
    for module in (drafts, backfill):
        monkeypatch.setattr(module, "PIECE_ROW_COUNT", 4)
    monkeypatch.setattr(maintenance, "_MAX_SMALL_SEGMENT_COUNT", 2)
    monkeypatch.setattr(engine, "_MAX_FINISHED_JOB_COUNT", 5)
    while simulation.action_count < ACTION_COUNT:
        simulation.run_action()
    simulation.run_until_idle()
    # A step turns any exception, the oracle's too, into a failed job and a logged error.
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    simulation.assert_jobs_consistent()
    simulation.assert_no_garbage()
