"""Seeded edits that make a near-duplicate of a photograph."""

import io
from collections.abc import Callable

from numpy.random import Generator
from PIL import Image, ImageOps


def resize_image(image: Image.Image, random: Generator) -> Image.Image:
    """Scale the image by a factor between 1/3 and 1.5."""
    scale = (1 / 3) * 4.5 ** random.random()
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)


def recompress_image(image: Image.Image, random: Generator) -> Image.Image:
    """Encode and decode the image at a JPEG quality between 15 and 70."""
    return Image.open(io.BytesIO(encode_jpeg(image, int(random.integers(15, 71)))))


def rotate_by_right_angle(image: Image.Image, random: Generator) -> Image.Image:
    return image.rotate(90 * int(random.integers(1, 4)), expand=True)


def mirror_image(image: Image.Image, random: Generator) -> Image.Image:
    return ImageOps.mirror(image)


def tilt_image(image: Image.Image, random: Generator) -> Image.Image:
    """Rotate the image by 1 to 6 degrees, with black or white corners, on the same canvas or a larger one."""
    angle = random.uniform(1, 6) * random.choice([-1, 1])
    fill_color = str(random.choice(["black", "white"]))
    return image.rotate(angle, Image.Resampling.BICUBIC, expand=random.random() < 0.5, fillcolor=fill_color)


def crop_image(image: Image.Image, random: Generator) -> Image.Image:
    """Cut 3 to 15% off each of one to four sides."""
    cuts = random.uniform(0.03, 0.15, 4) * (random.permutation(4) <= random.integers(4))
    left, top, right, bottom = (cuts * (image.size * 2)).round().astype(int).tolist()
    return image.crop((left, top, image.width - right, image.height - bottom))


def combine_edits(image: Image.Image, random: Generator) -> Image.Image:
    """Apply three of the other edits."""
    edits = (tilt_image, crop_image, rotate_by_right_angle, mirror_image, resize_image, recompress_image)
    for index in sorted(random.choice(len(edits), 3, replace=False).tolist()):
        image = edits[index](image, random)
    return image


def encode_jpeg(image: Image.Image, quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


EDITS: dict[str, Callable[[Image.Image, Generator], Image.Image]] = {
    "resize": resize_image,
    "recompress": recompress_image,
    "turn": rotate_by_right_angle,
    "mirror": mirror_image,
    "tilt": tilt_image,
    "crop": crop_image,
    "combined": combine_edits,
}
