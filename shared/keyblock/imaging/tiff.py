"""The pages of a TIFF. tifffile reads the structure and deep samples, and Pillow ordinary 8-bit pages."""

import ctypes
import functools
import io
import itertools
import math
import operator
import struct
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import ExifTags, Image, _imaging
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile

from keyblock import limits
from keyblock.arrays import Array
from keyblock.errors import TooLarge
from keyblock.imaging.budget import Reservation
from keyblock.imaging.channels import reduce_bands
from keyblock.imaging.depth import Raster, build_band_reader
from keyblock.imaging.exif import MAIN_TAGS, Exif, parse_tags
from keyblock.imaging.geometry import Box, Orientation
from keyblock.imaging.readers import check_pixel_count, get_decoder, read_frames
from keyblock.imaging.rendering import Frame
from keyblock.imaging.repairs import repair_tiff_entry_count
from keyblock.imaging.tiff_segments import check_segments, has_byte_counts

type Page = Any
"""A `tifffile.TiffPage`."""

_MODES = {
    PHOTOMETRIC.MINISWHITE: "L", PHOTOMETRIC.MINISBLACK: "L", PHOTOMETRIC.RGB: "RGB", PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB",
}  # fmt: skip
_ALPHA_SUFFIXES = {EXTRASAMPLE.ASSOCALPHA: "a", EXTRASAMPLE.UNASSALPHA: "A"}
_PILLOW_COMPRESSIONS = {
    COMPRESSION.NONE, COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4, COMPRESSION.LZW,
    COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS,
    COMPRESSION.CCIRLEW, COMPRESSION.THUNDERSCAN,
}  # fmt: skip
# The decoders of these return RGB for a YCbCr page.
_RGB_COMPRESSIONS = {COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG}
_GDAL_NODATA = 42113
# A thumbnail may be padded to a fixed shape, such as 160×120. A larger preview has its image's shape.
_MAX_THUMBNAIL_SIDE, _MAX_PREVIEW_SIDE = 160, 512
_PILLOW_BYTES_PER_PIXEL = 4
_MAX_UNCHECKED_TILE_SIDE = 2048
_READ_BUFFER_BYTES = 16 << 20


def read_tiff_pages(data: bytes, reservation: Reservation) -> Generator[Frame]:
    """Yield every page at its full resolution, without previews, pyramid levels and masks."""
    _silence_libtiff()
    data = repair_tiff_entry_count(data)
    with ExitStack() as stack:
        pillow_image = None
        with suppress(SyntaxError, ValueError, OSError):  # Pillow does not know the first page's layout.
            pillow_image = stack.enter_context(closing(get_decoder("tiff")(io.BytesIO(data))))
        try:
            # These flags stop tifffile from indexing every page of a microscope's file when it opens it.
            file = stack.enter_context(
                TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
            )
            pages = _order_pages(file)
            first_page = next(pages)
            _check_tags(first_page)
        except ValueError, TypeError, LookupError, ArithmeticError, struct.error:
            if pillow_image is None or not _has_reliable_layout(pillow_image):
                raise
            yield from read_frames(data, "tiff", reservation)  # Pillow tolerates more malformed tags.
            return
        for page in itertools.chain([first_page], pages):
            yield _read_page(page, data, pillow_image, reservation)


def _read_page(page: Page, data: bytes, pillow_image: Image.Image | None, reservation: Reservation) -> Frame:
    _check_page_size(page)
    exif = _read_metadata(page, page.parent.pages.first)
    upright_exif = replace(exif, orientation=Orientation())
    profile = page.iccprofile if isinstance(page.iccprofile, bytes) else None
    if pillow_image and _seek_ordinary_page(pillow_image, page):
        reservation.reserve(_get_pixel_count(page) * _PILLOW_BYTES_PER_PIXEL + _get_segment_bytes(page))
        pillow_image.load()  # This also applies the orientation, if the page has its own.
        if ExifTags.Base.Orientation.value in page.tags:
            exif = upright_exif
        return Frame(pillow_image.size, partial(reduce_bands, pillow_image.crop), profile, exif)
    reservation.reserve(page.nbytes + _get_segment_bytes(page))
    raster = _read_raster(page, data, exif.orientation)
    return Frame(raster.size, partial(reduce_bands, build_band_reader(raster)), profile, upright_exif)


