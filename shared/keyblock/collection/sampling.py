"""Samples of a collection that depend only on its content, not on names, timing or insertion order."""

import numpy as np

from keyblock.arrays import Array
from keyblock.collection.snapshot import Snapshot


def sample_by_content(snapshot: Snapshot, size: int) -> Array:
    """Return the (segment index, row index) of the `size` distinct images with the lowest hashes, in order."""
    hashes, addresses = np.empty(0, np.uint64), np.empty((0, 2), np.int64)
    for index, digests in enumerate(snapshot.iter_live_columns("sha256")):
        rows = snapshot.get_live_rows(index)
        hashes = np.concatenate([hashes, digests[:, :8].copy().view(">u8").ravel()])
        addresses = np.concatenate([addresses, np.column_stack([np.full(len(rows), index), rows])])
        lowest = np.unique(hashes, return_index=True)[1][:size]
        hashes, addresses = hashes[lowest], addresses[lowest]
    return addresses


def gather_rows(snapshot: Snapshot, column: str, addresses: Array) -> Array:
    """Return the rows of `column` at `addresses`, with one segment resident at a time."""
    first = snapshot.segments[addresses[0, 0]].get_column(column)
    values = np.empty((len(addresses), *first.shape[1:]), first.dtype)
    for index in np.unique(addresses[:, 0]).tolist():
        in_segment, segment = addresses[:, 0] == index, snapshot.segments[index]
        values[in_segment] = segment.get_column(column)[addresses[in_segment, 1]]
        segment.release_pages(column)
    return values
