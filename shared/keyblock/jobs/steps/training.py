"""Training a draft model: first the descriptors' parameters, then the n-block counts."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from keyblock.arrays import Array, Columns
from keyblock.collection.counting import count_collection, is_too_small
from keyblock.collection.extraction import load_function
from keyblock.collection.model import INITIAL_CODEBOOK, PROFILE_PREFIX
from keyblock.collection.model_record import Model, ModelArtifact, compute_digest
from keyblock.collection.sampling import gather_rows, sample_by_content
from keyblock.collection.segments import write_bundle
from keyblock.collection.snapshot import Snapshot
from keyblock.descriptors.training_set import TrainingSet
from keyblock.errors import Damaged
from keyblock.jobs.drafts import list_active_imports
from keyblock.jobs.job_types import JobRecord
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import CountStep, TrainStep
from keyblock.jobs.transaction import Transaction
from keyblock.search.confidence import novelty
from keyblock.search.index.keyblocks import compute_keyblock_idf


def train_model(context: StepContext[TrainStep]) -> None:
    snapshot = _build_draft_snapshot(context)
    if not snapshot.segments:
        return context.commit_effect()
    record = snapshot.model.record
    initial_codebook = _read_initial_codebook(context, record)
    arrays = _fit_parameters(snapshot, initial_codebook)
    artifact_digest = compute_digest(arrays)
    import_ids = [job.id for job in list_active_imports(context.initial)]
    # Every training during an import starts from the same codebook, so the last does not depend on timing.
    if import_ids and initial_codebook is not None:
        arrays[INITIAL_CODEBOOK] = initial_codebook
    artifact = _write_artifact(context, arrays, artifact_digest)

    def update_draft(transaction: Transaction, job: JobRecord) -> None:
        draft = transaction.manifest.draft
        assert draft is not None
        draft.codebook, draft.keyblock_count = artifact, len(arrays["codebook"])
        draft.provisional_job_ids = import_ids

    return context.commit_effect(update_draft)


def count_nblocks(context: StepContext[CountStep]) -> None:
    snapshot = _build_draft_snapshot(context)
    record = snapshot.model.record
    if record.codebook is None:
        return context.commit_effect()
    counts, reference = count_collection(snapshot, snapshot.model.variant)
    idf = compute_keyblock_idf(snapshot.iter_live_columns("codes"), record.keyblock_count)
    arrays = {**counts.to_arrays(), "reference": reference, "idf": idf}
    artifact, has_too_few_images = (
        _write_artifact(context, arrays, compute_digest(arrays)),
        is_too_small(counts),
    )

    def update_draft(transaction: Transaction, job: JobRecord) -> None:
        if (draft := transaction.manifest.draft) and draft.codebook == record.codebook:
            draft.counts, draft.is_too_small = artifact, has_too_few_images

    return context.commit_effect(update_draft)


def _fit_parameters(snapshot: Snapshot, initial_codebook: Array | None) -> dict[str, Array]:
    """Fit every descriptor that has a `fit`, and the collection's profile for confidence."""

    def read_sample(column: str, image_count: int) -> Array:
        return gather_rows(snapshot, column, sample_by_content(snapshot, image_count))

    settings, image_count = snapshot.model.settings, snapshot.state.image_count
    training_set = TrainingSet(
        read_sample, image_count, settings.grid, settings.codebook_size, settings.seed, initial_codebook
    )
    parameters = {
        descriptor.get_parameter_prefix(): load_function(descriptor.fit)(training_set)
        for descriptor in snapshot.model.record.list_descriptors().values()
        if descriptor.fit
    }
    profile = novelty.fit_profile(read_sample("views", novelty.SAMPLE_SIZE), novelty.load_background())
    parameters[PROFILE_PREFIX] = asdict(profile)
    return {prefix + name: array for prefix, arrays in parameters.items() for name, array in arrays.items()}


def _build_draft_snapshot(context: StepContext[Any]) -> Snapshot:
    manifest = context.collection.manifest
    return context.catalog.build_snapshot(context.collection, manifest, manifest.draft)


def _read_initial_codebook(context: StepContext[Any], draft: Model) -> Array | None:
    """Return the codebook that training starts from, or None for a cold start."""
    active_model = context.collection.manifest.model
    if active_model.codebook and not draft.is_cold_start:
        with suppress(Damaged):  # A cold start replaces a damaged codebook.
            return context.catalog.load_model(context.collection, active_model).final_codebook
    return None


def _write_artifact(context: StepContext[Any], arrays: Columns, digest: str) -> ModelArtifact:
    manifest, key = context.collection.manifest, write_bundle(context.collection, arrays)
    return ModelArtifact(
        key=key, image_count=manifest.image_count, change_count=manifest.change_count, digest=digest
    )
