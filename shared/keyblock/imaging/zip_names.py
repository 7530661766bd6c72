"""The names of zip members, whose encoding an archive need not declare."""

import posixpath
import re
import unicodedata
import zipfile
from collections.abc import Sequence

_UTF8_FLAG = 0x800
# Windows writes names in the system's OEM or ANSI code page; macOS and Linux write UTF-8 without its flag.
_WESTERN_ENCODINGS = ("cp437", "cp850")
_DOUBLE_BYTE_ENCODINGS = ("cp932", "gb18030", "big5", "cp949")
_CYRILLIC_ENCODINGS = ("cp866", "cp1251")
_CONSECUTIVE_HIGH_BYTES = re.compile(rb"[\x80-\xff]{2}")
_TRAIL_BYTE_BACKSLASH = re.compile(rb"[\x81-\xfe]\\(?:\.\w+$|.*/)|(?:^|_|/.*)[\x81-\xfe]\\")
"""Byte 0x5C where a separator is implausible: before the extension, after one letter, or in a path with `/`."""
_CONCLUSIVE_UTF8 = re.compile(rb"[\x80-\xff]{6}|[A-Za-z][\xc3-\xcc]|[\xc3-\xc8].[A-Za-z]")
"""A long word or an accented Latin one. A shorter word in a code page can be valid UTF-8 by chance."""
_TWO_BYTE_LETTER_PAIR = re.compile("([\u00c0-\u02af\u0370-\u07ff])([\u00c0-\u02af\u0370-\u07ff])")


def decode_names(members: Sequence[zipfile.ZipInfo]) -> list[str]:
    """Decode each undeclared name as UTF-8, or in the one code page that is detected for the archive."""
    raw_names = [_get_raw_name(member) for member in members]
    encodings = {name: "utf-8" for name in raw_names if name}
    if legacy_names := [name for name in encodings if not _is_plausible_utf8(name)]:
        code_page = _detect_code_page(legacy_names)
        if code_page not in _WESTERN_ENCODINGS:
            legacy_names += [name for name in encodings if not _CONCLUSIVE_UTF8.search(name)]
        encodings |= dict.fromkeys(legacy_names, code_page)
    return [
        name.decode(encodings[name], "surrogateescape") if name else member.filename
        for name, member in zip(raw_names, members, strict=True)
    ]


def _get_raw_name(member: zipfile.ZipInfo) -> bytes | None:
    """Return the bytes of a name in an undeclared encoding; None if `member.filename` is already correct."""
    # zipfile replaces `filename` by the Unicode Path field, and decodes other unflagged names as cp437.
    if member.flag_bits & _UTF8_FLAG or member.filename != member.orig_filename or member.filename.isascii():
        return None
    return member.filename.encode("cp437")


def _is_plausible_utf8(raw_name: bytes) -> bool:
    """GBK's "图片" is also valid UTF-8, but for a Greek letter that is followed by a Latin one."""
    try:
        pair = _TWO_BYTE_LETTER_PAIR.search(raw_name.decode())
    except UnicodeDecodeError:
        return False
    if pair is None or _CONCLUSIVE_UTF8.search(raw_name):
        return True
    first_script, second_script = (unicodedata.name(letter, "").partition(" ")[0] for letter in pair.groups())
    return first_script == second_script


def _detect_code_page(raw_names: Sequence[bytes]) -> str:
    """Detect one encoding for the whole archive, since a single name is often too short to decide."""
    import chardet

    # Extensions and ASCII components would dilute the sample, and a repeated directory would dominate it.
    components = (part for name in raw_names for part in posixpath.splitext(name)[0].split(b"/"))
    sample = b" %s " % b" ".join(dict.fromkeys(part for part in components if not part.isascii()))
    candidates: tuple[str, ...] = _DOUBLE_BYTE_ENCODINGS
    if not any(map(_TRAIL_BYTE_BACKSLASH.search, raw_names)):
        may_be_cyrillic = _CONSECUTIVE_HIGH_BYTES.search(sample) is not None
        candidates = _WESTERN_ENCODINGS + _CYRILLIC_ENCODINGS * may_be_cyrillic + candidates
    detected = chardet.detect(
        sample, include_encodings=candidates, no_match_encoding=candidates[0], compat_names=False
    )
    return detected["encoding"] or candidates[0]
