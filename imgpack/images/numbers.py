"""Image files whose pixels are numbers to keep, not colours to show: masks, ids and depths."""

import io
import re
import struct
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgpack.errors import ImageError
from imgpack.images import png, stored_png
from imgpack.images.decode import Buffer, as_array, opened
from imgpack.images.orientation import TRANSPOSES, orientation_of

_PGM_MAXIMUM = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+([0-9]+)){3}\s")  # the last of the three
_PLACES = {"red": 0, "green": 1, "blue": 2}
_GREY = 0  # as a PNG's type of colour
_ROW_ABOVE = 2  # the PNG filter that stores differences from that row
COLOURS = "colours"  # as a channel: all but the alpha
BRIGHTEST = "brightest"  # as a channel: the greatest of each pixel's colours


class Numbers(NamedTuple):
    values: np.ndarray  # upright: H x W, or H x W x 3 if the channels differ
    palette: np.ndarray | None  # N x 3, if the values are places in one
    alpha: np.ndarray | None = None

    @property
    def is_blank(self) -> bool:
        return bool((self.values == self.values[0, 0]).all())

    @property
    def is_matte(self) -> bool:
        """Whether the picture is all in its alpha channel, with one flat colour beneath."""
        return self.alpha is not None and bool(np.ptp(self.alpha)) and self.is_blank

    @property
    def likeliest(self) -> np.ndarray:
        """The channel that most likely holds the numbers, judging by this file alone."""
        return self.alpha if self.alpha is not None and self.is_matte else self.values

    def in_channel(self, channel: str | None) -> "Numbers":
        """Keeps only that channel. A file that lacks it keeps the values that it has."""
        if channel is None:
            return self
        if channel == "alpha" and self.alpha is not None:
            return Numbers(self.alpha, None)
        if channel in ("alpha", COLOURS) or (self.values.ndim == 2 and self.palette is None):
            return Numbers(self.values, self.palette)
        if channel == BRIGHTEST and self.palette is not None and np.ptp(self.palette, axis=1).any():
            return Numbers(self.values, None)  # a palette that is not grey only tells classes apart
        colours = self.values if self.palette is None else self.palette
        plane = colours.max(axis=-1) if channel == BRIGHTEST else colours[..., _PLACES[channel]]
        return Numbers(plane if self.palette is None else plane.take(self.values, mode="clip"), None)


def read_numbers(data: Buffer, max_pixels: int) -> Numbers:
    return _of_plain_png(data, max_pixels) or _by_pillow(data, max_pixels)


def _of_plain_png(data: Buffer, max_pixels: int) -> Numbers | None:
    """Reads a plain PNG, as nearly every mask is, in a fraction of Pillow's time. None for any other file."""
    from imgpack.images.png.chunks import PALETTE
    from imgpack.images.png.rows import rows_of_numbers

    content = as_array(data)
    header, rows = rows_of_numbers(content, max_pixels)
    if len(rows) == 0:
        return None
    size = header.depth // 8
    values = np.ndarray((header.height, header.width), f">u{size}", rows, strides=(header.width * size + 1, size))
    palette = content[header.palette_at :][: 3 * header.palette_size].reshape(-1, 3)
    return Numbers(values.astype(f"u{size}", copy=False), palette.copy() if header.colour == PALETTE else None)


def _by_pillow(data: Buffer, max_pixels: int) -> Numbers:
    with opened(data, max_pixels) as image:
        image.load()
        if (pgm := _PGM_MAXIMUM.match(data)) and int(pgm[1]) not in (255, 65535):
            raise ImageError(f"its maximum of {int(pgm[1])} would have its numbers scaled; save it as PNG")
        is_png = image.format == "PNG"
        orientation = orientation_of(image)
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3) if image.mode in ("P", "PA") else None
        if is_png and png.has_16_bits(data) and len(image.getbands()) > 1:
            return _of_channels(png.all_16_bits(data, image), None)
        values = np.asarray(image.transpose(TRANSPOSES[orientation]) if orientation in TRANSPOSES else image)
        if values.dtype == bool:
            values = values.astype(np.uint8)
        elif is_png and image.mode == "L" and png.bit_depth(data) < 8:  # Pillow spreads those from 0 to 255
            values = values // (255 // (2 ** png.bit_depth(data) - 1))
        elif image.mode == "I" and (is_png or pgm):
            values = values.astype(np.uint16)
        return _of_channels(values.astype(values.dtype.newbyteorder("="), copy=False), palette)


def _of_channels(values: np.ndarray, palette: np.ndarray | None) -> Numbers:
    """Grey is often saved as RGB."""
    if values.ndim == 2:
        return Numbers(values, palette)
    alpha = values[..., -1] if values.shape[2] in (2, 4) else None
    colours = values if alpha is None else values[..., :-1]
    is_grey = (colours == colours[..., :1]).all()
    return Numbers(colours[..., 0] if is_grey else colours, palette, alpha)


def write_numbers(values: np.ndarray, palette: np.ndarray | None) -> bytes:
    """Encodes the values as PNG, or as TIFF if they have more than 16 bits."""
    image = Image.fromarray(values)
    out = io.BytesIO()
    if palette is not None and values.dtype == np.uint8:
        image.putpalette(palette.tobytes().ljust(3 * 256, b"\0"))
    if values.itemsize > 2:
        image.save(out, "TIFF", compression="tiff_adobe_deflate")
    else:
        image.save(out, "PNG")
    return out.getvalue()


def write_plain_numbers(values: np.ndarray, compress: bool) -> bytes:
    """As `write_numbers`, with no palette, and in a tenth of the time: each row is stored as runs of its changes."""
    if values.itemsize > 2:
        return write_numbers(values, None)
    height, width = values.shape
    lines = np.zeros((height, 1 + width * values.itemsize), np.uint8)
    lines[:, 1:] = np.ascontiguousarray(values, values.dtype.newbyteorder(">")).view(np.uint8)
    if compress:
        lines[1:] = np.diff(lines, axis=0)
        lines[:, 0] = _ROW_ABOVE
    deflater = zlib.compressobj(level=int(compress), strategy=zlib.Z_RLE)
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, _GREY, 0, 0, 0)
    return stored_png.assembled(header, deflater.compress(lines.data) + deflater.flush())
