"""The manifest's record of a model."""

import hashlib
import json
from collections.abc import Iterator

from pydantic import Field

from keyblock.arrays import Columns
from keyblock.collection.model_settings import ModelSettings
from keyblock.collection.records import Record, generate_id
from keyblock.descriptors.registry import DESCRIPTORS, Descriptor, get_descriptor

MIN_COMPLEXITY_IMAGE_COUNT = 40
"""With fewer images, keyblocks belong to single images, and external images get too low a complexity."""


class EncoderRecord(Record):
    """A pretrained encoder: the object key and the checksum of each prepared file, by file name."""

    id: str = Field(default_factory=generate_id)
    name: str
    reads_text: bool
    files: dict[str, str]
    checksums: dict[str, int]


class ModelArtifact(Record):
    """A bundle that was trained on `image_count` images, when the collection had `change_count` changes."""

    key: str
    image_count: int
    change_count: int
    digest: str


class Model(Record):
    """The settings and artifacts from which descriptors and scores are computed."""

    settings: ModelSettings = Field(default_factory=ModelSettings)
    encoder: EncoderRecord | None = None
    codebook: ModelArtifact | None = None
    counts: ModelArtifact | None = None
    keyblock_count: int = 0
    built_at: float = 0
    provisional_job_ids: list[str] = []
    """The imports that were active during training."""
    is_too_small: bool = False
    """Whether too few distinct images were counted for complexity."""
    is_cold_start: bool = False
    """Whether a draft's codebook is trained from the seed instead of from the active codebook."""

    def compute_version(self) -> str:
        """Return a 12-digit hash of the content, so equal models in different stores have equal versions."""
        digests = [artifact and artifact.digest for artifact in (self.codebook, self.counts)]
        identity = [self.settings.model_dump(), self.encoder and self.encoder.checksums, digests]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]

    def explain_missing_complexity(self) -> str | None:
        """Return the reason why no image has a complexity under this model, or None if images have one."""
        if self.counts is None:
            return "The collection has no trained model yet."
        if self.keyblock_count < 2:
            return "The codebook has a single keyblock. Add more varied images, or train a larger codebook."
        if self.is_too_small:
            return (
                f"The collection is too small: complexity needs at least {MIN_COMPLEXITY_IMAGE_COUNT} distinct "
                "images. Add more images."
            )
        return None

    def list_descriptors(self) -> dict[str, Descriptor]:
        """Return the enabled descriptors by name, including those that still have to be trained."""
        enabled: dict[str, Descriptor] = {}
        for descriptor in DESCRIPTORS:
            if (
                (descriptor.name in self.settings.descriptors or not descriptor.is_optional)
                and (self.encoder or "encoder" not in descriptor.artifacts)
                and all(get_descriptor(column).name in enabled for column in descriptor.inputs)
            ):
                enabled[descriptor.name] = descriptor
        return enabled

    def get_tags(self) -> dict[str, str]:
        """Return the tag of each group that segments need, inputs first. Untrained groups are omitted."""
        tags = {}
        for descriptor in self.list_descriptors().values():
            if None not in (versions := self._list_versions(descriptor)):
                tags[descriptor.group] = ":".join(map(str, [descriptor.group, *versions]))
        return tags

    def get_pixel_tags(self) -> dict[str, str]:
        """Return the tag of each group that is computed from pixels."""
        pixel_groups = {descriptor.group for descriptor in DESCRIPTORS if descriptor.extract}
        return {group: tag for group, tag in self.get_tags().items() if group in pixel_groups}

    def get_training_inputs(self) -> set[tuple[object, ...]]:
        """Return the versions of each trained descriptor's inputs. A draft with new ones must be retrained."""
        return {
            (name, column, *self._list_versions(get_descriptor(column)))
            for name, descriptor in self.list_descriptors().items()
            if descriptor.fit
            for column in descriptor.inputs
        }

    def _list_versions(self, descriptor: Descriptor) -> list[object]:
        """Return the versions of the descriptor's dependencies, with None for one that is not built yet."""
        artifacts = {"encoder": self.encoder and self.encoder.id, "counts": self.counts and self.counts.key}
        versions: list[object] = [str(getattr(self.settings, name)) for name in descriptor.settings]
        versions += [artifacts[name] for name in descriptor.artifacts]
        # Training and counting are repeated when an input changes, so their keys also identify the inputs.
        if descriptor.fit:
            versions.append(self.codebook and self.codebook.key)
        elif descriptor.encode and "counts" not in descriptor.artifacts:
            for column in descriptor.inputs:
                versions += self._list_versions(get_descriptor(column))
        return versions

    def list_object_keys(self) -> Iterator[str]:
        yield from (artifact.key for artifact in (self.codebook, self.counts) if artifact)
        yield from self.encoder.files.values() if self.encoder else ()


def compute_digest(arrays: Columns) -> str:
    """Return a 16-digit hash of the arrays' values, for `ModelArtifact.digest`."""
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.ravel().data)
    return digest.hexdigest()[:16]
