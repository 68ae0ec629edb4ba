"""Draws objects' polygons and run lengths as pycocotools does, to the pixel, but straight at the end of their routes.

A shape is first turned into *crossings*: the pixels at which a column of the source picture enters or leaves it.
The picture itself is never made.
"""

from typing import Any, NamedTuple

import numpy as np

from imgpack.fields.moves import Routes
from imgpack.fields.nearest import Rectangle, Trace, paint_fills, sources_of, trace_route
from imgpack.fields.outline_table import OutlineTable
from imgpack.kernels.arrays import Integers, Pairs, Planes
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import S, U, kernel
from imgpack.kernels.making import empty, flat, zeros
from imgpack.kernels.simd import I8, I32, Emitter, instructions, vector

_FINE = 5  # pycocotools walks the edges on a grid with this many steps to a pixel
_CENTRE = 2  # the last of a pixel's steps that lies before its centre
_TILE = 32  # a turned output is searched for a shape in squares of this side
_CACHE_LINE = 64  # bytes
_END = -1  # of a chain


class _Chains(NamedTuple):
    """Items in groups: each group's first item, and each item's next."""

    firsts: Integers
    nexts: Integers


class _Way(NamedTuple):
    """A route's trace, and how to find where a part of the source shows in the output."""

    trace: Trace
    shown_in: _Chains  # unless it is turned: the output's columns, by their columns in the source
    tiles: np.ndarray  # if it is: the rectangle of the source that each tile of the output needs


@kernel
def draw_objects(
    table: OutlineTable, sources: Integers, routes: Routes, their_routes: Integers, places: Integers, out: Planes
) -> Integers:
    """Each plane gets an object at the end of its route. Objects that share a route should follow each other.

    The table has the pictures of `sources`, and `places` are among a picture's objects. Returns the source of each
    object that the table lacks.
    """
    lacking = empty(np.int64, (len(out),))
    count = plane = 0
    while plane < len(out):
        route = their_routes[plane]
        first, stop = _objects_of(table, sources, routes.sources[route])
        width = routes.sizes[route, 0, 0]
        height = routes.sizes[route, 0, 1]
        trace = trace_route(routes, route, out.shape[2], out.shape[1])
        shown_in = _chained(trace.columns[0], S(0), 0 if trace.is_turned else width)
        way = _Way(trace, shown_in, _sources_of_tiles(trace))
        while plane < len(out) and their_routes[plane] == route:
            _clear(flat(out[plane]))
            paint_fills(trace, routes.fills, routes.fills, out[plane])
            if first + places[plane] < stop:
                _add_object(table, first + places[plane], width, height, way, out[plane])
            else:
                lacking[count] = routes.sources[route]
                count += 1
            plane += 1
    return lacking[:count]


@kernel
def unite(planes: Planes, counts: Integers, out: Planes) -> None:
    """Each plane of `out` becomes the union of a group of consecutive planes. `counts` has the groups' sizes."""
    plane = 0
    for group in range(len(out)):
        _clear(flat(out[group]))
        for _ in range(counts[group]):
            for y in range(out.shape[1]):
                row = planes[plane, y]
                target = out[group, y]
                for x in range(len(row)):
                    target[U(x)] |= row[U(x)]
            plane += 1


@inline
def _objects_of(table: OutlineTable, sources: Integers, source: int) -> tuple[int, int]:
    for picture in range(len(sources)):
        if sources[picture] == source:
            return table.first_objects[picture], table.first_objects[picture + 1]
    return 0, 0


@helper
def _add_object(table: OutlineTable, at: int, width: int, height: int, way: _Way, plane: np.ndarray) -> None:
    runs = table.runs[table.first_runs[at] : table.first_runs[at + 1]]
    if len(runs):
        _add_shape(_crossings_of_runs(runs, width, height), way, plane)
    for polygon in range(table.first_polygons[at], table.first_polygons[at + 1]):
        points = table.points[table.first_points[polygon] : table.first_points[polygon + 1]]
        _add_shape(_crossings_of_polygon(points, width, height), way, plane)


@leaf
def _clear(plane: np.ndarray) -> None:
    """A batch's planes are far more than the CPU's cache holds, and writing past it takes half the time."""
    start = min(-S(plane.ctypes.data) % _CACHE_LINE, len(plane))
    lines = (len(plane) - start) // _CACHE_LINE
    for at in range(start):
        plane[U(at)] = 0
    _clear_lines(plane, start, lines)
    for at in range(start + lines * _CACHE_LINE, len(plane)):
        plane[U(at)] = 0


