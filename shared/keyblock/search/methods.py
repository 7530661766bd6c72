"""The table of ranking methods. It imports no numerical library, so that `--help` can read it."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from keyblock.descriptors.registry import Descriptor, get_descriptor
from keyblock.errors import Conflict, Invalid

Distance = Literal["euclidean", "squared-euclidean", "manhattan"]
Scorer = Literal["unit-vectors", "vectors", "bins", "vsm", "histogram"]
Reranker = Literal["regions", "diffusion"]

AUTO = "auto"
_AUTO_CANDIDATES = ("neural", "fused")

_EUCLIDEAN_ONLY: tuple[Distance, ...] = ("euclidean", "squared-euclidean")
_MANHATTAN_FIRST: tuple[Distance, ...] = ("manhattan", *_EUCLIDEAN_ONLY)
_EUCLIDEAN_FIRST: tuple[Distance, ...] = (*_EUCLIDEAN_ONLY, "manhattan")


@dataclass(frozen=True)
class MethodSpec:
    """A ranking method: `scorer` scans a descriptor's `column`, and `rerankers` reorder the result by default.

    The first of `distances` is the default. A method without any has a measure of its own.
    """

    label: str
    description: str
    column: str
    scorer: Scorer
    distances: tuple[Distance, ...] = ()
    rerankers: tuple[Reranker, ...] = ()

    @property
    def descriptor(self) -> Descriptor:
        return get_descriptor(self.column)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that an example must have, in addition to `rerank_column`."""
        return self.descriptor.columns if "regions" in self.rerankers else (self.column,)

    @property
    def rerank_column(self) -> str:
        """The unit vectors that diffusion and confidence read."""
        return self.column if self.scorer == "unit-vectors" else "fused"


# fmt: off
METHODS = {
    "fused": MethodSpec(
        "Overall look", "Colour, texture and shape in one vector that is fitted to the collection.",
        "fused", "unit-vectors", _EUCLIDEAN_ONLY, ("diffusion",)),
    "neural": MethodSpec(
        "Subject", "A pretrained encoder's vector, which matches what an image shows.",
        "neural", "unit-vectors", _EUCLIDEAN_ONLY, ("diffusion",)),
    "vsm": MethodSpec(
        "Keyblocks, weighted", "The vector space model: keyblock counts weighted by tf-idf.",
        "codes", "vsm"),
    "histogram": MethodSpec(
        "Keyblock counts", "The histogram model: unweighted keyblock counts.",
        "codes", "histogram"),
    "color64": MethodSpec(
        "Colour and texture", "The whole image's colour correlogram, texture moments and colour moments.",
        "color64", "vectors", _EUCLIDEAN_FIRST),
    "irm": MethodSpec(
        "Regions", "Integrated region matching of segmented images.",
        "irm_coarse", "vectors", rerankers=("regions",)),
    **{space: MethodSpec(
        "Colour", f"An 8×8×8 histogram in the {space.upper()} colour space.",
        space, "bins", _MANHATTAN_FIRST) for space in get_descriptor("lab").columns},
    "color-names": MethodSpec(
        "Named colours", "The share of pixels in each of 12 basic colour categories.",
        "color-names", "vectors", _MANHATTAN_FIRST),
    "gabor": MethodSpec(
        "Texture", "Gabor filter responses at 4 scales and 6 orientations.",
        "gabor", "vectors", _EUCLIDEAN_FIRST),
}
# fmt: on

AUTO_SPEC = replace(
    METHODS["fused"], label="Best available", description="neural if there is an encoder, otherwise fused."
)
"""What users are told about `auto`."""


def list_available_methods(descriptor_names: Container[str]) -> list[str]:
    """Return the methods, without `auto`, of a model that has these descriptors enabled."""
    return [name for name, spec in METHODS.items() if spec.descriptor.name in descriptor_names]


def resolve_method(method: str, descriptor_names: Container[str], collection_name: str) -> str:
    """Resolve `auto`. Raise `Conflict` if the method's descriptor is not among `descriptor_names`."""
    if method == AUTO:
        return next(name for name in _AUTO_CANDIDATES if METHODS[name].descriptor.name in descriptor_names)
    if (descriptor := METHODS[method].descriptor).name not in descriptor_names:
        raise Conflict(descriptor.explain_absence(collection_name), "descriptor_missing")
    return method


def resolve_distance(method: str, distance: Distance | None) -> Distance:
    """Return `distance`, or the method's default for None. Raise `Invalid` if the method does not support it."""
    supported = METHODS[method].distances
    if distance is None:
        return supported[0] if supported else "euclidean"
    if distance not in supported:
        hint = f"choose {' or '.join(supported)}" if supported else "it has its own measure, so leave it out"
        raise Invalid(f"Method {method} does not take the distance {distance}: {hint}.")
    return distance
