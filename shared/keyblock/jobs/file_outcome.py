"""The effect of importing one file."""

from typing import Literal

from pydantic import Field

from keyblock.collection.problems import Problem
from keyblock.validation import Schema


class FileOutcome(Schema):
    """What an import does with a readable file."""

    name: str = Field(description="The name that the file is stored under.")
    action: Literal["add", "replace", "unchanged", "skip"]
    duplicate_of: str | None = Field(default=None, description="Another image with the same bytes.")

    @property
    def is_indexed(self) -> bool:
        return self.action in ("add", "replace")

    def build_problem(self, file_name: str) -> Problem | None:
        """Return the line of the import's report for the file that was sent as `file_name`, if it needs one."""
        if self.action == "skip":
            return Problem(name=file_name, status="skipped", reason=f"a duplicate of {self.duplicate_of}")
        if self.action == "replace":
            return Problem(name=self.name, status="indexed", reason="replaced the image of this name")
        if self.action == "add" and self.name != file_name:
            reason = f"another image has this name, so both are kept, and this one is named {self.name}"
            return Problem(name=file_name, status="indexed", reason=reason)
        return None
