"""A model's stored arrays and encoder. Each is loaded, and its library imported, on first use."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from keyblock.arrays import Array, Columns
from keyblock.collection.model_record import Model, ModelArtifact
from keyblock.descriptors.registry import Descriptor
from keyblock.errors import Conflict
from keyblock.storage.bundle import Bundle
from keyblock.storage.checksums import build_damage_error, compute_checksum
from keyblock.storage.store import Store

if TYPE_CHECKING:
    from keyblock.complexity.nblocks import ComplexityVariant, NBlockCounts
    from keyblock.descriptors.encoders.encoder import Encoder
    from keyblock.search.confidence.novelty import NoveltyProfile

PROFILE_PREFIX = "profile:"
INITIAL_CODEBOOK = "initial_codebook"

type EncoderCache = Callable[[tuple[str, str], Callable[[], Encoder]], Encoder]
"""Returns the encoder that is cached under (collection prefix, encoder id), or creates it."""


class NotTrained(Conflict):
    """The collection has images, but no model yet."""

    code = "not_ready"

    def __init__(self) -> None:
        super().__init__("the collection's first model is being trained; try again in a moment")


class LoadedModel:
    """The arrays and the encoder that the manifest's `record` references."""

    def __init__(self, store: Store, prefix: str, record: Model, encoder_cache: EncoderCache) -> None:
        self.record = record
        self.settings = record.settings
        self.tags = record.get_tags()
        self.version = record.compute_version()
        self.descriptors = [each for each in record.list_descriptors().values() if each.group in self.tags]
        self._store = store
        self._prefix = prefix
        self._encoder_cache = encoder_cache

    @property
    def codebook(self) -> Array:
        return self._trained_arrays["codebook"]

    @property
    def final_codebook(self) -> Array | None:
        """The latest codebook that was not trained during an import, from which the next training starts."""
        return (
            self._trained_arrays.get(INITIAL_CODEBOOK) if self.record.provisional_job_ids else self.codebook
        )

    @property
    def idf(self) -> Array:
        return self._count_arrays["idf"]

    @property
    def variant(self) -> ComplexityVariant:
        from keyblock.complexity.nblocks import ComplexityVariant

        return ComplexityVariant(self.settings.nblock, self.settings.order, self.settings.smoothing)

    @cached_property
    def counts(self) -> NBlockCounts:
        from keyblock.complexity.nblocks import NBlockCounts

        return NBlockCounts.from_arrays(self._count_arrays, self.settings.grid, self.variant)

    @property
    def reference(self) -> Array:
        """Quantiles of the counted images' complexity."""
        return self._count_arrays["reference"]

    @cached_property
    def profile(self) -> NoveltyProfile:
        from keyblock.search.confidence.novelty import NoveltyProfile

        return NoveltyProfile(**self._read_parameters(PROFILE_PREFIX))

    @property
    def encoder(self) -> Encoder:
        from keyblock.descriptors.encoders.encoder import Encoder

        assert self.record.encoder is not None
        key = self._prefix, self.record.encoder.id
        return self._encoder_cache(key, lambda: Encoder(self._fetch_encoder_file))

    def get_arguments(self, descriptor: Descriptor) -> dict[str, object]:
        """Return the keyword arguments, other than inputs, of the descriptor's functions."""
        arguments = {name: getattr(self.settings, name) for name in descriptor.settings}
        arguments |= {name: getattr(self, name) for name in descriptor.artifacts}
        if descriptor.fit:
            arguments["parameters"] = self._read_parameters(descriptor.get_parameter_prefix())
        return arguments

    def _read_parameters(self, prefix: str) -> Columns:
        arrays = self._trained_arrays
        return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

    @cached_property
    def _trained_arrays(self) -> Bundle:
        return self._open_artifact(self.record.codebook)

    @cached_property
    def _count_arrays(self) -> Bundle:
        return self._open_artifact(self.record.counts)

    def _open_artifact(self, artifact: ModelArtifact | None) -> Bundle:
        if artifact is None:
            raise NotTrained
        return Bundle(self._store, self._prefix + artifact.key)

    def _fetch_encoder_file(self, name: str) -> Path:
        """Return a verified local copy. A copy with a wrong checksum is downloaded once more."""
        assert self.record.encoder is not None
        key = self._prefix + self.record.encoder.files[name]
        for _ in range(2):
            path = self._store.get_local_path(key)
            if compute_checksum(path.read_bytes()) == self.record.encoder.checksums[name]:
                return path
            self._store.evict_cached(key)
        raise build_damage_error(key)
