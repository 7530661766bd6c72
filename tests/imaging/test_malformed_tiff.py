"""TIFFs whose tags are malformed while their samples are intact."""

import struct

import pytest
from PIL import Image

from keyblock.errors import UnreadableImage
from keyblock.imaging.decode import decode_image
from tests.imaging.sample_images import GRAY, SCENE, compute_error, encode_tiff, scale_samples
from tests.photos import encode_image

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
WIDTH, BITS_PER_SAMPLE, STRIP_BYTE_COUNTS = 256, 258, 279
UNKNOWN_TAG, SHORT_TYPE = 65_000, 3
TAG_FIELD, TYPE_FIELD, COUNT_FIELD, VALUE_FIELD = 0, 2, 4, 8
SAMPLES = {"rgb8": SCENE, "gray12": scale_samples(GRAY, 4095), "float": scale_samples(GRAY, 1, "f4")}


def patch_entry(data, tag, field_offset, value):
    """Overwrite 16 bits of an entry in the first IFD."""
    patched = bytearray(data)
    (ifd_offset,) = struct.unpack_from("<I", data, 4)
    entry_offsets = range(ifd_offset + 2, ifd_offset + 2 + 12 * data[ifd_offset], 12)
    (offset,) = (offset for offset in entry_offsets if struct.unpack_from("<H", data, offset) == (tag,))
    struct.pack_into("<H", patched, offset + field_offset, value)
    return bytes(patched)


def encode_samples(kind, **options):
    return encode_image(Image.fromarray(SAMPLES[kind]), "TIFF", **options)


def assert_shows_image(data, kind):
    assert compute_error(decode_image(data).pixels, SCENE if kind == "rgb8" else GRAY) < 0.6


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("options", [{}, {"tiffinfo": {278: 8}}, {"compression": "tiff_lzw"}], ids=str)
def test_a_page_without_byte_counts_is_read_unless_truncated(kind, options):
    data = patch_entry(encode_samples(kind, **options), STRIP_BYTE_COUNTS, TAG_FIELD, UNKNOWN_TAG)
    assert_shows_image(data, kind)
    with pytest.raises(UnreadableImage):
        decode_image(data[: len(data) // 2])


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_zero_byte_count_is_ignored(kind):
    data = encode_samples(kind, compression="tiff_lzw")
    assert_shows_image(patch_entry(data, STRIP_BYTE_COUNTS, VALUE_FIELD, 0), kind)


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_surplus_width_value_is_ignored_and_the_orientation_is_applied_once(kind):
    data = encode_samples(kind, tiffinfo={274: 6})
    malformed = patch_entry(patch_entry(data, WIDTH, COUNT_FIELD, 2), WIDTH, TYPE_FIELD, SHORT_TYPE)
    assert decode_image(malformed).pixels.shape == (120, 80, 3)
    assert compute_error(decode_image(malformed).pixels, decode_image(data).pixels) == 0


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_an_entry_count_that_exceeds_the_file_is_corrected(kind, compression):
    data = bytearray(encode_samples(kind, compression=compression))
    struct.pack_into("<H", data, struct.unpack_from("<I", data, 4)[0], 5000)
    assert_shows_image(bytes(data), kind)


def test_a_file_that_ends_within_its_ifd_fails():
    data = encode_samples("gray12", compression="tiff_lzw", tiffinfo={317: 2})
    (ifd_offset,) = struct.unpack_from("<I", data, 4)
    for length in range(ifd_offset, ifd_offset + 2 + 12 * data[ifd_offset]):
        with pytest.raises(UnreadableImage):
            decode_image(data[:length])


def test_a_color_page_without_a_depth_is_not_read_as_noise():
    with pytest.raises(UnreadableImage):
        decode_image(patch_entry(encode_tiff(SCENE), BITS_PER_SAMPLE, TAG_FIELD, UNKNOWN_TAG))
