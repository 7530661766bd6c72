"""The table of descriptors, from which storage, extraction, training and the public options are derived.

Implementations are `module:function` references that the `collection` package resolves on first use, so
reading the table imports no numerical library.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

type Layout = Literal["fixed", "bin-major", "ragged"]
"""`bin-major` is Fortran order, so that a scan reads only the query's bins. `ragged` rows differ in length."""

type Artifact = Literal["encoder", "counts"]


@dataclass(frozen=True)
class Descriptor:
    """Columns that are computed for every image, either from its pixels or from other columns.

    `extract`, `extract_text` and `encode` receive each of `inputs`, `settings` and `artifacts` as a keyword
    argument. The descriptor's tag names their versions, so that a change to one starts a back-fill.
    """

    name: str
    columns: tuple[str, ...]
    _: KW_ONLY
    layout: Layout = "fixed"
    shared_group: str | None = None
    """Descriptors with equal dependencies may share a group, so that a segment has fewer objects."""
    inputs: tuple[str, ...] = ()
    """Columns of descriptors that precede this one in the table."""
    settings: tuple[str, ...] = ()
    """Fields of `ModelSettings`."""
    artifacts: tuple[Artifact, ...] = ()

    extract: str | None = None
    """`(pixels, ...) -> Columns` for one image. Further columns in the result are not computed again.

    The result must depend on the pixels, settings and artifacts only: `inputs` merely avoid repeated work.
    """
    extract_column: str | None = None
    """`(pixels, column) -> Array`, if one column costs a query much less than all of them."""
    extract_text: str | None = None
    """`(text, ...) -> Columns` for a text example."""
    fit: str | None = None
    """`(TrainingSet) -> Columns`. The arrays are stored in the model, and `encode` receives them as `parameters`."""
    parameter_prefix: str | None = None
    """Precedes the stored names of the fitted arrays. None means the descriptor's name and a colon."""
    encode: str | None = None
    """`(...) -> Columns` for many images, one row each."""
    build_index: str | None = None
    """`(column, rows) -> Columns`: the stored form of a column, and index columns named `<column>_*`."""

    is_optional: bool = False
    """Whether `ModelSettings.descriptors` must enable it. Users then see `label` and `description`."""
    label: str = ""
    description: str = ""

    @property
    def group(self) -> str:
        """The name of the bundle that stores the columns in each segment."""
        return self.shared_group or self.name

    def get_parameter_prefix(self) -> str:
        return f"{self.name}:" if self.parameter_prefix is None else self.parameter_prefix

    def explain_absence(self, collection_name: str) -> str:
        """Return a message with the command that adds this descriptor to a collection."""
        command = (
            f"train {collection_name} --enable {self.name}"
            if self.is_optional
            else f"encoder add {collection_name} facebook/dinov2-small"
        )
        return f"'{collection_name}' has no {self.name} descriptor; get it with `keyblock {command}`"


_VECTOR_INDEX = "keyblock.search.index.vectors:build_vector_columns"

# fmt: off
DESCRIPTORS = [
    Descriptor(
        "blocks", ("blocks",), settings=("grid",),
        extract="keyblock.descriptors.color64:extract_blocks"),
    Descriptor(
        "views", ("views",), inputs=("blocks",),
        extract="keyblock.descriptors.fused:extract_views"),
    Descriptor(
        "color64", ("color64",), shared_group="colour",
        extract="keyblock.descriptors.color64:extract_color64"),
    Descriptor(
        "histograms", ("lab", "luv", "yuv", "hsv", "rgb"), layout="bin-major", shared_group="colour",
        extract="keyblock.descriptors.histograms:extract_histograms",
        extract_column="keyblock.descriptors.histograms:compute_histogram"),
    Descriptor(
        "irm", ("irm_regions", "irm_areas", "irm_class", "irm_coarse"),
        extract="keyblock.descriptors.irm:extract_regions",
        is_optional=True, label="Regions", description="Matches images region by region."),
    Descriptor(
        "gabor", ("gabor",),
        extract="keyblock.descriptors.gabor:extract_gabor",
        is_optional=True, label="Texture", description="Matches by Gabor texture alone."),
    Descriptor(
        "color-names", ("color-names",),
        extract="keyblock.descriptors.color_names:extract_color_names",
        is_optional=True, label="Named colours", description="Matches by basic colour categories."),
    Descriptor(
        "fingerprint", ("fingerprint", "fingerprint_key"),
        extract="keyblock.descriptors.fingerprint:extract_fingerprint",
        is_optional=True, label="Fingerprints", description="Finds near-duplicates."),
    Descriptor(
        "neural", ("neural",), artifacts=("encoder",), build_index=_VECTOR_INDEX,
        extract="keyblock.descriptors.neural:extract_image_vector",
        extract_text="keyblock.descriptors.neural:extract_text_vector"),
    Descriptor(
        "codes", ("codes",), inputs=("blocks",),
        fit="keyblock.complexity.descriptors:fit_codebook", parameter_prefix="",
        encode="keyblock.complexity.descriptors:encode_blocks"),
    Descriptor(
        "fused", ("fused",), inputs=("views",), shared_group="codes", build_index=_VECTOR_INDEX,
        fit="keyblock.descriptors.projection:fit_parameters", parameter_prefix="projection:",
        encode="keyblock.descriptors.projection:encode_views"),
    Descriptor(
        "complexity", ("complexity",), inputs=("codes",), artifacts=("counts",),
        encode="keyblock.complexity.descriptors:encode_complexity"),
]
# fmt: on


def find_descriptor(column: str) -> Descriptor | None:
    """Return the descriptor that produces `column`, which may be one of its index columns."""
    for descriptor in DESCRIPTORS:
        stem = column.rpartition("_")[0] if descriptor.build_index else None
        if column in descriptor.columns or stem in descriptor.columns:
            return descriptor
    return None


def get_descriptor(column: str) -> Descriptor:
    """Return the descriptor that produces `column`, or raise `KeyError`."""
    if (descriptor := find_descriptor(column)) is None:
        raise KeyError(f"No descriptor produces the column {column!r}")
    return descriptor


def get_layout(column: str) -> Layout:
    """Return the layout of any column. Those that no descriptor declares are `fixed`."""
    descriptor = find_descriptor(column)
    return descriptor.layout if descriptor and column in descriptor.columns else "fixed"
