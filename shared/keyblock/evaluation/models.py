"""The request and report schemas of evaluations, calibrations and experiments."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keyblock import limits
from keyblock.collection.problems import Problem
from keyblock.evaluation.options import CodebookSizes, Study
from keyblock.search.options import Combine, Distance, Method
from keyblock.validation import CollectionRequest, Schema, ShortText

type Cell = str | int | float | None
type Row = dict[str, Cell]
ReportName = Literal["evaluation", "calibration", "complexity", "precision", "examples"]

MAX_REPEATS = 20

_Methods = Annotated[list[Method], Field(max_length=20)]
_SampleSize = Annotated[int, Field(ge=1, le=limits.BATCH_LINES)]


class LabeledStudyRequest(CollectionRequest):
    """The source of the images' classes. By default, an image's class is its directory."""

    labels: ShortText | None = Field(
        None, description="The file name of the `file` part that is a table of image names and labels."
    )
    field: ShortText | None = Field(
        None, description="The collection's field that holds the labels; with `labels`, that file's column."
    )
    key: ShortText | None = Field(
        None, description="The title of the `labels` column with the image names. Null detects it."
    )
    encoding: ShortText | None = Field(
        None, description="The encoding of the labels, qrels and topics, such as `cp1251`. Null detects it."
    )
    seed: int = Field(0, ge=0, lt=1 << 32, description="Decides every random choice.")


class QueryStudyRequest(LabeledStudyRequest):
    """Each `file` part that no option names is a query image, named as `class/1.jpg`, or an archive of them."""

    rejected: list[Problem] = Field(
        [], max_length=limits.UPLOAD_FILES, description="Files that the sender has left out, to be reported."
    )


class Evaluate(QueryStudyRequest):
    """Score ranking methods against judgments. Without query images, the collection's own are sampled."""

    qrels: ShortText | None = Field(
        None, description="The file name of the `file` part with TREC qrels, or a `query,relevant` table."
    )
    topics: ShortText | None = Field(
        None, description="The file name of the `file` part that lists each topic's example images."
    )
    methods: _Methods = Field([], description="Empty takes `auto`.")
    distance: Distance | None = Field(None, description="Null takes each method's own.")
    combine: Combine = "sum"
    rerank: bool | None = Field(None, description="Null re-ranks `fused` and `neural` only.")
    cutoffs: list[Annotated[int, Field(ge=1, le=limits.MATCHES)]] = Field(
        [10, 20, 100], min_length=1, max_length=10, description="The k of P@k, R@k and nDCG@k."
    )
    depth: int = Field(limits.MATCHES, ge=1, le=limits.MATCHES, description="How many matches are scored.")
    sample: _SampleSize = Field(1000, description="How many of the collection's images serve as queries.")
    trec: bool = Field(
        False, description="Also write TREC runs and qrels. With `qrels`, that is always done."
    )

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.topics is not None and self.qrels is None:
            raise ValueError("topics requires qrels; give both")
        if self.qrels is not None and (self.labels or self.field):
            raise ValueError("give either qrels or labels, not both")
        if max(self.cutoffs) > self.depth:
            raise ValueError(f"a cutoff of {max(self.cutoffs)} exceeds the depth of {self.depth}; lower it")
        return self


class Calibrate(LabeledStudyRequest):
    """Learn what P@20 to expect at each confidence, so that later results can state it."""

    methods: _Methods = Field([], description="Empty takes every method that the collection has.")
    sample: _SampleSize = Field(1000, description="How many of the collection's images serve as queries.")


class Experiment(QueryStudyRequest):
    """Rerun the papers' experiments. Without query images, 21 of each class are held out."""

    study: Study = "all"
    codebook: CodebookSizes = Field(
        "paper", description="`paper` takes Table 1's sizes; `rule` scales them to the collection."
    )
    repeats: int = Field(
        1,
        ge=1,
        le=MAX_REPEATS,
        description="Measure with this many codebooks, from `seed` upwards, and report how the results vary.",
    )


class Report(Schema):
    """The content of a job's `NAME.json`. `NAME.html` shows it, and each table is also `NAME-TABLE.csv`."""

    name: ReportName
    title: str
    setup: Row
    tables: dict[str, list[Row]] = Field(description="The main table comes first.")
    problems: list[Problem]
