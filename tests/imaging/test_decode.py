import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from keyblock.errors import Invalid, TooLarge, UnreadableImage
from keyblock.imaging import readers, thumbnails
from keyblock.imaging.decode import decode_image
from keyblock.imaging.items import SourceFile
from keyblock.imaging.sources import iterate_source_items
from tests.imaging.sample_images import GRAY, SCENE, compute_error, encode_tiff
from tests.photos import (
    COPY_ENCODERS,
    build_exif_block,
    build_icc_profile,
    encode_image,
    encode_rotated,
    encode_wide_gamut,
    make_scene,
)

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
WITH_METADATA = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"]
FORMATS = [*WITH_METADATA, "GIF", "BMP"]


def test_every_format_sample_becomes_a_working_image(data, capfd):
    items = list(iterate_source_items([data / "formats"]))
    rejected_names = [item.name for item in items if not isinstance(item, SourceFile)]
    assert all(name.startswith(("licences/", "SOURCES")) for name in rejected_names)
    assert len(items) > 200
    for file in (item for item in items if isinstance(item, SourceFile)):
        photo = decode_image(file.data)
        assert photo.pixels.dtype == np.uint8 and photo.pixels.flags.c_contiguous
        assert max(photo.pixels.shape[:2]) == min(480, max(photo.width, photo.height)), file.name
        assert photo.pixels.shape[2] == 3
    assert capfd.readouterr().err == ""


def test_a_small_jpeg_has_exactly_the_pixels_that_opencv_reads(data):
    for path in sorted(data.glob("wang/database/*/*.jpg"))[::40]:
        assert np.array_equal(decode_image(path.read_bytes()).pixels, cv2.imread(str(path))[:, :, ::-1])


@pytest.mark.parametrize("name", COPY_ENCODERS)
def test_an_edited_copy_looks_like_the_original(name, data):
    original = decode_image((data / "wang/database/africa/0.jpg").read_bytes()).pixels
    assert compute_error(decode_image(COPY_ENCODERS[name](original)).pixels, original) < 5


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_is_detected_from_the_content(format):
    photo = decode_image(encode_image(SCENE, format))
    assert (photo.format, photo.width, photo.height) == (format.lower().replace("heif", "heic"), 120, 80)
    assert compute_error(photo.pixels, SCENE) < 7


@pytest.mark.parametrize("format", WITH_METADATA)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_and_their_crops_are_oriented_exactly_once(orientation, format):
    file = encode_rotated(SCENE, orientation, format)
    photo = decode_image(file)
    assert (photo.width, photo.height) == (120, 80)
    assert compute_error(photo.pixels, SCENE) < 3
    assert compute_error(decode_image(file, crop=(0.1, 0.25, 0.6, 1)).pixels, SCENE[20:, 12:72]) < 3


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
@pytest.mark.parametrize("width", [500, 1001, 2100, 4001])
def test_a_large_image_shrinks_as_area_resampling_would(width, format):
    large = make_scene(width, 1100 if width == 4001 else width // 2)
    expected = cv2.resize(large, (480, round(len(large) * 480 / width)), interpolation=cv2.INTER_AREA)
    assert compute_error(decode_image(encode_image(large, format)).pixels, expected) < 2


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_crop_keeps_detail_that_shrinking_loses(format):
    stripes = np.tile(np.array([0, 255], np.uint8), (200, 1000))
    file = encode_image(stripes, format)
    assert decode_image(file).pixels.std() < 5
    assert compute_error(decode_image(file, crop=(0, 0, 0.2, 1)).pixels, stripes[:, :400]) < 3


@pytest.mark.parametrize("crop", [(0.5, 0, 0.5, 1), (0, 0, 1.5, 1), (0, float("nan"), 1, 1)])
def test_a_crop_outside_the_image_is_rejected(crop):
    with pytest.raises(Invalid, match="crop"):
        decode_image(encode_image(SCENE), crop)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_extreme_shapes_keep_at_least_one_pixel(format):
    assert decode_image(encode_image(make_scene(1, 1), format)).pixels.shape == (1, 1, 3)
    assert decode_image(encode_image(make_scene(30_000, 3), format)).pixels.shape == (1, 480, 3)
    assert decode_image(encode_image(SCENE, format), crop=(0.9999, 0.9999, 1, 1)).pixels.shape == (1, 1, 3)


@pytest.mark.parametrize("format", WITH_METADATA)
def test_an_rgb_profile_is_applied(format):
    assert compute_error(decode_image(encode_wide_gamut(SCENE, format)).pixels, SCENE) < 3.5


def test_an_srgb_profile_changes_nothing():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert compute_error(decode_image(encode_image(SCENE, "PNG", icc_profile=profile)).pixels, SCENE) == 0


def test_a_gray_profile_is_applied():
    mid_gray = encode_image(np.full((4, 4), 128, np.uint8), "PNG", icc_profile=build_icc_profile(gamma=1))
    assert compute_error(decode_image(mid_gray).pixels, np.full((4, 4), 188)) <= 1


def test_a_cmyk_profile_is_applied(data):
    path = data / "formats/jpeg/Multiple_ICC_segments.jpg"
    with Image.open(path) as image:
        profile = image.info["icc_profile"]
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    red, green, blue = decode_image(encode_image(cyan, "TIFF", icc_profile=profile)).pixels[0, 0]
    assert red < 30 and 140 < green < 190 and blue > 210  # Process cyan is far from (0, 255, 255).


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "AVIF", "HEIF", "GIF"])
def test_transparency_is_composited_on_white(format):
    opaque = np.tile(np.arange(120) < 64, (80, 1))
    layer = np.dstack([SCENE, opaque.astype(np.uint8) * 255])
    assert (
        compute_error(
            decode_image(encode_image(layer, format)).pixels, np.where(opaque[:, :, None], SCENE, 255)
        )
        < 5
    )


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    ("dtype", "white"), [("u2", 65535), ("u2", 4095), ("i2", 4095), ("i4", 65535), ("f4", 1)]
)
def test_deep_gray_is_scaled_and_not_clipped(dtype, white, byteorder, compression):
    file = encode_tiff((GRAY / 255 * white).astype(dtype), byteorder=byteorder, compression=compression)
    assert compute_error(decode_image(file).pixels, GRAY) < 0.5


