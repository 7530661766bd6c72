"""Image names: relative, with `/`, in NFC, and valid as UTF-8 for any source path."""

import posixpath
import re
import unicodedata
from collections.abc import Callable

from keyblock import limits
from keyblock.errors import Invalid

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_DRIVE_PREFIX = re.compile("^(?:[A-Za-z]:(?:/|$))+")
_HASH_DIGIT_COUNT = 8
_MAX_DISPLAY_NAME_LENGTH = 200


def clean_name(raw: str) -> str:
    """Return the image name for the path `raw`. The function is idempotent."""
    text = unicodedata.normalize("NFC", _UNPRINTABLE.sub(_percent_encode, raw)).replace("\\", "/")
    name = _DRIVE_PREFIX.sub("", "/".join(part for part in text.split("/") if part not in ("", ".", "..")))
    if not name:
        raise Invalid(f"'{format_display_name(raw)}' contains no file name; give one such as trip/beach.jpg")
    if len(name.encode()) > limits.NAME_BYTES:
        raise Invalid(f"the name is longer than {limits.NAME_BYTES} bytes; shorten it or its directories")
    return name


def format_display_name(raw: str) -> str:
    """Return a printable name for reports, for a path that `clean_name` may reject."""
    return _UNPRINTABLE.sub(_percent_encode, raw[-_MAX_DISPLAY_NAME_LENGTH:])


def insert_hash(name: str, digest_hex: str) -> str:
    """Insert hash digits before the extension: `a/b.jpg` becomes `a/b-1f0c9e2d.jpg`."""
    stem, extension = posixpath.splitext(name)
    if len(extension) > _HASH_DIGIT_COUNT:
        stem, extension = name, ""
    suffix = f"-{digest_hex[:_HASH_DIGIT_COUNT]}{extension}"
    max_stem_bytes = limits.NAME_BYTES - len(suffix.encode())
    return stem.encode()[:max_stem_bytes].decode(errors="ignore") + suffix


def _percent_encode(match: re.Match[str]) -> str:
    code = ord(match.group())
    # Python represents an undecodable byte as the lone surrogate U+DC00 + byte.
    return f"%{code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code:02X}"


def resolve_collision(name: str, sha256: str, get_hash: Callable[[str], str | None]) -> str:
    """Append hash digits to `name` until it is free or holds `sha256`. `get_hash` returns None for a free name."""
    digits = sha256
    while get_hash(name) not in (None, sha256):
        name = insert_hash(name, digits)
        # A name at the length limit cannot grow, so a second collision needs other digits.
        digits = digits[1:] + digits[0]
    return name
