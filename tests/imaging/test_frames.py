"""Transparency, animations and pages."""

import cv2
import numpy as np
import pytest
from PIL import Image

from keyblock import limits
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
from tests.photos import encode_image, encode_rotated, encode_wide_gamut, make_scene

ANIMATION_FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]


def draw_mask(text="Ab", thickness=6):
    mask = cv2.putText(
        np.zeros(GRAY.shape, np.uint8), text, (15, 60), cv2.FONT_HERSHEY_SIMPLEX, 2, 255, thickness
    )
    return np.where(mask > 127, 255, 0).astype(np.uint8)


def add_alpha(color, alpha):
    return np.dstack([np.broadcast_to(color, SCENE.shape), np.broadcast_to(alpha, GRAY.shape)]).astype("u1")


def encode_frames(frames, format):
    first, *others = map(Image.fromarray, frames)
    options = {"speed": 10} if format == "AVIF" else {"disposal": 2} if format == "GIF" else {}
    return encode_image(first, format, save_all=True, append_images=others, **options)


def blend_frames(background, fractions, picture=SCENE):
    return [
        (picture * fraction + np.multiply(background, 1 - fraction)).astype("u1") for fraction in fractions
    ]


MASK = draw_mask()
LOGO = add_alpha(255, MASK)
LOGO_ENCODERS = {
    **{
        format: lambda format=format: encode_image(LOGO, format)
        for format in (*ANIMATION_FORMATS, "TIFF", "HEIF")
    },
    "LA PNG": lambda: encode_image(LOGO[:, :, 2:], "PNG"),
    "LA TIFF": lambda: encode_image(LOGO[:, :, 2:], "TIFF"),
    "palette PNG": lambda: encode_image(Image.fromarray(LOGO).quantize(4), "PNG"),
    "gray PNG with a key": lambda: encode_image(MASK, "PNG", transparency=0),
    "16-bit PNG": lambda: encode_png(scale_samples(LOGO, 65_535)),
    "16-bit PNG with a key": lambda: encode_png(scale_samples(MASK, 65_535), tRNS=b"\0\0"),
    "16-bit TIFF": lambda: encode_tiff(scale_samples(LOGO, 65_535)),
}


@pytest.mark.parametrize("kind", LOGO_ENCODERS)
def test_white_artwork_is_composited_on_black(kind):
    assert compute_error(decode_image(LOGO_ENCODERS[kind]()).pixels, MASK) < 2


@pytest.mark.parametrize("color", [(215, 215, 215), (255, 250, 220)])
def test_light_artwork_is_composited_on_black(color):
    pixels = decode_image(encode_image(add_alpha(color, MASK), "PNG")).pixels
    assert compute_error(pixels, MASK[:, :, None] / 255 * color) < 0.5


def test_a_small_colored_part_does_not_hide_white_artwork():
    logo = LOGO.copy()
    logo[:8, :8] = (255, 0, 0, 255)
    assert compute_error(decode_image(encode_image(logo, "PNG")).pixels[8:], MASK[8:]) == 0


def test_thin_white_lines_in_a_large_image_stay_visible():
    drawing = np.zeros((1500, 2000, 4), np.uint8)
    drawing[::100] = 255
    pixels = decode_image(encode_image(drawing, "PNG", compress_level=1)).pixels
    assert pixels.min() == 0 and pixels.max() > 40


def test_artwork_that_is_visible_on_white_stays_on_white():
    outlined = add_alpha(cv2.erode(MASK, np.ones((3, 3)))[:, :, None], MASK)
    page_with_margin = add_alpha(255 - MASK[:, :, None], np.pad(np.full((76, 116), 255), 2))
    for artwork in (outlined, page_with_margin, add_alpha((255, 255, 0), MASK), add_alpha(0, 0)):
        assert (decode_image(encode_image(artwork, "PNG")).pixels[0, 0] == 255).all()


def test_a_crop_has_the_background_of_the_whole_image():
    assert not decode_image(encode_image(LOGO, "PNG"), (0, 0, 0.1, 0.1)).pixels.any()


