"""The report of one file or item that a job could not process as given."""

from typing import Literal

from keyblock.validation import Schema


class Problem(Schema):
    """A file or line that needs the user's attention. An `indexed` file was renamed or replaced another."""

    name: str
    status: Literal["indexed", "skipped", "failed"]
    reason: str
