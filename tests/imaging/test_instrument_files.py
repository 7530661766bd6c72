"""Deep JPEGs, and the ranges and previews that instruments do not declare."""

import cv2
import imagecodecs
import pytest
from PIL import Image

from keyblock.errors import UnreadableImage
from keyblock.imaging.decode import decode_image
from tests.imaging.sample_images import (
    GRAY,
    SCENE,
    compute_error,
    encode_tiff,
    encode_tiff_pages,
    scale_samples,
)

PICTURES = pytest.mark.parametrize("picture", [GRAY, SCENE], ids=["gray", "color"])
GEO_KEY_DIRECTORY = (34_735, "H", 4, (1, 1, 0, 0))


@PICTURES
@pytest.mark.parametrize(("bit_count", "is_lossless"), [(12, False), (12, True), (16, True)])
def test_a_deep_jpeg_is_read_unless_truncated(picture, bit_count, is_lossless):
    samples = scale_samples(picture, 2**bit_count - 1)
    data = imagecodecs.jpeg8_encode(samples, 95, bitspersample=bit_count, lossless=is_lossless or None)
    assert compute_error(decode_image(data).pixels, picture) < 3
    with pytest.raises(UnreadableImage):
        decode_image(data[: len(data) // 2])


def test_a_deep_jpeg_keeps_its_metadata():
    exif = Image.Exif()
    exif.update({274: 6, 272: "Model 12"})
    block = exif.tobytes()
    data = imagecodecs.jpeg8_encode(scale_samples(SCENE, 4095), bitspersample=12)
    photo = decode_image(data[:2] + b"\xff\xe1" + (len(block) + 2).to_bytes(2) + block + data[2:])
    assert (photo.width, photo.height, photo.camera) == (80, 120, "Model 12")


@PICTURES
def test_a_saturated_pixel_does_not_darken_12_bit_samples(picture):
    samples = scale_samples(picture, 4095)
    samples[5, 5] = 65_535
    pixels = decode_image(encode_tiff(samples)).pixels
    assert compute_error(pixels, picture) < 0.5
    assert pixels[5, 5].tolist() == [255, 255, 255]


@pytest.mark.parametrize("offset", [7800, 29_000])
def test_thermal_counts_are_stretched(offset):
    full_range = cv2.normalize(GRAY, None, 0, 255, cv2.NORM_MINMAX)
    assert (
        compute_error(decode_image(encode_tiff(scale_samples(full_range, 900) + offset)).pixels, full_range)
        < 1
    )


def test_a_blank_16_bit_scan_stays_blank():
    assert decode_image(encode_tiff(scale_samples(GRAY, 900) + 60_000)).pixels.min() > 230


@pytest.mark.parametrize("options", [{"extratags": [GEO_KEY_DIRECTORY]}, {"ome": True}], ids=["gis", "ome"])
def test_dim_measurements_are_not_treated_as_a_dark_photo(options):
    assert decode_image(encode_tiff(scale_samples(SCENE, 6000), **options)).pixels.max() == 255
    assert decode_image(encode_tiff(scale_samples(SCENE, 6000))).pixels.max() < 25


@pytest.mark.parametrize(
    ("first_size", "expected_width"),
    [((160, 120), 1200), ((300, 200), 1200), ((512, 341), 1200), ((300, 400), 300), ((600, 400), 600)],
)
def test_an_unmarked_first_page_is_skipped_only_if_it_has_the_size_of_a_preview(first_size, expected_width):
    pages = [(cv2.resize(SCENE, size), {}) for size in (first_size, (1200, 800))]
    photo = decode_image(encode_tiff_pages(*pages))
    assert photo.width == expected_width


def test_complex_radar_samples_are_read_as_their_amplitude():
    samples = (GRAY * (0.6 - 0.8j)).astype("c8")
    assert compute_error(decode_image(encode_tiff(samples)).pixels, GRAY) < 0.5
