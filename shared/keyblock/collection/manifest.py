"""The manifest: a collection's one mutable object. It references all others, and has no data per image."""

from typing import Literal, Self

from pydantic import Field, model_validator

from keyblock.collection.model_record import Model
from keyblock.collection.model_settings import ModelSettings
from keyblock.collection.records import Record, generate_id
from keyblock.collection.segment_record import Segment

type StoredJobState = Literal["open", "done", "failed", "cancelled"]

FORMAT = 2
MAX_CALIBRATION_CHANGE = 0.2
"""The share of added or removed images at which a calibration is dropped."""


class CalibrationBasis(Record):
    """The model and the state of the collection that a calibration was fitted on."""

    settings: ModelSettings
    encoder_id: str | None
    image_count: int
    change_count: int


class Calibration(Record):
    """Expected P@20 at rising values of confidence, and the mean absolute error on held-out queries."""

    confidences: list[float]
    precisions: list[float]
    error: float
    basis: CalibrationBasis


class CollectionState(Record):
    """The part of a manifest that queries read. A job pins a version of the collection by storing a copy.

    `change_count` counts the images ever added or removed. `dropped_calibrations` has the reason for each method
    whose calibration became outdated and has not been fitted again.
    """

    model: Model = Field(default_factory=Model)
    segments: list[Segment] = []
    change_count: int = 0
    calibrations: dict[str, Calibration] = {}
    dropped_calibrations: dict[str, str] = {}

    @model_validator(mode="after")
    def _drop_outdated_calibrations(self) -> Self:
        """Every reader and writer parses the manifest, so none of them sees an outdated calibration."""
        for method, calibration in list(self.calibrations.items()):
            if reason := self._explain_outdated(calibration.basis):
                del self.calibrations[method]
                self.dropped_calibrations[method] = reason
            else:
                self.dropped_calibrations.pop(method, None)
        return self

    def _explain_outdated(self, fitted: CalibrationBasis) -> str | None:
        current = self.get_calibration_basis()
        if fitted.encoder_id != current.encoder_id:
            return "the encoder changed"
        if fitted.settings != current.settings:
            return "the model's settings changed"
        if current.change_count - fitted.change_count >= MAX_CALIBRATION_CHANGE * fitted.image_count:
            return "a fifth of the images were added or removed"
        return None

    def get_calibration_basis(self) -> CalibrationBasis:
        encoder_id = self.model.encoder.id if self.model.encoder else None
        return CalibrationBasis(
            settings=self.model.settings,
            encoder_id=encoder_id,
            image_count=self.image_count,
            change_count=self.change_count,
        )

    @property
    def image_count(self) -> int:
        return sum(segment.live_count for segment in self.segments)

    @property
    def is_searchable(self) -> bool:
        return not self.segments or self.model.counts is not None

    def list_incomplete_segments(self) -> list[Segment]:
        """Return the segments that lack a bundle of the model, because a repair has removed it."""
        tags = set(self.model.get_tags().values())
        return [segment for segment in self.segments if not tags <= segment.bundles.keys()]

    def get_segment(self, segment_id: str) -> Segment | None:
        return next((segment for segment in self.segments if segment.id == segment_id), None)


class JobReference(Record):
    """A job's summary, and the name of the current version of its record."""

    id: str
    kind: str
    state: StoredJobState
    created_at: float
    updated_at: float
    record_name: str

    @property
    def key(self) -> str:
        return f"jobs/{self.id}/{self.record_name}"


class GarbageCollection(Record):
    """The state of the last garbage collection. `marked_list_key` has the keys that it found unreferenced."""

    generation: int = 0
    started_at: float = 0
    revision: int = 0
    marked_list_key: str | None = None
    next_job_expiry: float | None = None


class Manifest(CollectionState):
    """One version of a collection.

    `draft` is the model that is being built beside the active one. `maintenance_job_id` is the one job that may
    build it, compact or collect garbage. `incarnation` distinguishes collections that have had the same name.
    """

    format: int = FORMAT
    name: str
    incarnation: str = Field(default_factory=generate_id)
    is_deleted: bool = False
    revision: int = 0
    sequence: int = Field(default=0, description="The sequence number of the last accepted write.")
    draft: Model | None = None
    maintenance_job_id: str | None = None
    jobs: list[JobReference] = []
    last_gc: GarbageCollection = Field(default_factory=GarbageCollection)

    def list_open_jobs(self) -> list[JobReference]:
        return [job for job in self.jobs if job.state == "open"]

    def list_models(self) -> list[Model]:
        return [self.model, self.draft] if self.draft else [self.model]
