"""The sample collection: seeded crops of the freely licensed photographs inside scikit-image."""

import math
import random
from collections.abc import Iterator
from importlib import resources

from keyblock.imaging import thumbnails
from keyblock.imaging.decode import decode_image
from keyblock.imaging.geometry import Crop
from keyblock.imaging.items import SourceFile

# scikit-image documents each as CC0, public domain or free of known restrictions, and ships it in its wheel.
# Each entry has the file name and the position of its subject, as fractions of the width and height.
_SOURCES = {
    "astronaut": ("astronaut.png", (0.44, 0.22)),
    "brick": ("brick.png", (0.5, 0.5)),
    "cat": ("chelsea.png", (0.55, 0.55)),
    "coffee": ("coffee.png", (0.48, 0.4)),
    "coins": ("coins.png", (0.5, 0.5)),
    "galaxies": ("hubble_deep_field.jpg", (0.5, 0.5)),
    "grass": ("grass.png", (0.5, 0.5)),
    "gravel": ("gravel.png", (0.5, 0.5)),
    "photographer": ("camera.png", (0.43, 0.28)),
    "retina": ("retina.jpg", (0.3, 0.47)),
    "rocket": ("rocket.jpg", (0.5, 0.6)),
    "tissue": ("ihc.png", (0.5, 0.5)),
}
_CROPS_PER_SOURCE = 25
SAMPLE_IMAGE_COUNT = len(_SOURCES) * _CROPS_PER_SOURCE
_ASPECT_RATIOS = (4 / 3, 3 / 2, 1, 3 / 4)
_MAX_SIDE = 384


def generate_sample_files() -> Iterator[SourceFile]:
    """Yield the same 300 JPEG files on every call, named `<source>/<n>.jpg`."""
    for source, (file_name, subject) in _SOURCES.items():
        data = (resources.files("skimage") / "data" / file_name).read_bytes()
        photo = decode_image(data)
        generator = random.Random(source)
        for number in range(1, _CROPS_PER_SOURCE + 1):
            extent = 1 - 0.5 * number / _CROPS_PER_SOURCE
            pixels = decode_image(
                data, _draw_random_crop(generator, extent, photo.width / photo.height, subject)
            ).pixels
            yield SourceFile(f"{source}/{number}.jpg", thumbnails.encode_thumbnail(pixels, _MAX_SIDE))


def _draw_random_crop(
    generator: random.Random, extent: float, source_aspect_ratio: float, subject: tuple[float, float]
) -> Crop:
    """Return a crop with a common aspect ratio, with the subject away from its edges."""
    stretch = math.sqrt(generator.choice(_ASPECT_RATIOS) / source_aspect_ratio)
    scale = extent / max(stretch, 1 / stretch)
    width, height = scale * stretch, scale / stretch
    left, top = (
        min(max(center - size * generator.uniform(0.25, 0.75), 0), 1 - size)
        for center, size in zip(subject, (width, height), strict=True)
    )
    return left, top, min(left + width, 1), min(top + height, 1)
