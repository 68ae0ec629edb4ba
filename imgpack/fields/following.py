"""The kernel that takes boxes and keypoints along their routes."""

from typing import Annotated, NamedTuple

import numpy as np

from imgpack.fields.moves import Routes
from imgpack.kernels.arrays import Floats, Holding, Integers
from imgpack.kernels.helpers import inline, leaf
from imgpack.kernels.jit import F, kernel
from imgpack.kernels.making import empty

LEAST_SIDE = 1e-3  # of a box that has something left; a thinner one may round to nothing in float32


class Shapes(NamedTuple):
    """The values of objects that change with the geometry, with a row for each object."""

    boxes: Annotated[np.ndarray, Holding(np.float32, 2)]
    keypoints: Annotated[np.ndarray, Holding(np.float32, 3)]
    areas: Floats  # those that the annotations state
    visible_shares: Floats  # of the boxes' areas, which no move has cut off


@kernel
def follow(shapes: Shapes, taken: Integers, routes: Routes, mirrored: Integers, clips: bool) -> np.ndarray:
    """Move each object in place, along the route that it has `taken`. Returns the rows that have something left."""
    kept = empty(np.int64, (len(taken),))
    count = 0
    spare = empty(F, (shapes.keypoints.shape[1], 3))
    for row in range(len(taken)):
        box = shapes.boxes[row]
        shapes.visible_shares[row] = 1
        is_left = True
        for move in range(len(routes.paddings)):
            matrix = routes.matrices[taken[row], move]
            growth = _move_box(box, matrix)
            shapes.areas[row] = F(shapes.areas[row] * abs(growth))
            _move_keypoints(shapes.keypoints[row], matrix)
            if growth < 0:
                _swap_sides(shapes.keypoints[row], mirrored, spare)
            whole_area = area_of(box)
            if clips and (growth == 0 or not _clip(box, shapes.keypoints[row], routes.sizes[taken[row], move + 1])):
                is_left = False
                break
            shapes.visible_shares[row] *= area_of(box) / whole_area
        kept[count] = row
        count += is_left
    return kept[:count]


@inline
def area_of(box: np.ndarray) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


@inline
def moved_point(x: float, y: float, matrix: np.ndarray) -> tuple[float, float, float]:
    """Its x and y, and what a perspective divided them by."""
    depth = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]
    across = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]) / depth
    down = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]) / depth
    return across, down, depth


@leaf
def _move_box(box: np.ndarray, matrix: np.ndarray) -> float:
    """The box becomes the smallest that holds its four moved corners. Returns the factor by which areas grow there.

    That is below 0 in a mirror, and 0 for a box that reaches over a perspective's horizon.
    """
    left = top = np.inf
    right = bottom = -np.inf
    depths = 0.0
    in_front = 0
    for corner in range(4):
        x, y, depth = moved_point(box[2 * (corner % 2)], box[1 + 2 * (corner // 2)], matrix)
        left, right = min(left, x), max(right, x)
        top, bottom = min(top, y), max(bottom, y)
        depths += depth
        in_front += depth > 0
    box[0] = left
    box[1] = top
    box[2] = right
    box[3] = bottom
    determinant = 0.0
    for column in range(3):
        second = (column + 1) % 3
        third = (column + 2) % 3
        minor = matrix[0, second] * matrix[1, third] - matrix[0, third] * matrix[1, second]
        determinant += minor * matrix[2, column]
    depth = depths / 4
    return 0.0 if in_front % 4 else determinant / (depth * depth * depth)


@leaf
def _move_keypoints(points: np.ndarray, matrix: np.ndarray) -> None:
    for at in range(len(points)):
        x, y, _ = moved_point(points[at, 0], points[at, 1], matrix)
        is_marked = points[at, 2] > 0
        points[at, 0] = x * is_marked
        points[at, 1] = y * is_marked


@leaf
def _swap_sides(points: np.ndarray, mirrored: np.ndarray, spare: np.ndarray) -> None:
    for at in range(len(points)):
        for k in range(3):
            spare[at, k] = points[at, k]
    for at in range(min(len(mirrored), len(points))):
        for k in range(3 if 0 <= mirrored[at] < len(points) else 0):
            points[at, k] = spare[mirrored[at], k]


@leaf
def _clip(box: np.ndarray, points: np.ndarray, size: np.ndarray) -> bool:
    """Returns whether anything is left of the box."""
    for side in range(4):
        box[side] = min(max(box[side], F(0)), F(size[side % 2]))
    for at in range(len(points)):
        if not (0 <= points[at, 0] <= size[0] and 0 <= points[at, 1] <= size[1]):
            points[at, 0] = points[at, 1] = points[at, 2] = 0
    return box[2] - box[0] >= F(LEAST_SIDE) and box[3] - box[1] >= F(LEAST_SIDE)
