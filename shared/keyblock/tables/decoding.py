"""Decoding users' text files."""

import codecs
import io
import re
from itertools import islice
from typing import BinaryIO

from keyblock import limits
from keyblock.errors import Invalid, TooLarge

_WESTERN_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ALL_ENCODINGS = (
    *_WESTERN_ENCODINGS, "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8-r",
    "cp932", "cp949", "gb18030", "big5hkscs",
)  # fmt: skip
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff](?:[0-~]?[\x80-\xff])*+[0-~]?")
_NON_WESTERN_WORD = re.compile(
    rb"[^\0-\x80\x85\x91-\x97\xa0\xab\xbb]{3}"  # Three non-ASCII bytes that are not Western punctuation,
    rb"|(?:[\x81-\xaa\xac-\xc6][@-\xfe]){2}"  # two Shift-JIS or Big5 characters,
    rb"|[ei]\xfe|\xfe[klmt]"  # or a Turkish s-cedilla where Icelandic has no thorn.
)
_MAX_SAMPLE_RUNS = 10_000
# Python has these codecs too, but they take quadratic time or produce lone surrogates.
_EXCLUDED_CODECS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")


def read_limited(stream: BinaryIO) -> bytes:
    """Read a whole file of at most `limits.TABLE_BYTES`."""
    data = stream.read(limits.TABLE_BYTES + 1)
    if len(data) > limits.TABLE_BYTES:
        raise TooLarge(f"the file is over {limits.TABLE_BYTES >> 20} MiB; split it")
    return data


def detect_encoding(data: bytes) -> str:
    """Return the encoding of `data`.

    chardet misdetects a single accent as Greek or Thai, and a mostly English table as Windows-1252. Other code
    pages are therefore candidates only if a word may be in one, and chardet then gets only the non-ASCII words.
    """
    import chardet

    runs = (
        () if b"\0" in data else islice(_NON_ASCII_RUN.finditer(data), _MAX_SAMPLE_RUNS)
    )  # NUL implies UTF-16.
    words = b" ".join(data[max(run.start() - 1, 0) : run.end() + 1] for run in runs)
    sample, candidates = (
        (words, _ALL_ENCODINGS) if _NON_WESTERN_WORD.search(words) else (data, _WESTERN_ENCODINGS)
    )
    result = chardet.detect(
        sample, include_encodings=candidates, max_bytes=len(sample) + 1, compat_names=False
    )
    if result["encoding"] is None:
        raise Invalid(f"the file is not text (it looks like {result['mime_type']}); save it as UTF-8 text")
    return "utf-8" if result["encoding"] == "ascii" else result["encoding"]


def validate_encoding(name: str) -> str:
    """Return Python's name for the encoding that a user has named."""
    try:
        encoding = codecs.lookup(name).name
        if encoding not in _EXCLUDED_CODECS:
            return io.TextIOWrapper(io.BytesIO(), encoding).encoding  # Raises for codecs such as zlib.
    except LookupError, ValueError:
        pass
    raise Invalid(f"encoding: {name[:100]!r} is not a known text encoding; give one such as utf-8 or cp1251")


def decode_text(data: bytes, encoding: str | None = None) -> tuple[str, str]:
    """Return the text without a byte order mark, and its encoding, which is detected if `encoding` is None."""
    encoding = validate_encoding(encoding) if encoding else detect_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(
            f"line {line} is not valid {encoding}; name the file's encoding with --encoding"
        ) from None


def get_legacy_encoding(encoding: str) -> str | None:
    """Return `encoding` unless it is UTF. Reports name the others, because their detection is uncertain."""
    return None if encoding.startswith("utf") else encoding
