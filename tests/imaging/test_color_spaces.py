"""HDR and wide-gamut files decode like their sRGB copies. The encoders here follow the standards' formulas."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest

from keyblock.imaging.decode import decode_image
from tests.imaging.sample_images import GRAY, SCENE, compute_error, encode_png
from tests.photos import build_icc_profile, encode_image, encode_wide_gamut

# A photograph's colors lie inside the sRGB gamut, and those of `SCENE` on its edge.
PICTURE = (SCENE * 0.7 + 40).astype(np.uint8)
# From linear sRGB, by H.273 code point: ITU-R BT.2087 and SMPTE EG 432-1.
MATRICES = {
    1: np.eye(3),
    9: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]),
    12: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
P3_CHRM = struct.pack(">8I", 31_270, 32_900, 68_000, 32_000, 26_500, 69_000, 15_000, 6000)
SRGB_CHRM = struct.pack(">8I", 31_270, 32_900, 64_000, 33_000, 30_000, 60_000, 15_000, 6000)


def linearize_srgb(pixels):
    values = pixels / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16_384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(linear):
    display = linear * 203 / 1000
    light = display * (display @ [0.2627, 0.6780, 0.0593])[:, :, None] ** (1 / 1.2 - 1)
    upper_half = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), upper_half)


TRANSFERS = {
    8: lambda linear: linear,
    13: lambda linear: np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055),
    14: lambda linear: np.where(linear < 0.018, 4.5 * linear, 1.099 * linear**0.45 - 0.099),
    16: encode_pq,
    18: encode_hlg,
}


def quantize_signal(signal, bit_count=16):
    return (signal * (2**bit_count - 1)).round().astype("u2")


def write_png(signal, primaries, transfer):
    return encode_png(quantize_signal(signal), cICP=bytes([primaries, transfer, 0, 1]))


def write_avif(signal, primaries, transfer):
    options = {"primaries": primaries, "transfer": transfer, "matrix": 9, "speed": 10, "numthreads": 1}
    return bytes(imagecodecs.avif_encode(quantize_signal(signal, 10), 95, bitspersample=10, **options))


def write_heic(signal, primaries, transfer):
    file = io.BytesIO()
    pillow_heif.from_bytes("RGB;16", signal.shape[1::-1], quantize_signal(signal).tobytes()).save(
        file, quality=95, chroma=444, enc_params={"preset": "ultrafast"}, save_nclx_profile=True,
        color_primaries=primaries, transfer_characteristics=transfer, matrix_coefficients=9, full_range_flag=1,
    )  # fmt: skip
    return file.getvalue()


@pytest.mark.parametrize("write", [write_png, write_avif, write_heic])
@pytest.mark.parametrize(
    ("primaries", "transfer"),
    [(9, 16), (9, 18), (12, 16), (1, 16), (12, 13), (9, 13), (9, 14), (1, 8), (1, 13)],
)
def test_code_points_are_converted_to_srgb(primaries, transfer, write):
    signal = TRANSFERS[transfer](linearize_srgb(PICTURE) @ MATRICES[primaries].T)
    assert compute_error(decode_image(write(signal, primaries, transfer)).pixels, PICTURE) < 1.5


@pytest.mark.parametrize("code_point", [1, 2, 6, 200])
def test_bt709_and_unspecified_code_points_change_nothing(code_point):
    assert np.array_equal(decode_image(write_png(SCENE / 255, code_point, code_point)).pixels, SCENE)


def test_narrow_range_samples_are_expanded():
    file = encode_png((SCENE / 255 * 219 + 16).round().astype("u1"), cICP=bytes([1, 13, 0, 0]))
    assert compute_error(decode_image(file).pixels, SCENE) < 0.5


def test_highlights_above_reference_white_keep_their_detail():
    linear = linearize_srgb(PICTURE) / 2
    linear[:20] = np.linspace(1, 5, 120)[:, None]
    pixels = decode_image(write_png(encode_pq(linear), 1, 16)).pixels
    assert compute_error(pixels[20:], TRANSFERS[13](linear[20:]) * 255) < 1
    assert pixels[0, 0, 0] < pixels[0, 20, 0] < pixels[0, 50, 0] < pixels[0, -1, 0] == 255


def test_hdr_with_alpha_is_composited_in_srgb():
    signal = np.dstack([encode_pq(linearize_srgb(PICTURE)), np.full(GRAY.shape, 0.5)])
    assert compute_error(decode_image(write_png(signal, 1, 16)).pixels, PICTURE / 2 + 127.5) < 2


@pytest.mark.parametrize("gamma", [1, 1 / 1.8, 1 / 2.8])
@pytest.mark.parametrize("picture", [PICTURE, PICTURE[:, :, 0], SCENE // 5], ids=["color", "gray", "dark"])
def test_png_gamma_is_applied(picture, gamma):
    file = encode_png(
        quantize_signal(linearize_srgb(picture) ** gamma), gAMA=struct.pack(">I", round(gamma * 100_000))
    )
    assert compute_error(decode_image(file).pixels, picture) < 1


def test_png_chromaticities_are_applied():
    signal = TRANSFERS[13](linearize_srgb(PICTURE) @ MATRICES[12].T)
    file = encode_png(quantize_signal(signal), gAMA=struct.pack(">I", 45_455), cHRM=P3_CHRM)
    assert compute_error(decode_image(file).pixels, PICTURE) < 1


@pytest.mark.parametrize(
    "chunks",
    [
        {"gAMA": struct.pack(">I", 45_455), "cHRM": SRGB_CHRM},
        {"gAMA": struct.pack(">I", 45_000)},
        {"gAMA": struct.pack(">I", 100_000), "cHRM": P3_CHRM, "sRGB": b"\0"},
        {"gAMA": struct.pack(">I", 100_000), "cICP": bytes([1, 13, 0, 1])},
        {"gAMA": bytes(4), "cHRM": bytes(32)},
        {"tEXt": b"gamma\0high"},
        {"cICP": b"\x09"},
    ],
)
def test_srgb_and_invalid_png_chunks_change_nothing(chunks):
    assert np.array_equal(decode_image(encode_png(SCENE, **chunks)).pixels, SCENE)


def test_an_icc_profile_overrides_png_gamma():
    file, gamma_chunk = (
        encode_wide_gamut(SCENE, "PNG"),
        encode_png(GRAY, gAMA=struct.pack(">I", 100_000))[33:49],
    )
    assert np.array_equal(decode_image(file[:33] + gamma_chunk + file[33:]).pixels, decode_image(file).pixels)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "AVIF"])
def test_an_icc_profile_may_declare_pq(format):
    profile = build_icc_profile(2.2, {b"cicp": (0, 0, 0)})
    start = profile.rindex(b"XYZ ")
    profile = profile[:start] + b"cicp\0\0\0\0" + bytes([9, 16, 0, 1]) + profile[start + 12 :]
    samples = (encode_pq(linearize_srgb(PICTURE) @ MATRICES[9].T) * 255).round().astype("u1")
    assert compute_error(decode_image(encode_image(samples, format, icc_profile=profile)).pixels, PICTURE) < 4
