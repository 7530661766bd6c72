"""Capture times and camera names."""

import struct

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from keyblock.imaging.dates import parse_capture_time
from keyblock.imaging.decode import decode_image
from tests.imaging.sample_images import SCENE, encode_png, encode_tiff
from tests.photos import build_exif_block, encode_image

DAY, TIME = "2016-02-03", "2016-02-03T10:28:33"
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"]


def build_xmp(attributes="", elements=""):
    return (
        '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:xap="http://ns.adobe.com/xap/1.0/" '
        f'xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/" {attributes}>{elements}</rdf:Description>'
        '</rdf:RDF></x:xmpmeta><?xpacket end="w"?>\0'
    ).encode()


def encode_with_xmp(xmp, format):
    if format == "PNG":
        return encode_png(SCENE, iTXt=b"XML:com.adobe.xmp\0\0\0\0\0" + xmp)
    if format == "TIFF":
        return encode_tiff(SCENE, extratags=[(700, "B", len(xmp), xmp)])
    return encode_image(SCENE, format, xmp=xmp)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2016:02:03 10:28:33", TIME),
        ("2016: 2: 3 10:28:33", TIME),
        (" 2016:2:3 10:28:33\0\0", TIME),
        ("2016/02/03 10:28:33", TIME),
        ("2016.02.03 10.28.33", TIME),
        ("2016:02:03:10:28:33", TIME),
        ("2016-02-03-10-28-33", TIME),
        ("2016-02-03T10:28:33.25-05:00", TIME),
        ("20160203T102833Z", TIME),
        ("20160203102833", TIME),
        ("2016年2月3日 10時28分33秒".encode(), TIME),
        (b"2016:02:03 10:28:33", TIME),
        ("Wed, 03 Feb 2016 10:28:33 +0100", TIME),
        ("Wed Feb  3 10:28:33 2016", TIME),
        ("Wed 03 Feb 2016 10:28:33 AM CET", TIME),
        ("03.02.2016 10:28:33", TIME),
        ("2016:02:03 10:28:33 PM", "2016-02-03T22:28:33"),
        ("2016:02:03 12:28:33am", "2016-02-03T00:28:33"),
        ("2016:02:03 24:28:33", "2016-02-03T00:28:33"),
        ("2016:02:03  9: 8: 3", "2016-02-03T09:08:03"),
        ("2016:02:03 10:28", "2016-02-03T10:28:00"),
        ("2016-02-03T10:28-05:00", "2016-02-03T10:28:00"),
        ("2016-02-03T10:28+0530", "2016-02-03T10:28:00"),
        ("2016:02:03", DAY),
        ("2016-02-03+01:00", DAY),
        ("2016:02:03   :  :  ", DAY),
        ("2016:02:03 99:99:99", DAY),
        ("February 3, 2016", DAY),
        ("2/13/2016", "2016-02-13"),
        ("13/02/2016", "2016-02-13"),
        ("02/03/2016 10:28:33", ""),
        ("    :  :     :  :  ", ""),
        ("2016:02:30 10:28:33", ""),
        ("2016:00:00 00:00:00", ""),
        ("2016", ""),
        ("2016-02", ""),
        ("February 2016", ""),
        ("unknown", ""),
    ],
)
def test_capture_time_formats_are_parsed(text, expected):
    assert decode_image(encode_image(SCENE, exif=build_exif_block(text))).taken == expected


@pytest.mark.parametrize("format", FORMATS)
def test_the_capture_time_may_be_in_the_main_ifd(format):
    assert (
        decode_image(
            encode_image(SCENE, format, exif=build_exif_block(DateTimeOriginal="2016:02:03 10:28:33"))
        ).taken
        == TIME
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["exif:DateTimeOriginal", "photoshop:DateCreated", "xap:CreateDate"])
def test_the_capture_time_may_be_in_xmp(name, format):
    for xmp in (build_xmp(f"{name}='{TIME}'"), build_xmp(elements=f"<{name}>\n {TIME}+01:00</{name}>")):
        assert decode_image(encode_with_xmp(xmp, format)).taken == TIME


