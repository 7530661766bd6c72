"""TIFFs from scanners, microscopes and GIS programs."""

import io
import itertools
import struct
import subprocess
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from keyblock.errors import TooLarge, UnreadableImage
from keyblock.imaging.decode import decode_image
from keyblock.imaging.frames import iterate_frames
from tests.imaging.sample_images import (
    GRAY,
    SCENE,
    compute_error,
    encode_png,
    encode_tiff,
    encode_tiff_pages,
    scale_samples,
)
from tests.photos import encode_image, make_scene

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")
DEPTHS = [
    ("u1", 255), ("u2", 255), ("u2", 1023), ("u2", 4095), ("u2", 16_383), ("u2", 65_535), ("i2", 4095),
    ("i2", 32_767), ("u4", 65_535), ("u4", 2**32 - 1), ("f2", 1), ("f4", 1), ("f4", 255), ("f4", 65_535), ("f8", 1),
]  # fmt: skip
LAYOUTS = [
    {},
    {"byteorder": ">", "bigtiff": True},
    {"compression": "lzw", "byteorder": ">", "rowsperstrip": 7},
    {"compression": "zlib", "tile": (32, 48), "bigtiff": True},
    {"compression": "zstd", "predictor": True},
]
LEFT_HALF = np.tile(np.arange(120) < 60, (80, 1))
PREVIEW = cv2.resize(SCENE, (30, 20), interpolation=cv2.INTER_AREA)
REDUCED = {"subfiletype": 1}


def decode_tiff(samples, **options):
    return decode_image(encode_tiff(samples, **options)).pixels


@pytest.mark.parametrize(("dtype", "white"), DEPTHS)
@pytest.mark.parametrize("picture", [GRAY, SCENE], ids=["gray", "color"])
def test_every_depth_and_layout_gives_the_image(picture, dtype, white):
    photometric = "minisblack" if picture is GRAY else "rgb"
    expected = np.where(LEFT_HALF[:, :, None], np.atleast_3d(picture), np.full_like(SCENE, 255))
    for layout, is_planar, has_alpha in itertools.product(LAYOUTS, [False, True], [False, True]):
        samples = scale_samples(np.dstack([picture, *[LEFT_HALF * 255] * has_alpha]), white, dtype)
        options = {"photometric": photometric, "extrasamples": ["unassalpha"] * has_alpha, **layout}
        if samples.shape[2] > 1:
            options["planarconfig"] = "separate" if is_planar else "contig"
        pixels = decode_tiff((samples.transpose(2, 0, 1) if is_planar else samples).squeeze(), **options)
        assert compute_error(pixels, expected if has_alpha else picture) < 0.6, options


@pytest.mark.parametrize("bit_count", [10, 12, 14])
@pytest.mark.parametrize("picture", [GRAY, SCENE, SCENE // 8], ids=["gray", "color", "dark"])
def test_packed_samples_use_their_declared_range(picture, bit_count):
    pixels = decode_tiff(scale_samples(picture, 2**bit_count - 1), bitspersample=bit_count)
    assert compute_error(pixels, picture) < 0.5


@pytest.mark.parametrize(
    "compression", ["lzma", "packbits", "png", "webp", "jpeg", "jpeg2000", "jpegxl", "lerc"]
)
def test_other_compressions_are_read(compression):
    assert compute_error(decode_tiff(SCENE, compression=compression, bigtiff=True, byteorder=">"), SCENE) < 3
    assert compute_error(decode_tiff(SCENE, compression=compression), SCENE) < 3


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "LAB"])
def test_a_page_has_the_same_pixels_with_either_decoder(mode):
    """Pillow decodes LZW pages, and tifffile decodes Zstandard pages."""
    image = Image.fromarray(SCENE).convert(mode)
    lzw, zstd = (
        decode_image(encode_image(image, "TIFF", compression=name)).pixels for name in ("tiff_lzw", "zstd")
    )
    assert np.array_equal(lzw, zstd)


