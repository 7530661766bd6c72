"""Reading frames with the one Pillow decoder for a file's format."""

import functools
import importlib
import io
import itertools
import logging
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any, cast

from PIL import Image, ImageFile, JpegImagePlugin

from keyblock import limits
from keyblock.errors import TooLarge, UnreadableImage
from keyblock.imaging import png
from keyblock.imaging.budget import Reservation
from keyblock.imaging.channels import reduce_bands
from keyblock.imaging.color_spaces import ColorSpace, parse_code_points
from keyblock.imaging.deep_color import read_deep_raster
from keyblock.imaging.depth import build_band_reader
from keyblock.imaging.exif import read_exif
from keyblock.imaging.jpeg import build_8_bit_header, read_deep_jpeg, read_jpeg_samples
from keyblock.imaging.rendering import Frame
from keyblock.imaging.repairs import REPAIRS

type Decoder = Callable[[IO[bytes]], ImageFile.ImageFile]

_PLUGINS = {
    "jpeg": "Jpeg", "png": "Png", "tiff": "Tiff", "webp": "WebP", "gif": "Gif", "bmp": "Bmp", "avif": "Avif",
}  # fmt: skip
# Approximate peak memory per pixel: Pillow's 4 bytes, plus the codec's own buffers or the previous frames.
_BYTES_PER_PIXEL = {"png": 4, "bmp": 4, "tiff": 12, "gif": 12, "webp": 16, "avif": 12, "heic": 10}
_ANIMATED_OR_DEEP_PNG_BYTES_PER_PIXEL = 12
_MP_ENTRIES = 0xB002


def read_frames(data: bytes, format: str, reservation: Reservation) -> Generator[Frame]:
    """Yield the frames of a file that Pillow reads, starting with the primary one."""
    try:
        image = _open_first_frame(data, format, reservation)
    except SyntaxError, ValueError:
        if format == "jpeg" and (header := build_8_bit_header(data)):
            yield _build_deep_jpeg_frame(header, data, reservation)
            return
        repaired = REPAIRS[format](data) if format in REPAIRS else data
        if repaired == data:
            raise
        data, image = repaired, None
    # The retry runs outside the handler, whose traceback still references the pixels of the failed attempt.
    with closing(image or _open_first_frame(data, format, reservation)) as image:
        yield _build_frame(image, data, format, reservation)
        if format == "jpeg":
            for view in _iterate_mpo_views(image, data):
                yield _build_frame(_open_first_frame(view, format, reservation), view, format, reservation)
            return
        for index in filter(image.tell().__ne__, itertools.count()):
            try:
                image.seek(index)
            except EOFError:
                return
            _prepare_frame(image, data, format, reservation)
            yield _build_frame(image, data, format, reservation)


def get_pixel_limit(format: str) -> int:
    return limits.WEBP_AVIF_PIXELS if format in ("webp", "avif") else limits.IMAGE_PIXELS


def check_pixel_count(width: int, height: int, format: str) -> None:
    if width * height > (limit := get_pixel_limit(format)):
        raise TooLarge(f"{width}×{height} is over {limit // 10**6} megapixels; save it smaller")


@functools.cache
def get_decoder(format: str) -> Decoder:
    """Return the Pillow class for one format. `Image.open` would try every decoder that is installed."""
    # The libraries warn of large images and of malformed metadata, and Keyblock handles both.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for logger_name in ("PIL.TiffImagePlugin", "tifffile", "imagecodecs"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    if Image.MAX_IMAGE_PIXELS is not None:
        # Pillow's AVIF decoder allows half of this value.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS, 2 * limits.WEBP_AVIF_PIXELS)
    if format == "heic":
        try:
            return cast(Decoder, importlib.import_module("pillow_heif").HeifImageFile)
        except ImportError:
            raise UnreadableImage("HEIC needs the heic extra: pip install 'keyblock[heic]'") from None
    plugin = importlib.import_module(f"PIL.{_PLUGINS[format]}ImagePlugin")
    return cast(Decoder, getattr(plugin, f"{_PLUGINS[format]}ImageFile"))


