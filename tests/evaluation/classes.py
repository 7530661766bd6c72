"""Small labeled photo sets, with class names that need escaping in a report."""

import cv2

from tests.photos import encode_image, make_scene

CLASSES = ("dawn", "a $5 & <b>$", "_moss")


def make_photo(label, number):
    """Return a photo that resembles its class, but not so closely that every method retrieves the whole class."""
    individual = make_scene(96, 64, seed=1000 * (label + 1) + number)
    return encode_image(cv2.addWeighted(make_scene(96, 64, seed=label), 0.35, individual, 0.65, 0))


def write_photos(directory, numbers):
    for label, name in enumerate(CLASSES):
        (directory / name).mkdir(parents=True)
        for number in numbers:
            (directory / name / f"{label}{number:03}.jpg").write_bytes(make_photo(label, number))
    return directory


def get_column(rows, name):
    return [row[name] for row in rows]
