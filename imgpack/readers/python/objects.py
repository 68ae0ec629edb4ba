"""The objects of items: `boxes`, `labels`, `keypoints` and `masks`, as a sample has them."""

from typing import Any

import msgspec
import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImageError
from imgpack.fields import OUTLINES, Array, array_fields, as_run_lengths
from imgpack.fields.arrays import TypedValues
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings, Drawn, corners
from imgpack.readers.annotations.fitting import object_stores

_USUAL_NUMBERS = ("area", "iscrowd")  # which torchvision's recipes may give as lists
_VISIBLE = 2
_PART = "0/"


def take_objects(entries: dict[str, Any]) -> list[Drawn] | None:
    """Removes the objects' entries from `entries` and returns the objects, or None if there are no `boxes`."""
    if "boxes" not in entries:
        if lone := [name for name in ("keypoints", OUTLINES) if name in entries]:
            raise ImageError(f"it has {lone[0]} but no boxes. Give each object a box, or rename that entry")
        return None
    given = entries.pop("boxes")
    form = getattr(getattr(given, "format", None), "name", "XYXY").lower()  # of torchvision's BoundingBoxes
    boxes = TypedValues.of(given).values
    if boxes.size and (boxes.shape[1:] != (4,) or form not in ("xyxy", "xywh", "cxcywh")):
        raise ImageError(f"its boxes have the shape {boxes.shape}, and not a row of x1, y1, x2, y2 for each object")
    count = len(boxes)
    if count and entries.get("labels") is None:
        raise ImageError("it has boxes but no labels. Give each object a class")
    labels = [each.item() for each in _for_each(entries, "labels", count, axes=0)]
    if not all(isinstance(label, str | int) for label in labels):
        raise ImageError("its objects' labels are not whole numbers or names")
    none: list[Any] = [None] * count
    points = [_points(each) for each in _for_each(entries, "keypoints", count, axes=2)] or none
    masks = _for_each(entries, OUTLINES, count, axes=2)
    outlines = [msgspec.json.encode(as_run_lengths(mask != 0)) for mask in masks] or none
    entries.update({name: np.asarray(entries[name]) for name in _USUAL_NUMBERS if isinstance(entries.get(name), list)})
    parts = zip(boxes.tolist(), labels, points, outlines, strict=True)
    return [Drawn(corners(box, form), label, {}, own_points, outline) for box, label, own_points, outline in parts]


def _for_each(entries: dict[str, Any], name: str, count: int, axes: int) -> list[np.ndarray]:
    """An array of so many axes for each object; or none, if there is no such entry."""
    if (given := entries.pop(name, None)) is None:
        return []
    has_names = not hasattr(given, "detach") and all(isinstance(each, str) for each in np.ravel(given)[:1].tolist())
    values = np.asarray(given, str) if has_names else TypedValues.of(given).values
    if values.shape[:1] != (count,) or (count and values.ndim - 1 != axes):
        raise ImageError(f"it has {count} boxes, but its {name} have the shape {values.shape}")
    return list(values)


def _points(points: np.ndarray) -> dict[str, list[float]]:
    if points.shape[1] not in (2, 3):
        raise ImageError(f"an object's keypoints have the shape {points.shape}, and not x, y and visibility for each")
    return {str(number): [*point, _VISIBLE][:3] for number, point in enumerate(points.tolist())}


def with_objects(view: View, objects: list[list[Drawn]]) -> View:
    """Adds the objects, with the same checks as for a file's.

    An array with a number for each object becomes a value of the objects.
    """
    counts = np.array(list(map(len, objects)))
    store = view.fields
    for array in array_fields(store.fields):
        if _is_by_object(view, array, counts):
            for own, content in zip(objects, store.contents_of(array, view.rows()), strict=True):
                for drawn, number in zip(own, array.stored(content).tolist(), strict=True):
                    drawn.numbers[array.name] = int(number) if array.dtype == "bool" else number
            store = store.without([array.name])
    catalogue = ImageCatalogue({_PART: view}, drawn_on="upright")
    found = object_stores([Drawings(view.path, dict(enumerate(objects)))], catalogue)[_PART]
    return catalogue.settled()[_PART].changed(new_fields=found | store)


def _is_by_object(view: View, array: Array, counts: np.ndarray) -> bool:
    sizes = view.fields.blobs[array.name].source.values("size", view.rows())
    holds_numbers = not array.row_shape and not array.dtype.startswith(("complex", "bfloat"))
    return holds_numbers and np.array_equal(sizes, counts * array.row_bytes)
