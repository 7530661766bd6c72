"""The complexity of an image: the perplexity of its code string (Shen §2.1 and §2.3)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.complexity.count_table import sum_weights_by_key
from keyblock.complexity.nblocks import (
    NBlockCounts,
    build_code_strings,
    drop_last_code,
    get_scan_order,
    pack_nblocks,
)

_BATCH_BLOCK_COUNT = 8192
_QUANTILE_COUNT = 1000
_UNSEEN_CODE_COUNT = 0.5
"""The count N(w) of a code that no other image has. The paper assumes that no such code occurs."""


@dataclass(frozen=True)
class _LeftOutStrings:
    """The counted code strings that are subtracted from the counts while each of n images is scored."""

    strings: Array
    """(n, m, blocks): the image's own string, and then its near-copies."""
    weights: Array
    """(n, m, 1): 1 for a string that is subtracted, and 0 for padding or an own string that is not counted."""

    def get_keys(self, length: int) -> Array:
        """Return the (n, m, blocks − length + 1) packed n-blocks of `strings`."""
        keys = pack_nblocks(self.strings.reshape(-1, self.strings.shape[2]), length)
        return keys.reshape(*self.strings.shape[:2], -1)


def compute_complexity(codes: Array, counts: NBlockCounts) -> Array:
    """Compute Eq. 1 and 2 for (n, grid²) raster codes. It is NaN with one keyblock or no other counted string."""
    values = np.empty(len(codes), np.float32)
    for rows, bits in _iterate_surprise(codes, counts):
        values[rows] = np.exp2(bits.sum(axis=1) / bits.shape[1])
    return values


def compute_surprise(codes: Array, counts: NBlockCounts) -> Array:
    """Return −log₂ of each block's probability, as (n, grid²) float32 in raster order and NaN where undefined."""
    values = np.empty(codes.shape, np.float32)
    for rows, bits in _iterate_surprise(codes, counts):
        values[rows, get_scan_order(counts.grid, counts.variant.order)] = bits
    return values


