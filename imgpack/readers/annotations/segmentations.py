"""Converts an object's `segmentation`, as various tools write it, to COCO's standard form."""

import itertools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from imgpack.fields import OUTLINES, Outlines, as_run_lengths
from imgpack.images import Frame
from imgpack.options import MAX_PIXELS
from imgpack.readers.annotations.drawings import MOST_SHARE, box_around

_LEAST_NUMBERS = 6  # of a polygon: three points
_SLACK = 2  # pixels by which an outline may reach out of its box


def standard_outline(given: Any) -> list[list[float]] | dict[str, Any] | None:
    """Polygons, or one object of run lengths; None if it encloses nothing."""
    if not given or isinstance(given, dict):
        return given or None
    if not isinstance(given, list):
        raise ValueError("its segmentation is neither polygons nor run lengths")
    if isinstance(given[0], dict):
        return given[0] if len(given) == 1 else as_run_lengths(mask_of(given, _size_of(given[0])))
    is_one_polygon = not isinstance(given[0], list) or all(len(point) == 2 and _is_flat(point) for point in given)
    polygons = [_flat(polygon) for polygon in ([given] if is_one_polygon else given)]
    return polygons if any(len(polygon) >= _LEAST_NUMBERS for polygon in polygons) else None


def _is_flat(polygon: list[Any]) -> bool:
    return not (polygon and isinstance(polygon[0], list))


def _flat(polygon: list[Any]) -> list[float]:
    """Returns alternating x and y values, from either those or a list of points."""
    if _is_flat(polygon):
        return polygon
    return [number for x, y in polygon for number in (x, y)]


def box_of_outline(outline: list[list[float]] | dict[str, Any]) -> list[float]:
    if isinstance(outline, dict):
        return box_of_mask(mask_of([outline], _size_of(outline)))
    numbers = outline[0] if len(outline) == 1 else list(itertools.chain(*outline))
    return list(map(float, box_around(numbers)))


def box_as_outline(box: Sequence[float], degrees: float = 0) -> list[list[float]]:
    """Returns the box as a polygon, rotated clockwise about its centre."""
    left, top, right, bottom = box
    points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    centre = points.mean(axis=0)
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    turned = (points - centre) @ [[cos, sin], [-sin, cos]] + centre
    return [turned.round(3).ravel().tolist()]


def misses(outline_box: Sequence[float], box: Sequence[float]) -> bool:
    """Whether most of an outline lies outside its object's box, or it is in shares and the box in pixels."""
    left, top, right, bottom = outline_box
    if max(right, bottom) <= MOST_SHARE and max(box) > MOST_SHARE + _SLACK:
        return True
    width = min(right, box[2] + _SLACK) - max(left, box[0] - _SLACK)
    height = min(bottom, box[3] + _SLACK) - max(top, box[1] - _SLACK)
    return min(width, height) < 0 or 2 * width * height < (right - left) * (bottom - top)


def mask_of(outlines: list[Any], size: tuple[int, int]) -> np.ndarray:
    """The pixels that any of them covers."""
    masks = Outlines(OUTLINES).part(OUTLINES, msgspec.json.encode(outlines), Frame(*size), MAX_PIXELS)
    return np.asarray(masks.any(axis=0))


def box_of_mask(mask: np.ndarray) -> list[float]:
    columns = np.flatnonzero(mask.any(axis=0))
    rows = np.flatnonzero(mask.any(axis=1))
    if len(rows) == 0:
        return [0.0] * 4
    return [float(columns[0]), float(rows[0]), float(columns[-1] + 1), float(rows[-1] + 1)]


def _size_of(runs: dict[str, Any]) -> tuple[int, int]:
    height, width = map(int, runs["size"])
    if not (min(width, height) > 0 and width * height <= MAX_PIXELS):
        raise ValueError(f"its run lengths are for {width} x {height} pixels")
    return width, height
