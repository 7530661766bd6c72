"""Cursors: the sort key of a page's last item, as opaque text."""

import base64
import json
from typing import Any

from keyblock.errors import Invalid


def encode_cursor(*key: str | float) -> str:
    return base64.urlsafe_b64encode(json.dumps(key).encode()).decode().rstrip("=")


def decode_cursor(cursor: str | None, *types: type) -> tuple[Any, ...] | None:
    """Return the sort key, whose parts must have `types`, or None for the first page."""
    if not cursor:
        return None
    try:
        key = tuple(json.loads(base64.urlsafe_b64decode(cursor + "==")))
        if tuple(map(type, key)) == types:
            return key
    except ValueError, TypeError, RecursionError:
        pass
    raise Invalid(f"cursor: {cursor[:40]!r} is not a cursor of this list", "invalid_cursor")
