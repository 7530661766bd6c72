"""Collections, their settings and their codebooks."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from keyblock import limits
from keyblock.api.schemas.base import Page, PageRequest
from keyblock.collection.model_settings import ModelSettings
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.descriptors.options import OptionalDescriptor
from keyblock.search.options import Distance, Method
from keyblock.validation import CollectionRequest, Schema, with_error_message

_ModelName = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,95}(/[A-Za-z0-9][A-Za-z0-9_.-]{0,95})?$"),
    with_error_message("expected a model directory or a Hugging Face name such as facebook/dinov2-small"),
]


class CollectionInfo(Schema):
    """The current state of a collection."""

    name: str
    images: int
    settings: ModelSettings
    keyblocks: int = Field(description="The size of the codebook; 0 before the first training.")
    encoder: str | None
    reads_text: bool = Field(description="Whether an example may be a text.")
    methods: list[Method] = Field(description="The methods whose descriptors the collection has.")
    open_jobs: int
    revision: int = Field(description="Grows with every change.")
    model_version: str | None = Field(
        default=None,
        description="Changes with the settings, codebook, counts or encoder. Results carry it too.",
    )
    complexity_reason: str | None = Field(default=None, description="Why images have no complexity.")
    calibrations: list[str] = Field(
        default=[], description="The methods whose results state an expected P@20."
    )
    dropped_calibrations: dict[str, str] = Field(
        default={}, description="By method, why its calibration was dropped. Calibrate again to restore it."
    )


class CollectionList(Schema):
    """Every collection, by name."""

    collections: list[CollectionInfo]
    damaged: list[str] = Field(default=[], description="Collections whose manifest cannot be read.")

    def __iter__(self) -> Iterator[CollectionInfo]:  # type: ignore[override]
        return iter(self.collections)


class MethodInfo(Schema):
    """A ranking method."""

    name: Method
    label: str = Field(description="A short title. Related methods may share one.")
    description: str
    distances: list[Distance] = Field(
        default=[], description="The supported distances, the default first. Empty if none can be chosen."
    )
    supports_mean: bool = Field(default=True, description="If false, `combine=mean` ranks as `sum` does.")


class DescriptorInfo(Schema):
    """An optional descriptor, which training can enable or disable."""

    name: OptionalDescriptor
    label: str
    description: str


class MethodList(Schema):
    """Every ranking method, `auto` first, and every optional descriptor."""

    methods: list[MethodInfo]
    descriptors: list[DescriptorInfo]


class Train(CollectionRequest):
    """Settings to change; the others stay. With none, the model is retrained, starting from its codebook."""

    grid: int | None = Field(default=None, ge=2, le=limits.GRID)
    codebook_size: int | None = Field(
        default=None, ge=0, le=limits.CODEBOOK_SIZE, description="0 derives it from the image count."
    )
    nblock: NBlock | None = None
    order: Order | None = None
    smoothing: Smoothing | None = None
    enable: list[OptionalDescriptor] = Field(
        default=[], max_length=10, description="Optional descriptors to enable."
    )
    disable: list[OptionalDescriptor] = Field(default=[], max_length=10)
    seed: int | None = Field(
        default=None,
        ge=0,
        lt=1 << 32,
        description="Train a new codebook from this seed, ignoring the one in use.",
    )


class AddEncoder(CollectionRequest):
    """Add a pretrained encoder to a collection."""

    model: _ModelName | None = Field(
        default=None, description="A Hugging Face name. Omit it to upload the files of a model directory."
    )


class ListKeyblocks(CollectionRequest, PageRequest):
    """A page of the codebook, the most used keyblocks first."""


class KeyblockInfo(Schema):
    """One entry of the codebook."""

    code: int
    blocks: int = Field(description="How many of the collection's blocks have this code.")


class KeyblockPage(Page):
    """A page of the codebook."""

    keyblocks: list[KeyblockInfo]
    total: int


class GetPatch(CollectionRequest):
    """A block of the collection that is typical of one keyblock."""

    code: int = Field(ge=0, le=limits.CODEBOOK_SIZE)
