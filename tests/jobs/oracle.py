"""The expected content of a collection: a dictionary that is updated and compared at each manifest write."""

import functools
import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest

from keyblock.collection.catalog import Catalog
from keyblock.collection.extraction import build_tagged_columns, extract_tagged_features
from keyblock.collection.handle import CollectionHandle, read_manifest
from keyblock.collection.references import ReferenceFinder
from keyblock.descriptors.registry import get_descriptor
from keyblock.imaging.decode import decode_image
from keyblock.imaging.names import insert_hash
from keyblock.jobs.chunks import list_chunk, read_chunk
from keyblock.jobs.step_types import MAX_CRASH_COUNT
from keyblock.jobs.steps.garbage_collection import list_referenced_keys
from keyblock.jobs.transaction import read_transaction
from tests.jobs.harness import COLLECTION_NAME, make_photo

PHOTO_SEEDS = range(24)
TRUNCATED_PHOTO = make_photo(1)[:40]


@dataclass(frozen=True)
class ExpectedImage:
    seed: int
    job: str
    place: str = ""


@dataclass(frozen=True)
class ExpectedVersion:
    """`columns` are those of all `PHOTO_SEEDS` under the version's model, computed from the originals."""

    images: dict
    columns: dict
    gc_generation: int
    model: object = None

    def matches_result(self, result, seed):
        distances = {match.name: match.distance for match in result.matches}
        if not self.images or "complexity" not in self.columns:
            return not self.images and not distances
        fused = self.columns["fused"].astype(float)
        expected = {
            name: np.linalg.norm(fused[image.seed] - fused[seed]) for name, image in self.images.items()
        }
        complexity = result.examples[0].complexity or np.nan
        expected_complexity = np.nan if self.model.is_too_small else self.columns["complexity"][seed]
        return (
            len(distances) == len(result.matches)
            and distances == pytest.approx(expected, abs=0.03)
            and complexity == pytest.approx(expected_complexity, nan_ok=True)
            and result.model_version in (None, self.model.compute_version())
        )


@functools.cache
def _decode_photo(seed):
    return decode_image(make_photo(seed)).pixels


