"""The kernel that fits boxes to what is left of their objects' polygons at the end of their routes."""

from typing import Annotated

import numpy as np

from imgpack.fields.following import moved_point
from imgpack.fields.moves import Routes
from imgpack.fields.outline_table import OutlineTable
from imgpack.kernels.arrays import Holding, Integers
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty

_Boxes = Annotated[np.ndarray, Holding(np.float32, 2)]
_LEAST_SIDE = 1e-3


@kernel
def refit(boxes: _Boxes, taken: Integers, places: Integers, routes: Routes, table: OutlineTable) -> np.ndarray:
    """In place. The table has all the sources. Returns the rows that have something left, or that have no polygons."""
    kept, count = empty(np.int64, (len(boxes),)), 0
    bounds = empty(np.float64, (4,))
    for row in range(len(boxes)):
        source = routes.sources[taken[row]]
        at = table.first_objects[source] + places[row]
        is_left = True
        if at < table.first_objects[source + 1] and table.first_polygons[at] < table.first_polygons[at + 1]:
            bounds[0] = bounds[1] = np.inf
            bounds[2] = bounds[3] = -np.inf
            for polygon in range(table.first_polygons[at], table.first_polygons[at + 1]):
                points = table.points[table.first_points[polygon] : table.first_points[polygon + 1]]
                _widen(bounds, _at_the_end(points, routes, taken[row]))
            is_left = min(bounds[2] - bounds[0], bounds[3] - bounds[1]) >= _LEAST_SIDE
            for side in range(4):
                boxes[row, side] = bounds[side]
        kept[count] = row
        count += is_left
    return kept[:count]


@helper
def _at_the_end(points: np.ndarray, routes: Routes, route: int) -> np.ndarray:
    """The polygon, moved and clipped at each move."""
    points = points.copy()
    for move in range(len(routes.paddings)):
        size, is_inside = routes.sizes[route, move + 1], True
        for at in range(len(points)):
            x, y, _ = moved_point(points[at, 0], points[at, 1], routes.matrices[route, move])
            points[at, 0], points[at, 1] = x, y
            is_inside &= 0 <= x <= size[0] and 0 <= y <= size[1]
        for edge in range(0 if is_inside else 4):
            clipped = empty(np.float64, (2 * len(points), 2))
            points = clipped[: _clip(points, edge % 2, size[edge % 2] * (edge // 2), edge < 2, clipped)]
    return points


@leaf
def _clip(points: np.ndarray, axis: int, limit: int, keeps_above: bool, out: np.ndarray) -> int:
    """To one side of a line, by Sutherland and Hodgman. Returns the number of points."""
    count, sign = 0, 1.0 if keeps_above else -1.0
    for at in range(len(points)):
        before, depth = sign * (points[at - 1, axis] - limit), sign * (points[at, axis] - limit)
        if (before >= 0) != (depth >= 0):
            share, other = before / (before - depth), 1 - axis
            out[count, axis] = limit
            out[count, other] = points[at - 1, other] + share * (points[at, other] - points[at - 1, other])
            count += 1
        if depth >= 0:
            out[count, 0], out[count, 1] = points[at, 0], points[at, 1]
            count += 1
    return count


@inline
def _widen(bounds: np.ndarray, points: np.ndarray) -> None:
    for at in range(len(points)):
        for axis in range(2):
            bounds[axis] = min(bounds[axis], points[at, axis])
            bounds[2 + axis] = max(bounds[2 + axis], points[at, axis])
