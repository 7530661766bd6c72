"""The frames or pages of an image file, in any supported format."""

import traceback
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
from PIL import Image

from keyblock.arrays import Array
from keyblock.errors import KeyblockError, TooLarge, UnreadableImage
from keyblock.imaging import formats, readers
from keyblock.imaging.budget import Reservation
from keyblock.imaging.rendering import Frame


def iterate_frames(data: bytes, max_side: int) -> Generator[Array]:
    """Yield each frame or page as upright uint8 sRGB, at most `max_side` pixels long.

    A frame with transparency has a fourth channel, and its colors are not premultiplied.
    Embedded previews are skipped. The limits and errors are those of `decode_image`.
    The generator holds a share of the decode budget until it is exhausted or closed.
    """
    with open_frames(data) as (_, frames):
        # `map` releases each frame before the next one is decoded.
        for samples in map(partial(Frame.render, max_side=max_side), frames):
            if samples.alpha is None:
                yield samples.color
            else:
                yield np.dstack([samples.remove_background(), samples.alpha])


@contextmanager
def open_frames(data: bytes) -> Iterator[tuple[str, Iterator[Frame]]]:
    """Yield the format and the frames of `data`. Decoder exceptions in the block become `KeyblockError`."""
    format = formats.detect_image_format(data)
    if format is None:
        raise UnreadableImage(formats.explain_not_an_image(is_empty=not data))
    reservation = Reservation()
    try:
        with closing(_read_frames(data, format, reservation)) as frames:
            yield format, frames
    except Exception as error:
        # The traceback's local variables would keep the pixels alive after the reservation ends.
        traceback.clear_frames(error.__traceback__)
        if isinstance(error, KeyblockError):
            raise
        raise _translate_error(error, format) from error
    finally:
        reservation.close()


def _translate_error(error: Exception, format: str) -> KeyblockError:
    """Convert a decoder's exception, which may be of its own type or a built-in one."""
    # Pillow raises this while it parses the header of an image that is far above the limit.
    if isinstance(error, Image.DecompressionBombError):
        limit = readers.get_pixel_limit(format)
        return TooLarge(f"the image is over {limit // 10**6} megapixels; save it smaller")
    if isinstance(error, MemoryError):
        return TooLarge("the image is too large to decode in the available memory; save it smaller")
    return UnreadableImage(
        f"the {format.upper()} file is truncated, damaged or of a rare kind; copy or export it again"
    )


def _read_frames(data: bytes, format: str, reservation: Reservation) -> Generator[Frame]:
    if format == "tiff":
        from keyblock.imaging.tiff import read_tiff_pages

        return read_tiff_pages(data, reservation)
    return readers.read_frames(data, format, reservation)
