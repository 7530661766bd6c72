"""The options of the papers' experiments."""

from typing import Literal

Study = Literal["complexity", "precision", "examples", "all"]
CodebookSizes = Literal["rule", "paper"]
