"""A histogram over basic color categories (Tahaghoghi §2.1)."""

import colorsys
import functools

import cv2
import numpy as np

from keyblock.arrays import Array, Pixels

NAMES = (
    "black", "grey", "white", "red", "orange", "yellow",
    "green", "cyan", "blue", "purple", "pink", "brown",
)  # fmt: skip

_HUE_UPPER_BOUNDS = (
    (14, "red"), (42, "orange"), (68, "yellow"), (165, "green"), (200, "cyan"),
    (258, "blue"), (310, "purple"), (342, "pink"), (360, "red"),
)  # fmt: skip


def extract_color_names(pixels: Pixels) -> dict[str, Array]:
    """Return the `color-names` column: the fraction of pixels in each of `NAMES`, (12,) float32."""
    cells = cv2.calcHist([pixels], [0, 1, 2], None, [16] * 3, [0, 256] * 3).ravel()
    counts = np.bincount(_get_cell_categories(), weights=cells, minlength=len(NAMES))
    return {"color-names": (counts / counts.sum()).astype(np.float32)}


def classify_color(red: float, green: float, blue: float) -> str:
    """Return the category of an sRGB color whose channels range from 0 to 1."""
    hue, saturation, value = colorsys.rgb_to_hsv(red, green, blue)
    if value < 0.17:
        return "black"
    if saturation < 0.15 or saturation * value < 0.08:
        return "white" if value > 0.8 else "grey"
    name = next(name for bound, name in _HUE_UPPER_BOUNDS if hue * 360 < bound)
    if name == "red" and saturation < 0.5:
        return "pink" if value > 0.65 else "brown"
    if name == "orange" and value < 0.7:
        return "brown"
    if name == "yellow" and value < 0.6:
        return "brown" if hue * 360 < 55 else "green"
    if name == "pink" and value < 0.6:
        return "purple"
    return name


@functools.cache
def _get_cell_categories() -> Array:
    """Return the index in `NAMES` of each cell of the 16×16×16 RGB cube."""
    levels = [level / 15 for level in range(16)]
    return np.array([NAMES.index(classify_color(r, g, b)) for r in levels for g in levels for b in levels])
