"""Listing the keyblocks of the codebook, and rendering an example block for each."""

from collections.abc import Iterator

import numpy as np

from keyblock.api.handlers.cursors import decode_cursor, encode_cursor
from keyblock.api.schemas.base import Download
from keyblock.api.schemas.collections import GetPatch, KeyblockInfo, KeyblockPage, ListKeyblocks
from keyblock.api.service import Service
from keyblock.arrays import Array
from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.errors import NotFound
from keyblock.imaging import thumbnails
from keyblock.imaging.decode import decode_image

_MAX_CANDIDATE_COUNT = 32


def list_keyblocks(service: Service, request: ListKeyblocks) -> KeyblockPage:
    snapshot = service.get_searchable_snapshot(request.collection)
    block_counts = snapshot.memoize("block counts", lambda: _count_blocks_by_code(snapshot))
    start = abs((decode_cursor(request.cursor, int) or (0,))[0])
    stop = start + request.limit
    codes = np.argsort(-block_counts, kind="stable")[start:stop].tolist()
    return KeyblockPage(
        keyblocks=[KeyblockInfo(code=code, blocks=int(block_counts[code])) for code in codes],
        total=len(block_counts),
        next_cursor=encode_cursor(stop) if stop < len(block_counts) else None,
    )


def get_patch(service: Service, request: GetPatch) -> Download:
    snapshot = service.get_searchable_snapshot(request.collection)
    address, block = _find_typical_block(snapshot, request.code)
    grid = snapshot.model.settings.grid
    row, column = divmod(block, grid)

    def render_patch() -> Iterator[bytes]:
        box = (column / grid, row / grid, (column + 1) / grid, (row + 1) / grid)
        yield thumbnails.encode_thumbnail(decode_image(snapshot.read_preview(address), box).pixels)

    return Download(
        "image/jpeg", render_patch(), version=f"{snapshot.get_sha256(address)[:32]}-{grid}-{block}"
    )


def _count_blocks_by_code(snapshot: Snapshot) -> Array:
    size = snapshot.model.record.keyblock_count
    counts = (np.bincount(codes.ravel(), minlength=size) for codes in snapshot.iter_live_columns("codes"))
    return sum(counts, np.zeros(size, np.int64))


def _find_typical_block(snapshot: Snapshot, code: int) -> tuple[RowAddress, int]:
    """Sample blocks with `code` from the largest segment that has any, and return the nearest to the keyblock."""
    for index, segment in sorted(enumerate(snapshot.segments), key=lambda item: -item[1].row_count):
        rows, blocks = np.nonzero(
            (segment.get_column("codes") == code) & snapshot.build_live_mask(index)[:, None]
        )
        if len(rows):
            step = -(-len(rows) // _MAX_CANDIDATE_COUNT)
            rows, blocks = rows[::step], blocks[::step]
            differences = segment.get_column("blocks")[rows, blocks] - snapshot.model.codebook[code]
            nearest = np.square(differences).sum(1).argmin()
            return (index, int(rows[nearest])), int(blocks[nearest])
    raise NotFound(f"no block of '{snapshot.collection.name}' has the code {code}", "keyblock_not_found")
