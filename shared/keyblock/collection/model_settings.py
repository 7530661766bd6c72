"""The settings of a collection's model."""

from pydantic import Field

from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.descriptors.options import OptionalDescriptor
from keyblock.validation import Schema


class ModelSettings(Schema):
    """The settings of a collection's model. Retraining keeps them."""

    grid: int = 6
    codebook_size: int | None = Field(default=None, description="Null derives it from the image count.")
    nblock: NBlock = "bi"
    order: Order = "raster"
    smoothing: Smoothing = "paper"
    descriptors: tuple[OptionalDescriptor, ...] = Field(
        default=(), description="The enabled optional descriptors."
    )
    seed: int = Field(default=0, description="The random seed of k-means.")
