"""Instance masks, kept as COCO keeps them: a JSON list with each object's polygons or run lengths."""

import dataclasses
from typing import Any

import msgspec
import numpy as np

from imgpack.fields.field import PaintedField
from imgpack.fields.moves import Routes, moved_points
from imgpack.fields.outline_checks import Outline, checked_outlines
from imgpack.images import Frame

OUTLINES = "masks"
LEAST_CORNERS = 3  # of a polygon; pycocotools takes four numbers for a box
_DECIMALS = 3  # of a point that was moved


@dataclasses.dataclass(frozen=True)
class Outlines(PaintedField):
    kind = "outlines"
    is_json = True

    def part(self, name: str, content: bytes, frame: Frame, max_pixels: int) -> np.ndarray:
        return _drawn(checked_outlines(content, frame.size), Routes.staying(frame.size))

    def packed(self, content: bytes, frame: Frame, size: tuple[int, int], max_pixels: int) -> bytes:
        if size != frame.size:
            return self.moved(content, Routes.resizing(frame.size, size))
        checked_outlines(content, size)
        return content

    def moved(self, content: bytes, route: Routes) -> bytes:
        """Moves one picture's outlines along its route."""
        outlines = checked_outlines(content, tuple(route.start_sizes[0].tolist()))
        return msgspec.json.encode([_moved(outline, route) for outline in outlines])


def as_run_lengths(mask: np.ndarray) -> dict[str, Any]:
    from pycocotools import mask as coco

    return {"size": mask.shape, "counts": coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


def merged_runs(outline: Outline, size: tuple[int, int]) -> dict[str, Any]:
    """A checked outline in the form that pycocotools computes with."""
    from pycocotools import mask as coco

    width, height = size
    if isinstance(outline, list):
        polygons = [polygon for polygon in outline if len(polygon) >= 2 * LEAST_CORNERS]
        if polygons:
            return coco.merge(coco.frPyObjects(polygons, height, width))
        counts = [width * height]  # the RLE of an empty mask
    else:
        counts = outline.tolist()
    return coco.frPyObjects({"size": [height, width], "counts": counts}, height, width)


def area_of(outline: Outline, size: tuple[int, int]) -> int:
    from pycocotools import mask as coco

    return int(coco.area(merged_runs(outline, size)))


def object_areas(outlines: list[Outline], boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The pixels in each outline, or in the box where there is none."""
    areas = np.array([area_of(outline, size) for outline in outlines])
    return np.where(areas > 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _drawn(outlines: list[Outline], route: Routes) -> np.ndarray:
    """Draws one picture's instance masks at the end of its route."""
    from imgpack.fields.drawing import draw_objects
    from imgpack.fields.outline_table import table_of

    width, height = route.end_sizes[0].tolist()
    masks = np.empty((len(outlines), height, width), np.uint8)
    places = np.arange(len(outlines))
    draw_objects(table_of(outlines), route.sources, route, np.zeros_like(places), places, masks)
    return masks


def _moved(outline: Outline, route: Routes) -> Any:
    if not isinstance(outline, list):
        return as_run_lengths(_drawn([outline], route)[0])
    polygons = (moved_points(np.reshape(polygon, (1, -1, 2)), route.whole_matrices) for polygon in outline if polygon)
    return [polygon.round(_DECIMALS).ravel().tolist() for polygon in polygons]
