"""Checksums, which turn a damaged object into an error instead of a wrong result."""

from collections.abc import Iterable

import xxhash

from keyblock.errors import Damaged

CHECKSUM_LINE_BYTES = 17
"""The length of the line that `prepend_checksum` adds."""


def compute_checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def compute_stream_checksum(pieces: Iterable[bytes]) -> int:
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return digest.intdigest()


def build_damage_error(key: str) -> Damaged:
    return Damaged(f"the stored object {key} is damaged; run `keyblock check`")


def prepend_checksum(data: bytes) -> bytes:
    return b"%016x\n" % compute_checksum(data) + data


def strip_checksum(content: bytes, key: str) -> bytes:
    data = content[CHECKSUM_LINE_BYTES:]
    if content[:CHECKSUM_LINE_BYTES] != b"%016x\n" % compute_checksum(data):
        raise build_damage_error(key)
    return data