@instructions
def _clear_lines(e: Emitter, data: Any, start: Any, count: Any) -> None:
    line = vector(I8, _CACHE_LINE)
    with e.loop(count) as loop:
        place = e.pointer(data, e.offset(start, loop.index, _CACHE_LINE), line, _CACHE_LINE)
        store = e.builder.store(line(None), place, align=_CACHE_LINE)
        store.set_metadata("nontemporal", e.builder.module.add_metadata([I32(1)]))
    e.builder.fence("seq_cst")


@helper
def _crossings_of_runs(runs: Integers, width: int, height: int) -> Pairs:
    """Like all crossings, N x 2: column and row. Each column has an even number, and the row may be `height`."""
    crossings = empty(np.int64, (len(runs) + 2 * width, 2))
    count = end = 0
    for run in range(len(runs)):
        start = end
        end = min(end + runs[run], width * height)
        while run % 2 and start < end:
            column = start // height
            stop = min(end, (column + 1) * height)
            crossings[count, 0] = crossings[count + 1, 0] = column
            crossings[count, 1] = start - column * height
            crossings[count + 1, 1] = stop - column * height
            count += 2
            start = stop
    return crossings[:count]


@helper
def _crossings_of_polygon(points: np.ndarray, width: int, height: int) -> Pairs:
    count = 0
    for at in range(len(points)):
        first, stop = _columns_between(_on_grid(points[at - 1, 0]), _on_grid(points[at, 0]), width)
        count += max(stop - first, 0)
    crossings = empty(np.int64, (count, 2))
    count = 0
    for at in range(len(points)):
        start = _on_grid(points[at - 1, 0]), _on_grid(points[at - 1, 1])
        end = _on_grid(points[at, 0]), _on_grid(points[at, 1])
        first, stop = _columns_between(start[0], end[0], width)
        for column in range(first, stop):
            y = _where_edge_passes(start, end, _FINE * column + _CENTRE)
            crossings[U(count), 0] = column
            crossings[U(count), 1] = min(max((y + _CENTRE) // _FINE, 0), height)
            count += 1
    return crossings


@inline
def _on_grid(coordinate: float) -> int:
    return _rounded(_FINE * coordinate)


@inline
def _rounded(value: float) -> int:
    """Rounds as pycocotools does: it adds 0.5 and truncates towards zero."""
    return S(value + 0.5)


@inline
def _columns_between(x: int, other_x: int, width: int) -> tuple[int, int]:
    """The range of the columns whose centres an edge passes."""
    return max((min(x, other_x) + _CENTRE) // _FINE, 0), min((max(x, other_x) + _CENTRE) // _FINE, width)


@inline
def _where_edge_passes(start: tuple[int, int], end: tuple[int, int], x: int) -> int:
    """The lesser y of the step between x and x + 1, on a walk up the axis along which the edge is longer."""
    is_steep = abs(end[1] - start[1]) > abs(end[0] - start[0])
    is_backwards = start[1] > end[1] if is_steep else start[0] > end[0]
    x0, y0 = end if is_backwards else start
    x1, y1 = start if is_backwards else end
    if not is_steep:
        slope = (y1 - y0) / (x1 - x0)
        return min(_rounded(y0 + slope * (x - x0)), _rounded(y0 + slope * (x + 1 - x0)))
    # The estimate is a little early, so that the walk's own rounding decides.
    slope = (x1 - x0) / (y1 - y0)
    step = max(S((x + 0.5 - x0) / slope) - 1, 0)
    while (_rounded(x0 + slope * (step + 1)) > x) == (x0 > x):
        step += 1
    return y0 + step


@helper
def _chained(groups: np.ndarray, lowest: int, count: int) -> _Chains:
    """Items are grouped by their numbers, from `lowest` on. Those beyond `count` groups are left out."""
    firsts = empty(np.int64, (count,))
    nexts = empty(np.int64, (len(groups),))
    for group in range(count):
        firsts[U(group)] = _END
    for item in range(len(groups)):
        group = groups[U(item)] - lowest
        if 0 <= group < count:
            nexts[U(item)] = firsts[U(group)]
            firsts[U(group)] = item
    return _Chains(firsts, nexts)


@helper
def _add_shape(crossings: Pairs, way: _Way, plane: np.ndarray) -> None:
    trace, shown_in, tiles = way
    if len(crossings) == 0:
        return
    box = _box_around(crossings)
    if trace.is_turned:
        patch = zeros(np.uint8, (box.bottom - box.top + 1, box.right - box.left))
        _fill_patch(crossings, box, patch)
        _add_patch(patch, box, trace, tiles, plane)
    else:
        by_row = _chained(crossings[:, 1], box.top, box.bottom - box.top)
        _sweep(crossings, box, by_row, trace.rows[0], shown_in, zeros(np.uint8, (plane.shape[1],)), plane)


@inline
def _box_around(crossings: Pairs) -> Rectangle:
    left = right = crossings[0, 0]
    top = bottom = crossings[0, 1]
    for at in range(len(crossings)):
        left = min(left, crossings[at, 0])
        right = max(right, crossings[at, 0])
        top = min(top, crossings[at, 1])
        bottom = max(bottom, crossings[at, 1])
    return Rectangle(left, top, right + 1, bottom)


@leaf
def _sweep(
    crossings: Pairs,
    box: Rectangle,
    by_row: _Chains,
    rows: np.ndarray,
    shown_in: _Chains,
    line: np.ndarray,
    plane: np.ndarray,
) -> None:
    """`line` is one row of the shape in the output's columns. A row's crossings flip it, on the way down or up."""
    start = len(line)
    stop = 0
    reached = box.top - 1
    for y in range(len(rows)):
        if not box.top <= rows[y] < box.bottom:
            continue
        for row in range(min(reached, rows[y]) + 1, max(reached, rows[y]) + 1):
            crossing = by_row.firsts[U(row - box.top)]
            while crossing != _END:
                x = shown_in.firsts[U(crossings[U(crossing), 0])]
                while x != _END:
                    line[U(x)] ^= 1
                    start = min(start, x)
                    stop = max(stop, x + 1)
                    x = shown_in.nexts[U(x)]
                crossing = by_row.nexts[U(crossing)]
        reached = rows[y]
        out = plane[y]
        for x in range(start, stop):
            out[U(x)] |= line[U(x)]


@leaf
def _fill_patch(crossings: Pairs, box: Rectangle, patch: np.ndarray) -> None:
    for at in range(len(crossings)):
        patch[crossings[at, 1] - box.top, crossings[at, 0] - box.left] ^= 1
    for y in range(1, len(patch)):
        above = patch[y - 1]
        row = patch[y]
        for x in range(len(row)):
            row[U(x)] ^= above[U(x)]


@helper
def _sources_of_tiles(trace: Trace) -> np.ndarray:
    """Rows x columns x 4, if the trace is turned."""
    height, width = trace.columns.shape if trace.is_turned else (0, 0)
    tiles = empty(np.int64, (-(-height // _TILE), -(-width // _TILE), 4))
    for down in range(tiles.shape[0]):
        for across in range(tiles.shape[1]):
            tile = tiles[down, across]
            tile[0], tile[1], tile[2], tile[3] = sources_of(trace, _tile(across, down, width, height))
    return tiles


@inline
def _tile(across: int, down: int, width: int, height: int) -> Rectangle:
    return Rectangle(across * _TILE, down * _TILE, min((across + 1) * _TILE, width), min((down + 1) * _TILE, height))


@leaf
def _add_patch(patch: np.ndarray, box: Rectangle, trace: Trace, tiles: np.ndarray, plane: np.ndarray) -> None:
    for down in range(tiles.shape[0]):
        for across in range(tiles.shape[1]):
            needs = tiles[down, across]
            if needs[0] >= box.right or needs[1] >= box.bottom or needs[2] <= box.left or needs[3] <= box.top:
                continue
            tile = _tile(across, down, plane.shape[1], plane.shape[0])
            for y in range(tile.top, tile.bottom):
                for x in range(tile.left, tile.right):
                    column = trace.columns[U(y), U(x)]
                    row = trace.rows[U(y), U(x)]
                    if box.left <= column < box.right and box.top <= row < box.bottom:
                        plane[U(y), U(x)] |= patch[U(row - box.top), U(column - box.left)]
