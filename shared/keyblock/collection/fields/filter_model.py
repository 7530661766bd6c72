"""The conditions by which a search or a listing selects images."""

from typing import Annotated

from pydantic import AfterValidator, Field

from keyblock import limits
from keyblock.validation import Request, ShortText, with_error_message

_Date = Annotated[
    str,
    Field(pattern=r"^[0-9]{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12][0-9]|3[01]))?)?$"),
    with_error_message("write YYYY, YYYY-MM or YYYY-MM-DD"),
]
_Count = Annotated[int, Field(ge=0, le=1 << 40)]
_MAX_FOLDER_COUNT = 100


def _check_folder_count(value: object) -> object:
    if isinstance(value, tuple) and len(value) > _MAX_FOLDER_COUNT:
        raise ValueError(f"folder has {len(value)} entries")
    return value


_Folders = Annotated[
    ShortText | tuple[ShortText, ...] | None,
    AfterValidator(_check_folder_count),
    with_error_message(f"give a folder name, or a list of up to {_MAX_FOLDER_COUNT}"),
]


class ImageFilter(Request):
    """Conditions that an image must all meet. Bounds are inclusive."""

    folder: _Folders = Field(default=None, description="In or below this folder, or any of several.")
    contains: ShortText | None = Field(
        default=None, description="The name holds this text, in any letter case."
    )
    camera: ShortText | None = Field(
        default=None, description="The EXIF camera holds this text, in any letter case."
    )
    taken_from: _Date | None = Field(
        default=None, description="YYYY, YYYY-MM or YYYY-MM-DD. A `taken` field overrides the EXIF date."
    )
    taken_to: _Date | None = None
    min_width: _Count | None = None
    max_width: _Count | None = None
    min_height: _Count | None = None
    max_height: _Count | None = None
    min_bytes: _Count | None = None
    max_bytes: _Count | None = None
    min_complexity: float | None = None
    max_complexity: float | None = None
    where: tuple[ShortText, ...] = Field(
        default=(),
        max_length=limits.FIELDS,
        description="Tests on your own fields: `place=Oslo`, `place!=Oslo`, `year>=1950`, `scanned<2020-03-25`.",
    )
