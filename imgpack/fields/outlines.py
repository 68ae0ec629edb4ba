"""Instance masks, kept as COCO keeps them: a JSON list with each object's polygons or run lengths."""

import dataclasses
from typing import Annotated, Any

import msgspec
import numpy as np

from imgpack.errors import ImageError
from imgpack.fields.drawing import bounded_polygon, checked_counts, drawn_polygons, drawn_runs
from imgpack.fields.field import Geometry, PaintedField
from imgpack.fields.moves import Routes, moved_points
from imgpack.images import Buffer, Frame

OUTLINES = "masks"
_FARTHEST = 1 << 20  # of a coordinate
_DECIMALS = 3  # of a point that was moved
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]  # height and width
    counts: str | list[_Count]


_Polygons = list[list[Annotated[float, msgspec.Meta(gt=-_FARTHEST, lt=_FARTHEST)]]]
_Outline = _Polygons | np.ndarray  # one that is checked, with the lengths of its runs as an array
_decode = msgspec.json.Decoder(list[_Polygons | _RunLengths]).decode


@dataclasses.dataclass(frozen=True)
class Outlines(PaintedField):
    kind = "outlines"
    is_json = is_per_object = True

    def opened(self, data: Buffer, frame: Frame, max_pixels: int) -> list[_Outline]:
        return _parsed(data, frame.size)

    def part(self, name: str, content: bytes, frame: Frame, max_pixels: int) -> np.ndarray:
        outlines = _parsed(content, frame.size)
        masks = np.empty((len(outlines), frame.height, frame.width), np.uint8)
        for mask, outline in zip(masks, outlines, strict=True):
            mask[:] = _drawn(outline, *frame.size)
        return masks

    def packed(self, content: bytes, frame: Frame, size: tuple[int, int], max_pixels: int) -> bytes:
        if size != frame.size:
            return self.moved(content, Routes.resizing(frame.size, size))
        _parsed(content, size)
        return content

    def moved(self, content: bytes, route: Routes) -> bytes:
        """Along one picture's route."""
        outlines = _parsed(content, tuple(route.start_sizes[0].tolist()))
        return msgspec.json.encode([_moved(outline, route) for outline in outlines])

    def painted(self, opened: dict[int, Any], geometry: Geometry, sample: int, fill: float) -> np.ndarray:
        assert geometry.objects is not None
        objects = geometry.objects[geometry.objects.span(sample)]
        routes = geometry.routes
        width, height = routes.end_sizes[routes.of_image(sample)[0]].tolist()
        masks = np.zeros((len(objects.owners), height, width), np.uint8)
        for route in np.unique(objects.routes).tolist():
            painter, outlines = routes.painter(route, with_fills=True), opened[routes.sources[route]]
            for at in np.flatnonzero(objects.routes == route):
                painter.paint(_drawn(outlines[objects.places[at]], *routes.start_sizes[route].tolist()), masks[at])
        return masks


def _parsed(data: Buffer, size: tuple[int, ...]) -> list[_Outline]:
    try:
        stored = _decode(data)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ImageError(f"an outline is neither polygons nor run lengths ({error})") from error
    return [_checked(outline, *size) for outline in stored]


def _checked(outline: _Polygons | _RunLengths, width: int, height: int) -> _Outline:
    if isinstance(outline, list):
        return [bounded_polygon(polygon, width, height) for polygon in outline]
    if outline.size != (height, width):
        cause = "run lengths are for {1} x {0}".format(*outline.size)
        raise ImageError(f"{cause}, but the picture is {width} x {height}")
    return checked_counts(outline.counts, width * height)


def _drawn(outline: _Outline, width: int, height: int) -> np.ndarray:
    return drawn_polygons(outline, width, height) if isinstance(outline, list) else drawn_runs(outline, width, height)


def _moved(outline: _Outline, route: Routes) -> Any:
    from pycocotools import mask as coco

    if isinstance(outline, list):
        polygons = (
            moved_points(np.reshape(polygon, (1, -1, 2)), route.whole_matrices) for polygon in outline if polygon
        )
        return [polygon.round(_DECIMALS).ravel().tolist() for polygon in polygons]
    mask = route.painter(0).painted(_drawn(outline, *route.start_sizes[0].tolist()))
    return {"size": mask.shape, "counts": coco.encode(np.asfortranarray(mask))["counts"].decode()}
