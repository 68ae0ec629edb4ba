"""Checks drawings against their pictures, and makes fields of them."""

import itertools
from typing import Any

import numpy as np

from imgpack.dataset import Blobs, FieldStore, MemorySource
from imgpack.errors import ImageError, ImgpackError, listed, warn
from imgpack.fields import OBJECTS, OUTLINES, Objects, Outlines, Route
from imgpack.images import turn
from imgpack.images.doubts import HIDDEN_TURN
from imgpack.readers.annotations.drawings import Drawings, Drawn, are_shares
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.annotations.merging import describe_objects, merged_objects

_SLACK = 2  # pixels by which a box may reach outside, as rounding and counting from 1 make many do
_MOST_CLIPPED = 0.25  # of the images; more say that the boxes' form was guessed wrongly
_NO_OUTLINE, _NO_POINT = b"[]", (0, 0, 0)


def object_stores(found: list[Drawings], gallery: Gallery) -> dict[str, FieldStore]:
    """By part, under one class list."""
    for drawings in found:
        if are_shares(list(itertools.chain(*drawings.objects.values()))):
            cause = "most of its boxes lie within the first pixel, so they seem to be shares of the picture"
            raise ImgpackError(f"{drawings.name}: {cause}. Multiply them by its width and height.")
    drawn = merged_objects(found, gallery)
    objects = describe_objects(found, list(itertools.chain(*drawn.values())))
    fitter = _Fitter(objects, found, gallery)
    contents, outlines = [fitter.columns([])] * len(gallery), [_NO_OUTLINE] * len(gallery)
    for image in sorted(gallery.frames.keys() - gallery.causes.keys()):
        try:
            if image not in drawn:
                raise ImageError(f"{listed((each.name for each in found), 3)} has no annotations for it")
            contents[image], outlines[image] = fitter.fitted(image, drawn.pop(image))
        except (ImageError, OverflowError) as error:
            gallery.reject(image, str(error))
    fitter.voice_doubts()
    stores = {}
    for part, numbers in gallery.numbers.items():
        own, source = slice(numbers.start, numbers.stop), gallery.views[part].source
        stores[part] = FieldStore([objects], {OBJECTS: objects.to_arrow(contents[own])})
        if fitter.has_outlines:
            blobs = Blobs(MemorySource(source.path, source.index["key"], outlines[own]))
            stores[part] |= FieldStore([Outlines(OUTLINES)], blobs={OUTLINES: blobs})
    return stores


class _Fitter:
    def __init__(self, objects: Objects, found: list[Drawings], gallery: Gallery) -> None:
        self._objects, self._found, self._gallery = objects, found, gallery
        self._labels = {name: number for number, name in enumerate(objects.classes)}
        # The images that are in doubt:
        self._clipped: list[int] = []
        self._lacking_outlines: list[int] = []
        self._turned: list[int] = []
        self.has_outlines = False

    def columns(self, drawn: list[Drawn]) -> dict[str, np.ndarray]:
        objects = self._objects
        cells: dict[str, Any] = {
            "boxes": [each.box for each in drawn],
            "labels": [self._labels[str(each.category)] for each in drawn],
            "keypoints": [[(x.keypoints or {}).get(name, _NO_POINT) for name in objects.keypoints] for x in drawn],
        }
        for name in (*objects.integers, *objects.floats):
            cells[name] = [each.numbers.get(name, 0) for each in drawn]
        with np.errstate(over="ignore"):
            return {name: np.array(cells[name], x.base).reshape(-1, *x.shape) for name, x in objects.types.items()}

    def fitted(self, image: int, drawn: list[Drawn]) -> tuple[dict[str, np.ndarray], bytes]:
        """Its objects and their outlines, on the upright picture."""
        frame, size, columns = self._gallery.frames[image], self._size_drawn_at(image), self.columns(drawn)
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise ImageError("an object of it has a number that is not finite")
        if _clip_far_boxes(columns["boxes"], size):
            self._clipped.append(image)
        if not all(each.outline for each in drawn):
            self._lacking_outlines.append(image)
        self.has_outlines |= any(each.outline for each in drawn)
        outlines = b"[%s]" % b",".join(each.outline or _NO_OUTLINE for each in drawn)
        if size == frame.size:
            return columns, outlines
        route = Route.turning_upright(frame)
        return self._objects.moved(columns, route), Outlines(OUTLINES).moved(outlines, route)

    def voice_doubts(self) -> None:
        remedy, outside = next((x.remedy for x in self._found if x.remedy), ""), "have boxes that reach outside them"
        if remedy and len(self._clipped) > _MOST_CLIPPED * len(self._gallery.wanted):
            raise ImgpackError(self._about(self._clipped, outside, remedy))
        if self._clipped:
            warn(self._about(self._clipped, f"{outside}, which are clipped", remedy or "Check those boxes"))
        if self._turned:
            warn(self._about(self._turned, *HIDDEN_TURN))
        if self._lacking_outlines and self.has_outlines:
            cause = "have objects with no outline, whose masks are empty"
            warn(self._about(self._lacking_outlines, cause, "Outline those, or use the boxes alone"))

    def _size_drawn_at(self, image: int) -> tuple[int, int]:
        """A stated size tells whether it was drawn before or after its EXIF rotation."""
        frame = self._gallery.frames[image]
        if not (stating := next((drawings for drawings in self._found if image in drawings.sizes), None)):
            return frame.size
        if (size := stating.sizes[image]) not in (frame.size, turn(*frame)):
            raise ImageError("{} gives its size as {} x {}, but it is {} x {}".format(stating.name, *size, *frame.size))
        if frame.hides_its_turn:
            self._turned.append(image)
        return size

    def _about(self, images: list[int], cause: str, remedy: str) -> str:
        named = listed((self._gallery.keys[image] for image in images), 3)
        return f"{self._gallery.path}: {len(images):,} of its images ({named}) {cause}. {remedy}."


def _clip_far_boxes(boxes: np.ndarray, size: tuple[int, int]) -> bool:
    """Returns whether any reached well outside. Raises if one has nothing inside."""
    clipped = boxes.clip(0, np.array(size * 2, np.float32))
    if (is_empty := (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)).any():
        box = boxes[is_empty.argmax()]
        cause = "has no area" if (box[2:] <= box[:2]).any() else "lies outside its {} x {} pixels".format(*size)
        raise ImageError("its box from ({:g}, {:g}) to ({:g}, {:g}) ".format(*box) + cause)
    is_far = (np.abs(boxes - clipped) > _SLACK).any(axis=1)
    boxes[is_far] = clipped[is_far]
    return bool(is_far.any())
