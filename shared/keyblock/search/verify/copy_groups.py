"""Splitting similar images into groups of verified copies, with a number of comparisons linear in their count."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import cv2
import numpy as np

from keyblock.arrays import Array
from keyblock.search.verify.copy_verification import (
    READ_ERRORS,
    Comparison,
    ImageFile,
    compare_files,
    have_different_dates,
    read_frames,
)
from keyblock.search.verify.registration import render_gray

MAX_FILE_COUNT = 4096
"""The maximum number of files for one call of `group_copies`, whose signatures then take 270 MB."""

_SIGNATURE_SIDE = 128
_PREVIEW_SIDE = 512
_COMPARISON_BUDGET = 160
_MIN_ATTEMPT_COUNT = 2
_ROUND_COUNT = 3


@dataclass(frozen=True)
class CopyGroup:
    """A group of file indices. `copies` maps each verified copy of `keep` to whether it also contains `keep`."""

    keep: int
    copies: dict[int, bool] = field(default_factory=dict)


def group_copies(
    files: Sequence[ImageFile], progress: Callable[[float], None] = lambda fraction: None
) -> list[CopyGroup]:
    """Put each file in exactly one group, alone if it has no copy. Of equally good files, the first is kept."""
    grouper = _CopyGrouper(files, progress)
    remaining = sorted(range(len(files)), key=lambda index: -files[index].pixel_count)
    groups: list[CopyGroup] = []
    for _ in range(_ROUND_COUNT):
        new_groups, remaining = grouper.form_groups(remaining)
        groups += new_groups
    return groups + [CopyGroup(index) for index in remaining]


class _CopyGrouper:
    """Compares each file only with the few groups whose signatures are nearest to its own."""

    def __init__(self, files: Sequence[ImageFile], progress: Callable[[float], None]) -> None:
        self._files = files
        self._progress = progress
        self._visit_count = 0
        self._attempt_count = max(_MIN_ATTEMPT_COUNT, _COMPARISON_BUDGET // max(1, len(files)))
        self._comparisons: dict[tuple[int, int], Comparison] = {}

    def form_groups(self, indices: Sequence[int]) -> tuple[list[CopyGroup], list[int]]:
        """Return the groups, and the files that were replaced but are not a copy of any file that is kept."""
        groups, replacements = self._select_originals(indices)
        remaining = []
        for index in (index for index in indices if index in replacements):
            replacement = replacements[index]
            while replacement in replacements:
                replacement = replacements[replacement]
            # Containment is not transitive within a tolerance, so it is verified against the last replacement.
            for keep in (replacement, *self._find_nearest(index, list(groups))):
                contains = self._compare_pair(keep, index).contains
                if contains[keep > index]:
                    groups[keep].copies[index] = contains[keep < index]
                    break
            else:
                remaining.append(index)
        return list(groups.values()), remaining

    def _select_originals(self, indices: Sequence[int]) -> tuple[dict[int, CopyGroup], dict[int, int]]:
        """Return an empty group for each file to keep, and for each other file the better file that replaced it."""
        groups: dict[int, CopyGroup] = {}
        replacements: dict[int, int] = {}
        for index in indices:
            self._visit_count += 1
            for incumbent in self._find_nearest(index, list(groups)):
                if (keep := self._compare_pair(incumbent, index).keep) is None:
                    continue
                if sorted((incumbent, index))[keep] == incumbent:
                    replacements[index] = incumbent
                    break
                replacements[incumbent] = index
                del groups[incumbent]
            else:
                groups[index] = CopyGroup(index)
        return groups, replacements

    def _compare_pair(self, one: int, other: int) -> Comparison:
        """Compare two files, with the lower index first, and cache the result."""
        first, second = pair = min(one, other), max(one, other)
        if pair not in self._comparisons:
            self._comparisons[pair] = compare_files(
                self._files[first], self._files[second], self._report_progress
            )
        return self._comparisons[pair]

    def _find_nearest(self, index: int, others: Sequence[int]) -> list[int]:
        others = [
            other for other in others if not have_different_dates(self._files[index], self._files[other])
        ]
        if len(others) < 2:
            return others
        order = np.argsort(self._distances[index, others], kind="stable")
        return [others[position] for position in order[: self._attempt_count]]

    @functools.cached_property
    def _distances(self) -> Array:
        """The squared distances between signatures, which unlike fingerprints distinguish forms on one template."""
        signatures = np.zeros((len(self._files), _SIGNATURE_SIDE, _SIGNATURE_SIDE), np.float32)
        for signature, file in zip(signatures, self._files, strict=True):
            with suppress(*READ_ERRORS):
                signature[:] = _match_orientation(self._compute_signature(file), signatures[0])
        vectors = signatures.reshape(len(signatures), -1)
        vectors -= vectors.mean(axis=0)  # Otherwise float32 would round away the differences.
        distances = vectors @ vectors.T
        norms = distances.diagonal().copy()
        distances *= -2
        distances += norms
        distances += norms[:, None]
        return np.asarray(distances)

    def _compute_signature(self, file: ImageFile) -> Array:
        """Return the mean of the grey thumbnails of all frames."""
        total, frame_count = np.zeros((_SIGNATURE_SIDE, _SIGNATURE_SIDE), np.float32), 0
        for frame in read_frames(file.read(), _PREVIEW_SIDE):
            self._report_progress()
            gray = render_gray(frame, _PREVIEW_SIDE).astype(np.float32)
            total += cv2.resize(gray, total.shape, interpolation=cv2.INTER_AREA)
            frame_count += 1
        return total / max(1, frame_count)

    def _report_progress(self) -> None:
        self._progress(min(1, self._visit_count / len(self._files)))


def _match_orientation(signature: Array, reference: Array) -> Array:
    """Return the rotation or reflection of `signature` that is nearest to `reference`."""
    variants = [np.rot90(side, turns) for side in (signature, signature.T) for turns in range(4)]
    return variants[int(np.argmax([np.vdot(variant, reference) for variant in variants]))]
