"""Checks drawings against their pictures, and makes a field of them."""

import itertools
from typing import Any

import numpy as np

from imgpack.dataset import Blobs, FieldStore, MemorySource
from imgpack.errors import ImageError, ImgpackError, listed, warn
from imgpack.fields import MAX_NUMBERED_CLASSES, OBJECTS, OUTLINES, Objects, Outlines, Route, numbered_classes
from imgpack.images import turn
from imgpack.images.doubts import HIDDEN_TURN
from imgpack.readers.annotations.drawings import Drawings, Drawn
from imgpack.readers.annotations.gallery import Gallery

_SLACK = 2  # pixels by which a box may reach outside, as rounding and counting from 1 make many do
_NO_OUTLINE = b"[]"
_OWN_PARTS = ("boxes", "labels", "keypoints", OUTLINES)


def object_stores(found: list[Drawings], gallery: Gallery) -> dict[str, FieldStore]:
    """By part, under one class list."""
    drawn, frames = _merged(found, gallery), gallery.frames
    objects = _described(found, list(itertools.chain(*drawn.values())))
    fitter = _Fitter(objects, gallery, {image: (size, x.name) for x in found for image, size in x.sizes.items()})
    contents, outlines = [fitter.columns([])] * len(gallery), [_NO_OUTLINE] * len(gallery)
    for image in gallery.sound():
        try:
            if image not in drawn:
                raise ImageError(f"{listed((each.name for each in found), 3)} has no annotations for it")
            if image in frames:
                contents[image], outlines[image] = fitter.fitted(image, drawn.pop(image))
        except (ImageError, OverflowError) as error:
            gallery.reject(image, str(error))
    fitter.warn(found)
    stores = {}
    for part, numbers in gallery.numbers.items():
        own, source = slice(numbers.start, numbers.stop), gallery.views[part].source
        stores[part] = FieldStore([objects], {OBJECTS: objects.to_arrow(contents[own])})
        if fitter.has_outlines:
            blobs = Blobs(MemorySource(source.path, source.index["key"], outlines[own]))
            stores[part] = FieldStore([objects, Outlines(OUTLINES)], stores[part].values, {OUTLINES: blobs})
    return stores


def _merged(found: list[Drawings], gallery: Gallery) -> dict[int, list[Drawn]]:
    """With names for categories. COCO has a person in its file of instances, and again in that of keypoints."""
    merged: dict[int, list[Drawn]] = {}
    for drawings in found:
        while drawings.objects:
            image, objects = drawings.objects.popitem()
            own = merged.setdefault(image, [])
            places = {(each.numbers.get("id"), *each.box): at for at, each in enumerate(own)}
            for each in objects:
                if not _is_known(each.category, drawings.categories):
                    gallery.reject(image, f"its category {each.category} is not among those of {drawings.name}")
                    continue
                each = each._replace(category=drawings.categories.get(each.category, each.category))  # type: ignore[arg-type]
                at = places.get((each.numbers.get("id"), *each.box))
                if at is None or own[at].category != each.category:
                    own.append(each)
                else:
                    keypoints, outline = own[at].keypoints or each.keypoints, own[at].outline or each.outline
                    own[at] = Drawn(each.box, each.category, each.numbers | own[at].numbers, keypoints, outline)
    return merged


def _is_known(category: int | str, categories: dict[int, str]) -> bool:
    if isinstance(category, str):
        return True
    return category in categories if categories else 0 <= category < MAX_NUMBERED_CLASSES


def _described(found: list[Drawings], drawn: list[Drawn]) -> Objects:
    ids: dict[str, int | None] = {}
    for drawings in found:
        ids |= {name: number for number, name in sorted(drawings.categories.items()) if name not in ids}
    others = {each.category for each in drawn} - ids.keys()
    if others and not ids and all(isinstance(each, int) for each in others):
        classes = numbered_classes(max(others))  # type: ignore[arg-type]
    else:
        classes = list(dict.fromkeys([*ids, *sorted(map(str, others))]))
    kinds = {(name, type(value)) for each in drawn for name, value in each.numbers.items() if name not in _OWN_PARTS}
    floats = {name for name, kind in kinds if kind is float or name == "area"}
    named = (name for each in drawn for name in each.keypoints or ())
    points = list(dict.fromkeys(itertools.chain(*(each.keypoints for each in found), named)))
    if not any(each.keypoints for each in drawn):
        points = []
    counterparts = {name: other for each in found for name, other in (each.counterparts or {}).items()}
    return Objects(
        OBJECTS,
        classes,
        category_ids=[ids.get(name) for name in classes] if ids else [],
        integers=sorted({name for name, _ in kinds} - floats),
        floats=sorted(floats),
        keypoints=points,
        mirrored=[points.index(counterparts[name]) for name in points]
        if points and counterparts.keys() >= {*points}
        else None,
        skeleton=[
            list(map(points.index, bone)) for bone in sorted({bone for x in found for bone in x.skeleton}) if points
        ],
    )


