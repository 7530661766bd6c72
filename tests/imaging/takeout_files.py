"""A Google Takeout export with each form of sidecar name."""

import json

from tests.photos import build_exif_block, encode_image, make_scene

LONG_STEM = "Screenshot_20160202-102833_Some Long Application Name"
# This maps each image's name to its sidecar's name.
SIDECAR_NAMES = {
    "old.jpg": "old.jpg.json",
    "new.jpg": "new.jpg.supplemental-metadata.json",
    "new(1).jpg": "new.jpg.supplemental-metadata(1).json",
    "old(2).jpg": "old.jpg(2).json",
    "uploaded (3).jpg": "uploaded (3).jpg.supplemental-metadata.json",
    "PXL_20160202_102833123.PORTRAIT.jpg": "PXL_20160202_102833123.PORTRAIT.jpg.supplement.json",
    f"{LONG_STEM[:47]}.jpg": f"{LONG_STEM[:46]}.json",
    "only-edited.jpg": "only.jpg.supplemental-metadata.json",
    "Москва.jpg": "Москва.jpg.json",
}
INVALID_SIDECARS = [
    b"{",
    b"[]",
    b'{"title": "album"}',
    b'{"photoTakenTime": {"timestamp": "99999999999999"}}',
]


def build_sidecar(day):
    return json.dumps({"photoTakenTime": {"timestamp": str(1_454_322_513 + 86_400 * (day - 1))}}).encode()


def build_export(directory="Takeout/Photos/"):
    """Return the files by name, with every sidecar after the images, and each image's expected capture time."""
    images, sidecars, expected = {}, {}, {}

    def add_image(name, sidecar_name, sidecar, taken, **options):
        images[directory + name] = encode_image(make_scene(seed=len(images)), **options)
        sidecars[directory + sidecar_name] = sidecar
        expected[directory + name] = taken

    for day, (name, sidecar_name) in enumerate(SIDECAR_NAMES.items(), 1):
        add_image(name, sidecar_name, build_sidecar(day), f"2016-02-{day:02}T10:28:33")
    for index, sidecar in enumerate(INVALID_SIDECARS):
        add_image(f"invalid-{index}.jpg", f"invalid-{index}.jpg.json", sidecar, None)
    add_image("elsewhere.jpg", "other/elsewhere.jpg.json", build_sidecar(1), None)
    add_image(
        "exif.jpg",
        "exif.jpg.json",
        build_sidecar(1),
        "2001-01-01T01:01:01",
        exif=build_exif_block("2001:01:01 01:01:01"),
    )
    return images | sidecars, expected
