"""Which pairs of files are copies, and which of the two is kept."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageEnhance

from benchmarks.duplicates import open_file
from benchmarks.edits import EDITS
from keyblock.search.verify import copy_verification, residuals
from keyblock.search.verify.copy_verification import Comparison, ImageFile, compare_files
from tests.photos import build_exif_block, encode_image, encode_sixteen_bit
from tests.search.verify.documents import draw_invoice, draw_stars, draw_white_logo, save_frames
from tests.search.verify.scenes import draw_textured_scene

DIFFERENT = Comparison()
PHOTO = draw_textured_scene(0, 480, 360)

SAVERS = {
    "png": lambda page: encode_image(page, "PNG"),
    "jpeg 75": lambda page: encode_image(page, quality=75),
    "jpeg 30": lambda page: encode_image(page, quality=30),
    "webp": lambda page: encode_image(page, "WEBP", quality=75),
    "resized": lambda page: encode_image(page.resize((500, 355), Image.Resampling.LANCZOS), "PNG"),
    "cropped": lambda page: encode_image(page.crop((11, 5, 610, 420)), quality=80),
    "tilted": lambda page: encode_image(
        page.rotate(1.5, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    ),
    "turned": lambda page: encode_image(page.rotate(90, expand=True)),
}


def compare_both_orders(first, second):
    """Return the comparison, after checking that the order of the files does not change what contains what."""
    comparison = compare_files(open_file(first), open_file(second))
    assert compare_files(open_file(second), open_file(first)).contains == comparison.contains[::-1]
    return comparison


def add_grain(pixels, seed, sigma=4):
    grain = np.random.default_rng(seed).normal(0, sigma, (*pixels.shape[:2], 1))
    return (pixels + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("saver", SAVERS)
def test_a_form_matches_its_copy_but_not_a_form_with_one_other_digit(saver):
    original = encode_image(draw_invoice("No. 1056"), "PNG")
    assert compare_both_orders(original, SAVERS[saver](draw_invoice("No. 1056"))).contains[0]
    assert compare_both_orders(original, SAVERS[saver](draw_invoice("No. 1066"))) == DIFFERENT


@pytest.mark.parametrize(
    ("first", "second", "ink"), [("10.50", "10,50", 0), ("1038", "1088", 190), ("paid", "", 228)]
)
def test_punctuation_and_faint_entries_tell_forms_apart(first, second, ink):
    assert (
        compare_both_orders(*(encode_image(draw_invoice(text, ink), quality=80) for text in (first, second)))
        == DIFFERENT
    )


def test_one_digit_on_a_300_dpi_page_is_seen():
    pages = [
        encode_image(draw_invoice(text, size=(2480, 3508)), quality=85) for text in ("No. 1056", "No. 1066")
    ]
    assert compare_files(*map(open_file, pages)) == DIFFERENT


def test_band_boundaries_neither_hide_a_difference_nor_make_one(monkeypatch):
    monkeypatch.setattr(residuals, "_BAND_PIXELS", 620 * 24)
    original = encode_image(draw_invoice("No. 1056"), "PNG")
    assert compare_both_orders(original, SAVERS["tilted"](draw_invoice("No. 1056"))).contains[0]
    assert compare_both_orders(original, SAVERS["tilted"](draw_invoice("No. 1066"))) == DIFFERENT


def test_nearly_blank_pages_with_other_faint_words_differ():
    pages = np.full((2, 600, 420), 250, np.uint8)
    for page, word in zip(pages, ("verso", "recto"), strict=True):
        cv2.putText(page, word, (300, 560), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 232)
    assert compare_both_orders(*map(encode_image, pages)) == DIFFERENT


def test_star_fields_differ_by_a_single_star():
    original = encode_image(draw_stars(0))
    assert compare_both_orders(original, encode_image(draw_stars(0), quality=75)).contains[0]
    assert compare_both_orders(original, encode_image(draw_stars(1))) == DIFFERENT
    assert compare_both_orders(original, encode_image(draw_stars(0, star_count=61))) == DIFFERENT


def test_burst_shots_differ():
    moved = PHOTO.copy()
    moved[100:140, 204:244] = PHOTO[100:140, 200:240]
    brighter = ImageEnhance.Brightness(Image.fromarray(PHOTO)).enhance(1.08)
    dates = [build_exif_block(f"2020:01:01 10:00:0{second}") for second in (0, 1)]
    assert compare_both_orders(encode_image(PHOTO), encode_image(moved)) == DIFFERENT
    assert compare_both_orders(encode_image(PHOTO[:, :-3]), encode_image(PHOTO[:, 3:])) == DIFFERENT
    assert compare_both_orders(encode_image(PHOTO), encode_image(brighter)) == DIFFERENT
    assert (
        compare_both_orders(encode_image(add_grain(PHOTO, 0)), encode_image(add_grain(PHOTO, 1))) == DIFFERENT
    )
    assert compare_both_orders(*(encode_image(PHOTO, exif=exif) for exif in dates)) == DIFFERENT


@pytest.mark.parametrize("format", ["GIF", "TIFF", "WEBP", "PNG"])
def test_every_frame_and_the_frame_count_must_match(format):
    frames = [draw_textured_scene(seed, 120, 90) for seed in range(4)]
    original = save_frames(frames[:3], format)
    assert compare_both_orders(original, original + b"\0").contains == (True, True)
    assert compare_both_orders(original, save_frames([*frames[:2], frames[3]], format)) == DIFFERENT
    assert compare_both_orders(original, save_frames(frames, format)) == DIFFERENT
    assert compare_both_orders(original, save_frames(frames[:1], format)) == DIFFERENT


def test_a_smaller_multi_page_file_is_a_copy():
    pages = [draw_textured_scene(seed, 480, 360) for seed in range(3)]
    halves = [cv2.resize(page, (240, 180), interpolation=cv2.INTER_AREA) for page in pages]
    assert compare_both_orders(save_frames(pages, "TIFF"), save_frames(halves, "TIFF")) == Comparison(
        (True, False), 0
    )


def test_alpha_counts_and_invisible_color_does_not():
    logo = draw_white_logo("A")
    on_black = np.array(logo)
    on_black[on_black[..., 3] == 0] = 0
    translucent = np.array(logo) // np.array([1, 1, 1, 2], np.uint8)
    original = encode_image(logo, "PNG")
    assert compare_both_orders(original, encode_image(on_black, "PNG")).contains == (True, True)
    assert compare_both_orders(original, encode_image(logo.resize((100, 100)), "PNG")) == Comparison(
        (True, False), 0
    )
    for other in (draw_white_logo("K"), translucent, logo.convert("RGB")):
        assert compare_both_orders(original, encode_image(other, "PNG")) == DIFFERENT


@pytest.mark.parametrize("extension", [".png", ".tif"])
def test_a_16_bit_file_is_kept_and_is_never_a_copy(extension):
    master = encode_sixteen_bit(PHOTO, extension)
    other_low_bits = cv2.imencode(extension, PHOTO[:, :, ::-1].astype(np.uint16) * 256 + 128)[1].tobytes()
    assert compare_both_orders(encode_image(PHOTO, "PNG"), master) == Comparison((False, True), 1)
    assert compare_both_orders(master, other_low_bits) == DIFFERENT


def test_tiff_files_that_differ_only_in_an_infrared_band_are_not_copies():
    files = io.BytesIO(), io.BytesIO()
    for file, infrared in zip(files, (PHOTO[..., 0], PHOTO[..., 1]), strict=True):
        tifffile.imwrite(file, np.dstack([PHOTO, infrared]), photometric="rgb", extrasamples=["unspecified"])
    assert compare_both_orders(*(file.getvalue() for file in files)) == DIFFERENT


def test_a_thumbnail_too_small_to_show_a_difference_is_not_a_copy():
    page = draw_invoice("No. 1056")
    assert compare_both_orders(encode_image(page), encode_image(page.reduce(3))).contains == (True, False)
    assert compare_both_orders(encode_image(page), encode_image(page.reduce(8))) == DIFFERENT


def test_tiny_images_must_have_equal_pixels():
    icon = draw_textured_scene(0, 60, 60)[:16, :16]
    other = icon.copy()
    other[3, 3] += 9
    assert compare_both_orders(encode_image(icon, "PNG"), encode_image(icon, "BMP")).contains == (True, True)
    assert compare_both_orders(encode_image(icon, "PNG"), encode_image(other, "PNG")) == DIFFERENT


@pytest.mark.parametrize("edit", EDITS)
def test_an_original_contains_each_edit(edit):
    edited = EDITS[edit](Image.fromarray(PHOTO), np.random.default_rng(2))
    assert compare_files(open_file(encode_image(edited)), open_file(encode_image(PHOTO))).contains[1]


@pytest.mark.parametrize(
    "derive",
    [
        lambda image: encode_image(image.reduce(2), "PNG"),
        lambda image: encode_image(image.resize((456, 342)), "PNG"),
        lambda image: encode_image(image.crop((20, 0, 480, 360)), "PNG"),
        lambda image: encode_image(image.crop((20, 10, 460, 350)).resize((572, 442)), "PNG"),
        lambda image: encode_image(image.rotate(3, Image.Resampling.BICUBIC, expand=True), "PNG"),
        lambda image: encode_image(image, quality=40),
    ],
    ids=["thumbnail", "slightly smaller", "crop", "enlarged crop", "padded tilt", "recompressed"],
)
def test_the_original_is_kept_even_if_it_comes_second(derive):
    assert compare_both_orders(derive(Image.fromarray(PHOTO)), encode_image(PHOTO)).keep == 1


def test_a_plain_margin_is_content():
    framed = cv2.copyMakeBorder(PHOTO, 20, 20, 20, 20, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    assert compare_both_orders(encode_image(PHOTO), encode_image(framed)) == Comparison((False, True), 1)


def test_a_detailed_crop_and_a_small_full_view_are_both_needed():
    page = draw_invoice("No. 1056")
    assert (
        compare_both_orders(encode_image(page.crop((0, 0, 620, 380))), encode_image(page.resize((434, 308))))
        == DIFFERENT
    )


def test_a_grey_version_is_never_kept():
    grey = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
    faintly_colored = cv2.addWeighted(PHOTO, 0.04, cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), 0.96, 0)
    assert compare_both_orders(encode_image(grey, "PNG"), encode_image(PHOTO)) == DIFFERENT
    assert not compare_both_orders(encode_image(grey, "PNG"), encode_image(faintly_colored, "PNG")).contains[
        0
    ]


def test_of_equal_files_the_one_with_exif_is_kept():
    assert (
        compare_both_orders(
            encode_image(PHOTO), encode_image(PHOTO, exif=build_exif_block("2020:01:01 10:00:00"))
        ).keep
        == 1
    )


def test_frames_over_the_pixel_limit_are_reduced_and_the_larger_file_is_kept(monkeypatch):
    monkeypatch.setattr(copy_verification, "MAX_PIXELS", 200 * 150)
    smaller = encode_image(cv2.resize(PHOTO, (400, 300), interpolation=cv2.INTER_AREA))
    assert compare_both_orders(smaller, encode_image(PHOTO)) == Comparison((False, True), 1)


def test_an_unreadable_later_page_prevents_a_match():
    data = save_frames([draw_textured_scene(seed, 120, 90) for seed in range(3)], "GIF")
    truncated = ImageFile(lambda: data[:-2000], 120, 90, "gif")
    assert compare_files(open_file(data), truncated) == DIFFERENT
