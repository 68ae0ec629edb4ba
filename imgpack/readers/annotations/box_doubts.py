"""Uses a table's own numbers to detect boxes that were read in the wrong format."""

import math

from imgpack.options import BOX_FORMATS
from imgpack.readers.annotations.drawings import Drawn, corners

FORM_NAMES = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}
_SLACK = 0.02  # of the picture, by which a box may reach outside
_MANY = 0.25  # of the boxes
_FEW = 0.02
_AREA_TOLERANCE = 1e-3


def form_by_areas(drawn: list[Drawn], form: str) -> str | None:
    """Returns another box format, if most boxes state an area that is right only in that format.

    Each `box` still has the four numbers as they were written.
    """
    other = "xywh" if form == "xyxy" else "xyxy"
    votes = sum(_has_its_area(each, other) and not _has_its_area(each, form) for each in drawn)
    return other if 2 * votes > len(drawn) else None


def _has_its_area(drawn: Drawn, form: str) -> bool:
    left, top, right, bottom = corners(drawn.box, form)
    stated = drawn.numbers.get("area", -1)
    return math.isclose((right - left) * (bottom - top), stated, rel_tol=_AREA_TOLERANCE)


def forms_that_fit_better(boxes: list[tuple[Drawn, tuple[int, int]]], form: str) -> list[str]:
    """The forms in which nearly all boxes lie in their pictures, if in this form many do not.

    Each box has its four numbers as they were written, and its picture's size in the same unit.
    """

    def misfits(form: str) -> float:
        return sum(not _fits(corners(drawn.box, form), size) for drawn, size in boxes) / max(len(boxes), 1)

    if misfits(form) <= _MANY:
        return []
    return [other for other in BOX_FORMATS if misfits(other) <= _FEW]


def _fits(box: list[float], size: tuple[int, int]) -> bool:
    left, top, right, bottom = box
    fits_across = -_SLACK * size[0] <= left < right <= (1 + _SLACK) * size[0]
    return fits_across and -_SLACK * size[1] <= top < bottom <= (1 + _SLACK) * size[1]
