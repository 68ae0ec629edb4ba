"""Follows a route backwards to the source pixel of each output pixel, and copies those. Nothing is ever blended."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.fields.moves import Routes
from imgpack.images.padding import padded_source
from imgpack.images.rasters.base import Region
from imgpack.images.regions import CONSTANT
from imgpack.kernels.arrays import UNSIGNED, Holding, Planes
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty
from imgpack.kernels.simd import I32, Emitter, condition

_Mask = Annotated[np.ndarray, Holding(UNSIGNED, 2, writable=False)]
_NewMask = Annotated[np.ndarray, Holding(UNSIGNED, 2)]
_Fills = Annotated[np.ndarray, Holding(UNSIGNED)]
_NUDGE = 1e-6  # so that rounding does not decide on which side of an edge a centre falls
_FAR = 1 << 29  # beyond every picture, and well within an int32
_BLOCK = 16  # output pixels that are written at once, if all their sources hold one number
_SPAN = 32  # source pixels that are compared for that


class Trace(NamedTuple):
    """Where each output pixel comes from.

    A pixel that move number m fills with padding has the column or row -1 - m.
    """

    is_turned: bool
    columns: np.ndarray  # H x W. Unless it is turned, one row stands for all
    rows: np.ndarray  # H x W. Unless it is turned, one row has a number for each row of the output


class Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def painted(mask: np.ndarray, route: Routes) -> np.ndarray:
    """One picture's mask, at the end of its route."""
    width, height = route.end_sizes[0].tolist()
    out = np.zeros((height, width), mask.dtype)
    paint(mask, route, 0, out)
    return out


def paint(mask: np.ndarray, routes: Routes, route: int, out: np.ndarray, part: Region | None = None) -> None:
    """The pixels of `out` that come neither from the mask nor from a move's own fill are left as they are.

    If the array is only a `part` of the mask, that is the one that `needed_part` gives.
    """
    part = part or Region(0, 0, *routes.start_sizes[route].tolist())
    assert mask.shape[::-1] == part.size  # the kernel does not check
    bits = f"u{out.itemsize}"  # so that one kernel serves every type of that size
    source = np.ascontiguousarray(mask, out.dtype).view(bits)
    source.flags.writeable = False
    fills = np.nan_to_num(routes.fills).astype(out.dtype)
    paint_array(source, part.left, part.top, routes, route, fills.view(bits), out.view(bits))


@kernel
def paint_array(mask: _Mask, left: int, top: int, routes: Routes, route: int, fills: _Fills, out: _NewMask) -> None:
    trace = trace_route(routes, route, out.shape[1], out.shape[0])
    copy_along(mask, left, top, trace, out)
    paint_fills(trace, routes.fills, fills, out)


def needed_part(routes: Routes, route: int) -> Region:
    """The region of the source mask that a route needs. It has at least one pixel."""
    left, top, right, bottom = sources_along(routes, route, *routes.end_sizes[route].tolist())
    return Region(left, top, max(right, 1), max(bottom, 1))


@kernel
def sources_along(routes: Routes, route: int, width: int, height: int) -> Rectangle:
    return sources_of(trace_route(routes, route, width, height), Rectangle(0, 0, width, height))


@kernel
def mark_covered(routes: Routes, out: Planes) -> None:
    """Sets each image's pixels that come from a picture to 1."""
    _, height, width = out.shape
    for route in range(len(routes.owners)):
        trace = trace_route(routes, route, width, height)
        for y in range(height):
            columns = trace.columns[y if trace.is_turned else 0]
            line = out[routes.owners[route], y]
            for x in range(width if trace.is_turned or trace.rows[0, y] >= 0 else 0):
                line[U(x)] |= columns[U(x)] >= 0


@helper
def trace_route(routes: Routes, route: int, width: int, height: int) -> Trace:
    is_turned = _is_turned(routes.matrices[route])
    columns = empty(np.int32, (height if is_turned else 1, width))
    rows = empty(np.int32, (height, width) if is_turned else (1, height))
    if is_turned:
        _trace_pixels(routes, route, columns, rows, empty(np.int32, (width,)))
    else:
        _trace_axis(routes, route, S(0), columns[0])
        _trace_axis(routes, route, S(1), rows[0])
    return Trace(is_turned, columns, rows)


