"""Inflates a PNG's rows and undoes their filters, each of which predicts a byte from those to its left and above."""

from typing import Annotated, Any

import numpy as np
from isal import igzip_lib

from imgpack.images.decode import as_array
from imgpack.images.png.chunks import PngFile
from imgpack.kernels.arrays import Data, Holding
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import zeros
from imgpack.kernels.simd import I8, I16, Emitter, instructions, vector

_NONE, _LEFT, _ABOVE, _MEAN, _PAETH = range(5)
_WIDEST_PIXEL = 8  # bytes. A pixel is read and written as that many, so each row is followed by as many spare
_CHANNELS = vector(I16, _WIDEST_PIXEL)
Rows = Annotated[np.ndarray, Holding(np.uint8, 2)]


def inflated(png: PngFile, height: int) -> np.ndarray | None:
    """The first rows, each after its filter's number; or None if the data is damaged.

    Only if they are all its rows is the stream's checksum reached.
    """
    size, is_whole = height * (png.row_bytes + 1), height == png.height
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        filtered = inflater.decompress(png.stream, size + is_whole)  # one more, so that it gets to its checksum
    except igzip_lib.IsalError:  # type: ignore[misc]
        return None
    return as_array(filtered) if len(filtered) == size and inflater.eof >= is_whole else None


def room_for_rows(height: int, size: int) -> int:
    return (height + 1) * (size + _WIDEST_PIXEL)


def unfiltered(png: PngFile, height: int, size: int, room: np.ndarray) -> np.ndarray | None:
    """The first `size` bytes of the first rows, with spare ones after each; or None if the data is damaged."""
    filtered = inflated(png, height)
    rows = room[: room_for_rows(height, size)].reshape(height + 1, -1)
    rows[0] = 0  # what lies above the first
    return rows[1:] if filtered is not None and unfilter(filtered, png.pixel_bytes, rows) else None


def unfiltered_rows(png: PngFile) -> np.ndarray | None:
    """Height x `row_bytes`; or None if its data is damaged."""
    rows = unfiltered(png, png.height, png.row_bytes, np.empty(room_for_rows(png.height, png.row_bytes), np.uint8))
    return None if rows is None else rows[:, : png.row_bytes]


@kernel
def unfilter(filtered: Data, step: int, rows: Rows) -> bool:
    """Row y of `filtered` becomes row y + 1, as far as it fits. False if there is no such filter."""
    height, size = rows.shape[0] - 1, rows.shape[1] - _WIDEST_PIXEL
    line = zeros(np.uint8, (size + _WIDEST_PIXEL,))
    for y in range(height):
        start = y * (filtered.size // height)
        if filtered[start] > _PAETH:
            return False
        _unfilter_row(filtered[start], filtered[start + 1 :], size, step, line, rows[y], rows[y + 1])
    return True


@leaf
def _unfilter_row(kind: int, given: Any, size: int, step: int, line: Any, above: Any, row: Any) -> None:
    if kind == _ABOVE:
        for x in range(size):
            row[x] = given[x] + above[x]
        return
    copy = row if kind == _NONE else line  # which has spare bytes, as the last of `given` may not
    for x in range(size):
        copy[x] = given[x]
    if kind == _LEFT:
        _add_left(line, above, row, size // step, step)
    elif kind == _MEAN:
        _add_mean(line, above, row, size // step, step)
    elif kind == _PAETH and step > 1:
        _add_paeth(line, above, row, size // step, step)
    elif kind == _PAETH:
        left = corner = 0
        for x in range(size):
            up = S(above[U(x)])
            left, corner = (line[U(x)] + _paeth(left, up, corner)) & 0xFF, up
            row[U(x)] = left


@inline
def _paeth(left: int, above: int, corner: int) -> int:
    if above == corner:  # as nearly everywhere in a mask, and then no pixel waits for the one before
        return left
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    return left if to_left <= min(to_above, to_corner) else above if to_above <= to_corner else corner


def _nearest_of_three(e: Emitter, left: Any, above: Any, corner: Any) -> Any:
    """`_paeth`, for all channels."""
    b = e.builder
    down, along = b.sub(above, corner), b.sub(left, corner)
    to_left, to_above, to_corner = map(e.absolute, (down, along, b.add(down, along)))
    is_left = b.and_(b.icmp_signed("<=", to_left, to_above), b.icmp_signed("<=", to_left, to_corner))
    return b.select(is_left, left, b.select(b.icmp_signed("<=", to_above, to_corner), above, corner))


def _adding(predict: Any) -> Any:
    def add(e: Emitter, line: Any, above: Any, row: Any, count: Any, step: Any) -> None:
        """Pixel by pixel, since each needs the one before; but all its channels at once."""
        b, left, corner = e.builder, e.variable(_CHANNELS(None)), e.variable(_CHANNELS(None))
        with e.loop(count) as loop:
            at = b.mul(loop.index, step)
            given, up = (b.zext(e.load(each, at, I8, _WIDEST_PIXEL), _CHANNELS) for each in (line, above))
            pixel = b.and_(b.add(given, predict(e, b.load(left), up, b.load(corner))), _CHANNELS(0xFF))
            e.store(row, at, b.trunc(pixel, vector(I8, _WIDEST_PIXEL)))
            b.store(pixel, left)
            b.store(up, corner)

    return instructions(add)


_add_left = _adding(lambda e, left, above, corner: left)
_add_mean = _adding(lambda e, left, above, corner: e.builder.lshr(e.builder.add(left, above), _CHANNELS(1)))
_add_paeth = _adding(_nearest_of_three)