def test_16_bit_ink_lab_and_palette_pages_are_read():
    ink = np.asarray(Image.fromarray(SCENE // 8 + 224).convert("CMYK"))
    assert (
        compute_error(decode_tiff(scale_samples(ink, 65_535), photometric="separated"), SCENE // 8 + 224) < 1
    )
    lab = np.frombuffer(Image.fromarray(SCENE).convert("LAB").tobytes(), "u1").reshape(SCENE.shape)
    assert compute_error(decode_tiff(lab.astype("u2") << 8, photometric="cielab"), SCENE) < 2
    colormap = np.tile(np.arange(65_536, dtype="u2")[::-1], (3, 1))
    assert compute_error(decode_tiff(~scale_samples(GRAY, 65_535), colormap=colormap), GRAY) == 0


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("f4", 1)])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_bands_after_the_third_are_ignored(photometric, dtype, white):
    bands = scale_samples(np.dstack([SCENE, make_scene(seed=1)[:, :, :2]]), white, dtype)
    extra_samples = ["unspecified"] * (2 if photometric == "rgb" else 4)
    pixels = decode_tiff(bands, photometric=photometric, planarconfig="contig", extrasamples=extra_samples)
    assert compute_error(pixels, SCENE) < 0.5


def test_premultiplied_float_alpha_is_composited_on_white():
    samples = np.dstack([SCENE / 510, np.full(GRAY.shape, 0.5)]).astype("f4")
    pixels = decode_tiff(samples, photometric="rgb", extrasamples=["assocalpha"])
    assert compute_error(pixels, SCENE / 2 + 127.5) < 1.5


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4"])
def test_signed_samples_span_their_type(dtype):
    limits = np.iinfo(dtype)
    samples = (GRAY / 255 * (limits.max - limits.min) + limits.min).astype(dtype)
    assert compute_error(decode_tiff(samples), GRAY) < 1


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("i2", -1000, 3000), ("f4", -1, 1), ("f4", 1200, 1500), ("f8", 0, 1e-6)]
)
def test_measurements_are_stretched(dtype, low, high):
    full_range = cv2.normalize(GRAY, None, 0, 255, cv2.NORM_MINMAX)
    assert compute_error(decode_tiff((full_range / 255 * (high - low) + low).astype(dtype)), full_range) < 1


@pytest.mark.parametrize(
    ("dtype", "white", "missing", "is_declared"),
    [
        ("f4", 255, -9999, True), ("f4", 255, -9999, False), ("f4", 1, np.nan, True), ("f8", 1, np.inf, False),
        ("f4", 255, -3.4028235e38, True), ("f4", 1, 9.96921e36, False), ("f4", 1, 12_345.6, True),
        ("i2", 1023, -32_768, False), ("u2", 4095, 65_535, True),
    ],
)  # fmt: skip
@pytest.mark.parametrize("picture", [GRAY, SCENE], ids=["gray", "color"])
def test_missing_data_is_black_and_does_not_affect_the_range(picture, dtype, white, missing, is_declared):
    samples, expected = scale_samples(picture, white, dtype), picture.copy()
    samples[:10], expected[:10] = missing, 0
    tags = [(42_113, "s", 0, str(missing))] * is_declared
    pixels = decode_tiff(samples, extratags=tags, photometric="minisblack" if picture is GRAY else "rgb")
    assert compute_error(pixels, expected) < 0.5


@pytest.mark.parametrize("white", [1, 255])
def test_a_hot_pixel_does_not_darken_a_float_image(white):
    samples = scale_samples(SCENE, white, "f4")
    samples[0, 0] = 500 * white
    assert compute_error(decode_tiff(samples, photometric="rgb"), SCENE) < 0.5


def test_an_image_without_valid_samples_is_black():
    assert not decode_tiff(np.full((8, 8), np.nan, "f4")).any()


