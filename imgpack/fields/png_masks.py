"""The kernel that takes a chunk's masks from their files to the batch. It leaves all but the usual PNGs to Python."""

from typing import Annotated, NamedTuple

import numpy as np

from imgpack.fields.moves import Routes
from imgpack.fields.nearest import Rectangle, copy_along, paint_fills, sources_of, trace_route
from imgpack.images.png.chunks import GREY, PALETTE, RGB, PngFile, parse_png
from imgpack.images.png.isal_calls import big_endian
from imgpack.images.png.rows import packed_number, stride_of, unfiltered
from imgpack.images.stored_png import STRIPS, STRIPS_AT
from imgpack.kernels.arrays import Data, Holding, Integers, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty, flat
from imgpack.kernels.ragged import Ragged

PAINTED_TYPES = (np.uint8, np.int32)
_Masks = Annotated[np.ndarray, Holding(PAINTED_TYPES, 3)]
_NO_NUMBER = -1
_STRIPS = int.from_bytes(STRIPS, "big")


class MaskReading(NamedTuple):
    colours: Integers  # as `Mask.colours`
    is_proven: bool  # packing has decoded and checked all of every file
    max_pixels: int


@kernel
def paint_pngs(
    files: Ragged, reading: MaskReading, routes: Routes, images: Integers, fill: float, work: Room, out: _Masks
) -> Integers:
    """Paints those images of `out`, and returns the ones that it cannot, such as those whose numbers do not fit."""
    refused = empty(np.int64, (len(images),))
    count = 0
    for image in images:
        _fill(flat(out[image]), fill)
        for route in range(len(routes.owners)):
            if routes.owners[route] != image:
                continue
            source = routes.sources[route]
            data = files.data[files.starts[source] : files.ends[source]]
            if not _paint_route(data, reading, routes, route, work, out[image]):
                refused[count] = image
                count += 1
                break
    return refused[:count]


@leaf
def _fill(out: np.ndarray, fill: float) -> None:
    for at in range(len(out)):
        out[U(at)] = S(fill)


@helper
def _paint_route(data: Data, reading: MaskReading, routes: Routes, route: int, work: Room, out: np.ndarray) -> bool:
    png = parse_png(data)
    if png.width != routes.sizes[route, 0, 0] or png.height != routes.sizes[route, 0, 1]:
        return False
    if big_endian(data, STRIPS_AT) == _STRIPS:  # of which Python inflates only the rows that show
        return False
    is_taken = png.colour in (GREY, PALETTE) or (png.colour == RGB and png.depth == 8)
    are_bytes = png.depth <= 8 and len(reading.colours) <= 256
    if not is_taken or not 0 < png.width * png.height <= reading.max_pixels or (out.itemsize == 1 and not are_bytes):
        return False

    trace = trace_route(routes, route, out.shape[1], out.shape[0])
    box = sources_of(trace, Rectangle(0, 0, out.shape[1], out.shape[0]))
    if not reading.is_proven and (len(reading.colours) or png.colour == RGB):  # a wrong colour anywhere is an error
        box = Rectangle(0, 0, png.width, png.height)
    rows = unfiltered(data, png, box.top, box.right, box.bottom, reading.is_proven, work)
    numbers = empty(out.dtype, (box.bottom - box.top, box.right - box.left))
    if len(rows) == 0 or not _read_numbers(data, png, rows, box, reading.colours, empty(np.int64, (256,)), numbers):
        return False
    copy_along(numbers, box.left, box.top, trace, out)
    paint_fills(trace, routes.fills, routes.fills, out)
    return True


@leaf
def _read_numbers(
    data: Data, png: PngFile, rows: Room, box: Rectangle, colours: Integers, table: Integers, out: np.ndarray
) -> bool:
    """Reads the mask's values into `out`, as `Mask.numbers_in` gives them. Returns False if a colour has no value."""
    if png.colour != RGB and png.depth <= 8:
        _fill_table(data, png, colours, table)
    least = 0
    for y in range(len(out)):
        row = rows[(box.top + y) * stride_of(png) :]
        line = out[y]
        if png.colour == RGB:
            least = min(least, _read_colours(row[3 * box.left :], colours, line))
        elif png.depth == 16:
            for x in range(len(line)):
                line[U(x)] = S(row[U(2 * (box.left + x))]) << 8 | S(row[U(2 * (box.left + x) + 1)])
        elif png.depth == 8 and len(colours) == 0:
            for x in range(len(line)):
                line[U(x)] = row[U(box.left + x)]
        else:
            for x in range(len(line)):
                number = table[U(packed_number(row, box.left + x, png.depth))]
                least = min(least, number)
                line[U(x)] = number
    return least != _NO_NUMBER


@inline
def _fill_table(data: Data, png: PngFile, colours: Integers, table: Integers) -> None:
    """The number for each value that is stored."""
    for value in range(len(table)):
        if len(colours) == 0:
            table[value] = value
        elif png.colour == GREY:
            table[value] = _number_of(value * 0x010101, colours)
        elif value < png.palette_size:
            table[value] = _number_of(_colour_at(data, png.palette_at + 3 * value), colours)
        else:
            table[value] = _NO_NUMBER


@inline
def _read_colours(row: Room, colours: Integers, out: np.ndarray) -> int:
    """Returns the least of the numbers, or 0."""
    least = number = 0
    last_colour = -1
    for x in range(len(out)):
        colour = _colour_at(row, 3 * x)
        if colour != last_colour:
            last_colour = colour
            number = _number_of(colour, colours)
            least = min(least, number)
        out[U(x)] = number
    return least


@inline
def _colour_at(data: np.ndarray, at: int) -> int:
    return S(data[U(at)]) << 16 | S(data[U(at + 1)]) << 8 | S(data[U(at + 2)])


@leaf
def _number_of(colour: int, colours: Integers) -> int:
    if len(colours) == 0:  # grey is often saved as RGB
        return colour & 0xFF if colour == (colour & 0xFF) * 0x010101 else _NO_NUMBER
    for number in range(len(colours) - 1, -1, -1):
        if colours[number] == colour:
            return number
    return _NO_NUMBER
