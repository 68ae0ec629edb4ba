"""The kernel that fits boxes to what is left of their objects' polygons at the end of their routes.

Clipping a concave polygon joins its pieces by edges along the image's border, and those may go round a corner that
the object does not cover. So each point has x, y, and whether the edge that ends there is part of the outline.
"""

from typing import Annotated

import numpy as np

from imgpack.fields.following import LEAST_SIDE, area_of, moved_point
from imgpack.fields.moves import Routes
from imgpack.fields.outline_table import OutlineTable
from imgpack.kernels.arrays import Floats, Holding, Integers
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import kernel
from imgpack.kernels.making import empty

_Boxes = Annotated[np.ndarray, Holding(np.float32, 2)]
_IS_OUTLINE = 2  # a point's third number


@kernel
def refit(
    boxes: _Boxes, visible_shares: Floats, taken: Integers, places: Integers, routes: Routes, table: OutlineTable
) -> np.ndarray:
    """Fits the boxes in place.

    The table has all the sources. Returns the rows that have something left, or that have no polygons.
    """
    kept = empty(np.int64, (len(boxes),))
    count = 0
    bounds = empty(np.float64, (4,))
    whole_bounds = empty(np.float64, (4,))
    for row in range(len(boxes)):
        source = routes.sources[taken[row]]
        at = table.first_objects[source] + places[row]
        is_left = True
        if at < table.first_objects[source + 1] and table.first_polygons[at] < table.first_polygons[at + 1]:
            _reset(bounds)
            _reset(whole_bounds)
            for polygon in range(table.first_polygons[at], table.first_polygons[at + 1]):
                points = table.points[table.first_points[polygon] : table.first_points[polygon + 1]]
                _add_polygon(points, routes, taken[row], bounds, whole_bounds)
            is_left = min(bounds[2] - bounds[0], bounds[3] - bounds[1]) >= LEAST_SIDE
            visible_shares[row] = area_of(bounds) / area_of(whole_bounds)
            for side in range(4):
                boxes[row, side] = bounds[side]
        kept[count] = row
        count += is_left
    return kept[:count]


@helper
def _add_polygon(points: np.ndarray, routes: Routes, route: int, bounds: np.ndarray, whole_bounds: np.ndarray) -> None:
    """Widen `bounds` to what is left of it at the end of the route, and `whole_bounds` to all of it."""
    whole = _marked(points)
    left = _marked(points)
    for move in range(len(routes.paddings)):
        _move(whole, routes.matrices[route, move])
        _move(left, routes.matrices[route, move])
        left = _clipped(left, routes.sizes[route, move + 1])
    for at in range(len(whole)):
        _widen(whole_bounds, whole[at])
    for at in range(len(left)):
        point = left[at - 1]
        if point[_IS_OUTLINE] or left[at, _IS_OUTLINE] or _covers(whole, point[0], point[1]):
            _widen(bounds, point)


@helper
def _marked(points: np.ndarray) -> np.ndarray:
    marked = empty(np.float64, (len(points), 3))
    for at in range(len(points)):
        marked[at, 0] = points[at, 0]
        marked[at, 1] = points[at, 1]
        marked[at, _IS_OUTLINE] = 1
    return marked


@leaf
def _move(points: np.ndarray, matrix: np.ndarray) -> None:
    for at in range(len(points)):
        points[at, 0], points[at, 1], _ = moved_point(points[at, 0], points[at, 1], matrix)


@helper
def _clipped(points: np.ndarray, size: np.ndarray) -> np.ndarray:
    is_inside = True
    for at in range(len(points)):
        is_inside &= 0 <= points[at, 0] <= size[0] and 0 <= points[at, 1] <= size[1]
    for edge in range(0 if is_inside else 4):
        axis = edge % 2
        keeps_above = edge < 2
        out = empty(np.float64, (2 * len(points), 3))
        points = out[: _clip(points, axis, 0 if keeps_above else size[axis], keeps_above, out)]
    return points


@leaf
def _clip(points: np.ndarray, axis: int, limit: int, keeps_above: bool, out: np.ndarray) -> int:
    """Clips a polygon to one side of a line (Sutherland-Hodgman). Returns the number of points."""
    count = 0
    sign = 1.0 if keeps_above else -1.0
    other = 1 - axis
    for at in range(len(points)):
        depth_before = sign * (points[at - 1, axis] - limit)
        depth = sign * (points[at, axis] - limit)
        if (depth_before >= 0) != (depth >= 0):
            fraction = depth_before / (depth_before - depth)
            out[count, axis] = limit
            out[count, other] = points[at - 1, other] + fraction * (points[at, other] - points[at - 1, other])
            out[count, _IS_OUTLINE] = points[at, _IS_OUTLINE] if depth < 0 else 0  # coming back, it follows the line
            count += 1
        if depth >= 0:
            for k in range(3):
                out[count, k] = points[at, k]
            count += 1
    return count


@leaf
def _covers(polygon: np.ndarray, x: float, y: float) -> bool:
    """Whether an odd number of its edges pass to the right of the point."""
    is_odd = False
    for at in range(len(polygon)):
        start, end = polygon[at - 1], polygon[at]
        if (start[1] > y) != (end[1] > y):
            is_odd ^= start[0] + (y - start[1]) / (end[1] - start[1]) * (end[0] - start[0]) > x
    return is_odd


@inline
def _reset(bounds: np.ndarray) -> None:
    bounds[0] = bounds[1] = np.inf
    bounds[2] = bounds[3] = -np.inf


@inline
def _widen(bounds: np.ndarray, point: np.ndarray) -> None:
    for axis in range(2):
        bounds[axis] = min(bounds[axis], point[axis])
        bounds[2 + axis] = max(bounds[2 + axis], point[axis])
