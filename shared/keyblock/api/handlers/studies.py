"""Starting evaluations, calibrations and experiments. Judgments are read and matched before a job exists."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from keyblock import limits
from keyblock.api.handlers.jobs import start_job
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.collection.catalog import write_pin
from keyblock.collection.packs import write_pack
from keyblock.collection.problems import Problem
from keyblock.collection.query.queries import choose_method
from keyblock.errors import Conflict, Invalid, TooLarge
from keyblock.evaluation import labels
from keyblock.evaluation.judgment_files import TopicLine, read_label_file, read_qrels, read_topics
from keyblock.evaluation.models import Calibrate, Evaluate, Experiment, LabeledStudyRequest, QueryStudyRequest
from keyblock.evaluation.plan import QueryFile, StudyImages, StudyPlan, build_skip_problem
from keyblock.evaluation.qrels import plan_topics
from keyblock.imaging.chunking import split_files_into_chunks
from keyblock.imaging.items import RejectedFile, SourceFile, SourceItem
from keyblock.imaging.sources import unpack_upload
from keyblock.jobs.job_types import StudyJob
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_types import (
    CalibrateStep,
    ExtractStudyFeaturesStep,
    PlanMeasurementsStep,
    ReportExperimentStep,
    ScoreTopicsStep,
    Step,
    SummarizeStep,
)
from keyblock.search.methods import list_available_methods, resolve_distance
from keyblock.search.options import Method
from keyblock.tables.decoding import read_limited
from keyblock.tables.files import TableFile

type _StudyKind = Literal["evaluation", "calibration", "experiment"]

_TOPICS_PER_STEP = 64
_IMAGES_PER_STEP = 256
_MIN_CALIBRATION_QUERIES = 20


def evaluate(service: Service, request: Evaluate, files: Sequence[Upload]) -> JobInfo:
    study = _StudyBuilder(service, request, files)
    methods = study.resolve_methods(request.methods or ["auto"])
    for method in methods:
        resolve_distance(method, request.distance)
    if request.qrels is None:
        images = study.store_queries(request)
        plan = labels.plan_evaluation(images, study.load_classes(images), request.sample, request.seed)
    else:
        plan = _plan_qrels(study, request, request.qrels)
    writes_trec = request.trec or not plan.classes
    resolved = {"methods": methods, "cutoffs": sorted(set(request.cutoffs)), "trec": writes_trec}
    steps = _split_into_steps(ScoreTopicsStep, len(plan.topics), _TOPICS_PER_STEP)
    return study.submit_job(
        "evaluation", plan, request.model_copy(update=resolved), [*steps, SummarizeStep()]
    )


def calibrate(service: Service, request: Calibrate, files: Sequence[Upload]) -> JobInfo:
    """Score queries with a search's default options, because the calibration is applied to such results."""
    study = _StudyBuilder(service, request, files)
    if study.unread_files:
        raise Invalid("calibration takes no query images; name a CSV of labels with `labels`")
    available = list_available_methods(study.snapshot.model.record.list_descriptors())
    scoring = Evaluate.parse(
        request.model_dump() | {"methods": request.methods or available, "cutoffs": [20], "depth": 20}
    )
    images = StudyImages(study.snapshot, [])
    plan = labels.plan_evaluation(images, study.load_classes(images), request.sample, request.seed)
    if len(plan.topics) < _MIN_CALIBRATION_QUERIES:
        raise Invalid(
            f"calibration needs {_MIN_CALIBRATION_QUERIES} queries and has {len(plan.topics)}; label or sample more"
        )
    scoring = scoring.model_copy(update={"methods": study.resolve_methods(scoring.methods)})
    steps = _split_into_steps(ScoreTopicsStep, len(plan.topics), _TOPICS_PER_STEP)
    return study.submit_job("calibration", plan, scoring, [*steps, CalibrateStep()])


def experiment(service: Service, request: Experiment, files: Sequence[Upload]) -> JobInfo:
    study = _StudyBuilder(service, request, files)
    images = study.store_queries(request)
    plan = labels.plan_experiment(images, study.load_classes(images), request.seed)
    steps = _split_into_steps(ExtractStudyFeaturesStep, len(images.names), _IMAGES_PER_STEP)
    return study.submit_job(
        "experiment", plan, request, [*steps, PlanMeasurementsStep(), ReportExperimentStep()]
    )


def _plan_qrels(study: _StudyBuilder, request: Evaluate, qrels_name: str) -> StudyPlan:
    with _prefix_errors("qrels"):
        qrels = read_qrels(study.take_file(qrels_name), request.encoding)
    study.encodings["qrels"] = qrels.legacy_encoding
    if request.topics is not None:
        with _prefix_errors("topics"):
            topics = read_topics(study.take_file(request.topics), request.encoding)
        lines, study.encodings["topics"] = topics.lines, topics.legacy_encoding
    elif qrels.names_queries or not qrels.judgments:
        lines = [TopicLine(name, [name]) for name in dict.fromkeys(j.topic for j in qrels.judgments)]
    else:
        raise Invalid("qrels whose topics are not the names of query images need a topics file; give both")
    return plan_topics(study.store_queries(request), lines, qrels.judgments)


