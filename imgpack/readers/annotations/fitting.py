"""Checks drawings against their pictures, and makes fields of them."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from imgpack.dataset import Blobs, FieldStore, MemorySource
from imgpack.errors import ImageError, ImgpackError, MisreadWarning, listed, warn
from imgpack.fields import OBJECTS, OUTLINES, Objects, Outlines, Routes
from imgpack.images import Frame, turn
from imgpack.images.doubts import HIDDEN_TURN
from imgpack.images.orientation import UPRIGHT
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings, Drawn, are_normalised
from imgpack.readers.annotations.merging import describe_objects, merged_objects

_SLACK = 2  # pixels by which a box may reach outside, as rounding and counting from 1 make many do
_MOST_CLIPPED = 0.25  # of the images; more say that the boxes' form was guessed wrongly
_NO_OUTLINE = b"[]"
_NO_POINT = (0, 0, 0)
_SETTLE_THE_TURN = "Check them with `imgpack preview`, and give --drawn-on upright or --drawn-on stored"


def object_stores(found: list[Drawings], catalogue: ImageCatalogue) -> dict[str, FieldStore]:
    """Returns each part's field store of objects. All parts share one class list."""
    for drawings in found:
        if are_normalised(list(itertools.chain(*drawings.objects.values()))):
            cause = "most of its boxes lie within the first pixel, so they seem to be fractions of the picture"
            raise ImgpackError(f"{drawings.name}: {cause}. Multiply them by its width and height.")
    may_be_corners = any(each.is_form_assumed and _may_be_corners(each, catalogue) for each in found)
    drawn = merged_objects(found, catalogue)
    objects = describe_objects(found, list(itertools.chain(*drawn.values())))
    fitter = _Fitter(objects, found, catalogue)
    contents = [fitter.columns([])] * len(catalogue)
    outlines = [_NO_OUTLINE] * len(catalogue)
    for image in sorted(catalogue.frames.keys() - catalogue.causes.keys()):
        try:
            if image not in drawn:
                raise ImageError(f"{listed((each.name for each in found), 3)} has no annotations for it")
            contents[image], outlines[image] = fitter.fitted(image, drawn.pop(image))
        except (ImageError, OverflowError) as error:
            catalogue.reject(image, str(error))
    fitter.voice_doubts(may_be_corners)
    stores = {}
    for part, numbers in catalogue.numbers.items():
        own = slice(numbers.start, numbers.stop)
        source = catalogue.views[part].source
        stores[part] = FieldStore([objects], {OBJECTS: objects.to_arrow(contents[own])})
        if fitter.has_outlines:
            blobs = Blobs(MemorySource(source.path, source.index["key"], outlines[own]))
            stores[part] |= FieldStore([Outlines(OUTLINES)], blobs={OUTLINES: blobs})
    return stores


