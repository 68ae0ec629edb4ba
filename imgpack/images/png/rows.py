"""Inflates a PNG's rows and undoes their filters, each of which predicts a byte from those to its left and above."""

from typing import Any

import numpy as np

from imgpack.images.png.chunks import CHANNELS, PngFile, bytes_of, join_stream, parse_png
from imgpack.images.png.isal_calls import OVERSHOOT, STATE_SIZE, inflate
from imgpack.images.scratch import scratch
from imgpack.kernels.arrays import Data, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty
from imgpack.kernels.simd import I8, I16, Emitter, instructions, load_big_endian, store_big_endian, vector

_NONE, _LEFT, _ABOVE, _MEAN, _PAETH = range(5)
_WORD = 8  # bytes. That is also the widest pixel, and every pixel is read and written as that many
_ONES = 0x0101010101010101  # times a byte, it fills a word with that byte
_PIXEL = vector(I16, _WORD)
_PIXEL_BYTES = vector(I8, 2 * _WORD)


def png_work(pixels: int = 0) -> np.ndarray:
    """This thread's work space. It is enough for most photos, and for a usual PNG of that many pixels."""
    return scratch("png", max(8 * pixels, 1))


@inline
def stride_of(png: PngFile) -> int:
    """Bytes from one row to the next. Each row follows its filter's number."""
    return bytes_of(png, png.width) + 1


@inline
def packed_number(row: Room, x: int, depth: int) -> int:
    """Of a row whose pixels have 8 bits or fewer."""
    bit = x * depth
    return S(row[U(bit >> 3)]) >> (8 - depth - (bit & 7)) & ((1 << depth) - 1)


@kernel
def rows_of_numbers(data: Data, max_pixels: int) -> tuple[PngFile, Room]:
    """As `unfiltered` gives them, for a whole PNG whose pixels are one number of 8 or 16 bits; else nothing."""
    png = parse_png(data)
    rows = empty(np.uint8, (0,))
    if 0 < png.width * png.height <= max_pixels and CHANNELS[png.colour] == 1 and png.depth >= 8:
        rows = unfiltered(data, png, 0, png.width, png.height, False, rows)
    return png, rows