@inline
def _is_turned(matrices: np.ndarray) -> bool:
    for move in range(len(matrices)):
        matrix = matrices[move]
        if matrix[0, 1] or matrix[1, 0] or matrix[2, 0] or matrix[2, 1] or matrix[2, 2] != 1:
            return True
    return False


@leaf
def _trace_axis(routes: Routes, route: int, axis: int, places: np.ndarray) -> None:
    for at in range(len(places)):
        places[U(at)] = at
    for move in range(len(routes.paddings) - 1, -1, -1):
        scale = 1 / routes.matrices[route, move, axis, axis]
        shift = math.copysign(_NUDGE, scale) - scale * routes.matrices[route, move, axis, 2]
        size = routes.sizes[route, move, axis]
        padding = routes.paddings[move]
        for at in range(len(places)):
            place = places[U(at)]
            source = padded_source(_pixel_at(scale * (place + 0.5) + shift), size, padding)
            if place >= 0:  # a negative place is already padding
                place = source if source >= 0 else -1 - move
            places[U(at)] = place


@leaf
def _trace_pixels(routes: Routes, route: int, columns: np.ndarray, rows: np.ndarray, new_xs: np.ndarray) -> None:
    """The loops are apart so that the compiler can do several pixels at once in each."""
    for y in range(len(columns)):
        xs = columns[y]
        ys = rows[y]
        for at in range(len(xs)):
            xs[U(at)] = at
            ys[U(at)] = y
        for move in range(len(routes.paddings) - 1, -1, -1):
            _step_back(routes.matrices[route, move], xs, ys, new_xs)
            width = routes.sizes[route, move, 0]
            height = routes.sizes[route, move, 1]
            for at in range(0 if routes.paddings[move] == CONSTANT else len(xs)):
                new_xs[U(at)] = padded_source(new_xs[U(at)], width, routes.paddings[move])
                ys[U(at)] = padded_source(ys[U(at)], height, routes.paddings[move])
            for at in range(len(xs)):
                is_inside = (np.uint32(new_xs[U(at)]) < np.uint32(width)) & (np.uint32(ys[U(at)]) < np.uint32(height))
                column = new_xs[U(at)] if is_inside else -1 - move
                xs[U(at)] = column if xs[U(at)] >= 0 else xs[U(at)]


@inline
def _step_back(matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray, new_columns: np.ndarray) -> None:
    """The rows change in place."""
    (xx, xy, x0), (yx, yy, y0), (wx, wy, w0) = _inverse(matrix)
    for at in range(len(columns)):
        x = columns[U(at)] + 0.5
        y = rows[U(at)] + 0.5
        shrink = 1 / (wx * x + wy * y + w0)
        new_columns[U(at)] = _pixel_at((xx * x + xy * y + x0) * shrink + _NUDGE)
        rows[U(at)] = _pixel_at((yx * x + yy * y + y0) * shrink + _NUDGE)


@inline
def _inverse(matrix: np.ndarray) -> tuple[Any, Any, Any]:
    """Its rows, times some factor, which makes no difference to where it takes a point."""
    a, b, c = matrix[0, 0], matrix[0, 1], matrix[0, 2]
    d, e, f = matrix[1, 0], matrix[1, 1], matrix[1, 2]
    g, h, i = matrix[2, 0], matrix[2, 1], matrix[2, 2]
    return (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )


@inline
def _pixel_at(position: float) -> int:
    bounded = position if position > -_FAR else -_FAR  # also for NaN
    return S(np.int32(np.floor(bounded if bounded < _FAR else _FAR)))


@leaf
def sources_of(trace: Trace, part: Rectangle) -> Rectangle:
    """The source pixels that a part of the output needs. If there are none, it is all zeros."""
    left = top = _FAR
    right = bottom = 0
    for y in range(part.top, part.bottom if trace.is_turned else part.top + 1):
        columns = trace.columns[y if trace.is_turned else 0]
        for x in range(part.left, part.right):
            column = columns[U(x)]
            left = min(left, column if column >= 0 else _FAR)
            right = max(right, column + 1)
        if trace.is_turned:
            for x in range(part.left, part.right):
                row = trace.rows[U(y), U(x)]
                top = min(top, row if columns[U(x)] >= 0 else _FAR)
                bottom = max(bottom, row + 1 if columns[U(x)] >= 0 else 0)
    for y in range(part.top, part.top if trace.is_turned else part.bottom):
        row = trace.rows[0, U(y)]
        top = min(top, row if row >= 0 else _FAR)
        bottom = max(bottom, row + 1)
    return Rectangle(left, top, right, bottom) if right and bottom else Rectangle(0, 0, 0, 0)


