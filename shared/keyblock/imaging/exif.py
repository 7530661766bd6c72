"""Reading orientation, capture time and camera from EXIF, XMP, IPTC and PNG text. Malformed blocks are ignored."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin

from keyblock.imaging.dates import parse_capture_time
from keyblock.imaging.geometry import EXIF_ORIENTATIONS, Orientation

type Tags = Mapping[int, Any]

MAIN_TAGS = tuple(
    ExifTags.Base[name].value
    for name in ("Orientation", "Make", "Model", "DateTimeOriginal", "DateTimeDigitized", "XMLPacket")
)
"""The tags that `parse_tags` reads."""

_METADATA_KEYS = frozenset({"exif", "xmp", "photoshop"})
_MAX_TEXT_LENGTH = 100
_MAX_XMP_BYTES = 1 << 20
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_XMP_ORIGINAL_PROPERTIES = (
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal",
    "{http://ns.adobe.com/photoshop/1.0/}DateCreated",
)
_XMP_DIGITIZED_PROPERTIES = (
    "{http://ns.adobe.com/exif/1.0/}DateTimeDigitized",
    "{http://ns.adobe.com/xap/1.0/}CreateDate",
)
_IPTC_DATE_CREATED, _IPTC_TIME_CREATED = (2, 55), (2, 60)
# The tag and type of a Make or Model entry with the UTF-8 type of EXIF 3.0, in both byte orders.
_UTF8_ENTRY = re.compile(rb"\x01[\x0f\x10]\0\x81|[\x0f\x10]\x01\x81\0")
_MAIN_IFD_BYTES = 512


@dataclass(frozen=True)
class Exif:
    orientation: Orientation = field(default_factory=Orientation)
    taken: str = ""
    camera: str = ""


_NO_METADATA = Exif()


def read_exif(image: Image.Image) -> Exif:
    """Read the metadata of an image that Pillow has opened."""
    if image.format not in ("PNG", "TIFF") and _METADATA_KEYS.isdisjoint(image.info):
        return _NO_METADATA
    main_tags: dict[int, Any] = {}
    exif_tags: Tags = {}
    # Pillow's parser raises many exception types for a malformed block.
    with suppress(Exception):
        tags = image.getexif()
        main_tags = {tag: tags[tag] for tag in MAIN_TAGS if tag in tags}
        if ExifTags.IFD.Exif in tags:
            # `Exif.get_ifd` would decode every tag, at over half the cost of a small photo's pixels.
            directory = TiffImagePlugin.ImageFileDirectory_v2(tags.head, group=ExifTags.IFD.Exif)
            tags.fp.seek(tags[ExifTags.IFD.Exif])
            directory.load(tags.fp)
            exif_tags = directory
        main_tags |= _read_utf8_camera_tags(image.info.get("exif", b""))
    if image.format == "HEIF":  # Its decoder returns upright pixels.
        main_tags.pop(ExifTags.Base.Orientation, None)
    return parse_tags(main_tags, exif_tags, image)


def parse_tags(main_tags: Tags, exif_tags: Tags, image: Image.Image | None = None) -> Exif:
    """Interpret the main and the Exif IFD. `image` supplies the metadata that is stored outside them."""
    orientation, taken = Orientation(), ""
    with suppress(TypeError):
        orientation = EXIF_ORIENTATIONS.get(main_tags.get(ExifTags.Base.Orientation, 1), orientation)
    make, model = (_clean_text(main_tags.get(tag)) for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
    with suppress(Exception):  # Pillow decodes a tag on first access.
        candidates = map(_clean_text, _iterate_time_values(main_tags, exif_tags, image))
        taken = next(filter(None, map(parse_capture_time, filter(None, candidates))), "")
    return Exif(orientation, taken, _join_camera_name(make, model))


def _read_utf8_camera_tags(block: bytes) -> dict[int, Any]:
    """Pillow skips entries of the UTF-8 type, so they are parsed again, relabeled as ASCII."""
    head, entry_count = _UTF8_ENTRY.subn(
        lambda entry: entry[0].replace(b"\x81", b"\x02"), block[:_MAIN_IFD_BYTES]
    )
    if not entry_count:
        return {}
    tags = Image.Exif()
    tags.load(head + block[_MAIN_IFD_BYTES:])
    return {tag: tags.get(tag) for tag in (ExifTags.Base.Make, ExifTags.Base.Model)}


def _iterate_time_values(main_tags: Tags, exif_tags: Tags, image: Image.Image | None) -> Iterator[object]:
    """Yield the times of capture, then those of digitizing. Modification times are never used."""
    info = image.info if image else {}
    yield from (tags.get(ExifTags.Base.DateTimeOriginal) for tags in (exif_tags, main_tags))
    yield info.get("exif:DateTimeOriginal")  # ImageMagick copies EXIF to PNG text.
    xmp = _parse_xmp(
        info.get("xmp") or info.get("XML:com.adobe.xmp") or main_tags.get(ExifTags.Base.XMLPacket)
    )
    yield from map(xmp.get, _XMP_ORIGINAL_PROPERTIES)
    if image and "photoshop" in info:
        yield _read_iptc_time(image)
    yield from (tags.get(ExifTags.Base.DateTimeDigitized) for tags in (exif_tags, main_tags))
    yield info.get("exif:DateTimeDigitized")
    yield from map(xmp.get, _XMP_DIGITIZED_PROPERTIES)
    yield from (value for key, value in info.items() if str(key).lower().replace(" ", "") == "creationtime")


def _parse_xmp(packet: object) -> dict[str, str | None]:
    """Return the simple top-level properties, whether they are written as attributes or as elements."""
    packet = packet.encode() if isinstance(packet, str) else packet
    if not isinstance(packet, bytes) or b"Date" not in packet:
        return {}
    from xml.etree import ElementTree

    parser: Any = ElementTree.XMLPullParser(["start"])
    properties: dict[str, str | None] = {}
    # A pull parser keeps the elements before an error, such as NUL padding or truncation at `_MAX_XMP_BYTES`.
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        parser.feed(packet[:_MAX_XMP_BYTES].lstrip())
        for _, element in parser.read_events():
            if element.tag == f"{_RDF}RDF":
                for description in element:
                    properties |= description.attrib | {child.tag: child.text for child in description}
                break
    return properties


def _read_iptc_time(image: Any) -> bytes | None:
    from PIL import IptcImagePlugin

    with suppress(Exception):
        records: Any = IptcImagePlugin.getiptcinfo(image)
        return b"%s %s" % (records[_IPTC_DATE_CREATED], records.get(_IPTC_TIME_CREATED, b"")[:6])
    return None


def _clean_text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if not isinstance(value, str):
        return ""
    text = value.partition("\0")[0]
    # Pillow decodes EXIF's ASCII type as Latin-1, while phones and editors write UTF-8 into it.
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    return " ".join(word for word in text[:_MAX_TEXT_LENGTH].split() if word.isprintable())


def _join_camera_name(make: str, model: str) -> str:
    """Many models repeat the make: "NIKON CORPORATION" and "NIKON D90" give "NIKON D90"."""
    shared_words = set(make.lower().split()[:2]) & set(model.lower().split())
    return model if shared_words else f"{make} {model}".strip()