@helper
def unfiltered(data: Data, png: PngFile, top: int, right: int, bottom: int, is_proven: bool, work: Room) -> Room:
    """The picture's rows, with spare bytes after them; or nothing, if the file is damaged.

    Only the rows from `top` to `bottom` are right, and only up to the pixel `right`. Inflating stops at `bottom` if
    the file `is_proven` whole, and otherwise goes on to the checksum. The rows lie in `work`, if that is large enough.
    """
    stride = stride_of(png)
    size = stride * (bottom if is_proven else png.height)
    line_at = STATE_SIZE + png.stream_size
    above_at = line_at + stride + _WORD
    end = above_at + stride + size + OVERSHOOT
    if len(work) < end:
        work = empty(np.uint8, (end,))
    stream = work[STATE_SIZE:line_at]
    join_stream(data, png, stream)
    if not inflate(stream, work[above_at + stride :], size, not is_proven, work):
        return work[:0]
    if not _unfilter(work[above_at:end], png, size // stride, top, right, bottom, work[line_at:above_at]):
        return work[:0]
    return work[above_at + stride + 1 : end]


@leaf
def _unfilter(rows: Room, png: PngFile, height: int, top: int, right: int, bottom: int, line: Room) -> bool:
    """In place. `rows` starts with room for a row above the first. False if there is no such filter."""
    stride = stride_of(png)
    for x in range(stride):
        rows[U(x)] = 0
    first = 0
    for y in range(height):
        kind = rows[U((y + 1) * stride)]
        if kind > _PAETH:
            return False
        if y <= top and kind <= _LEFT:  # it needs nothing of the rows above it
            first = y
    for y in range(first, bottom):
        above = rows[y * stride + 1 :]
        _unfilter_row(S(above[stride - 1]), bytes_of(png, right), bytes_of(png, 1), line, above, above[stride:])
    return True


@inline
def _unfilter_row(kind: int, size: int, step: int, line: Room, above: Room, row: Room) -> None:
    """`step` is how many bytes to the left the filters look."""
    if kind == _NONE:
        return
    if kind == _ABOVE:
        for x in range(size):
            row[U(x)] += above[U(x)]
        return
    following = load_big_endian(row, size)  # which a word at the row's end would overwrite
    if step == 1 and kind != _MEAN:
        _unfilter_bytes(kind == _PAETH, size, above, row)
    else:
        for x in range(size):
            line[U(x)] = row[U(x)]
        if kind == _LEFT:
            _add_left(line, above, row, size // step, step)
        elif kind == _MEAN:
            _add_mean(line, above, row, size // step, step)
        else:
            _add_paeth(line, above, row, size // step, step)
    store_big_endian(row, size, following)


@inline
def _unfilter_bytes(is_paeth: bool, size: int, above: Room, row: Room) -> None:
    """A mask's filtered bytes are nearly all zero, and a word of those needs no work for each byte."""
    left = corner = 0
    for start in range(0, size, _WORD):
        is_zero = load_big_endian(row, start) == 0
        word_above = load_big_endian(above, start)
        if is_zero and (not is_paeth or word_above == U(corner * _ONES)):
            store_big_endian(row, start, left * _ONES)
        elif is_zero and left == corner:
            store_big_endian(row, start, word_above)
            left = corner = S(word_above) & 0xFF
        else:
            for x in range(start, start + _WORD):
                up = S(above[U(x)]) if is_paeth else 0
                left = (row[U(x)] + _paeth(left, up, corner)) & 0xFF
                corner = up
                row[U(x)] = left


@inline
def _paeth(left: int, above: int, corner: int) -> int:
    if above == corner:  # as nearly everywhere in a mask, and then no pixel waits for the one before
        return left
    to_left = abs(above - corner)
    to_above = abs(left - corner)
    to_corner = abs(left + above - 2 * corner)
    if to_left <= min(to_above, to_corner):
        nearest = left
    elif to_above <= to_corner:
        nearest = above
    else:
        nearest = corner
    return nearest


def _nearest_of_three(e: Emitter, left: Any, above: Any, corner: Any) -> Any:
    """`_paeth` for all channels, in a form that has fewer steps between one pixel and the next."""
    b = e.builder
    low, high = (e.call(f"llvm.{name}.v{_WORD}i16", _PIXEL, left, above) for name in ("smin", "smax"))
    turning_point = b.sub(b.sub(b.mul(corner, _PIXEL(3)), above), left)
    low_or_corner = b.select(b.icmp_signed("<=", high, turning_point), low, corner)
    return b.select(b.icmp_signed("<=", turning_point, low), high, low_or_corner)


def _adding(predict: Any) -> Any:
    def add(e: Emitter, line: Any, above: Any, row: Any, count: Any, step: Any) -> None:
        """Pixel by pixel, since each needs the one before; but all its channels at once."""
        b = e.builder
        left = e.variable(_PIXEL(None))
        corner = e.variable(_PIXEL(None))
        with e.loop(count) as loop:
            at = b.mul(loop.index, step)
            given, up = (b.zext(e.load(row, at, I8, _WORD), _PIXEL) for row in (line, above))
            guess = predict(e, b.load(left), up, b.load(corner))
            # Added as bytes, they wrap around with no further step.
            pixel = b.bitcast(b.add(b.bitcast(given, _PIXEL_BYTES), b.bitcast(guess, _PIXEL_BYTES)), _PIXEL)
            e.store(row, at, b.trunc(pixel, vector(I8, _WORD)))
            b.store(pixel, left)
            b.store(up, corner)

    return instructions(add)


_add_left = _adding(lambda e, left, above, corner: left)
_add_mean = _adding(lambda e, left, above, corner: e.builder.lshr(e.builder.add(left, above), _PIXEL(1)))
_add_paeth = _adding(_nearest_of_three)
