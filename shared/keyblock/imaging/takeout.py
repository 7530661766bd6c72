"""Capture times from Google Takeout's JSON sidecars, the only record of them for many exported photos."""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from keyblock.imaging.dates import format_unix_time

_MAX_SIDECAR_BYTES = 64 << 10
ARCHIVE_ROOT = "Takeout"

type SidecarReader = Callable[[str], str | None]
"""Returns the capture time in the sidecar of a given name, or a false value if there is none."""

# static/dashboard/upload/takeout.js mirrors these naming rules for files that a browser reads.
_IMAGE_NAME = re.compile(r"(.*/)?(.*?)(\(\d+\))?(\.[^./]*)?", re.DOTALL)
_EDITED_SUFFIX = re.compile(
    r"-(?:edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|измененный|編集済み)$"
)
_MAX_STEM_LENGTH = 46


def find_sidecar_time(image_name: str, read_sidecar: SidecarReader) -> str:
    """Return the capture time from the first sidecar of `image_name` that has one, or ""."""
    return next(filter(None, map(read_sidecar, _list_sidecar_names(image_name))), "")


def is_sidecar_candidate(name: str, size: int) -> bool:
    return name.endswith(".json") and size <= _MAX_SIDECAR_BYTES


def read_sidecar_file(path: str) -> str:
    if os.path.isfile(path):  # noqa: PTH113 - building a Path costs more than the call
        with suppress(OSError), Path(path).open("rb") as stream:
            return parse_sidecar(stream)
    return ""


def parse_sidecar(stream: IO[bytes]) -> str:
    """Return `photoTakenTime` as `YYYY-MM-DDTHH:MM:SS` in UTC, or "" if `stream` is any other file."""
    content = stream.read(_MAX_SIDECAR_BYTES)
    with suppress(ValueError, LookupError, TypeError, OverflowError, OSError, RecursionError):
        if timestamp := int(json.loads(content)["photoTakenTime"]["timestamp"]):
            return format_unix_time(timestamp)
    return ""


def _list_sidecar_names(image_name: str) -> Iterable[str]:
    """Google truncates a sidecar's name, and moves a counter to its end: `a(1).jpg` has `a.jpg(1).json`.

    An edited copy shares the sidecar of its original.
    """
    match = _IMAGE_NAME.fullmatch(image_name)
    assert match is not None
    directory, stem, counter, extension = match.groups("")
    # The counter may also have been part of the name that was uploaded.
    variants = [(stem + counter, ""), (stem, counter), (_EDITED_SUFFIX.sub("", stem), counter)]
    return dict.fromkeys(
        f"{directory}{(variant + extension + suffix)[:_MAX_STEM_LENGTH]}{trailing_counter}.json"
        for variant, trailing_counter in variants
        for suffix in (".supplemental-metadata", "")
    )