def _check_tags(page: Page) -> None:
    """Raise if a tag that describes the samples has the wrong count or type."""
    for value in (page.imagewidth, page.imagelength, page.compression, page.planarconfig, page.fillorder):
        operator.index(value)
    if page.samplesperpixel > 1 and "BitsPerSample" not in page.tags:
        raise ValueError("BitsPerSample is missing")
    _check_page_size(page)
    if not page.is_final and not has_byte_counts(page):
        raise ValueError("the strip or tile byte counts are missing")


def _has_reliable_layout(image: Any) -> bool:
    """Pillow returns noise for some big-endian or planar deep pages, and does not bound the size of tiles."""
    tags, names = image.tag_v2, ExifTags.Base
    is_planar = tags.get(names.PlanarConfiguration) == PLANARCONFIG.SEPARATE and len(image.getbands()) > 1
    is_deep = np.max(tags.get(names.BitsPerSample, 1)) > 8
    if (is_planar and is_deep) or (image.mode in ("I", "F") and tags.prefix == b"MM"):
        return False
    return all(tags.get(tag, 0) <= _MAX_UNCHECKED_TILE_SIDE for tag in (names.TileWidth, names.TileLength))


@functools.cache
def _silence_libtiff() -> None:
    """libtiff prints errors that Pillow also raises."""
    with suppress(OSError, AttributeError):  # A statically linked libtiff has no reachable symbols.
        ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)


def _order_pages(file: TiffFile) -> Iterator[Page]:
    pages = _iterate_full_pages(file)
    first = next(pages)
    if max(first.imagewidth, first.imagelength) <= _MAX_PREVIEW_SIDE:
        second = None
        with suppress(Exception):  # A damaged second page must not fail the first.
            second = next(pages, None)
        if second:
            # An unmarked preview may be a real page, so it is moved to the second position instead of being dropped.
            yield from (second, first) if _is_scaled_copy(first, second) else (first, second)
            yield from pages
            return
    yield from itertools.chain([first], pages)


def _is_scaled_copy(small: Page, large: Page) -> bool:
    scale = large.imagewidth / small.imagewidth
    if max(small.imagewidth, small.imagelength) <= _MAX_THUMBNAIL_SIDE and scale >= 6:
        return True
    return bool(scale >= 2 and abs(large.imagelength / scale - small.imagelength) <= 1.5)


def _iterate_full_pages(file: TiffFile) -> Iterator[Page]:
    """If every readable page is marked as reduced, as in a camera RAW file, yield the largest one."""
    largest_reduced: list[Page] = []
    has_full_page = False
    for parent in file.pages:
        versions = [
            page for page in _list_versions(parent) if page.photometric in _MODES and not page.is_mask
        ]
        if full_pages := [page for page in versions if not page.is_reduced]:
            has_full_page = True
            yield max(full_pages, key=_get_pixel_count)
        elif versions:
            largest_reduced = [max(largest_reduced + versions, key=_get_pixel_count)]
    if not has_full_page:
        yield largest_reduced[0]


def _list_versions(page: Page) -> list[Page]:
    """Return the page and its SubIFDs, which hold the same image at other resolutions."""
    versions = [page]
    with suppress(Exception):  # Editors copy the SubIFD offsets without their targets.
        versions.extend(page.pages or ())
    return versions


def _get_pixel_count(page: Page) -> int:
    return int(page.imagewidth * page.imagelength)


