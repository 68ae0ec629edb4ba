"""Reads the headers of a chunk's ordinary JPEGs and PNGs in one call, for files that no index describes."""

from typing import Annotated, Any

import numpy as np

from imgpack.images.facts import FACTS, Decoder
from imgpack.images.jpeg.header import UNUSUAL, parse_header
from imgpack.images.orientation import UPRIGHT
from imgpack.images.png.chunks import PALETTE, RGB, PngFile, parse_png
from imgpack.images.png.isal_calls import big_endian
from imgpack.kernels.arrays import Data, Holding
from imgpack.kernels.helpers import leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import chosen, empty
from imgpack.kernels.ragged import Ragged

ManyFacts = Annotated[np.ndarray, Holding(FACTS)]

_JPEG = int(Decoder.JPEG)
_PILLOW = int(Decoder.PILLOW)
_SECOND_CHUNK = 33  # its position in a PNG
_FRAMING = 12  # bytes around a chunk's data: length, type and checksum
_STORED_ROW_EXTRA = 6  # the bytes that `stored_png` adds to each row's pixels
_STORED_EXTRA = 63  # the bytes that it adds once to the whole file
_TRANSPARENCY = int.from_bytes(b"tRNS", "big")
# Pillow refuses a picture if one of these is cut short.
_SIZES = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"pHYs": 9, b"fcTL": -1, b"fdAT": -1}
_KINDS_AND_SIZES = np.array([(int.from_bytes(kind, "big"), size) for kind, size in _SIZES.items()])


@leaf
def _has_usual_notes(data: Data, png: PngFile) -> bool:
    """Whether the PNG's chunks before the pixels are well formed. Our decoder skips them, but Pillow does not."""
    at = _SECOND_CHUNK
    while at < png.first_piece:
        size = big_endian(data, at)
        kind = big_endian(data, at + 4)
        if kind == _TRANSPARENCY and png.colour != PALETTE and size < (6 if png.colour == RGB else 2):
            return False
        for known in range(len(_KINDS_AND_SIZES)):
            if kind == _KINDS_AND_SIZES[known, 0] and size != _KINDS_AND_SIZES[known, 1]:
                return False
        at += _FRAMING + size
    return at == png.first_piece


@leaf
def _note(facts: Any, width: int, height: int, orientation: int, decoder: int) -> None:
    facts.width = height if orientation > 4 else width
    facts.height = width if orientation > 4 else height
    facts.orientation = orientation
    facts.decoder = decoder


@kernel
def read_usual_headers(files: Ragged, max_pixels: int, facts: ManyFacts) -> np.ndarray:
    """Fills in `facts`, and returns the indices of the files that need the slower `probe`."""
    is_left = empty(np.bool_, (len(facts),))
    for at in range(len(facts)):
        is_left[at] = True
        if at >= min(len(files.starts), len(files.ends)) or not 0 <= files.starts[at] <= files.ends[at]:
            continue
        data = files.data[files.starts[at] : files.ends[at]]
        jpeg = parse_header(data)
        png = parse_png(data)
        if jpeg.kind != UNUSUAL:
            _note(facts[at], jpeg.width, jpeg.height, jpeg.orientation, _JPEG)
            is_left[at] = jpeg.width * jpeg.height > max_pixels
        elif png.width and _has_usual_notes(data, png):
            _note(facts[at], png.width, png.height, UPRIGHT, _PILLOW)
            may_be_stored = data.size == _STORED_EXTRA + png.height * (3 * png.width + _STORED_ROW_EXTRA)
            is_left[at] = may_be_stored or png.width * png.height > max_pixels
    return chosen(is_left)
