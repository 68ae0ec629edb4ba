"""Image files whose pixels are numbers to keep, not colours to show: masks, ids and depths."""

import io
import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgpack.errors import ImageError
from imgpack.images import png
from imgpack.images.decode import Buffer, check_pixels, opened
from imgpack.images.orientation import TRANSPOSES, orientation_of
from imgpack.images.png.chunks import GREY, PALETTE, parse_png

_PGM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+([0-9]+)){3}\s")  # the last of the three


class Numbers(NamedTuple):
    values: np.ndarray  # upright: H x W, or H x W x 3 if the channels differ
    palette: np.ndarray | None  # N x 3, if the values are places in one


def read_numbers(data: Buffer, max_pixels: int) -> Numbers:
    return _of_plain_png(data, max_pixels) or _by_pillow(data, max_pixels)


def _of_plain_png(data: Buffer, max_pixels: int) -> Numbers | None:
    """Nearly every mask is one, and this takes a fraction of Pillow's time."""
    from imgpack.images.png.rows import unfiltered_rows

    found = parse_png(data)
    if found is None or found.colour not in (GREY, PALETTE) or found.depth < 8:
        return None
    check_pixels(found.width, found.height, max_pixels)
    if (rows := unfiltered_rows(found)) is None:
        return None
    palette = np.frombuffer(found.palette, np.uint8).reshape(-1, 3) if found.colour == PALETTE else None
    return Numbers(rows if found.depth == 8 else rows.view(">u2").astype(np.uint16), palette)


def _by_pillow(data: Buffer, max_pixels: int) -> Numbers:
    with opened(data, max_pixels) as image:
        image.load()
        if (pgm := _PGM_MAXIMUM.match(data)) and int(pgm[1]) not in (255, 65535):
            raise ImageError(f"its maximum of {int(pgm[1])} would have its numbers scaled; save it as PNG")
        is_png, orientation = image.format == "PNG", orientation_of(image)
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3) if image.mode in ("P", "PA") else None
        if is_png and png.has_16_bits(data) and len(image.getbands()) > 1:
            return Numbers(_without_repeats(png.all_16_bits(data, image)), None)
        values = np.asarray(image.transpose(TRANSPOSES[orientation]) if orientation in TRANSPOSES else image)
        if values.dtype == bool:
            values = values.astype(np.uint8)
        elif is_png and image.mode == "L" and png.bit_depth(data) < 8:  # Pillow spreads those from 0 to 255
            values = values // (255 // (2 ** png.bit_depth(data) - 1))
        elif image.mode == "I" and (is_png or pgm):
            values = values.astype(np.uint16)
        return Numbers(_without_repeats(values.astype(values.dtype.newbyteorder("="), copy=False)), palette)


def _without_repeats(values: np.ndarray) -> np.ndarray:
    """Grey is often saved as RGB, and a matte as the alpha of a blank picture."""
    if values.ndim == 2:
        return values
    has_alpha = values.shape[2] in (2, 4)
    colours = values[..., :-1] if has_alpha else values
    if has_alpha and (colours == colours[0, 0]).all() and np.ptp(values[..., -1]):
        return values[..., -1]
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours


def write_numbers(values: np.ndarray, palette: np.ndarray | None) -> bytes:
    """As PNG; or as TIFF, if they are floats or of 32 bits."""
    image, out = Image.fromarray(values), io.BytesIO()
    if palette is not None and values.dtype == np.uint8:
        image.putpalette(palette.tobytes().ljust(3 * 256, b"\0"))
    if values.itemsize > 2:
        image.save(out, "TIFF", compression="tiff_adobe_deflate")
    else:
        image.save(out, "PNG")
    return out.getvalue()
