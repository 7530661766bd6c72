"""A field value that removing a copy would lose."""

from pydantic import Field

from keyblock.validation import Schema


class FieldConflict(Schema):
    """A value of a copy that cannot be carried over to the image that is kept."""

    name: str = Field(description="The copy.")
    field: str = Field(description="One of your fields, `EXIF date` or `EXIF camera`.")
    value: str
    kept_value: str

    def __str__(self) -> str:
        return f"{self.field} is {self.value!r}, but {self.kept_value!r} on the image that is kept"