def test_the_capture_time_may_be_in_iptc():
    records = b"\x1c\x02\x37\0\x0820160203\x1c\x02\x3c\0\x0b102833+0100"
    segment = b"Photoshop 3.0\08BIM\x04\x04\0\0" + struct.pack(">I", len(records)) + records + b"\0"
    file = encode_image(SCENE)
    assert (
        decode_image(file[:2] + b"\xff\xed" + struct.pack(">H", len(segment) + 2) + segment + file[2:]).taken
        == TIME
    )


@pytest.mark.parametrize("keyword", ["Creation Time", "CreationTime", "exif:DateTimeOriginal"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_capture_time_may_be_in_png_text(keyword, is_compressed):
    for add in (PngImagePlugin.PngInfo.add_text, PngImagePlugin.PngInfo.add_itxt):
        add(text := PngImagePlugin.PngInfo(), keyword, "3 Feb 2016 10:28:33 GMT", zip=is_compressed)
        assert decode_image(encode_image(SCENE, "PNG", pnginfo=text)).taken == TIME


def test_png_text_may_follow_the_pixels():
    file = encode_png(SCENE)
    with_text = encode_png(SCENE, tEXt=b"Creation Time\0" + TIME.encode())
    chunk = with_text[33 : 33 + len(with_text) - len(file)]
    assert decode_image(file[:-12] + chunk + file[-12:]).taken == TIME


def test_the_capture_time_precedes_the_digitizing_time():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({36_867: "0000:00:00 00:00:00", 36_868: "2020:01:01 00:00:00"})
    assert decode_image(encode_image(SCENE, exif=exif)).taken == "2020-01-01T00:00:00"
    assert (
        decode_image(encode_image(SCENE, exif=exif, xmp=build_xmp(f'photoshop:DateCreated="{DAY}"'))).taken
        == DAY
    )


def test_modification_times_and_placed_files_give_no_capture_time():
    placed_file = f'<xap:Pantry><rdf:Description xap:CreateDate="{TIME}"/></xap:Pantry>'
    xmp = build_xmp(f'xap:ModifyDate="{TIME}"', placed_file)
    assert (
        decode_image(
            encode_image(SCENE, exif=build_exif_block(DateTime="2016:02:03 10:28:33"), xmp=xmp)
        ).taken
        == ""
    )


def test_broken_xmp_does_not_hide_other_dates():
    file = encode_image(SCENE, exif=build_exif_block(DateTimeDigitized="2016:02:03"), xmp=b"<Date><&")
    assert decode_image(file).taken == DAY


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("encoded", ["小米 Caméra".encode(), "Caméra".encode("latin-1")])
def test_camera_names_may_be_utf8_or_latin1(encoded, format):
    placeholder = "x" * len(encoded)
    file = encode_image(
        SCENE, format, exif=build_exif_block(Model=placeholder).replace(placeholder.encode(), encoded)
    )
    if format == "TIFF":  # Pillow writes only ASCII.
        file = encode_tiff(SCENE, extratags=[(272, "s", 0, encoded)])
    expected = "Caméra" if len(encoded) == 6 else "小米 Caméra"
    assert decode_image(file).camera == expected


def test_camera_names_may_have_the_utf8_type_of_exif_3():
    exif = build_exif_block(Model="xxxxxx").replace(b"xxxxxx", "小米".encode())
    assert b"\x01\x10\0\x02" in exif
    assert (
        decode_image(encode_image(SCENE, exif=exif.replace(b"\x01\x10\0\x02", b"\x01\x10\0\x81"))).camera
        == "小米"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1454409000000", "2016-02-02T10:30:00"),
        ("1401010000", "2014-05-25T09:26:40"),
        ("2016/2/2 下午 3:04:05", "2016-02-02T15:04:05"),
        ("2016. 2. 2. 오전 12:04", "2016-02-02T00:04:00"),
        ("13:02:2016 10:30:00", "2016-02-13T10:30:00"),
        ("03:02:2016 10:30:00", ""),
        ("Di 02 Feb 2016 10:30:00 CET", "2016-02-02T10:30:00"),
        ("mar. 02 févr. 2016 10:30:00", ""),
    ],
)
def test_unix_times_and_localized_times_are_parsed(text, expected):
    assert parse_capture_time(text) == expected
