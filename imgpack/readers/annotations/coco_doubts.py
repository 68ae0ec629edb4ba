"""Uses the areas and outlines in COCO's JSON to detect boxes in another format than xywh."""

import contextlib
import math
from collections import Counter
from typing import Any

from imgpack.errors import ImageError
from imgpack.options import BOX_FORMATS
from imgpack.readers.annotations.drawings import corners
from imgpack.readers.annotations.segmentations import box_of_outline, standard_outline

_SLACK = 2  # pixels between a box's edge and its outline's
_AREA_TOLERANCE = 1e-3


def evident_form(annotations: list[Any]) -> str | None:
    """Another form than COCO's own, if most of these annotations fit it and not COCO's."""
    votes: Counter[str] = Counter()
    for annotation in annotations:
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError, ImageError):
            if "xywh" not in (forms := _fitting_forms(annotation)):
                votes.update(forms)
    return next((form for form, count in votes.items() if 2 * count > len(annotations)), None)


def _fitting_forms(annotation: dict[str, Any]) -> list[str]:
    boxes = {form: corners(annotation["bbox"], form) for form in BOX_FORMATS}
    if outline := standard_outline(annotation.get("segmentation")):
        around = box_of_outline(outline)
        return [form for form, box in boxes.items() if math.dist(box, around) <= 2 * _SLACK]
    area = float(annotation["area"])
    return [form for form, box in boxes.items() if math.isclose(_area(box), area, rel_tol=_AREA_TOLERANCE, abs_tol=1)]


def _area(box: list[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
