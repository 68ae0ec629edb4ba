"""Inflates a PNG's rows and undoes their filters, each of which predicts a byte from those to its left and above."""

import numpy as np
from isal import isal_zlib

from imgpack.images.decode import as_array
from imgpack.images.png.chunks import PngFile
from imgpack.kernels.jit import S, U, inline, leaf

_NONE, _LEFT, _ABOVE, _MEAN, _PAETH = range(5)


def unfiltered_rows(png: PngFile) -> np.ndarray | None:
    """Height x `row_bytes`; or None if its data is damaged."""
    size = png.height * (png.row_bytes + 1)
    try:
        inflater = isal_zlib.decompressobj()
        filtered = inflater.decompress(png.stream, size + 1)  # one more, so that it gets to its checksum
    except isal_zlib.error:  # type: ignore[misc]
        return None
    if len(filtered) != size or not inflater.eof:
        return None
    rows = np.empty((png.height + 1, png.row_bytes), np.uint8)
    rows[0] = 0  # what lies above the first
    return rows[1:] if _unfilter(as_array(filtered).reshape(png.height, -1), png.pixel_bytes, rows) else None


@inline
def _paeth(left: int, above: int, corner: int) -> int:
    if above == corner:  # as nearly everywhere in a mask
        return left
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    return left if to_left <= min(to_above, to_corner) else above if to_above <= to_corner else corner


@leaf
def _unfilter(filtered: np.ndarray, step: int, rows: np.ndarray) -> bool:
    """Row y of `filtered`, which starts with its filter, becomes row y + 1. False if there is no such filter."""
    size = rows.shape[1]
    for y in range(len(filtered)):
        kind, given, above, row = filtered[y, 0], filtered[y, 1:], rows[y], rows[y + 1]
        if kind == _NONE:
            for x in range(size):
                row[x] = given[x]
        elif kind == _ABOVE:
            for x in range(size):
                row[x] = given[x] + above[x]
        elif kind > _PAETH:
            return False
        for channel in range(0 if kind in (_NONE, _ABOVE) else step):
            left = corner = 0
            for x in range(channel, size, step):
                up = S(above[U(x)])
                predicted = left if kind == _LEFT else (left + up) >> 1 if kind == _MEAN else _paeth(left, up, corner)
                left, corner = (given[U(x)] + predicted) & 0xFF, up
                row[U(x)] = left
    return True
