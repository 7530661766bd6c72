"""Finding images by the SHA-256 of their bytes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from keyblock.collection.snapshot import Snapshot

_PREFIX_BITS = 20


def find_names_by_hash(snapshot: Snapshot, hashes: Iterable[str]) -> defaultdict[str, list[str]]:
    """Return the names of the live images that have each of the hexadecimal `hashes`."""
    targets = set(hashes)
    names: defaultdict[str, list[str]] = defaultdict(list)
    # A table indexed by the leading bits rejects nearly every row in one pass, so no sorted index is stored.
    is_target_prefix = np.zeros(1 << _PREFIX_BITS, np.bool_)
    is_target_prefix[[int(target[:8], 16) >> (32 - _PREFIX_BITS) for target in targets]] = True
    for segment, live in zip(snapshot.segments, snapshot.live_masks, strict=True) if targets else ():
        column = segment.get_column("sha256")
        prefixes = column.view(">u4")[:, 0] >> (32 - _PREFIX_BITS)
        for row in np.flatnonzero(is_target_prefix[prefixes]).tolist():
            if (live is None or live[row]) and (sha256 := column[row].tobytes().hex()) in targets:
                names[sha256].append(segment.get_name(row))
    return names