def _get_segment_bytes(page: Page) -> int:
    """Return the size of one decompressed strip or tile."""
    is_compressed = page.compression != COMPRESSION.NONE
    return int(math.prod(page.chunks) * -(-np.max(page.bitspersample) // 8)) if is_compressed else 0


def _check_page_size(page: Page) -> None:
    check_pixel_count(page.imagewidth, page.imagelength, "tiff")
    if (byte_count := max(page.nbytes, _get_segment_bytes(page))) > limits.TIFF_PAGE_BYTES:
        raise TooLarge(
            f"the TIFF page has {byte_count:,} bytes of samples and the limit is {limits.TIFF_PAGE_BYTES:,}; "
            "save it smaller, or with fewer bits or bands"
        )


def _read_metadata(page: Page, first_page: Page) -> Exif:
    """A file that starts with a preview has the tags of its main image there."""
    main_tags: dict[int, Any] = {}
    exif_tags: dict[int, Any] = {}
    for source in (first_page, page):
        with suppress(Exception):  # tifffile parses a tag on first access.
            main_tags |= {tag: source.tags.valueof(tag) for tag in MAIN_TAGS if tag in source.tags}
            by_name = source.tags.valueof(ExifTags.IFD.Exif.value, {})
            exif_tags |= {tag: by_name[name] for tag in MAIN_TAGS if (name := ExifTags.TAGS[tag]) in by_name}
    if not first_page.is_reduced and ExifTags.Base.Orientation.value not in page.tags:
        main_tags.pop(ExifTags.Base.Orientation, None)
    return parse_tags(main_tags, exif_tags)


def _seek_ordinary_page(image: Image.Image, page: Page) -> bool:
    """Seek to `page` and return True if Pillow decodes it correctly."""
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE and page.samplesperpixel > 1
    is_multiband = _MODES[page.photometric] == "L" and page.samplesperpixel > 2
    is_uncompressed = page.compression == COMPRESSION.NONE
    if (
        page.is_subifd
        or page.dtype not in (np.uint8, np.bool_)
        or page.compression not in _PILLOW_COMPRESSIONS
        or is_multiband
        or (is_planar and page.extrasamples)
        or (is_uncompressed and page.photometric == PHOTOMETRIC.YCBCR and not page.is_subsampled)
        or 0 in page.databytecounts[1:]  # GDAL omits empty tiles.
    ):
        return False
    try:
        image.seek(page.index)
    except SyntaxError, ValueError, OSError, EOFError:
        return False
    return True


def _read_raster(page: Page, data: bytes, orientation: Orientation) -> Raster:
    samples = orientation.view_upright(_read_samples(page, data))
    mode, channels = _choose_channels(page)
    bit_count = int(np.max(page.bitspersample))
    colormap = None
    if mode == "P":
        # Some writers store 8-bit entries in the 16-bit table.
        mode, colormap = "RGB", (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)

    def read_band(box: Box) -> Array:
        left, top, right, bottom = box
        band: Array = samples[top:bottom, left:right, channels]
        if colormap is not None:
            band = colormap.take(band[:, :, 0], axis=0)
        if band.dtype.kind == "c":  # Radar images are shown by their amplitude.
            band = np.abs(band)
        return band.view(np.uint8) if band.dtype == np.bool_ else band

    # Packed depths, ink and chroma have a defined range.
    has_defined_range = bit_count not in (16, 32, 64) or mode in ("CMYK", "LAB", "YCbCr")
    declared_white = 2**bit_count - 1 if has_defined_range and samples.dtype.kind in "ub" else None
    max_sample_value = int(np.max(page.tags.valueof(ExifTags.Base.MaxSampleValue.value, 0)))
    if max_sample_value in (1023, 4095, 16_383) and samples.max() <= max_sample_value:
        declared_white = max_sample_value
    return Raster(
        read_band,
        (samples.shape[1], samples.shape[0]),
        mode,
        declared_white=declared_white if colormap is None else 255,
        is_color_managed=bool(page.iccprofile),
        is_measurement=page.is_geotiff or page.is_imagej or page.is_ome,
        # tifffile reports MINISWHITE for a page that lacks the tag.
        is_inverted=page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE,
        no_data_value=float(page.nodata.real) if _GDAL_NODATA in page.tags and bit_count > 8 else None,
    )


def _read_samples(page: Page, data: bytes) -> Array:
    """Return a (height, width, sample) array; for a volume, its first slice."""
    if page.is_final and page.dataoffsets[0]:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        samples = np.ndarray(page.shaped, dtype, buffer=data, offset=page.dataoffsets[0])
    else:
        check_segments(page, data)
        samples = page.asarray(squeeze=False, maxworkers=1, buffersize=_READ_BUFFER_BYTES)
    planes: Array = samples[:, 0]
    return planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)


def _choose_channels(page: Page) -> tuple[str, list[int]]:
    """Return a Pillow mode and the indices of its channels among the page's samples."""
    mode = _MODES[page.photometric]
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alphas = [(i, kind) for i, kind in enumerate(page.extrasamples, first_extra) if kind in _ALPHA_SUFFIXES]
    channels = [index for index in range(page.samplesperpixel) if index not in dict(alphas)]
    # GDAL and microscopes label color bands as gray with extra samples.
    if (mode == "L" and len(channels) >= 3) or (mode == "YCbCr" and page.compression in _RGB_COMPRESSIONS):
        mode = "RGB"
    channels = channels[: Image.getmodebands(mode)]
    if alphas and mode in ("L", "RGB"):
        index, kind = alphas[0]
        return mode + _ALPHA_SUFFIXES[kind], [*channels, index]
    return mode, channels
