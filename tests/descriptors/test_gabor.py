import cv2
import numpy as np
import pytest

from keyblock.descriptors.gabor import FREQUENCIES, GAIN, compute_transfer, extract_gabor, resize_to_gray


def convert_to_rgb(gray):
    return np.repeat(np.rint(gray).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)


def compute_reference_moments(pixels):
    gray = resize_to_gray(pixels)
    height, width = gray.shape
    spectrum = np.fft.fft2(gray - gray.mean())
    frequency_x, frequency_y = np.meshgrid(np.fft.fftfreq(width), np.fft.fftfreq(height))
    responses = np.abs(
        [
            np.fft.ifft2(
                spectrum * compute_transfer(frequency_x, frequency_y, frequency, np.radians(degrees))
            )
            for frequency in FREQUENCIES
            for degrees in range(0, 180, 30)
        ]
    )[:, height // 8 : -height // 8, width // 8 : -width // 8]
    return np.concatenate([responses.mean(axis=(1, 2)), responses.std(axis=(1, 2))])


def test_small_transforms_agree_with_filtering_at_full_size():
    noise = np.random.default_rng(0).normal(0, 90, (256, 256))
    pixels = convert_to_rgb(128 + cv2.GaussianBlur(noise, (0, 0), 0.7))
    assert extract_gabor(pixels)["gabor"] == pytest.approx(compute_reference_moments(pixels), rel=0.08)


@pytest.mark.parametrize(("scale", "orientation"), [(0, 0), (1, 1), (2, 3), (3, 5)])
def test_the_filter_that_matches_stripes_has_the_largest_response(scale, orientation):
    y, x = np.indices((192, 256))
    angle = np.radians(30 * orientation)
    stripes = 100 * np.cos(2 * np.pi * FREQUENCIES[scale] * (x * np.cos(angle) + y * np.sin(angle)))
    means = extract_gabor(convert_to_rgb(128 + stripes))["gabor"][:24]
    assert means.argmax() == 6 * scale + orientation
    assert means.max() == pytest.approx(100 / 2 * GAIN, rel=0.05)


def test_the_periodic_border_adds_no_texture():
    ramp = np.tile(np.arange(256), (256, 1))
    assert extract_gabor(convert_to_rgb(ramp))["gabor"][:18].max() < 0.01


@pytest.mark.parametrize("shape", [(1, 1), (480, 1), (2, 480), (480, 480)])
def test_a_uniform_image_of_any_shape_has_no_texture(shape):
    vector = extract_gabor(np.full((*shape, 3), 77, np.uint8))["gabor"]
    assert vector.dtype == np.float32
    assert vector.tolist() == [0] * 48
