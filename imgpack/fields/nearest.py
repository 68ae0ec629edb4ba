"""Kernels that follow a route backwards to the source pixel of each output pixel, and copy those.

A route is given as M inverse matrices, M + 1 sizes and M padding modes. A pixel that move number m fills with
padding is traced to -1 - m.
"""

import math
from typing import Annotated

import numpy as np

from imgpack.images.padding import padded_source
from imgpack.kernels.arrays import UNSIGNED, Holding, Integers, Pairs
from imgpack.kernels.helpers import helper
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import empty

_Matrices = Annotated[np.ndarray, Holding(np.float64, 3)]
_Places = Annotated[np.ndarray, Holding(np.int32, 2)]
_Mask = Annotated[np.ndarray, Holding(UNSIGNED, 2, writable=False)]
_NewMask = Annotated[np.ndarray, Holding(UNSIGNED, 2)]
_NUDGE = 1e-6  # so that rounding does not decide on which side of an edge a centre falls


@helper
def _trace_axis(inverses: _Matrices, sizes: Pairs, paddings: Integers, axis: int) -> np.ndarray:
    places = empty(np.int64, (sizes[-1, axis],))
    for at in range(len(places)):
        places[at] = at
    for move in range(len(inverses) - 1, -1, -1):
        scale = inverses[move, axis, axis]
        shift = inverses[move, axis, 2] + math.copysign(_NUDGE, scale)
        for at in range(len(places)):
            if places[at] >= 0:
                source = math.floor(scale * (places[at] + 0.5) + shift)
                source = padded_source(source, sizes[move, axis], paddings[move])
                places[at] = source if source >= 0 else -1 - move
    return places


@kernel
def trace_axes(inverses: _Matrices, sizes: Pairs, paddings: Integers) -> tuple:
    """For moves that keep rows as rows: the source of each column, and of each row."""
    return _trace_axis(inverses, sizes, paddings, 0), _trace_axis(inverses, sizes, paddings, 1)


@kernel
def copy_by_axes(mask: _Mask, columns: Integers, rows: Integers, out: _NewMask) -> None:
    start, stop, has_gaps = len(columns), 0, False
    for x in range(len(columns)):
        if columns[x] >= 0:
            has_gaps |= 0 < stop < x
            start, stop = min(start, x), x + 1
    for y in range(len(rows)):
        if rows[y] < 0:
            continue
        source, target = mask[rows[y]], out[y]
        if has_gaps:
            for x in range(start, stop):
                if columns[x] >= 0:
                    target[x] = source[columns[x]]
        elif y and rows[y] == rows[y - 1]:  # a plain copy is several times as fast
            above = out[y - 1]
            for x in range(start, stop):
                target[U(x)] = above[U(x)]
        else:
            for x in range(start, stop):
                target[U(x)] = source[U(columns[U(x)])]


@kernel
def trace_pixels(inverses: _Matrices, sizes: Pairs, paddings: Integers) -> tuple:
    """For any moves: the column and the row of each pixel's source."""
    width, height = sizes[-1]
    columns, rows = empty(np.int32, (height, width)), empty(np.int32, (height, width))
    for row in range(height):
        xs, ys = columns[row], rows[row]
        for at in range(width):
            xs[at], ys[at] = at, row
        for move in range(len(inverses) - 1, -1, -1):
            (xx, xy, x0), (yx, yy, y0), (wx, wy, w0) = inverses[move, 0], inverses[move, 1], inverses[move, 2]
            (across, down), padding = sizes[move], paddings[move]
            for at in range(width):
                if xs[at] >= 0:
                    x, y = xs[at] + 0.5, ys[at] + 0.5
                    shrink = 1 / (wx * x + wy * y + w0)
                    ys[at] = padded_source(math.floor((yx * x + yy * y + y0) * shrink + _NUDGE), down, padding)
                    column = padded_source(math.floor((xx * x + xy * y + x0) * shrink + _NUDGE), across, padding)
                    xs[at] = column if min(column, ys[at]) >= 0 else -1 - move
    return columns, rows


@kernel
def copy_pixels(mask: _Mask, columns: _Places, rows: _Places, out: _NewMask) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            if columns[y, x] >= 0:
                out[y, x] = mask[U(rows[y, x]), U(columns[y, x])]


BY_AXES = trace_axes, copy_by_axes
