"""Images and file builders for the decoder's tests."""

import io
import struct
import zlib

import cv2
import numpy as np
import tifffile

from tests.photos import make_scene

SCENE = make_scene()
GRAY = SCENE[:, :, 1]


def compute_error(pixels, expected):
    """Return the mean absolute difference in 8-bit levels."""
    if expected.ndim == 2:
        expected = np.dstack([expected] * 3)
    assert pixels.shape == expected.shape
    return np.abs(pixels.astype(float) - expected).mean()


def scale_samples(pixels, white, dtype="u2"):
    values = pixels / 255 * white
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def encode_tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def encode_tiff_pages(*pages, **file_options):
    """Each page is a pair of samples and `TiffWriter.write` options."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **file_options) as writer:
        for samples, options in pages:
            writer.write(samples, **options)
    return file.getvalue()


def encode_png(samples, **chunks):
    """Encode an 8- or 16-bit gray or RGB(A) PNG, with the given chunks after its header."""
    bgr = samples if samples.ndim == 2 else samples[:, :, [2, 1, 0, 3][: samples.shape[2]]]
    data = cv2.imencode(".png", bgr)[1].tobytes()
    extra = b""
    for name, content in chunks.items():
        body = name.encode() + content
        extra += struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))
    return data[:33] + extra + data[33:]
