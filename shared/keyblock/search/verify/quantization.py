"""A test of whether the encoding of two files explains the difference between frames on the same pixel grid.

`residuals` estimates noise from the pair itself, so it accepts a faint edit or weak sensor noise. Without
resampling, the error is known: none in a lossless file, and half a quantisation step per DCT coefficient in a JPEG.
"""

import io
from dataclasses import dataclass

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from keyblock.arrays import Array

LOSSLESS_FORMATS = ("png", "tiff", "bmp")
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)

_BLOCK_SIDE = 8
_BAND_PIXELS = 1 << 20
_MAX_PIXEL_ROUNDING = 1
_COEFFICIENT_ROUNDING = 2
_MIN_COEFFICIENT = 3
_CLIPPING_TOLERANCE = 0.08  # Clipping at 0 and 255 moves error between the coefficients of a block.
_MIN_UNCHANGED_FRACTION = 0.9
_TYPICAL_ERROR_QUANTILE = 0.95
_MAX_RELATIVE_ERROR = 1.6
_MIN_LOSS_RATIO = 1.5  # Two exposures give 1.0 to 1.1.


@dataclass(frozen=True)
class Encoding:
    """`data` is a file in `format` that has been decoded without error."""

    format: str
    data: bytes

    def read_luma_steps(self) -> Array | None:
        """Return the 8×8 quantization steps for either orientation: zeros if lossless, None if unknown."""
        if self.format in LOSSLESS_FORMATS:
            return np.zeros((_BLOCK_SIDE, _BLOCK_SIDE), np.float32)
        if self.format != "jpeg":
            return None
        try:
            with JpegImageFile(io.BytesIO(self.data)) as image:
                table = image.quantization[0]
        except SyntaxError, ValueError, KeyError:  # Pillow cannot open a 12-bit or damaged file.
            return None
        steps = np.array(table, np.float32).reshape(_BLOCK_SIDE, _BLOCK_SIDE)
        return np.asarray(np.maximum(steps, steps.T))


def is_encoding_error(first: Array, second: Array, encodings: tuple[Encoding, Encoding]) -> bool:
    """Return False if two uint8 frames of equal shape differ in a way that saving a copy does not cause."""
    max_difference = cv2.norm(first, second, cv2.NORM_INF)
    if max_difference and _is_local_edit(first, second):
        return False
    if max_difference <= _MAX_PIXEL_ROUNDING:
        return True
    if all(encoding.format in LOSSLESS_FORMATS for encoding in encodings):
        return False
    first_steps, second_steps = (encoding.read_luma_steps() for encoding in encodings)
    if first_steps is None or second_steps is None:
        return True
    has_equal_steps = np.array_equal(first_steps, second_steps)
    steps = first_steps if has_equal_steps else first_steps + second_steps
    band_count = -(-first.shape[0] * first.shape[1] // _BAND_PIXELS)
    bands = zip(*(np.array_split(_split_blocks(frame), band_count) for frame in (first, second)), strict=True)
    errors, is_textured, *losses = np.hstack([_measure_blocks(one, other, steps) for one, other in bands])
    if not is_textured.any() or np.quantile(errors[is_textured > 0], _TYPICAL_ERROR_QUANTILE) <= 1:
        return bool(errors.max(initial=0) <= _MAX_RELATIVE_ERROR)
    # An earlier, coarser compression also exceeds `steps`, but it removes coefficients from only one frame.
    lower_loss, higher_loss = sorted(loss.sum() for loss in losses)
    return bool(not has_equal_steps or higher_loss > _MIN_LOSS_RATIO * lower_loss)


def _split_blocks(frame: Array) -> Array:
    """Return a view of the complete blocks, with the shape (block rows, block columns, 8, 8, channels)."""
    row_count, column_count = (side // _BLOCK_SIDE for side in frame.shape[:2])
    cropped = frame[: row_count * _BLOCK_SIDE, : column_count * _BLOCK_SIDE]
    return cropped.reshape(row_count, _BLOCK_SIDE, column_count, _BLOCK_SIDE, frame.shape[2]).swapaxes(1, 2)


def _is_local_edit(first: Array, second: Array) -> bool:
    """Return whether nearly all non-uniform blocks are identical. Lossy encoding changes most of them."""
    first_blocks, second_blocks = _split_blocks(first), _split_blocks(second)
    is_textured = (first_blocks != first_blocks[:, :, :1, :1]).any(axis=(2, 3, 4))
    is_unchanged = (first_blocks == second_blocks).all(axis=(2, 3, 4))
    return bool((is_unchanged & is_textured).sum() > _MIN_UNCHANGED_FRACTION * is_textured.sum())


def _measure_blocks(first: Array, second: Array, steps: Array) -> Array:
    """Return a column per block: the largest error relative to its bound, whether it has AC coefficients,
    and the number of coefficients that only `first` has, and that only `second` has.
    """
    basis = cv2.dct(np.eye(_BLOCK_SIDE, dtype=np.float32), flags=cv2.DCT_ROWS)
    # DC is omitted: in a uniform block, rounding each pixel the same way moves it by up to 8.
    first_dct, second_dct = (
        (basis.T @ (blocks[..., :3] @ LUMA_WEIGHTS) @ basis).reshape(-1, steps.size)[:, 1:]
        for blocks in (first, second)
    )
    is_clipped = (np.minimum(first, second) == 0) | (np.maximum(first, second) == 255)
    clipped_counts = is_clipped[..., :3].any(axis=-1).sum(axis=(2, 3)).reshape(-1, 1)
    tolerance = _COEFFICIENT_ROUNDING + _CLIPPING_TOLERANCE * steps.mean() * np.sqrt(clipped_counts)
    errors = (np.abs(first_dct - second_dct) / (steps.ravel()[1:] / 2 + tolerance)).max(axis=1)
    magnitudes = np.abs([first_dct, second_dct])
    is_present = magnitudes > _MIN_COEFFICIENT
    loss_counts = (is_present & (magnitudes[::-1] < _MIN_COEFFICIENT / 2)).sum(axis=2)
    return np.vstack([errors, is_present.any(axis=(0, 2)), loss_counts])
