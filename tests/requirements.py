"""Programs and data that some tests require. If one is missing they skip, except in CI, where they fail."""

import os
import shutil
from pathlib import Path

import pytest


def skip_or_fail(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(*names):
    """Return the path of the first of these programs that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    return skip_or_fail(f"{names[0]} is not on PATH")


def require_photo_sets():
    directory = os.environ.get("KEYBLOCK_TEST_DATA")
    if not directory or not Path(directory, "wang").is_dir():
        skip_or_fail("KEYBLOCK_TEST_DATA does not name a directory with the photo sets")
    return Path(directory).resolve()
