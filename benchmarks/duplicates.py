"""Precision and recall of verified copies on seeded edits of real photographs, beside `imagehash`.

Run `python -m benchmarks.duplicates DIRECTORY...` to print the figures for the JPEG files below them.
"""

import io
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image

from benchmarks.edits import EDITS, encode_jpeg
from benchmarks.same_picture import is_same_picture
from keyblock.arrays import Array
from keyblock.descriptors import fingerprint
from keyblock.imaging.decode import decode_image
from keyblock.search.corpus import Corpus, MemorySegment
from keyblock.search.verify.candidates import COLUMNS, find_similar_groups
from keyblock.search.verify.copy_groups import group_copies
from keyblock.search.verify.copy_verification import ImageFile

COPIES_PER_PHOTO = 2
"""With several copies of a photograph, the copies must also be matched with each other."""

MAX_HAMMING = 20

Pairs = set[tuple[int, int]]
"""Pairs of images, the earlier first."""


@dataclass(frozen=True)
class PairScore:
    """Scores over pairs of images. A pair is correct when both were made from the same file.

    Photo sets hold duplicates of their own, which no label records. `strict_precision` counts them as wrong.
    `precision` counts a pair as right too when `is_same_picture` matches the two files that it was made from.
    """

    precision: float
    strict_precision: float
    recall: float
    recall_by_edit: dict[str, float]


@dataclass(frozen=True)
class DuplicateBenchmarkResult:
    """`phash` is scored at the Hamming distance that gives it the best strict F1 on this very sample.

    `original_kept` is the share of the groups with an edit whose suggested image is an unedited file, and
    `enlargement_kept` the share in which it is an edit with more pixels than its source.
    """

    images: int
    keyblock: PairScore
    original_kept: float
    enlargement_kept: float
    grouping_cpu_seconds: float
    phash: PairScore
    phash_threshold: int


def measure_duplicates(files: Sequence[Path], edited: int = 700, seed: int = 0) -> DuplicateBenchmarkResult:
    """Add edits of `edited` of the files to all of the files, and look for the copies."""
    sources, edits, contents = zip(*_generate_edits(files, edited, seed), strict=True)
    # The images are shuffled because the first of equally good files is kept, and the unedited ones come first.
    order = np.random.default_rng(seed).permutation(len(contents)).tolist()
    shuffled_groups, cpu_seconds = find_copy_groups([contents[index] for index in order])
    groups = [[order[index] for index in group] for group in shuffled_groups]
    pairs = {pair for group in groups for pair in combinations(sorted(group), 2)}
    images = [Image.open(io.BytesIO(data)) for data in contents]
    hashes = [int(str(imagehash.phash(Image.open(io.BytesIO(data)))), 16) for data in contents]
    threshold, phash_pairs = _find_best_phash_pairs(np.array(hashes, np.uint64), sources)
    keyblock_score, phash_score = (
        _score_pairs(found, files, sources, edits) for found in (pairs, phash_pairs)
    )
    kept = [group[0] for group in groups if any(edits[index] for index in group)]
    pixel_counts = [image.width * image.height for image in images]
    original_kept = float(np.mean([not edits[index] for index in kept]))
    enlargement_kept = float(np.mean([pixel_counts[index] > pixel_counts[sources[index]] for index in kept]))
    return DuplicateBenchmarkResult(
        len(sources), keyblock_score, original_kept, enlargement_kept, cpu_seconds, phash_score, threshold
    )


def open_file(data: bytes) -> ImageFile:
    photo = decode_image(data)
    return ImageFile(lambda: data, photo.width, photo.height, photo.format, photo.taken, photo.camera)


def find_copy_groups(contents: Sequence[bytes]) -> tuple[list[list[int]], float]:
    """Return groups of indices with the file to keep first, and their CPU seconds after indexing."""
    files = [open_file(data) for data in contents]
    fingerprints = [fingerprint.extract_fingerprint(decode_image(data).pixels) for data in contents]
    columns = {
        name: np.stack([fingerprint_columns[name] for fingerprint_columns in fingerprints])
        for name in COLUMNS
    }
    names = np.array([f"{row:09}" for row in range(len(files))])
    start, groups = time.process_time(), []
    for similar in find_similar_groups(Corpus([MemorySegment(names, columns)], [None], np.empty(0))):
        rows = [row for _, row in similar]
        for group in group_copies([files[row] for row in rows]):
            if group.copies:
                groups.append([rows[index] for index in (group.keep, *group.copies)])
    return groups, time.process_time() - start


def _generate_edits(files: Sequence[Path], edited: int, seed: int) -> Iterator[tuple[int, str, bytes]]:
    """Yield (source index, edit name, JPEG) for every unedited file in order, and then for the copies."""
    for source, file in enumerate(files):
        yield source, "", file.read_bytes()
    rng = np.random.default_rng(seed)
    for source in rng.permutation(len(files))[:edited].tolist():
        original = Image.fromarray(decode_image(files[source].read_bytes()).pixels)
        for edit in rng.choice(list(EDITS), COPIES_PER_PHOTO, replace=False).tolist():
            yield source, edit, encode_jpeg(EDITS[edit](original, rng))


def _score_pairs(
    pairs: Pairs, files: Sequence[Path], sources: Sequence[int], edits: Sequence[str]
) -> PairScore:
    unseeded_pairs = [sorted((sources[i], sources[j])) for i, j in pairs if sources[i] != sources[j]]
    seeded_count = len(pairs) - len(unseeded_pairs)
    confirmed_count = sum(is_same_picture(files[one], files[other]) for one, other in unseeded_pairs)
    return PairScore(
        precision=(seeded_count + confirmed_count) / (len(pairs) or 1),
        strict_precision=seeded_count / (len(pairs) or 1),
        recall=seeded_count / _count_seeded_pairs(sources),
        recall_by_edit={
            name: float(np.mean([(sources[i], i) in pairs for i, edit in enumerate(edits) if edit == name]))
            for name in EDITS
            if name in edits
        },
    )


def _count_seeded_pairs(sources: Sequence[int]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(sources).values())


def _find_best_phash_pairs(hashes: Array, sources: Sequence[int]) -> tuple[int, Pairs]:
    close_pairs = {}
    for later, value in enumerate(hashes):
        distances = np.bitwise_count(hashes[:later] ^ value)
        for earlier in np.flatnonzero(distances <= MAX_HAMMING).tolist():
            close_pairs[earlier, later] = int(distances[earlier])

    def select_pairs(threshold: int) -> Pairs:
        return {pair for pair, distance in close_pairs.items() if distance <= threshold}

    def compute_f1(threshold: int) -> float:
        pairs = select_pairs(threshold)
        return (
            2 * sum(sources[i] == sources[j] for i, j in pairs) / (len(pairs) + _count_seeded_pairs(sources))
        )

    best = max(range(MAX_HAMMING + 1), key=compute_f1)
    return best, select_pairs(best)


if __name__ == "__main__":
    print(
        measure_duplicates(
            sorted(file for directory in sys.argv[1:] for file in Path(directory).rglob("*.jpg"))
        )
    )
