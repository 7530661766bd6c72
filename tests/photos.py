"""Photographs for tests, and copies of them saved as cameras, scanners and editors would."""

import io
import struct
from functools import partial

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

# What a camera does to the upright scene before it stores it under each EXIF orientation.
_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_D50 = (0.9642, 1.0, 0.8249)
_PROPHOTO = {b"rXYZ": (0.7977, 0.2880, 0), b"gXYZ": (0.1352, 0.7119, 0), b"bXYZ": (0.0313, 0.0001, 0.8249)}


def make_scene(width=120, height=80, seed=0):
    """Return smooth random colors, (height, width, 3) uint8, with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def encode_image(image, format="JPEG", **options):
    """Encode an array or a Pillow image in one of Pillow's formats, or "HEIF"."""
    if format == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
        options["enc_params"] = {"preset": "ultrafast"}
    if format in ("JPEG", "WEBP", "AVIF", "HEIF"):
        options.setdefault("quality", 92)
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def build_exif_block(taken=None, **tags):
    """Return EXIF bytes with a capture time and tags named as in `ExifTags.Base`."""
    exif = Image.Exif()
    exif.update({ExifTags.Base[name]: value for name, value in tags.items()})
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    return exif.tobytes()


def build_icc_profile(gamma, primaries=None):
    """Return a version 2 display profile: RGB with these XYZ primaries, or grey without."""
    curve = b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))
    curves = (b"rTRC", b"gTRC", b"bTRC") if primaries else (b"kTRC",)
    tags = dict.fromkeys(curves, curve)
    for name, xyz in {b"wtpt": _D50, **(primaries or {})}.items():
        tags[name] = b"XYZ " + struct.pack(">4x3i", *(round(value * 65536) for value in xyz))
    table, body = struct.pack(">I", len(tags)), b""
    start = 132 + 12 * len(tags)
    for name, value in tags.items():
        table += struct.pack(">4sII", name, start + len(body), len(value))
        body += value
    space = b"RGB " if primaries else b"GRAY"
    header = struct.pack(
        ">I4xI4s4s4s12x4s88x", start + len(body), 0x02100000, b"mntr", space, b"XYZ ", b"acsp"
    )
    return header + table + body


def encode_rotated(pixels, orientation=6, format="JPEG"):
    image = Image.fromarray(pixels)
    stored = (
        image.transpose(_TRANSPOSES_BY_ORIENTATION[orientation])
        if orientation in _TRANSPOSES_BY_ORIENTATION
        else image
    )
    return encode_image(stored, format, exif=build_exif_block(Orientation=orientation))


def encode_cmyk(pixels, format="JPEG"):
    return encode_image(Image.fromarray(pixels).convert("CMYK"), format)


def encode_wide_gamut(pixels, format="JPEG"):
    """Encode in ProPhoto RGB, which looks dull and dark if its profile is ignored."""
    profile = build_icc_profile(1.8, _PROPHOTO)
    image = ImageCms.profileToProfile(
        Image.fromarray(pixels), ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    )
    return encode_image(image, format, icc_profile=profile)


def encode_sixteen_bit(pixels, extension=".png"):
    return cv2.imencode(extension, pixels[:, :, ::-1].astype(np.uint16) * 257)[1].tobytes()


COPY_ENCODERS = {
    "rotated.jpg": encode_rotated,
    "cmyk.jpg": encode_cmyk,
    "cmyk.tif": partial(encode_cmyk, format="TIFF"),
    "wide-gamut.jpg": encode_wide_gamut,
    "16-bit.png": encode_sixteen_bit,
    "16-bit.tif": partial(encode_sixteen_bit, extension=".tif"),
    "copy.heic": partial(encode_image, format="HEIF"),
    "copy.avif": partial(encode_image, format="AVIF", speed=10),
}
"""By file name, a function from RGB pixels to the bytes of a copy that looks the same."""


def write_scenes(directory, seeds):
    """Save a JPEG for each seed as `<seed % 3>/<seed>.jpg`, and return the names in order."""
    names = [f"{seed % 3}/{seed:04}.jpg" for seed in seeds]
    for seed, name in zip(seeds, names, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_image(make_scene(seed=seed)))
    return sorted(names)