@pytest.mark.parametrize("encode", [encode_tiff, encode_png])
@pytest.mark.parametrize("picture", [GRAY, SCENE], ids=["gray", "color"])
def test_a_dark_16_bit_photo_stays_dark(picture, encode):
    night = picture / 40
    night[:2, :2] = 250
    for dark in (night, picture * 0.3, picture * 0.15, picture * 0.08, picture // 4, picture // 20):
        assert compute_error(decode_image(encode(scale_samples(dark, 65_535))).pixels, dark) < 1


def test_a_16_bit_photo_with_a_profile_is_never_stretched():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for dark in (SCENE * 0.24, SCENE * 0.05):
        assert compute_error(decode_tiff(scale_samples(dark, 65_535), iccprofile=profile), dark) < 1
        assert (
            compute_error(decode_image(encode_png(scale_samples(dark, 65_535), sRGB=b"\0")).pixels, dark) < 1
        )


def test_a_dark_float_photo_stays_dark():
    assert compute_error(decode_tiff(scale_samples(SCENE / 10, 1, "f4"), photometric="rgb"), SCENE / 10) < 0.5


def test_max_sample_value_settles_the_range():
    pixels = decode_tiff(scale_samples(GRAY / 5, 16_383), extratags=[(281, "H", 1, 16_383)])
    assert compute_error(pixels, GRAY / 5) < 0.5


@pytest.mark.parametrize("white", [4095, 16_383])
@pytest.mark.parametrize("picture", [GRAY, SCENE], ids=["gray", "color"])
def test_a_16_bit_png_may_hold_fewer_bits(picture, white):
    assert compute_error(decode_image(encode_png(scale_samples(picture, white))).pixels, picture) < 0.5


def test_a_crop_keeps_the_range_of_the_whole_image():
    picture = np.where(LEFT_HALF[:, :, None], SCENE // 8, SCENE)
    pixels = decode_image(encode_tiff(scale_samples(picture, 4095)), (0, 0, 0.5, 1)).pixels
    assert compute_error(pixels, picture[:, :60]) < 0.5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_pages_are_oriented_like_ordinary_ones(orientation):
    tags = [(274, "H", 1, orientation)]
    deep, ordinary = (
        decode_image(encode_tiff(samples, extratags=tags), (0.1, 0.2, 0.6, 1))
        for samples in (scale_samples(SCENE, 4095), SCENE)
    )
    assert (deep.width, deep.height) == (ordinary.width, ordinary.height)
    assert np.array_equal(deep.pixels, ordinary.pixels)


PREVIEW_LAYOUTS = {
    "preview first": [(PREVIEW, REDUCED), (SCENE, {})],
    "preview before a deep page": [(PREVIEW, REDUCED), (scale_samples(SCENE, 4095), {})],
    "image in a SubIFD": [(PREVIEW, {"subifds": 1, **REDUCED}), (SCENE, {})],
    "image in a SubIFD of an unmarked preview": [(PREVIEW, {"subifds": 1}), (SCENE, {})],
    "pyramid in SubIFDs": [(SCENE, {"subifds": 2}), (SCENE[::2, ::2], REDUCED), (PREVIEW, REDUCED)],
    "pyramid in pages": [(SCENE, {"tile": (16, 16)}), (SCENE[::2, ::2], REDUCED), (PREVIEW, REDUCED)],
    "only previews": [(PREVIEW, REDUCED), (SCENE, REDUCED)],
    "mask": [(SCENE, {}), (LEFT_HALF, {"subfiletype": 4, "photometric": "mask"})],
}


@pytest.mark.parametrize("layout", PREVIEW_LAYOUTS)
def test_previews_and_masks_are_not_pages(layout):
    file = encode_tiff_pages(*PREVIEW_LAYOUTS[layout])
    photo = decode_image(file)
    assert (photo.width, photo.height) == (120, 80)
    assert np.array_equal(photo.pixels, SCENE)
    assert len(list(iterate_frames(file, 480))) == 1


def test_an_unmarked_preview_is_not_indexed_and_remains_a_page():
    file = encode_tiff_pages((PREVIEW, {}), (SCENE, {}))
    assert np.array_equal(decode_image(file).pixels, SCENE)
    assert [frame.shape for frame in iterate_frames(file, 480)] == [SCENE.shape, PREVIEW.shape]


def test_the_metadata_of_a_preview_applies_to_the_image():
    tags = [(271, "s", 0, "Épson".encode()), (36_867, "s", 0, "2016:02:02 10:30:00")]
    photo = decode_image(encode_tiff_pages((PREVIEW, {"extratags": tags, **REDUCED}), (SCENE, {})))
    assert (photo.camera, photo.taken) == ("Épson", "2016-02-02T10:30:00")


@pytest.mark.parametrize("samples", [SCENE, scale_samples(SCENE, 4095)], ids=["ordinary", "deep"])
def test_the_orientation_of_a_preview_applies_to_the_image(samples):
    file = encode_tiff_pages((PREVIEW, {"extratags": [(274, "H", 1, 6)], **REDUCED}), (samples, {}))
    assert np.array_equal(decode_image(file).pixels, np.rot90(SCENE, -1))


def test_deep_gray_without_a_photometric_tag_is_not_inverted():
    file = encode_tiff(scale_samples(GRAY, 4095)).replace(
        struct.pack("<HH", 262, 3), struct.pack("<HH", 263, 3), 1
    )
    assert compute_error(decode_image(file).pixels, GRAY) == 0


def test_tiles_that_gdal_omits_are_black():
    tiles = iter([np.full((16, 16), 200, "u1"), None])
    pixels = decode_tiff(tiles, shape=(16, 32), dtype="u1", tile=(16, 16), compression="zlib")
    assert (pixels[:, :16] == 200).all() and not pixels[:, 16:].any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_deep_tiff_fails_without_output(layout, capfd):
    file = encode_tiff(scale_samples(SCENE, 4095), **layout)
    for length in (40, len(file) // 2, len(file) * 9 // 10):
        with pytest.raises(UnreadableImage, match="truncated"):
            decode_image(file[:length])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"ImageWidth": 60_000, "ImageLength": 60_000}, "megapixels"),
        ({"ImageWidth": 14_000, "ImageLength": 14_000}, "bytes of samples"),
        ({"TileWidth": 60_000, "TileLength": 60_000}, "bytes of samples"),
    ],
)
def test_an_oversized_page_is_rejected_by_its_header(sizes, cause, tmp_path):
    path = tmp_path / "large.tif"
    tifffile.imwrite(
        path, scale_samples(SCENE, 1, "f8"), photometric="rgb", tile=(16, 16), compression="zlib"
    )
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in sizes.items():
            file.pages.first.tags[name].overwrite(value)
    with pytest.raises(TooLarge, match=cause):
        decode_image(path.read_bytes())


