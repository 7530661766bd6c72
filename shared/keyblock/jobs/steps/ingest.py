"""Indexing one chunk of files as a new segment."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.collection.extraction import build_tagged_columns, extract_tagged_features
from keyblock.collection.image_records import ImageRecord, write_image_bundles
from keyblock.collection.model import LoadedModel
from keyblock.collection.packs import Extent, write_pack
from keyblock.collection.problems import Problem
from keyblock.collection.segment_record import Segment
from keyblock.collection.segments import write_bundle
from keyblock.errors import TooLarge, UnreadableImage
from keyblock.imaging import thumbnails
from keyblock.imaging.decode import DecodedImage, decode_image
from keyblock.imaging.items import SourceFile
from keyblock.jobs.chunks import list_chunk, read_chunk, write_ingest_step
from keyblock.jobs.import_plan import ChunkFile, ChunkPlan, plan_chunk
from keyblock.jobs.ingest_result import IngestResult
from keyblock.jobs.job_types import ImportJob
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import IngestStep
from keyblock.jobs.transaction import Transaction

_MAX_BYTES_WITHOUT_PREVIEW = 256 << 10
_SUPERSEDED_REASON = "a later write replaced or removed the image of this name"
_CRASH_REASON = "decoding this file crashed or timed out; export it again"


def ingest_chunk(context: StepContext[IngestStep, ImportJob]) -> None:
    context.publish_result(_ChunkIngester(context).build_result)


@dataclass(eq=False)
class _IngestedFile:
    """A file, and what has been computed from it so far."""

    source: SourceFile
    extent: Extent
    failure: str | None
    photo: DecodedImage | None = None
    preview: bytes = b""
    columns_by_tag: dict[str, Columns] = field(default_factory=dict)

    def extract_features(self, models: Sequence[LoadedModel]) -> bool:
        """Decode at most once for all the models, and return whether the file is readable."""
        pixels = None
        for model in models:
            if self.failure or set(model.record.get_pixel_tags().values()) <= self.columns_by_tag.keys():
                continue
            try:
                pixels = self._decode_pixels() if pixels is None else pixels
            except (UnreadableImage, TooLarge) as error:
                self.failure = error.message
                break
            self.columns_by_tag |= extract_tagged_features(pixels, model, self.columns_by_tag)
        return not self.failure

    def _decode_pixels(self) -> Array:
        photo = decode_image(self.source.data)
        is_small_jpeg = photo.format == "jpeg" and len(self.source.data) <= _MAX_BYTES_WITHOUT_PREVIEW
        self.preview = b"" if is_small_jpeg else thumbnails.encode_thumbnail(photo.pixels)
        no_pixels = np.empty((0, 0, 3), np.uint8)
        self.photo = replace(photo, pixels=no_pixels, taken=photo.taken or self.source.taken)
        return photo.pixels


class _ChunkIngester:
    """Names are resolved on each commit attempt, so each costly value is memoized under all that it depends on."""

    def __init__(self, context: StepContext[IngestStep, ImportJob]) -> None:
        step, self._collection = context.step, context.collection
        self._memo: dict[Hashable, Any] = {}
        listing = list_chunk(self._collection, step)
        self._pack_file_count = len(listing)
        self._files: dict[int, _IngestedFile] = {}
        for index, source in enumerate(read_chunk(self._collection, listing[step.span]), step.start):
            dated = replace(source, taken=step.capture_times[index]) if step.capture_times else source
            failure = _CRASH_REASON if context.keeps_crashing else None
            self._files[index] = _IngestedFile(dated, listing[index][1], failure)
        self._chunk_files = [
            ChunkFile(i, f.source.name, f.source.compute_sha256()) for i, f in self._files.items()
        ]

    def build_result(self, transaction: Transaction, job: ImportJob, step: IngestStep) -> IngestResult:
        records = transaction.manifest.list_models()
        models = [transaction.catalog.load_model(self._collection, record) for record in records]
        plan = plan_chunk(
            transaction, job, step, self._chunk_files, lambda i: self._files[i].extract_features(models)
        )
        actions = Counter(outcome.action for outcome in plan.outcomes.values())
        counts = {
            "indexed": len(plan.indexed),
            "unchanged": actions["unchanged"],
            "skipped": actions["skip"] + len(plan.superseded_indices),
            "failed": len(plan.failed_indices),
            "duplicate_count": sum(outcome.duplicate_of is not None for outcome in plan.indexed.values()),
        }
        retry_step = self._build_retry_step(job, step, plan.failed_indices) if plan.failed_indices else None
        return IngestResult(
            counts=counts,
            report_names=self._report_outcomes(job, plan) + (retry_step.report_names if retry_step else []),
            files=self._chunk_files,
            plan=plan,
            segment=self._build_segment(job, step, plan, models) if plan.indexed else None,
            retry_step=retry_step,
        )

    def _report_outcomes(self, job: ImportJob, plan: ChunkPlan) -> list[str]:
        names = {file.index: file.name for file in self._chunk_files}
        problems = [outcome.build_problem(names[index]) for index, outcome in plan.outcomes.items()]
        for index in plan.superseded_indices:
            problems.append(Problem(name=names[index], status="skipped", reason=_SUPERSEDED_REASON))
        reported = tuple(filter(None, problems))
        return self._memoize(reported, lambda: write_report(self._collection, job.id, reported))

    def _build_retry_step(self, job: ImportJob, step: IngestStep, indices: Sequence[int]) -> IngestStep:
        """Failed files stay pending, at the step's position in the write order."""

        def write_failed_files() -> IngestStep:
            files = [self._files[index] for index in indices]
            problems = [Problem(name=f.source.name, status="failed", reason=str(f.failure)) for f in files]
            retry_step = write_ingest_step(self._collection, [file.source for file in files])
            retry_step.report_names = write_report(self._collection, job.id, problems)
            retry_step.image_ids = [step.get_image_id(index) for index in indices]
            retry_step.sequence, retry_step.predecessors = step.sequence, step.predecessors
            return retry_step

        return self._memoize(("retry", *indices), write_failed_files)

    def _build_segment(
        self, job: ImportJob, step: IngestStep, plan: ChunkPlan, models: Sequence[LoadedModel]
    ) -> Segment:
        outcomes = plan.indexed
        indices = sorted(outcomes, key=lambda index: outcomes[index].name)
        files = tuple(self._files[index] for index in indices)
        names = [outcomes[index].name for index in indices]

        def write_images() -> dict[str, str]:
            # A pack holds only its segment's images, so that purging an image removes all of its bytes.
            originals = [file.extent for file in files]
            if len(files) < self._pack_file_count:
                originals = write_pack(self._collection, [f.source.data for f in files], names, "originals")
            previews = write_pack(self._collection, [file.preview for file in files], names, "previews")
            records = []
            for index, file, name, original, preview in zip(
                indices, files, names, originals, previews, strict=True
            ):
                photo, replaced = cast(DecodedImage, file.photo), plan.replaced_images.get(index)
                records.append(
                    ImageRecord(
                        id=replaced.id if replaced else step.get_image_id(index),
                        name=name,
                        sha256=self._chunk_files[index - step.start].sha256,
                        width=photo.width,
                        height=photo.height,
                        format=photo.format,
                        taken=photo.taken,
                        camera=photo.camera,
                        added=job.created_at,
                        original=original,
                        preview=preview,
                        fields=replaced.fields if replaced else {},
                    )
                )
            return write_image_bundles(self._collection, records)

        bundles = dict(self._memoize(("images", plan.model_dump_json()), write_images))
        for model in models:
            bundles |= self._write_descriptors(files, model)
        return Segment(id=step.id, row_count=len(files), bundles=bundles)

    def _write_descriptors(self, files: tuple[_IngestedFile, ...], model: LoadedModel) -> dict[str, str]:
        if any((tag, files) not in self._memo for tag in model.tags.values()):
            for tag, columns in build_tagged_columns(model, [file.columns_by_tag for file in files]).items():
                self._memoize((tag, files), partial(write_bundle, self._collection, columns))
        return {tag: self._memo[tag, files] for tag in model.tags.values()}

    def _memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = compute()
        return cast(T, self._memo[key])
