"""The stability and bias of complexity: `python -m benchmarks.complexity DATA/wang DATA/caltech`."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import spearmanr

from keyblock import Keyblock
from keyblock.arrays import Array
from keyblock.client.collection import Collection

SIZES = (50, 200, 700)
COPY_COUNT = 50
OUTSIDE_COUNT = 100


def measure_collection(collection: Collection, paths: Sequence[Path], size: int) -> dict[str, float]:
    """Add the first `size` of `paths`, then 2% more with `train`, then 12% more, and retrain from a new seed."""

    def add_files(start: int, stop: int) -> None:
        collection.add_bytes((f"{row:05}.jpg", paths[row].read_bytes()) for row in range(start, stop))

    def get_complexities() -> Array:
        return np.array([image.complexity for image in collection.images()][:size])

    add_files(0, size)
    history = [get_complexities()]
    copies = [collection.complexity(_halve_image(path)).examples[0] for path in paths[:COPY_COUNT]]
    outside = [collection.complexity(path).examples[0] for path in paths[-OUTSIDE_COUNT:]]
    add_files(size, round(1.02 * size))
    collection.train()
    history.append(get_complexities())
    add_files(round(1.02 * size), round(1.14 * size))
    history.append(get_complexities())
    collection.train(seed=1)
    history.append(get_complexities())
    steps = zip(("+2%", "+12%", "new seed"), history, history[1:], strict=False)
    return {name: float(spearmanr(before, after).statistic) for name, before, after in steps} | {
        "photo/copy": float(np.median(history[0][:COPY_COUNT] / np.array([r.complexity for r in copies]))),
        "outside percentile": float(np.median(np.array([report.percentile for report in outside]))),
    }


def _halve_image(path: Path) -> bytes:
    pixels = cv2.resize(np.asarray(cv2.imread(str(path))), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", pixels)[1].tobytes()


def main() -> None:
    for photo_set in map(Path, sys.argv[1:]):
        paths = sorted(photo_set.glob("*/*/*.jpg"))
        shuffled = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]
        with tempfile.TemporaryDirectory() as data, Keyblock(data) as library:
            for size in SIZES:
                figures = measure_collection(library.collection(f"first-{size}"), shuffled, size)
                print(
                    photo_set.name,
                    size,
                    *(f"{name}: {value:.3f}" for name, value in figures.items()),
                    sep="\t",
                )


if __name__ == "__main__":
    main()