@contextmanager
def _prefix_errors(option: str) -> Iterator[None]:
    try:
        yield
    except (Invalid, TooLarge) as error:
        raise type(error)(f"{option}: {error}") from None


def _split_into_steps(
    step_type: type[ScoreTopicsStep | ExtractStudyFeaturesStep], total: int, size: int
) -> list[Step]:
    return [step_type(start=start, unit_count=min(size, total - start)) for start in range(0, total, size)]


class _StudyBuilder:
    """Builds a job from one request's files and the snapshot that the job will use."""

    def __init__(self, service: Service, request: LabeledStudyRequest, files: Sequence[Upload]) -> None:
        service.get_searchable_snapshot(request.collection)
        self.unread_files = list(files)
        self._service, self._request = service, request
        self._collection = service.catalog.open_collection(request.collection)
        self._problems: list[Problem] = []
        self._labels: TableFile | None = None
        self.encodings: dict[str, str | None] = {}
        self.snapshot = service.catalog.get_snapshot(self._collection)
        if not self.snapshot.segments:
            raise Conflict(f"'{request.collection}' has no images yet; add some first", "collection_empty")
        if request.labels is not None:
            with _prefix_errors("labels"):
                self._labels = read_label_file(self.take_file(request.labels), request.key, request.encoding)
            self.encodings["labels"] = self._labels.legacy_encoding

    def resolve_methods(self, methods: Sequence[Method]) -> list[Method]:
        return list(dict.fromkeys(choose_method(self.snapshot, method) for method in methods))

    def take_file(self, name: str) -> bytes:
        """Read the part that an option names, and remove it from the query images."""
        file = next((file for file in self.unread_files if file.name == name), None)
        if file is None:
            raise Invalid(f"no `file` part is named {name!r}; send the file under that name")
        self.unread_files.remove(file)
        return read_limited(file.stream)

    def store_queries(self, request: QueryStudyRequest) -> StudyImages:
        """Store the other parts as query images, a chunk at a time."""
        self._problems += request.rejected
        uploads = []
        for chunk in split_files_into_chunks(self._unpack_queries()):
            files = [item for item in chunk if isinstance(item, SourceFile)]
            extents = write_pack(
                self._collection, [f.data for f in files], [f.name for f in files], "queries"
            )
            uploads += [
                QueryFile(name=file.name, sha256=hashlib.sha256(file.data).hexdigest(), extent=extent)
                for file, extent in zip(files, extents, strict=True)
            ]
            if len(uploads) > limits.BATCH_LINES:
                raise TooLarge(f"a study can have {limits.BATCH_LINES:,} query images; give fewer")
        if not uploads and (self.unread_files or request.rejected):
            cause = f" ({self._problems[0].name}: {self._problems[0].reason})" if self._problems else ""
            raise Invalid(f"the queries hold no image{cause}; give a directory or an archive of images")
        return StudyImages(self.snapshot, sorted(uploads, key=lambda upload: upload.name))

    def load_classes(self, images: StudyImages) -> labels.ClassLabels:
        if self._labels is not None:
            with _prefix_errors("labels"):
                return labels.label_by_table(images, self._labels, self._request.field, self._request.key)
        field = self._request.field
        return labels.label_by_field(images, field) if field else labels.label_by_directory(images)

    def submit_job(
        self, kind: _StudyKind, plan: StudyPlan, request: QueryStudyRequest, steps: list[Step]
    ) -> JobInfo:
        collection, problems = self._collection, [*self._problems, *plan.problems]
        encoding_note = "".join(
            f", {option} read as {name}" for option, name in self.encodings.items() if name
        )
        plan = plan.model_copy(update={"judgments": plan.judgments + encoding_note})
        plan_key = collection.put_checksummed(plan.model_dump_json(exclude={"problems"}).encode())
        pinned_keys = [plan_key, *dict.fromkeys(upload.extent.pack for upload in plan.uploads)]
        job = StudyJob(
            kind=kind,
            steps=steps,
            pinned_keys=pinned_keys,
            plan_key=plan_key,
            request=request.model_dump(mode="json", exclude={"rejected"}),
            snapshot_key=write_pin(collection),
            counts={"problems": len(problems)},
        )
        job.report_names = write_report(collection, job.id, problems)
        return start_job(self._service, collection, job)

    def _unpack_queries(self) -> Iterator[SourceItem]:
        names = set()
        for item in (item for file in self.unread_files for item in unpack_upload(file.name, file.stream)):
            if isinstance(item, RejectedFile):
                self._problems.append(Problem(name=item.name, status=item.status, reason=item.reason))
            elif item.name in names:
                self._problems.append(build_skip_problem(item.name, "an earlier query has this name"))
            else:
                names.add(item.name)
                yield item
