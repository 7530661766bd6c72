"""An inverted index that finds the counted code strings that are near-copies of a given one.

A resized or recompressed copy keeps most of its original's codes, at the same positions. If the original
stayed in the counts, the copy would have few unseen n-blocks and a far lower complexity.
"""

from dataclasses import dataclass, fields

import numpy as np

from keyblock.arrays import Array, Columns
from keyblock.kernels import kernel

MAX_NEAR_COPIES = 8
MIN_AGREEMENT = 1 / 3
"""The fraction of equal positions above chance. Half-size copies have about 0.7, unrelated photos 0.1."""
MIN_EQUAL_POSITIONS = 4
"""Fewer equal codes are common among unrelated images, so a 2×2 grid has no near-copies."""
MAX_POSTING_LENGTH = 1024
"""A position is ignored if more strings than this share its code, which bounds the time per look-up."""

_ARRAY_PREFIX = "near_copy_"


@dataclass(frozen=True)
class NearCopyIndex:
    """For each position and code, the strings that have that code at that position."""

    strings: Array
    """(n, blocks) uint16: the distinct code strings."""
    postings: Array
    """(blocks, n) uint32: for each position, the rows of `strings` sorted by their code at it."""
    offsets: Array
    """(blocks, codes + 1) uint32: where each code's rows start in `postings`."""

    @classmethod
    def from_strings(cls, strings: Array, codebook_size: int) -> NearCopyIndex:
        postings = np.empty(strings.shape[::-1], np.uint32)
        offsets = np.zeros((len(postings), codebook_size + 1), np.uint32)
        for position, codes in enumerate(strings.T):
            postings[position] = np.argsort(codes, kind="stable")
            offsets[position, 1:] = np.bincount(codes, minlength=codebook_size).cumsum()
        return cls(strings, postings, offsets)

    @classmethod
    def from_arrays(cls, arrays: Columns) -> NearCopyIndex | None:
        """Invert `to_arrays`. Return None if `arrays` has no index."""
        names = [_ARRAY_PREFIX + field.name for field in fields(cls)]
        return cls(*(np.asarray(arrays[name]) for name in names)) if names[0] in arrays else None

    def to_arrays(self) -> dict[str, Array]:
        return {_ARRAY_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    def find_rows(self, queries: Array) -> Array:
        """Return the (queries, MAX_NEAR_COPIES) rows of the near-copies, closest first and padded with -1.

        A string that equals the query is not returned.
        """
        return _find_rows(queries, self.strings, self.postings, self.offsets)


@kernel("u2[:,:], u2[:,:], u4[:,:], u4[:,:]")
def _find_rows(queries: Array, strings: Array, postings: Array, offsets: Array) -> Array:
    query_count, block_count = queries.shape
    result = np.full((query_count, MAX_NEAR_COPIES), -1, np.int64)
    votes = np.zeros(len(strings), np.uint16)
    candidates = np.empty(min(len(strings), block_count * MAX_POSTING_LENGTH), np.int64)
    top_votes = np.empty(MAX_NEAR_COPIES, np.int64)
    for query in range(query_count):
        candidate_count = position_count = vote_count = 0
        for position in range(block_count):
            code = np.int64(queries[query, position])
            rows = postings[position, offsets[position, code] : offsets[position, code + 1]]
            if len(rows) <= MAX_POSTING_LENGTH:
                position_count += 1
                vote_count += len(rows)
                for row in rows:
                    if not votes[row]:
                        candidates[candidate_count] = row
                        candidate_count += 1
                    votes[row] += 1
        chance = vote_count / max(len(strings), 1)
        min_votes = max(chance + MIN_AGREEMENT * (position_count - chance), MIN_EQUAL_POSITIONS)
        top_votes[:] = 0
        for row in candidates[:candidate_count]:
            row_votes = votes[row]
            votes[row] = 0
            if row_votes < min_votes or row_votes <= top_votes[-1]:
                continue
            difference_count = 0
            for position in range(block_count):
                difference_count += strings[row, position] != queries[query, position]
            if difference_count:
                rank = MAX_NEAR_COPIES - 1
                while rank and top_votes[rank - 1] < row_votes:
                    top_votes[rank], result[query, rank] = top_votes[rank - 1], result[query, rank - 1]
                    rank -= 1
                top_votes[rank], result[query, rank] = row_votes, row
    return result