class _Fitter:
    def __init__(self, objects: Objects, found: list[Drawings], catalogue: ImageCatalogue) -> None:
        self._objects = objects
        self._found = found
        self._catalogue = catalogue
        self._labels = {name: number for number, name in enumerate(objects.classes)}
        # These lists collect the images to warn about.
        self._clipped: list[int] = []
        self._lacking_outlines: list[int] = []
        self._turned: dict[str, list[int]] = defaultdict(list)  # by the cause
        self.has_outlines = False

    def columns(self, drawn: list[Drawn]) -> dict[str, np.ndarray]:
        objects = self._objects
        cells: dict[str, Any] = {
            "boxes": [each.box for each in drawn],
            "labels": [self._labels[str(each.category)] for each in drawn],
            "keypoints": [
                [(item.keypoints or {}).get(name, _NO_POINT) for name in objects.keypoints] for item in drawn
            ],
        }
        for name in (*objects.integers, *objects.floats):
            cells[name] = [each.numbers.get(name, 0) for each in drawn]
        with np.errstate(over="ignore"):
            return {
                name: np.array(cells[name], dtype.base).reshape(-1, *dtype.shape)
                for name, dtype in objects.types.items()
            }

    def fitted(self, image: int, drawn: list[Drawn]) -> tuple[dict[str, np.ndarray], bytes]:
        """Its objects and their outlines, on the upright picture."""
        frame = self._catalogue.frames[image]
        stating = next((drawings for drawings in self._found if image in drawings.sizes), Drawings(""))
        stated = stating.sizes.get(image)
        size = self._catalogue.size_drawn_at(image, stated, stating.name)
        columns = self.columns(drawn)
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise ImageError("an object of it has a number that is not finite")
        # An RLE states its own size.
        has_run_lengths = any(each.outline.startswith(b"{") for each in drawn if each.outline)
        is_settled = self._catalogue.drawn_on or (has_run_lengths and not frame.hides_its_turn)
        if not is_settled and (cause := _doubt_about_turn(frame, stated, columns["boxes"])):
            self._turned[cause].append(image)
        if _clip_far_boxes(columns["boxes"], size):
            self._clipped.append(image)
        if not all(each.outline for each in drawn):
            self._lacking_outlines.append(image)
        self.has_outlines |= any(each.outline for each in drawn)
        outlines = b"[%s]" % b",".join(each.outline or _NO_OUTLINE for each in drawn)
        is_stored = size != frame.size or self._catalogue.drawn_on == "stored"
        if frame.orientation == UPRIGHT or not is_stored:
            return columns, outlines
        route = Routes.turning_upright(frame)
        return self._objects.moved(columns, route), Outlines(OUTLINES).moved(outlines, route)

    def voice_doubts(self, may_be_corners: bool) -> None:
        remedy = next((drawings.remedy for drawings in self._found if drawings.remedy), "")
        outside = "have boxes that reach outside them"
        are_many = len(self._clipped) > _MOST_CLIPPED * len(self._catalogue.wanted)
        if remedy and are_many:
            raise ImgpackError(self._about(self._clipped, outside, remedy))
        if self._clipped and may_be_corners:
            remedy = "Every box's numbers would fit as two corners; if they are, give --box-format xyxy"
            warn(self._about(self._clipped, f"{outside}, which are clipped", remedy), MisreadWarning)
        elif self._clipped:
            if are_many and any(drawings.is_form_assumed for drawings in self._found):
                remedy = "Check those boxes; if their numbers are in another form, name it with --box-format"
            warn(self._about(self._clipped, f"{outside}, which are clipped", remedy or "Check those boxes"))
        for cause, images in self._turned.items():
            warn(self._about(images, cause, _SETTLE_THE_TURN))
        stray = set().union(*(drawings.with_stray_outline for drawings in self._found)) - self._catalogue.causes.keys()
        if stray:
            remedy = "Both must be in pixels; if the boxes are not x, y, width and height, give --box-format"
            warn(self._about(sorted(stray), "have an object whose outline lies outside its box", remedy))
        if self._lacking_outlines and self.has_outlines:
            cause = "have objects with no outline, whose masks are empty"
            warn(self._about(self._lacking_outlines, cause, "Outline those, or use the boxes alone"))

    def _about(self, images: list[int], cause: str, remedy: str) -> str:
        named = listed((self._catalogue.keys[image] for image in images), 3)
        return f"{self._catalogue.path}: {len(images):,} of its images ({named}) {cause}. {remedy}."


def _doubt_about_turn(frame: Frame, stated: tuple[int, int] | None, boxes: np.ndarray) -> str | None:
    """Tools that show a picture upright often state the size that it is stored at."""
    if frame.orientation == UPRIGHT or len(boxes) == 0:
        return None
    if frame.hides_its_turn:
        return HIDDEN_TURN[0] if stated else None
    fits_upright = (boxes[:, 2:] <= np.add(frame.size, _SLACK)).all()
    fits_stored = (boxes[:, 2:] <= np.add(turn(*frame), _SLACK)).all()
    if stated == turn(*frame):
        cause = "have an EXIF rotation and their stated size is from before it, so their objects are turned with them"
        return f"{cause}, though they fit the upright picture as they are" if fits_upright else None
    return "have boxes that fit them only before their EXIF rotation" if fits_stored and not fits_upright else None


def _may_be_corners(drawings: Drawings, catalogue: ImageCatalogue) -> bool:
    """Whether the numbers that every box was made from would lie in its picture as x1, y1, x2 and y2."""
    for image in drawings.objects.keys() & catalogue.frames.keys():
        for left, top, right, bottom in (each.box for each in drawings.objects[image]):
            width = right - left
            height = bottom - top
            x, y = (left + width / 2, top + height / 2) if drawings.is_by_centres else (left, top)
            if not (x < width <= catalogue.frames[image].width + _SLACK and y < height):
                return False
    return True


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
