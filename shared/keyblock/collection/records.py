"""The base class and the identifiers of stored records."""

import secrets

from pydantic import BaseModel, ConfigDict

KEY_PATTERN = "[0-9a-f]{16}"
RECORD_VERSION_PREFIX = "record-"
ARCHIVED_RECORD_NAME = "archived-record"
"""The object that holds a finished job's record once the manifest no longer references it."""
IMAGE_ID_INDEX_BITS = 20
"""An image id is the sequence number of the write that added it, followed by this many bits of its index."""


def generate_id() -> str:
    return secrets.token_hex(8)


class Record(BaseModel):
    """A stored record. Only the private copy that a commit supplies may be changed."""

    model_config = ConfigDict(defer_build=True)