class _Fitter:
    def __init__(self, objects: Objects, gallery: Gallery, sizes: dict[int, tuple[tuple[int, int], str]]) -> None:
        """`sizes` are those that annotations state, with where they do."""
        self._objects, self._gallery, self._sizes = objects, gallery, sizes
        self._numbers = {name: number for number, name in enumerate(objects.classes)}
        self._doubts: dict[str, list[int]] = {"clipped": [], "bare": [], "turned": []}  # images
        self.has_outlines = False

    def columns(self, drawn: list[Drawn]) -> dict[str, np.ndarray]:
        objects = self._objects
        cells: dict[str, Any] = {
            name: [x.numbers.get(name, 0) for x in drawn] for name in (*objects.integers, *objects.floats)
        }
        cells |= {"boxes": [x.box for x in drawn], "labels": [self._numbers[str(x.category)] for x in drawn]}
        cells["keypoints"] = [[(x.keypoints or {}).get(name, (0, 0, 0)) for name in objects.keypoints] for x in drawn]
        with np.errstate(over="ignore"):
            return {name: np.array(cells[name], x.base).reshape(-1, *x.shape) for name, x in objects.types.items()}

    def fitted(self, image: int, drawn: list[Drawn]) -> tuple[dict[str, np.ndarray], bytes]:
        """Its objects and their outlines, on the upright picture."""
        frame, columns = self._gallery.frames[image], self.columns(drawn)
        outlines = b"[%s]" % b",".join(each.outline or _NO_OUTLINE for each in drawn)
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise ImageError("an object of it has a number that is not finite")
        size, origin = self._sizes.get(image, (frame.size, ""))
        if size not in (frame.size, turn(*frame)):
            raise ImageError("{} gives its size as {} x {}, but it is {} x {}".format(origin, *size, *frame.size))
        is_clipped = _check_boxes(columns["boxes"], size)
        if size != frame.size:
            route = Route.turning_upright(frame)
            columns = self._objects.moved(columns, route)
            outlines = Outlines(OUTLINES).moved(outlines, route)
        self.has_outlines |= any(each.outline for each in drawn)
        applies = {"clipped": is_clipped, "bare": not all(each.outline for each in drawn)}
        for doubt, is_so in (applies | {"turned": frame.hides_its_turn and origin}).items():
            if is_so:
                self._doubts[doubt].append(image)
        return columns, outlines

    def warn(self, found: list[Drawings]) -> None:
        gallery, remedy = self._gallery, next((each.remedy for each in found if each.remedy), "")
        messages = {"clipped": ("have boxes that reach outside them, which are clipped", remedy or "Check those boxes")}
        messages["turned"] = HIDDEN_TURN
        if self.has_outlines:
            messages["bare"] = (
                "have objects with no outline, whose masks are empty",
                "Outline those, or use the boxes alone",
            )
        for doubt, (cause, advice) in messages.items():
            if images := self._doubts[doubt]:
                named = listed((gallery.keys[image] for image in images), 3)
                message = f"{gallery.path}: {len(images):,} of its images ({named}) {cause}. {advice}."
                if doubt == "clipped" and remedy and 4 * len(images) > len(gallery.wanted):
                    raise ImgpackError(message.replace(", which are clipped", ""))
                warn(message)


def _check_boxes(boxes: np.ndarray, size: tuple[int, int]) -> bool:
    """Clips those that reach well outside, and returns whether any did."""
    limits = np.array(size * 2, np.float32)
    clipped = boxes.clip(0, limits)
    if (unfit := (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)).any():
        box = boxes[unfit.argmax()]
        cause = "has no area" if (box[2:] <= box[:2]).any() else "lies outside its {} x {} pixels".format(*size)
        raise ImageError("its box from ({:g}, {:g}) to ({:g}, {:g}) ".format(*box) + cause)
    reaches = (np.abs(boxes - clipped) > _SLACK).any(axis=1)
    boxes[reaches] = clipped[reaches]
    return bool(reaches.any())
