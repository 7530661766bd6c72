"""The sort orders of listings and the formats of batch results."""

from typing import Literal

ResultFormat = Literal["jsonl", "csv", "trec"]
Sort = Literal["name", "-name", "complexity", "-complexity", "taken", "-taken"]
