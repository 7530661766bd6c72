"""The option types of a search. This module imports no numerical library, so that `--help` stays fast."""

from typing import TYPE_CHECKING, Literal

from keyblock.search.methods import AUTO, METHODS
from keyblock.search.methods import Distance as Distance

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[AUTO, *METHODS]
Combine = Literal["sum", "min", "max", "mean"]
BatchKind = Literal["search", "complexity"]