def _open_first_frame(data: bytes, format: str, reservation: Reservation) -> Image.Image:
    image = get_decoder(format)(io.BytesIO(data))
    _prepare_frame(image, data, format, reservation)
    return image


def _prepare_frame(image: Any, data: bytes, format: str, reservation: Reservation) -> None:
    """Check the current frame's limits and reserve its memory. A JPEG reserves later, when the scale is known."""
    check_pixel_count(image.width, image.height, format)
    if format == "jpeg":
        if "progressive" in image.info and data.count(b"\xff\xda\0") > limits.JPEG_SCANS:
            raise TooLarge(f"the JPEG file has over {limits.JPEG_SCANS} scans; save it again")
        return
    bytes_per_pixel = _BYTES_PER_PIXEL[format]
    if format == "png" and (image.is_animated or png.is_16_bit(data)):
        bytes_per_pixel = _ANIMATED_OR_DEEP_PNG_BYTES_PER_PIXEL
    reservation.reserve(image.width * image.height * bytes_per_pixel)
    if format in ("png", "tiff"):  # PNG text may follow the pixels, and loading applies a TIFF's orientation.
        image.load()


def _build_frame(image: Image.Image, data: bytes, format: str, reservation: Reservation) -> Frame:
    color_space = _read_color_space(image, data, format)
    if format == "jpeg":
        read_samples = partial(read_jpeg_samples, image, data, reservation)
    elif deep := read_deep_raster(image, data, format, color_space):
        raster, color_space = deep
        return Frame(
            raster.size, partial(reduce_bands, build_band_reader(raster)), color_space, read_exif(image)
        )
    else:
        image.load()  # A HEIC image's size can change when it is decoded.
        read_samples = partial(reduce_bands, image.crop)
    return Frame(image.size, read_samples, color_space, read_exif(image))


def _build_deep_jpeg_frame(header: bytes, data: bytes, reservation: Reservation) -> Frame:
    with closing(_open_first_frame(header, "jpeg", reservation)) as image:
        read_samples = partial(reduce_bands, build_band_reader(read_deep_jpeg(image, data, reservation)))
        return Frame(image.size, read_samples, image.info.get("icc_profile"), read_exif(image))


def _read_color_space(image: Image.Image, data: bytes, format: str) -> ColorSpace | bytes | None:
    if format == "png":
        return png.read_png_color_space(image, data)
    color_space = None
    # Both decoders have already applied the matrix coefficients and the range flag.
    if nclx := image.info.get("nclx_profile"):
        color_space = parse_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    elif format == "avif":
        import imagecodecs

        with suppress(imagecodecs.AvifError):
            header = imagecodecs.avif_info(data)
            color_space = parse_code_points(header["primaries"], header["transfer"])
    # The ICC profile of an HDR file is an approximation for programs that do not know PQ or HLG.
    return color_space if color_space and color_space.is_hdr else image.info.get("icc_profile") or color_space


def _iterate_mpo_views(first_view: Image.Image, data: bytes) -> Iterator[bytes]:
    """Yield the other JPEG streams of a stereo or burst file. Previews and gain maps differ in size or mode."""
    if "mp" not in first_view.info:
        return
    # Editors drop the other streams and keep their index.
    with suppress(SyntaxError, ValueError, OSError, EOFError):
        image: Any = JpegImagePlugin.jpeg_factory(io.BytesIO(data))
        for index in range(1, getattr(image, "n_frames", 1)):
            image.seek(index)
            is_preview = "Thumbnail" in image.mpinfo[_MP_ENTRIES][index]["Attribute"]["MPType"]
            if not is_preview and (image.size, image.mode) == (first_view.size, first_view.mode):
                yield data[image.offset :]
