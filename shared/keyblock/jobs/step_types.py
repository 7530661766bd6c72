"""The types of steps. A new type is one class here, and the function that its `spec` names."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from keyblock.collection.model_record import EncoderRecord
from keyblock.collection.records import IMAGE_ID_INDEX_BITS, Record, generate_id
from keyblock.jobs.runner import Queue
from keyblock.jobs.task_names import TaskName
from keyblock.search.options import Distance

MAX_CRASH_COUNT = 3


@dataclass(frozen=True)
class StepSpec:
    """`handler` names a function below `jobs.steps` that takes a `StepContext`. Users see `stage` as progress.

    A step that `is_splittable` is split when it keeps crashing, so that one item fails alone.
    """

    handler: str
    task_name: TaskName
    queue: Queue
    stage: str
    is_splittable: bool = False


class BaseStep(Record):
    """A part of a job that one process runs. It covers `unit_count` items from index `start`.

    A barrier step runs alone: after all earlier steps of its job, and before all later ones.
    """

    spec: ClassVar[StepSpec]

    id: str = Field(default_factory=generate_id)
    start: int = 0
    unit_count: int = 0
    done_unit_count: int = 0
    is_barrier: bool = False
    crash_count: int = 0

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.unit_count)

    def list_pinned_keys(self) -> list[str]:
        """Return the keys of the objects that garbage collection must keep for this step."""
        return []


class ModelChanges(Record):
    """Requested changes to a collection's model. `settings` has new values for fields of `ModelSettings`."""

    settings: dict[str, Any] = {}
    enable: list[str] = []
    disable: list[str] = []
    new_encoder: EncoderRecord | None = None
    removes_encoder: bool = False
    retrains: bool = False


class MaintenanceStep(BaseStep):
    """A placeholder that no worker runs: `jobs.maintenance` inserts the steps of each phase before it."""

    type: Literal["maintenance"] = "maintenance"
    is_barrier: bool = True
    phase: Literal["compact", "draft", "build", "end"] = "compact"
    model_changes: ModelChanges = Field(default_factory=ModelChanges)
    purges: bool = Field(default=False, description="Purge every removed image now.")

    def list_pinned_keys(self) -> list[str]:
        encoder = self.model_changes.new_encoder
        return list(encoder.files.values()) if encoder else []


class ChunkStep(BaseStep):
    """A step whose items are the files of one pack."""

    pack_key: str

    def list_pinned_keys(self) -> list[str]:
        return [self.pack_key]


class IngestStep(ChunkStep):
    """A pending write. `jobs.ordering` sets `sequence`, `predecessors` and `name_overrides`."""

    spec = StepSpec("ingest:ingest_chunk", "keyblock.extract_features", "ingest", "indexing", True)
    type: Literal["ingest"] = "ingest"
    capture_times: list[str] = Field(default=[], description="By chunk index: a time from outside the file.")
    sequence: int = 0
    predecessors: list[int] = Field(
        default=[], description="Sequence numbers of earlier pending steps with a conflicting name."
    )
    name_overrides: dict[int, str | None] = Field(
        default={},
        description="By chunk index: the name that a later write forces, or None to skip the file.",
    )
    image_ids: list[int] = Field(default=[], description="In a retry step: each file's first-assigned id.")
    report_names: list[str] = Field(default=[], description="In a retry step: the reports of its failures.")

    def get_image_id(self, chunk_index: int) -> int:
        """An id derives from the write's sequence number, so workers need no shared counter."""
        derived_id = self.sequence << IMAGE_ID_INDEX_BITS | chunk_index
        return self.image_ids[chunk_index] if self.image_ids else derived_id


class BatchStep(ChunkStep):
    spec = StepSpec("batches:answer_queries", "keyblock.score_queries", "batch", "answering queries", True)
    type: Literal["batch"] = "batch"


class BackfillStep(BaseStep):
    spec = StepSpec("backfill:extract_rows", "keyblock.extract_features", "ingest", "describing images")
    type: Literal["backfill"] = "backfill"
    segment_id: str


class EncodeStep(BaseStep):
    spec = StepSpec("backfill:encode_segments", "keyblock.encode_images", "ingest", "encoding")
    type: Literal["encode"] = "encode"
    segment_ids: list[str]


class TrainStep(BaseStep):
    spec = StepSpec("training:train_model", "keyblock.train_codebook", "train", "training the codebook")
    type: Literal["train"] = "train"


class CountStep(BaseStep):
    spec = StepSpec("training:count_nblocks", "keyblock.count_nblocks", "train", "counting n-blocks")
    type: Literal["count"] = "count"


