"""Reading the lines of a batch file, for the client and the server alike."""

import io
from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

from keyblock import limits
from keyblock.errors import Invalid, TooLarge
from keyblock.tables.decoding import detect_encoding, validate_encoding


def get_batch_encoding(stream: BinaryIO, requested: str | None) -> str:
    """Validate `requested`, or detect the encoding from the first `limits.TABLE_BYTES` of a seekable stream."""
    stream.seek(0)
    return validate_encoding(requested) if requested else detect_encoding(stream.read(limits.TABLE_BYTES))


def read_batch_lines(stream: BinaryIO, encoding: str) -> Iterator[tuple[int, bytes]]:
    """Yield each non-blank line as UTF-8, with its 1-based number, from the start of a seekable stream.

    Undecodable bytes are preserved, so that their line fails alone when it is parsed.
    """
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    line_count, starts_array, ends_array = 0, False, False
    try:
        for number in count(1):
            raw_line = text.readline(limits.QUERY_BYTES + 1)
            if not raw_line:
                break
            line = raw_line.removeprefix("\ufeff").strip().encode(errors="surrogateescape")
            if max(len(raw_line), len(line)) > limits.QUERY_BYTES:
                raise TooLarge(
                    f"line {number} is longer than the {limits.QUERY_BYTES >> 20} MiB that a query may hold"
                )
            if line:
                line_count += 1
                if line_count > limits.BATCH_LINES:
                    raise TooLarge(f"a batch can have {limits.BATCH_LINES:,} lines; split it")
                starts_array |= line_count == 1 and line.startswith(b"[")
                ends_array = line.endswith(b"]")
                yield number, line
    except UnicodeError:
        raise Invalid(f"the batch is not valid {encoding}; name its encoding with --encoding") from None
    finally:
        if not stream.closed:
            text.detach()  # Otherwise the wrapper closes the caller's stream.
    if starts_array and ends_array:
        raise Invalid("the batch is a JSON array; write one query a line, as `jq -c '.[]'` does")
