"""A dictionary that applies writes in order, and a seeded driver that sends the same writes to Keyblock."""

import hashlib
import io
import random
from dataclasses import dataclass

import pytest

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.errors import NotFound
from tests.jobs.harness import make_photo

_NAMES = [f"{stem}.jpg" for stem in "abcd"]
_CONTENT_SEEDS = range(1, 5)


@dataclass
class ExpectedImage:
    content: bytes
    label: str = ""


class WriteDriver:
    """`system` has `call`, `run_some_steps` and `restart`. Uploads are accepted but never waited for."""

    def __init__(self, system, collection, seed):
        self._system, self._collection, self._random = system, collection, random.Random(seed)
        self._images = {}
        self._job_ids = []

    def run(self, operation_count):
        self._call(ops.CREATE_COLLECTION)
        weights = {
            self._upload: 8, self._remove: 4, self._edit_field: 2, self._system.run_some_steps: 4,
            self._system.restart: 1,
        }  # fmt: skip
        for operation in self._random.choices(list(weights), list(weights.values()), k=operation_count):
            operation()

    def assert_final_state(self):
        for job_id in self._job_ids:
            while not (info := self._system.call(ops.GET_JOB, job=job_id, wait=1)).finished:
                pass
            assert (info.state, info.counts["failed"], sum(info.counts.values())) == ("done", 0, info.total)
        actual = {
            image.name: (image.sha256, image.fields.get("label", ""))
            for image in self._call(ops.LIST_IMAGES, limit=1000).images
        }
        assert actual == {
            name: (_compute_hash(image.content), image.label) for name, image in self._images.items()
        }

    def _call(self, operation, uploads=(), **fields):
        return self._system.call(operation, uploads, collection=self._collection, **fields)

    def _upload(self):
        """An import of one or two parts. Half of them first ask which files are unchanged, as the clients do."""
        replace, checks_files = self._random.random() < 0.6, self._random.random() < 0.5
        self._job_ids.append(job_id := self._call(ops.START_IMPORT, replace=replace).id)
        claimed_names = set()
        for _ in range(self._random.randint(1, 2)):
            files = [
                (self._random.choice(_NAMES), make_photo(self._random.choice(_CONTENT_SEEDS)))
                for _ in range(self._random.randint(1, 3))
            ]
            for name, content in files:
                self._apply_file(name, content, replace, claimed_names)
            if checks_files:
                digests = [{"name": name, "sha256": _compute_hash(content)} for name, content in files]
                unchanged = self._system.call(ops.CHECK_PART, job=job_id, files=digests).unchanged
                files = [
                    file for file, is_unchanged in zip(files, unchanged, strict=True) if not is_unchanged
                ]
            uploads = [Upload(name, io.BytesIO(content)) for name, content in files]
            self._system.call(ops.ADD_PART, uploads, job=job_id)
        self._system.call(ops.SEAL_IMPORT, job=job_id)

    def _apply_file(self, name, content, replace, claimed_names):
        if name in self._images and self._images[name].content != content:
            if replace and name not in claimed_names:
                self._images[name].content = content
            else:
                name = name.replace(".", f"-{_compute_hash(content)[:8]}.")
        self._images.setdefault(name, ExpectedImage(content))
        claimed_names.add(name)

    def _remove(self):
        name = self._random.choice([*_NAMES, *self._images])
        if self._images.pop(name, None):
            assert self._call(ops.REMOVE_IMAGES, names=[name]).removed == 1
        else:
            with pytest.raises(NotFound):
                self._call(ops.REMOVE_IMAGES, names=[name])

    def _edit_field(self):
        if self._images:
            name, label = self._random.choice(list(self._images)), f"label {self._random.randrange(1000)}"
            table = Upload("fields.csv", io.BytesIO(f"name,label\n{name},{label}\n".encode()))
            assert self._call(ops.SET_FIELDS, [table]).updated == 1
            self._images[name].label = label


def _compute_hash(content):
    return hashlib.sha256(content).hexdigest()