class PrepareEncoderStep(BaseStep):
    """`model_name` is a Hugging Face name. Without one, `uploaded_files` maps a model's file names to keys."""

    spec = StepSpec("encoders:prepare_encoder", "keyblock.prepare_encoder", "train", "preparing the encoder")
    type: Literal["prepare-encoder"] = "prepare-encoder"
    model_name: str | None
    uploaded_files: dict[str, str]

    def list_pinned_keys(self) -> list[str]:
        return list(self.uploaded_files.values())


class CompactStep(BaseStep):
    spec = StepSpec("compaction:compact_segments", "keyblock.maintain_collection", "train", "compacting")
    type: Literal["compact"] = "compact"
    segment_ids: list[str]


class CollectGarbageStep(BaseStep):
    spec = StepSpec(
        "garbage_collection:collect_garbage", "keyblock.maintain_collection", "train", "cleaning up"
    )
    type: Literal["collect-garbage"] = "collect-garbage"
    is_immediate: bool = False
    is_barrier: bool = True


class CheckStep(BaseStep):
    spec = StepSpec("check:run_check", "keyblock.check_collection", "batch", "checking")
    type: Literal["check"] = "check"
    target: Literal["model", "jobs", "segment", "names", "files"]
    segment_id: str | None = None


class FindCandidatesStep(BaseStep):
    spec = StepSpec("duplicates:find_candidates", "keyblock.find_duplicates", "batch", "comparing images")
    type: Literal["find-candidates"] = "find-candidates"


class VerifyCandidatesStep(BaseStep):
    spec = StepSpec("duplicates:verify_candidates", "keyblock.find_duplicates", "batch", "verifying copies")
    type: Literal["verify-candidates"] = "verify-candidates"
    batch_index: int


class MergeDuplicatesStep(BaseStep):
    spec = StepSpec("duplicates:merge_results", "keyblock.find_duplicates", "batch", "verifying copies")
    type: Literal["merge-duplicates"] = "merge-duplicates"
    is_barrier: bool = True
    batch_count: int


class ScoreTopicsStep(BaseStep):
    spec = StepSpec("studies:score_topics", "keyblock.score_queries", "batch", "scoring queries", True)
    type: Literal["score-topics"] = "score-topics"


class SummarizeStep(BaseStep):
    spec = StepSpec("studies:summarize_evaluation", "keyblock.write_report", "batch", "writing the report")
    type: Literal["summarize"] = "summarize"
    is_barrier: bool = True


class CalibrateStep(BaseStep):
    spec = StepSpec("studies:fit_calibrations", "keyblock.write_report", "batch", "calibrating")
    type: Literal["calibrate"] = "calibrate"
    is_barrier: bool = True


class ExtractStudyFeaturesStep(BaseStep):
    spec = StepSpec(
        "experiments:extract_study_features", "keyblock.extract_features", "batch", "describing images", True
    )
    type: Literal["extract-study-features"] = "extract-study-features"


class PlanMeasurementsStep(BaseStep):
    spec = StepSpec("experiments:plan_measurements", "keyblock.run_experiment", "batch", "describing images")
    type: Literal["plan-measurements"] = "plan-measurements"
    is_barrier: bool = True


class MeasureGridStep(BaseStep):
    spec = StepSpec("experiments:measure_grid", "keyblock.run_experiment", "train", "measuring complexity")
    type: Literal["measure-grid"] = "measure-grid"
    grid: int
    has_large_codebook: bool
    repeat_index: int


class MatchRegionsStep(BaseStep):
    spec = StepSpec("experiments:match_regions", "keyblock.run_experiment", "batch", "matching regions")
    type: Literal["match-regions"] = "match-regions"


class CombineExamplesStep(BaseStep):
    spec = StepSpec("experiments:combine_examples", "keyblock.run_experiment", "batch", "combining examples")
    type: Literal["combine-examples"] = "combine-examples"
    feature: str
    distance: Distance


class ReportExperimentStep(BaseStep):
    spec = StepSpec("experiments:report_experiment", "keyblock.write_report", "batch", "writing the report")
    type: Literal["report-experiment"] = "report-experiment"
    is_barrier: bool = True


# fmt: off
type Step = Annotated[
    MaintenanceStep | IngestStep | BatchStep | BackfillStep | EncodeStep | TrainStep | CountStep
    | PrepareEncoderStep | CompactStep | CollectGarbageStep | CheckStep | FindCandidatesStep
    | VerifyCandidatesStep | MergeDuplicatesStep | ScoreTopicsStep | SummarizeStep | CalibrateStep
    | ExtractStudyFeaturesStep | PlanMeasurementsStep | MeasureGridStep | MatchRegionsStep | CombineExamplesStep
    | ReportExperimentStep,
    Field(discriminator="type"),
]