@leaf
def paint_fills(trace: Trace, has_fills: np.ndarray, fills: np.ndarray, out: np.ndarray) -> None:
    """The padding of each move whose number in `has_fills` is not NaN."""
    for move in range(len(fills)):
        for y in range(0 if math.isnan(has_fills[move]) else len(out)):
            columns = trace.columns[y if trace.is_turned else 0]
            row = 0 if trace.is_turned else trace.rows[0, y]
            line = out[y]
            fill = fills[move]
            for x in range(len(line)):
                # Where one move pads a column and another a row, the later move has the last word.
                line[U(x)] = fill if min(columns[U(x)], row) == -1 - move else line[U(x)]


@helper
def copy_along(source: np.ndarray, left: int, top: int, trace: Trace, out: np.ndarray) -> None:
    """`source` is the part of a mask from (left, top) on, and holds all that is needed. Padding is left as it is."""
    if trace.is_turned:
        _copy_pixels(source, left, top, trace, out)
    else:
        _copy_by_axes(source, left, top, trace, empty(np.int64, (out.shape[1] // _BLOCK + 1,)), out)


@leaf
def _copy_pixels(source: np.ndarray, left: int, top: int, trace: Trace, out: np.ndarray) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            column = trace.columns[U(y), U(x)]
            if column >= 0:
                out[U(y), U(x)] = source[U(trace.rows[U(y), U(x)] - top), U(column - left)]


@leaf
def _copy_by_axes(source: np.ndarray, left: int, top: int, trace: Trace, spans: np.ndarray, out: np.ndarray) -> None:
    columns = trace.columns[0]
    start = 0
    while start < len(columns):  # each stretch of columns that come from the picture
        stop = start
        while stop < len(columns) and columns[stop] >= 0:
            stop += 1
        if stop > start:
            _find_spans(columns[start:stop], left, source.shape[1], spans)
            for y in range(len(out)):
                row = trace.rows[0, y]
                if y and row >= 0 and row == trace.rows[0, y - 1]:
                    _copy(out[y - 1][start:stop], out[y][start:stop])
                elif row >= 0:
                    _pick(source[row - top], left, columns[start:stop], spans, out[y][start:stop])
        start = stop + 1


@inline
def _find_spans(columns: np.ndarray, left: int, width: int, spans: np.ndarray) -> None:
    """For each block, where a span that holds all its sources starts; or a negative number."""
    for block in range(len(columns) // _BLOCK):
        low = high = columns[block * _BLOCK]
        for x in range(block * _BLOCK, (block + 1) * _BLOCK):
            low = min(low, columns[x])
            high = max(high, columns[x])
        spans[block] = min(low - left, width - _SPAN) if high - low < _SPAN else -1


@inline
def _pick(row: np.ndarray, left: int, columns: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    blocks = len(out) // _BLOCK
    for block in range(blocks):
        if not (spans[U(block)] >= 0 and _copy_if_flat(row, spans[U(block)], out, block * _BLOCK)):
            for x in range(block * _BLOCK, block * _BLOCK + _BLOCK):
                out[U(x)] = row[U(columns[U(x)] - left)]
    for x in range(blocks * _BLOCK, len(out)):
        out[U(x)] = row[U(columns[U(x)] - left)]


@inline
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[U(x)] = source[U(x)]


@condition
def _copy_if_flat(e: Emitter, row: Any, at: Any, out: Any, to: Any) -> Any:
    """If the span from `at` holds one number, write a block of that to `out`. Returns whether it did."""
    b = e.builder
    span = e.load(row, at, row.data.type.pointee, _SPAN)
    differs = b.bitcast(b.icmp_unsigned("!=", span, e.shuffle(span, span, [0] * _SPAN)), I32)
    e.store(out, to, e.shuffle(span, span, range(_BLOCK)))  # if it is not flat, the caller writes over this
    return b.icmp_unsigned("==", differs, I32(0))
