"""Files on one pixel grid are copies only if their encoding explains the difference."""

import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw

from benchmarks.duplicates import open_file
from keyblock.imaging.bit_depth import has_high_bit_depth
from keyblock.search.verify.copy_verification import compare_files
from tests.photos import encode_image
from tests.search.verify.scenes import draw_textured_scene

PHOTO = draw_textured_scene(0, 480, 360) // 2 + 64

ENCODERS = {
    "png": lambda pixels: encode_image(Image.fromarray(pixels), "PNG"),
    "jpeg": lambda pixels: encode_image(Image.fromarray(pixels), quality=85),
    "lossless webp": lambda pixels: encode_image(Image.fromarray(pixels), "WEBP", lossless=True),
}


def compare_contents(first, second):
    return compare_files(open_file(first), open_file(second))


def recompress_jpeg(data, quality):
    return encode_image(Image.open(io.BytesIO(data)), quality=quality)


def encode_deep_image(format, bit_count):
    samples = PHOTO if bit_count == 8 else np.rint(PHOTO / 255 * (2**bit_count - 1)).astype(np.uint16)
    if format == "jpeg":
        return bytes(imagecodecs.jpeg8_encode(samples, 98, bitspersample=bit_count))
    if format == "avif":
        return bytes(imagecodecs.avif_encode(samples, 90, bitspersample=bit_count, speed=10))
    mode, samples = ("RGB", samples) if bit_count == 8 else ("RGB;16", samples << (16 - bit_count))
    output = io.BytesIO()
    pillow_heif.encode(mode, (480, 360), samples.tobytes(), output)
    return output.getvalue()


@pytest.mark.parametrize("encoder", ["png", "jpeg"])
def test_exposures_that_differ_only_in_weak_noise_are_not_copies(encoder):
    noise = np.random.default_rng(0).normal(0, 1.2, (2, 360, 480, 1))
    exposures = np.rint(PHOTO + noise).astype(np.uint8)
    assert compare_contents(*map(ENCODERS[encoder], exposures)).keep is None


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_faint_retouched_spot_is_not_a_copy(encoder):
    retouched = PHOTO.copy()
    retouched[200:204, 300:304] += 3
    assert compare_contents(*map(ENCODERS[encoder], (PHOTO, retouched))).keep is None


def test_a_faint_spot_is_detected_under_compression():
    retouched = PHOTO.copy()
    retouched[200:208:2, 304:312] += 8
    retouched[201:208:2, 304:312] -= 8
    original = ENCODERS["png"](PHOTO)
    assert compare_contents(original, encode_image(Image.fromarray(PHOTO), quality=90)).keep == 0
    assert compare_contents(original, encode_image(Image.fromarray(retouched), quality=90)).keep is None


def test_symmetric_logos_in_similar_colors_are_not_copies():
    logos = [Image.new("RGBA", (256, 256)) for _ in range(2)]
    for logo, red in zip(logos, (200, 205), strict=True):
        ImageDraw.Draw(logo).ellipse((70, 70, 185, 185), fill=(red, 30, 30))
    assert compare_contents(*(encode_image(logo, "PNG") for logo in logos)).keep is None


@pytest.mark.parametrize("qualities", [[85], [95], [50], [30, 85], [40, 90]])
def test_recompressed_files_are_copies(qualities):
    original = copy = ENCODERS["jpeg"](PHOTO)
    for quality in qualities:
        copy = recompress_jpeg(copy, quality)
    assert compare_contents(original, copy).contains[0]


@pytest.mark.parametrize(("format", "bit_count"), [("jpeg", 12), ("avif", 10), ("heic", 10)])
def test_a_deep_file_is_not_a_copy_of_an_8_bit_file(format, bit_count):
    assert not has_high_bit_depth(encode_deep_image(format, 8))
    deep = encode_deep_image(format, bit_count)
    assert has_high_bit_depth(deep)
    assert not compare_contents(ENCODERS["png"](PHOTO), deep).contains[0]


def test_a_tiff_is_kept_over_a_gif_with_the_same_pixels():
    page = Image.fromarray(PHOTO).convert("L")
    assert compare_contents(encode_image(page, "GIF"), encode_image(page, "TIFF")).keep == 1


@pytest.mark.parametrize("quality", [70, 90])
def test_a_recompressed_camera_file_is_a_copy(data, quality):
    original = (data / "formats/camera/Canon_EOS_450D.jpg").read_bytes()
    assert compare_contents(original, recompress_jpeg(original, quality)).keep == 0
