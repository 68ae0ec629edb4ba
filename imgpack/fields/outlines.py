"""Instance masks, kept as COCO keeps them: a JSON list with each object's polygons or run lengths."""

import contextlib
import dataclasses
from typing import Annotated, Any

import msgspec
import numpy as np

from imgpack.errors import ImageError
from imgpack.fields.field import Geometry, PaintedField
from imgpack.fields.moves import Route, moved_points
from imgpack.images import Buffer, Frame

OUTLINES = "masks"
_FARTHEST = 1 << 20  # pycocotools takes memory for every pixel of an edge
_LEAST_NUMBERS = 6  # three points; pycocotools would take two for a box
_DECIMALS = 3  # of a point that was moved
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]  # height and width
    counts: str | list[_Count]


_Outline = list[list[Annotated[float, msgspec.Meta(gt=-_FARTHEST, lt=_FARTHEST)]]] | _RunLengths
_decode = msgspec.json.Decoder(list[_Outline]).decode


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
            return self.moved(content, Route.resizing(frame.size, size))
        for outline in _parsed(content, size):
            if isinstance(outline, _RunLengths):  # only drawing proves that the runs fill the picture
                _drawn(outline, *size)
        return content

    def moved(self, content: bytes, route: Route) -> bytes:
        """Along one picture's route."""
        outlines = _parsed(content, tuple(route.start_sizes[0].tolist()))
        return msgspec.json.encode([_moved(outline, route) for outline in outlines])

    def painted(self, opened: dict[int, Any], geometry: Geometry, sample: int, fill: float) -> np.ndarray:
        assert geometry.objects is not None
        objects = geometry.objects[geometry.objects.span(sample)]
        width, height = geometry.routes[0].sizes[sample].tolist()
        masks = np.zeros((len(objects.owners), height, width), np.uint8)
        for tile in np.unique(objects.tiles).tolist():
            route = geometry.routes[tile]
            painter, outlines = route.painter(sample, with_fills=True), opened[route.sources[sample]]
            for at in np.flatnonzero(objects.tiles == tile):
                painter.paint(_drawn(outlines[objects.places[at]], *route.start_sizes[sample].tolist()), masks[at])
        return masks


def _parsed(data: Buffer, size: tuple[int, ...]) -> list[_Outline]:
    try:
        outlines = _decode(data)
    except msgspec.MsgspecError as error:
        raise ImageError(f"an outline is neither polygons nor run lengths ({error})") from error
    for outline in outlines:
        if isinstance(outline, _RunLengths) and outline.size[::-1] != size:
            raise ImageError(
                "run lengths are for {} x {}, but the picture is {} x {}".format(*outline.size[::-1], *size)
            )
        if isinstance(outline, list) and any(len(polygon) % 2 for polygon in outline):
            raise ImageError("a polygon has an x without a y")
    return outlines


def _drawn(outline: _Outline, width: int, height: int) -> np.ndarray:
    from pycocotools import mask as coco

    if isinstance(outline, list):
        if not (polygons := [polygon for polygon in outline if len(polygon) >= _LEAST_NUMBERS]):
            return np.zeros((height, width), np.uint8)
        return coco.decode(coco.merge(coco.frPyObjects(polygons, height, width)))
    runs: Any = {"size": [height, width], "counts": outline.counts}
    if isinstance(outline.counts, list):
        runs = coco.frPyObjects(runs, height, width)
    # pycocotools refuses runs that are too long, but after short ones it leaves whatever was in memory.
    with contextlib.suppress(ValueError):
        mask = coco.decode(runs)
        try:
            coco.decode({**runs, "size": [1, width * height - 1]})
        except ValueError:
            return mask
    raise ImageError("an outline's run lengths do not add up to the picture")


def _moved(outline: _Outline, route: Route) -> Any:
    from pycocotools import mask as coco

    if isinstance(outline, list):
        polygons = (moved_points(np.reshape(polygon, (1, -1, 2)), route.matrices) for polygon in outline if polygon)
        return [polygon.round(_DECIMALS).ravel().tolist() for polygon in polygons]
    mask = route.painter(0).painted(_drawn(outline, *route.start_sizes[0].tolist()))
    return {"size": mask.shape, "counts": coco.encode(np.asfortranarray(mask))["counts"].decode()}
