"""Converting the model and the calibrations of format 1, and computing what its first release did not store."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.counting import is_too_small
from keyblock.collection.handle import CollectionHandle
from keyblock.collection.manifest import Calibration, Manifest
from keyblock.collection.migration.format_1 import ArtifactV1, ManifestV1, ModelV1
from keyblock.collection.migration.segments import read_live_rows, read_old_bundle
from keyblock.collection.model import PROFILE_PREFIX
from keyblock.collection.model_record import Model, ModelArtifact
from keyblock.collection.segments import write_bundle
from keyblock.complexity.nblocks import ComplexityVariant, NBlockCounts, index_near_copies
from keyblock.search.confidence import novelty

_NO_BASIS_REASON = "an earlier release fitted it, and confidence has changed since"


def build_model_record(old: ModelV1) -> Model:
    """Return the current record of `old`, which still has the keys of the old bundles."""

    def build_artifact(artifact: ArtifactV1 | None) -> ModelArtifact | None:
        if artifact is None:
            return None
        return ModelArtifact(
            key=artifact.key,
            image_count=artifact.images,
            change_count=artifact.changes,
            digest=artifact.digest or artifact.key,
        )

    return Model(
        **old.model_dump(include={"settings", "encoder"}),
        codebook=build_artifact(old.codebook),
        counts=build_artifact(old.counts),
        keyblock_count=old.keyblocks,
        built_at=old.built,
        provisional_job_ids=old.provisional,
        is_too_small=bool(old.too_small),
    )


def convert_model(collection: CollectionHandle, old: ManifestV1) -> Model:
    """Write the model's bundles. One that is damaged or cannot be completed keeps its old key, for a repair."""
    model = build_model_record(old.model)
    tags, settings = model.get_tags(), model.settings

    def iter_live_column(group: str) -> Iterator[Array]:
        for segment in old.segments:
            if columns := read_old_bundle(collection, segment.bundles.get(tags[group])):
                yield columns[group][read_live_rows(collection, segment)]

    if model.codebook and (arrays := read_old_bundle(collection, model.codebook.key)):
        stride = max(1, sum(s.rows - s.deleted for s in old.segments) // novelty.SAMPLE_SIZE)
        if any(name.startswith(PROFILE_PREFIX) for name in arrays):
            model.codebook.key = write_bundle(collection, arrays)
        elif samples := [views[::stride].copy() for views in iter_live_column("views")]:
            profile = asdict(novelty.fit_profile(np.concatenate(samples), novelty.load_background()))
            model.codebook.key = write_bundle(
                collection, arrays | {PROFILE_PREFIX + k: v for k, v in profile.items()}
            )
    if model.counts and (arrays := read_old_bundle(collection, model.counts.key)):
        if old.model.too_small is not None:
            model.counts.key = write_bundle(collection, arrays)
        elif codes := [*iter_live_column("codes")]:
            variant = ComplexityVariant(settings.nblock, settings.order, settings.smoothing)
            counts = index_near_copies(NBlockCounts.from_arrays(arrays, settings.grid, variant), codes)
            model.is_too_small = is_too_small(counts)
            model.counts.key = write_bundle(collection, arrays | counts.to_arrays())
    return model


def convert_calibrations(old: ManifestV1, manifest: Manifest) -> None:
    """Add the calibrations of `old` to `manifest`. One without a basis is recorded as dropped."""
    manifest.dropped_calibrations = dict(old.dropped_calibrations)
    for method, calibration in old.calibrations.items():
        if basis := calibration.get("basis"):
            basis = basis | {"image_count": basis["images"], "change_count": basis["changes"]}
            manifest.calibrations[method] = Calibration.model_validate(calibration | {"basis": basis})
        else:
            manifest.dropped_calibrations[method] = _NO_BASIS_REASON
