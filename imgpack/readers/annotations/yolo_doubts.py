"""Detects YOLO lines that were read as polygons but seem to be poses."""

from collections.abc import Sequence

import numpy as np

from imgpack.readers.annotations.drawings import corners

_SLACK = 0.02  # of the picture, by which a point may lie outside its box
_LEAST_SPAN = 0.2  # of its box's width or height, over which a pose's points spread
_MOST = 0.8  # of the lines, which must agree
_VISIBILITIES = (0, 1, 2)

Line = Sequence[float]  # without its class


def pose_shape(lines: Sequence[Line]) -> list[int] | None:
    """The kpt_shape, if all lines are of one length and hold a box with points in it."""
    if len(set(map(len, lines))) != 1 or len(lines[0]) < 6:
        return None
    numbers = np.array(lines)[:, 4:]
    count = numbers.shape[1]
    if count % 3 == 0 and np.isin(numbers[:, 2::3], _VISIBILITIES).all():
        return [count // 3, 3]
    for each in (2, 3):  # the third may be a confidence
        if count % each == 0 and sum(_is_pose(line, each) for line in lines) >= _MOST * len(lines):
            return [count // each, each]
    return None


def _is_pose(line: Line, each: int) -> bool:
    """Whether the line is a box with points that fill it.

    A polygon's first two points may also enclose the rest, but loosely.
    """
    box = np.reshape(corners(line[:4], "cxcywh"), (2, 2))
    points = np.reshape(line[4:], (-1, each))[:, :2]
    points = points[(points > 0).any(axis=1)]  # the others are not labelled
    if len(points) == 0:
        return True
    is_box_inside = box.min() >= -_SLACK and box.max() <= 1 + _SLACK
    holds_points = (points >= box[0] - _SLACK).all() and (points <= box[1] + _SLACK).all()
    is_filled = len(points) == 1 or (np.ptp(points, axis=0) >= _LEAST_SPAN * (box[1] - box[0])).any()
    return bool(is_box_inside and holds_points and is_filled)