def test_deep_gray_supports_miniswhite_and_non_finite_samples():
    assert (
        compute_error(
            decode_image(encode_tiff(~(GRAY.astype("u2") * 257), photometric="miniswhite")).pixels, GRAY
        )
        < 0.5
    )
    with_gaps = np.array([[np.nan, 0.5, np.inf]], "f4")
    assert decode_image(encode_tiff(with_gaps)).pixels[0, :, 0].tolist() == [0, 128, 0]


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"tile": (32, 32)}, {"compression": "zlib"}])
def test_a_16_bit_tiff_may_be_planar(options):
    planes = SCENE.transpose(2, 0, 1).astype("u2") * 256
    assert (
        compute_error(
            decode_image(encode_tiff(planes, photometric="rgb", planarconfig="separate", **options)).pixels,
            SCENE,
        )
        == 0
    )


@pytest.mark.parametrize("format", ["GIF", "PNG", "TIFF", "WEBP", "MPO"])
def test_the_first_frame_is_used(format):
    file = encode_image(SCENE, format, save_all=True, append_images=[Image.fromarray(make_scene(seed=1))])
    assert compute_error(decode_image(file).pixels, SCENE) < 7


@pytest.mark.parametrize("format", WITH_METADATA)
def test_exif_gives_the_time_and_the_camera(format):
    exif = build_exif_block("2021:06:05 14:03:09", Make="NIKON CORPORATION", Model="NIKON D90 ")
    photo = decode_image(encode_image(SCENE, format, exif=exif))
    assert (photo.taken, photo.camera) == ("2021-06-05T14:03:09", "NIKON D90")


def test_an_unset_clock_gives_no_time():
    photo = decode_image(
        encode_image(SCENE, exif=build_exif_block("0000:00:00 00:00:00", Make="Apple", Model="iPhone 4S"))
    )
    assert (photo.taken, photo.camera) == ("", "Apple iPhone 4S")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("offset", [0, 4, 8, 14, 20])
def test_malformed_exif_does_not_fail_the_photo(offset, format):
    exif = build_exif_block("2021:06:05 14:03:09", Make="Acme", Model="Snapper")
    file = bytearray(encode_image(SCENE, format, exif=exif))
    start = file.index(exif[6:14]) + offset
    file[start : start + 4] = b"\xff" * 4
    assert compute_error(decode_image(bytes(file)).pixels, SCENE) < 3


@pytest.mark.parametrize("format", WITH_METADATA)
@pytest.mark.parametrize("profile", [b"junk" * 300_000, build_icc_profile(gamma=1)], ids=["junk", "gray"])
def test_an_unusable_profile_does_not_fail_the_photo(profile, format):
    assert compute_error(decode_image(encode_image(SCENE, format, icc_profile=profile)).pixels, SCENE) < 3


