"""Makes any outline into the one polygon that YOLO has for an object."""

from collections import defaultdict

import numpy as np

from imgpack.fields.outline_checks import Outline, clipped_polygon
from imgpack.fields.outlines import LEAST_CORNERS, area_of, merged_runs

_MOST_OVERLAP = 0.01  # of an object's area, between its parts
_CORNERS_TRIED = 256  # of each part, for the shortest bridge


def parts_of(outline: Outline, size: tuple[int, int]) -> list[np.ndarray]:
    """Polygons inside the picture. A pixel belongs to the object if an odd number of them hold it."""
    if not isinstance(outline, list) or _has_overlaps(outline, size):
        from pycocotools import mask as coco

        return _traced(coco.decode(merged_runs(outline, size)))
    parts = (clipped_polygon(np.reshape(polygon, (-1, 2)), *size) for polygon in outline)
    return [part for part in parts if len(part) >= LEAST_CORNERS and np.ptp(part, axis=0).all()]


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Joins the parts into one polygon, by bridges that are walked both ways and so have no area."""
    whole = parts[0]
    for part in parts[1:]:
        ours, theirs = (np.arange(0, len(each), len(each) // _CORNERS_TRIED + 1) for each in (whole, part))
        distances = np.square(whole[ours, None] - part[theirs]).sum(axis=2)
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        leaves = ours[row]
        enters = theirs[column]
        whole = np.concatenate([whole[: leaves + 1], part[enters:], part[: enters + 1], whole[leaves:]])
    return whole


def _has_overlaps(polygons: list[list[float]], size: tuple[int, int]) -> bool:
    if len(polygons) < 2:
        return False
    return sum(area_of([polygon], size) for polygon in polygons) > (1 + _MOST_OVERLAP) * area_of(polygons, size)


def _traced(mask: np.ndarray) -> list[np.ndarray]:
    """The borders of a mask and of its holes, along the pixels' edges."""
    padded = np.pad(mask.astype(np.int8), 1)
    onward = defaultdict(list)  # from each pixel's corner, with the mask on the right hand
    across = np.diff(padded[:, 1:-1], axis=0)
    for y, x in np.argwhere(across).tolist():
        start, end = ((x, y), (x + 1, y))[:: across[y, x]]
        onward[start].append(end)
    down = np.diff(padded[1:-1], axis=1)
    for y, x in np.argwhere(down).tolist():
        start, end = ((x, y + 1), (x, y))[:: down[y, x]]
        onward[start].append(end)

    borders = []
    for corner in list(onward):
        path = []
        while onward[corner]:
            path.append(corner)
            corner = onward[corner].pop()
        if path:
            points = np.array(path, float)
            steps = points - np.roll(points, 1, axis=0)
            borders.append(points[(steps != np.roll(steps, -1, axis=0)).any(axis=1)])
    return borders