@pytest.mark.parametrize("format", ANIMATION_FORMATS)
@pytest.mark.parametrize(
    "background", [0, 255, (200, 0, 0), None], ids=["black", "white", "red", "transparent"]
)
def test_a_fade_in_gives_its_last_frame(background, format):
    fractions = [0, 0, 0.1, 0.4, 0.7, 1]
    if background is None:
        frames = [add_alpha(SCENE, 255 * fraction) for fraction in fractions]
    else:
        frames = blend_frames(background, fractions)
    file = encode_frames(frames, format)
    assert compute_error(decode_image(file).pixels, SCENE) < 7
    assert compute_error(decode_image(file, (0, 0, 0.5, 1)).pixels, SCENE[:, :60]) < 7


def test_a_slow_fade_from_a_faint_frame_gives_its_peak():
    fractions = [*np.linspace(0.05, 1, 60), 0.9, 0.5, 0]
    assert np.array_equal(decode_image(encode_frames(blend_frames(0, fractions), "PNG")).pixels, SCENE)


def test_a_fade_in_ends_at_a_cut():
    frames = [*blend_frames(0, [0, 0.25, 0.5]), make_scene(seed=1)]
    assert np.array_equal(decode_image(encode_frames(frames, "PNG")).pixels, frames[2])


def test_white_artwork_may_fade_in():
    frames = [add_alpha(255, MASK * fraction) for fraction in (0, 0.5, 1)]
    assert compute_error(decode_image(encode_frames(frames, "PNG")).pixels, MASK) == 0


def test_an_animation_without_a_fade_gives_its_first_frame():
    for frames in (
        blend_frames(128, [0.1, 0.12, 0.14]),
        blend_frames(0, [0.5, 1]),
        [SCENE * 0, SCENE * 0 + 9],
    ):
        assert np.array_equal(decode_image(encode_frames(frames, "PNG")).pixels, frames[0])


def test_a_damaged_later_frame_fails_only_the_iteration():
    file = encode_frames([*blend_frames(0, [0, 1]), make_scene(seed=1)], "GIF")[:-500]
    assert compute_error(decode_image(file).pixels, SCENE) < 7
    with pytest.raises(UnreadableImage, match="truncated"):
        list(iterate_frames(file, 480))


def test_only_an_empty_first_page_is_skipped():
    empty = np.full_like(SCENE, 255)
    sparse = empty.copy()
    sparse[10, 10:20] = 0
    assert np.array_equal(decode_image(encode_frames([empty, SCENE], "TIFF")).pixels, SCENE)
    assert np.array_equal(decode_image(encode_frames([sparse, SCENE], "TIFF")).pixels, sparse)


@pytest.mark.parametrize("format", [*ANIMATION_FORMATS, "TIFF", "HEIF", "MPO"])
def test_every_frame_is_iterated_in_order(format):
    expected = [make_scene(seed=seed) for seed in range(3)]
    frames = list(iterate_frames(encode_frames(expected, format), 480))
    assert all(compute_error(*pair) < 7 for pair in zip(frames, expected, strict=True))


def test_a_jpeg_preview_is_not_a_frame():
    assert len(list(iterate_frames(encode_frames([SCENE, SCENE[::4, ::4]], "MPO"), 480))) == 1


def test_pages_may_differ_in_size_and_depth():
    pages = [SCENE, scale_samples(GRAY[:40], 4095), GRAY]
    frames = iterate_frames(encode_tiff_pages(*((page, {}) for page in pages)), 480)
    assert all(compute_error(*pair) == 0 for pair in zip(frames, [SCENE, GRAY[:40], GRAY], strict=True))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_frames_are_upright_srgb_and_shrunk_only_to_max_side(format):
    large = make_scene(900, 600)
    for file in (encode_rotated(large, 6, format), encode_wide_gamut(large, format)):
        assert compute_error(next(iterate_frames(file, 1000)), large) < 3.5
        assert next(iterate_frames(file, 600)).shape == (400, 600, 3)


def test_only_frames_with_transparency_have_alpha():
    layer = add_alpha(SCENE, np.maximum(MASK, 128))
    assert compute_error(next(iterate_frames(encode_image(layer, "PNG"), 480)), layer) < 0.5
    assert np.array_equal(next(iterate_frames(encode_image(add_alpha(SCENE, 255), "PNG"), 480)), SCENE)


def test_the_pixel_limit_applies_to_every_page(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", GRAY.size)
    frames = iterate_frames(encode_frames([SCENE, make_scene(200, 200)], "TIFF"), 480)
    assert np.array_equal(next(frames), SCENE)
    with pytest.raises(TooLarge, match="200×200"):
        next(frames)