def test_a_jpeg_with_malformed_markers_is_read():
    file = encode_rotated(SCENE)
    for malformed in (
        file[:-2],
        file + b"trailer",
        file[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + file[2:],
        file.replace(b"\xff\xda", b"stray\xff\xda"),
    ):
        assert compute_error(decode_image(malformed).pixels, SCENE) < 3


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_file_fails_without_output(format, capfd):
    file = encode_image(SCENE, format)
    capfd.readouterr()
    for length in (40, len(file) // 2, len(file) * 9 // 10):
        with pytest.raises(UnreadableImage, match="truncated"):
            decode_image(file[:length])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_with_a_premature_end_marker_fails(mode):
    file = encode_image(Image.fromarray(SCENE).convert(mode))
    with pytest.raises(UnreadableImage, match="truncated"):
        decode_image(file[: len(file) * 2 // 3] + b"\xff\xd9")


def set_odd_scan_parameters(file):
    """Samsung panoramas give 0 as the last coefficient of a sequential scan."""
    start = file.index(b"\xff\xda")
    end = start + 2 + int.from_bytes(file[start + 2 : start + 4])
    return file[: end - 2] + b"\0" + file[end - 1 :]


PHOTO = cv2.add(make_scene(480, 320), np.random.default_rng(0).integers(0, 30, (320, 480, 3), np.uint8))
JPEG_KINDS = {
    "baseline": lambda: encode_image(PHOTO),
    "gray": lambda: encode_image(PHOTO[:, :, 0]),
    "cmyk": lambda: encode_image(Image.fromarray(PHOTO).convert("CMYK")),
    "progressive": lambda: encode_image(PHOTO, progressive=True),
    "restart markers": lambda: encode_image(PHOTO, restart_marker_rows=1),
    "odd scan parameters": lambda: set_odd_scan_parameters(encode_image(PHOTO)),
}


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("lost_byte_count", [1, 2, 3, 6, 40])
def test_a_jpeg_that_lacks_its_last_bytes_is_read(kind, lost_byte_count):
    file = JPEG_KINDS[kind]()
    assert compute_error(decode_image(file[:-lost_byte_count]).pixels, decode_image(file).pixels) < 0.5


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("kept_fraction", [0.1, 0.3, 0.5, 0.6, 0.7, 0.9, 0.97])
def test_a_jpeg_that_lacks_part_of_its_image_fails(kind, kept_fraction):
    file = JPEG_KINDS[kind]()
    with pytest.raises(UnreadableImage, match="truncated"):
        decode_image(file[: int(len(file) * kept_fraction)])


@pytest.mark.parametrize(("file", "cause"), [(b"", "empty"), (b"BMW parts list, 2024", "not a JPEG")])
def test_other_bytes_are_rejected_with_the_cause(file, cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode_image(file)


@pytest.mark.parametrize("format", ["PPM", "TGA", "ICO", "EPS"])
def test_no_other_decoder_is_tried(format):
    with pytest.raises(UnreadableImage, match="not a JPEG"):
        decode_image(encode_image(SCENE, format))


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    file = encode_image(SCENE, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    readers.get_decoder.cache_clear()
    with pytest.raises(UnreadableImage, match=r"keyblock\[heic\]"):
        decode_image(file)


def test_a_jpeg_with_too_many_scans_is_rejected():
    file = encode_image(SCENE, progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    with pytest.raises(TooLarge, match="scans"):
        decode_image(file[:-2] + last_scan * 500)


FUZZ_SEEDS = [
    encode_image(make_scene(24, 16), format, exif=build_exif_block(Orientation=6)) for format in FORMATS
]


@pytest.mark.parametrize("seed", FUZZ_SEEDS, ids=FORMATS)
@given(edits=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=5))
def test_a_mutated_image_decodes_or_is_rejected(seed, edits):
    file = bytearray(seed)
    for position, value in edits:
        struct.pack_into("B", file, int(position * len(file)), value)
    try:
        pixels = decode_image(bytes(file)).pixels
    except (UnreadableImage, TooLarge) as error:
        assert "\n" not in error.message
    else:
        assert pixels.shape[2] == 3 and 1 <= min(pixels.shape) <= max(pixels.shape) <= 480


def test_threads_get_the_same_pixels():
    files = [copy(make_scene(seed=seed)) for seed in range(2) for copy in COPY_ENCODERS.values()] * 4
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(decode_image, files))
    assert all(
        np.array_equal(a.pixels, decode_image(file).pixels)
        for a, file in zip(concurrent_results, files, strict=True)
    )


def test_a_thumbnail_is_a_smaller_copy_without_metadata():
    file = thumbnails.encode_thumbnail(make_scene(480, 320), side=120)
    assert compute_error(decode_image(file).pixels, SCENE) < 3
    assert b"Exif" not in file
    assert decode_image(thumbnails.encode_thumbnail(make_scene(1, 1))).pixels.shape == (1, 1, 3)