def compute_quantiles(complexities: Array) -> Array:
    """Return at most 1,000 ascending, evenly spaced quantiles of `complexities`."""
    ranked = np.sort(complexities[~np.isnan(complexities)]).astype(np.float32)
    if len(ranked) <= _QUANTILE_COUNT:
        return ranked
    return ranked[(2 * np.arange(_QUANTILE_COUNT) + 1) * len(ranked) // (2 * _QUANTILE_COUNT)]


def compute_percentiles(values: Array, reference: Array) -> Array:
    """Return the percentage of `reference` below each value, with ties counted as half. NaN stays NaN."""
    if not len(reference):
        return np.full(np.shape(values), np.nan)
    values = np.asarray(values, reference.dtype)
    ranks = reference.searchsorted(values, "left") + reference.searchsorted(values, "right")
    return np.where(np.isnan(values), np.nan, 50 * ranks / len(reference))


def _iterate_surprise(codes: Array, counts: NBlockCounts) -> Iterator[tuple[slice, Array]]:
    """Yield each block's surprise in reading order, in batches of rows that fit in the CPU cache."""
    is_paper = counts.variant.smoothing == "paper"
    compute_probabilities = _compute_paper_probabilities if is_paper else _compute_witten_bell_probabilities
    batch_size = _BATCH_BLOCK_COUNT // counts.grid**2
    for start in range(0, len(codes), batch_size):
        rows = slice(start, start + batch_size)
        strings = build_code_strings(codes[rows], counts.grid, counts.variant.order)
        left_out = _select_left_out(strings, counts)
        other_count = counts.string_count - left_out.weights.sum(axis=1)
        total = np.where((other_count > 0) & (counts.size > 1), other_count * counts.grid**2, np.nan)
        yield rows, -np.log2(compute_probabilities(left_out, total, counts))


def _select_left_out(strings: Array, counts: NBlockCounts) -> _LeftOutStrings:
    left_out, is_counted = strings[:, None], counts.contains_strings(strings)[:, None]
    if index := counts.near_copy_index:
        rows = index.find_rows(strings)
        rows = rows[:, (rows >= 0).any(axis=0)]
        left_out = np.concatenate([left_out, index.strings[rows]], axis=1)
        is_counted = np.hstack([is_counted, rows >= 0])
    return _LeftOutStrings(np.ascontiguousarray(left_out), is_counted[:, :, None].astype(np.float64))


def _compute_paper_probabilities(left_out: _LeftOutStrings, total: Array, counts: NBlockCounts) -> Array:
    """Apply to each block the longest of Eq. 7, 8 and 9 for which it has the history."""
    uni_counts, *longer_counts = (
        _count_remaining(counts, f"nblocks{length}", left_out.get_keys(length), left_out.weights)[:, 0]
        for length in counts.variant.lengths
    )
    uni_counts = np.maximum(uni_counts, _UNSEEN_CODE_COUNT)
    probability = _compute_uniblock_probability(uni_counts, total)
    if len(longer_counts) >= 1:
        probability[:, 1:] = _compute_biblock_probability(
            longer_counts[0], uni_counts[:, :-1], total, counts.size
        )
    if len(longer_counts) >= 2:
        probability[:, 2:] = _compute_triblock_probability(
            longer_counts[1], longer_counts[0][:, :-1], uni_counts[:, :-2], total, counts.size
        )
    return probability


def _compute_uniblock_probability(n_w: Array, total: Array) -> Array:
    """Compute P(w) by Eq. 7, from N(w) and the sum of N over the codebook."""
    return np.asarray(n_w / total)


def _compute_biblock_probability(n_vw: Array, n_v: Array, total: Array, size: int) -> Array:
    """Compute P(w | v) by Eq. 8, from N(vw) and N(v)."""
    prior = n_v / (total * size)
    return np.asarray(np.where(n_vw > 0, n_vw / n_v * (1 - prior), prior))


def _compute_triblock_probability(n_uvw: Array, n_uv: Array, n_u: Array, total: Array, size: int) -> Array:
    """Compute P(w | uv) by Eq. 9, from N(uvw), N(uv) and N(u)."""
    prior = np.where(n_uv > 0, n_uv / (n_u * size), n_u / (total * size**2))
    return np.asarray(np.where(n_uvw > 0, n_uvw / np.maximum(n_uv, 1) * (1 - prior), prior))


def _compute_witten_bell_probabilities(
    left_out: _LeftOutStrings, total: Array, counts: NBlockCounts
) -> Array:
    """Compute each block's probability by interpolated Witten–Bell smoothing of a uniform distribution.

    P(w | h) = (N(hw) + T(h) P(w | shorter h)) / (N(h·) + T(h)), where T(h) distinct codes follow h.
    """
    shape = left_out.strings[:, 0].shape
    probability = np.where(np.isnan(total), np.nan, np.full(shape, 1 / max(counts.size, 1)))
    for length in counts.variant.lengths:
        keys, weights = left_out.get_keys(length), left_out.weights
        histories = drop_last_code(keys)
        occurrences = _count_remaining(counts, f"nblocks{length}", keys, weights)
        followed = _count_remaining(counts, f"followed{length}", histories, weights)[:, 0]
        # An n-block that only left-out strings have removes one follower, however often it repeats.
        lost_followers = weights * (occurrences == 0) / np.maximum(_sum_by_key(keys, weights), 1)
        followers = np.rint(_count_remaining(counts, f"followers{length}", histories, lost_followers)[:, 0])
        followers = np.maximum(followers, 1)  # An unseen history keeps the lower-order probability.
        lower_order = probability[:, length - 1 :]
        lower_order[:] = (occurrences[:, 0] + followers * lower_order) / (followed + followers)
    return probability


def _count_remaining(counts: NBlockCounts, table_name: str, keys: Array, weights: Array) -> Array:
    """Return the count of each of (n, m, k) keys, less the `weights` of its occurrences in its image's row."""
    remaining = counts.tables[table_name][keys]
    if weights.any():
        remaining -= _sum_by_key(keys, weights)
    return remaining


def _sum_by_key(keys: Array, weights: Array) -> Array:
    """For each of (n, m, k) keys, sum the `weights` of the equal keys with the same first index."""
    flat_weights = (weights * np.ones(keys.shape)).reshape(len(keys), -1)
    return sum_weights_by_key(keys.reshape(len(keys), -1), flat_weights).reshape(keys.shape)
