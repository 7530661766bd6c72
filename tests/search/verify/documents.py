"""Synthetic forms, star fields and artwork that differ in one small detail."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.photos import encode_image


def draw_invoice(text, ink=0, size=(620, 440)):
    """Draw a printed form with `text` in 11 px type near its top right corner."""
    page = Image.new("RGB", size, (250, 248, 240))
    canvas, font = ImageDraw.Draw(page), ImageFont.load_default(11)
    canvas.rectangle((30, 20, 400, 60), fill=(60, 60, 70))
    canvas.text((40, 28), "INVOICE", font=ImageFont.load_default(24), fill="white")
    for row, top in enumerate(range(120, size[1] - 60, 30)):
        canvas.line((30, top, size[0] - 30, top), fill=0)
        canvas.text((40, top + 6), f"Item {row}, delivered as ordered, {row * 377}.00", font=font, fill=0)
    canvas.text((size[0] - 90, 14), text, font=font, fill=(ink,) * 3)
    return page


def draw_stars(seed, star_count=60):
    """Draw stars of one or two pixels. A higher `star_count` adds stars to the same field."""
    sky = np.full((800, 1200), 8, np.float32)
    for y, x, brightness in np.random.default_rng(seed).integers(0, (800, 1200, 300), (star_count, 3)):
        sky[y, x] += 200 + brightness
    return cv2.GaussianBlur(sky, (0, 0), 0.7).clip(0, 255).astype(np.uint8)


def draw_white_logo(letter):
    """Draw a white image that has its shape only in the alpha channel."""
    logo, alpha = Image.new("RGBA", (200, 200), "white"), Image.new("L", (200, 200))
    ImageDraw.Draw(alpha).text((40, 10), letter, font=ImageFont.load_default(150), fill=255)
    logo.putalpha(alpha)
    return logo


def save_frames(frames, format, **options):
    first, *rest = map(Image.fromarray, frames)
    return encode_image(first, format, save_all=True, append_images=rest, **options)