@pytest.mark.parametrize("codec", ["png", "jpeg", "jpeg2k", "jpegxl", "lerc"])
def test_a_tile_that_is_larger_than_declared_is_rejected_before_decoding(codec):
    tile = bytes(getattr(imagecodecs, f"{codec}_encode")(np.zeros((600, 600), "u1")))
    # Pillow decodes the plain JPEG compression, and libtiff checks its tiles.
    compression = {"jpeg": "jpeg_lossy", "jpeg2k": "jpeg2000"}.get(codec, codec)
    with pytest.raises(UnreadableImage) as raised:
        decode_tiff(iter([tile]), shape=(16, 16), dtype="u1", tile=(16, 16), compression=compression)
    assert "larger than its page declares" in str(raised.value.__cause__)


@pytest.mark.parametrize("outer_compression", ["deflate", "zstd"])
def test_lerc_may_be_compressed_again(outer_compression):
    options = {"compression": "lerc", "compressionargs": {"compression": outer_compression}}
    assert compute_error(decode_tiff(scale_samples(GRAY, 1, "f4"), **options), GRAY) == 0


def test_jpeg_strips_may_share_their_tables():
    """Pillow cannot open this file, since its first page is floating-point color."""
    page = encode_image(SCENE, "TIFF", compression="jpeg", quality=95, strip_size=6000)
    with tifffile.TiffFile(io.BytesIO(page)) as file:
        source = file.pages.first
        strips = [
            page[start : start + size]
            for start, size in zip(source.dataoffsets, source.databytecounts, strict=True)
        ]
        options = {
            "shape": SCENE.shape,
            "dtype": "u1",
            "compression": "jpeg",
            "rowsperstrip": source.rowsperstrip,
        }
        options |= {
            "jpegtables": source.jpegtables,
            "photometric": "rgb",
            "compressionargs": {"outcolorspace": "rgb"},
            "subsampling": (1, 1),
        }
    preview = (scale_samples(PREVIEW, 1, "f4"), {"photometric": "rgb", **REDUCED})
    assert compute_error(decode_image(encode_tiff_pages(preview, (iter(strips), options))).pixels, SCENE) < 3


@pytest.mark.parametrize("layout", LAYOUTS)
@given(edits=st.lists(st.tuples(st.integers(8, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_mutated_deep_tiff_decodes_or_is_rejected(layout, edits):
    file = bytearray(encode_tiff(scale_samples(PREVIEW, 4095), **layout))
    for offset, value in edits:
        struct.pack_into("B", file, offset, value)
    try:
        pixels = decode_image(bytes(file)).pixels
    except (UnreadableImage, TooLarge) as error:
        assert "\n" not in error.message
    else:
        assert pixels.shape[2] == 3 and 1 <= min(pixels.shape) <= max(pixels.shape) <= 480


def test_jpeg_and_png_files_do_not_import_the_tiff_libraries(tmp_path):
    for format in ("JPEG", "PNG"):
        (tmp_path / format).write_bytes(encode_image(SCENE, format))
    script = (
        "import pathlib, sys; from keyblock.imaging.decode import decode_image\n"
        "print(len([decode_image(path.read_bytes()) for path in pathlib.Path(sys.argv[1]).iterdir()]), *sys.modules)"
    )
    file_count, *modules = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], text=True
    ).split()
    assert file_count == "2" and not {"tifffile", "imagecodecs"} & set(modules)
