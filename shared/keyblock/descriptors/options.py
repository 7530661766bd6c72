"""The names of the optional descriptors, as an option type."""

from typing import TYPE_CHECKING, Literal

from keyblock.descriptors.registry import DESCRIPTORS

if TYPE_CHECKING:
    OptionalDescriptor = str
else:
    OptionalDescriptor = Literal[*(descriptor.name for descriptor in DESCRIPTORS if descriptor.is_optional)]