class Oracle:
    def __init__(self, store, settings):
        self.catalog = Catalog(store, settings)
        self.images = {}
        self.counts = defaultdict(Counter)
        self.versions = [ExpectedVersion({}, {}, 0)]
        self._crashed_step_ids = set()
        self._claims = set()
        self._previous = None
        self._features_by_seed, self._columns = defaultdict(dict), {}

    def record_commit(self, effect):
        """Update the model after a manifest write. `effect` is the change that its writer intended."""
        stored = read_manifest(self.catalog.store, COLLECTION_NAME)
        collection, manifest = CollectionHandle(self.catalog.store, stored), stored.manifest
        if manifest.is_deleted:
            self.images.clear()
        elif effect:
            effect()
        current = read_transaction(self.catalog, collection)
        for job in self._previous.list_open_jobs() if self._previous and not manifest.is_deleted else ():
            self._apply_completed_steps(collection, job, current.get_job(job.id))
        self._previous = current
        snapshot = self.catalog.get_snapshot(collection)
        self.versions.append(
            ExpectedVersion(
                dict(self.images),
                self._compute_columns(snapshot.model),
                manifest.last_gc.generation,
                manifest.model,
            )
        )
        self.assert_references_exist()
        self._assert_snapshot_equals_model(snapshot, self.versions[-1].columns)

    def assert_references_exist(self):
        """Assert that every object that the manifest references exists."""
        if stored := read_manifest(self.catalog.store, COLLECTION_NAME):
            collection = CollectionHandle(self.catalog.store, stored)
            referenced_keys = list_referenced_keys(
                read_transaction(self.catalog, collection), ReferenceFinder(collection)
            )
            assert all(self.catalog.store.get(collection.prefix + job.key) for job in stored.manifest.jobs)
            directory = self.catalog.settings.store_directory / collection.prefix
            assert not referenced_keys or referenced_keys <= set(os.listdir(directory))  # noqa: PTH208 (Path.iterdir is much slower)

    def _apply_completed_steps(self, collection, previous_job, job):
        """A chunk takes effect in the write that ends its step, and in no other."""
        self._crashed_step_ids.update(
            step.id for step in previous_job.steps if step.crash_count >= MAX_CRASH_COUNT
        )
        is_progress = job and job.done_unit_count > previous_job.done_unit_count
        completed = [
            step
            for step in previous_job.steps
            if is_progress and step.type == "ingest" and not job.get_step(step.id)
        ]
        for step in completed:
            # A run that began before the crashes were counted may still succeed.
            has_crashed = step.id in self._crashed_step_ids and any(
                step.get_image_id(step.start) in retry.image_ids for retry in job.retry_steps
            )
            files = read_chunk(collection, list_chunk(collection, step)[step.span])
            for index, file in enumerate(files, step.start):
                if (name := step.name_overrides.get(index, file.name)) is not None:
                    may_replace = job.replaces and index not in step.name_overrides
                    self.counts[job.id][self._apply_file(name, file.data, job, may_replace, has_crashed)] += 1
        if job and job.kind == "import":
            counts = self.counts[job.id]
            assert (job.counts["indexed"], job.counts["unchanged"]) == (
                counts["indexed"],
                counts["unchanged"],
            )

    def _apply_file(self, name, data, job, may_replace, has_crashed):
        seed = next((seed for seed in PHOTO_SEEDS if make_photo(seed) == data), None)
        sha256, existing, place = hashlib.sha256(data).hexdigest(), self.images.get(name), ""
        if (
            existing
            and existing.seed != seed
            and may_replace
            and existing.job != job.id
            and (job.id, name) not in self._claims
        ):
            existing, place = None, existing.place
        if existing and existing.seed != seed:
            existing = self.images.get(name := insert_hash(name, sha256))
        if existing:
            self._claims.add((job.id, name))
            return "unchanged"
        if seed is None or has_crashed:
            return "failed"
        self.images[name] = ExpectedImage(seed, job.id, place)
        return "indexed"

    def _compute_columns(self, model):
        key = tuple(model.tags.values())
        if key not in self._columns:
            for seed in PHOTO_SEEDS:
                self._features_by_seed[seed] |= extract_tagged_features(
                    _decode_photo(seed), model, self._features_by_seed[seed]
                )
            columns_by_tag = build_tagged_columns(
                model, [self._features_by_seed[seed] for seed in PHOTO_SEEDS]
            )
            self._columns[key] = {
                name: c for columns in columns_by_tag.values() for name, c in columns.items()
            }
        return self._columns[key]

    def _assert_snapshot_equals_model(self, snapshot, columns):
        """Each name is live once, with its own bytes and fields, and with columns from the one model."""
        addresses = [
            (segment_index, row)
            for segment_index in range(len(snapshot.segments))
            for row in snapshot.get_live_rows(segment_index)
        ]
        assert sorted(map(snapshot.get_name, addresses)) == sorted(self.images)
        assert snapshot.state.image_count == len(addresses)
        images = [self.images[snapshot.get_name(address)] for address in addresses]
        assert list(snapshot.read_originals(addresses)) == [make_photo(image.seed) for image in images]
        fields = [
            snapshot.segments[segment_index].get_fields(row).get("place", "")
            for segment_index, row in addresses
        ]
        assert fields == [image.place for image in images]
        for name, column in columns.items() if addresses else ():
            # Bundles are read directly: the `complexity` column of a small collection is hidden from queries.
            stored = np.stack(
                [
                    snapshot.segments[segment_index].get_bundle(get_descriptor(name).group)[name][row]
                    for segment_index, row in addresses
                ]
            )
            assert np.array_equal(stored, column[[image.seed for image in images]], equal_nan=True), name
