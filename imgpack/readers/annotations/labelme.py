"""LabelMe: a JSON file for each image, with the shapes that were drawn on it."""

import base64
import json
import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import msgspec
import numpy as np

from imgpack.errors import DamagedError, ImageError, MisreadWarning, counted, listed, warn
from imgpack.fields import as_run_lengths
from imgpack.images import decode_image
from imgpack.options import OpenOptions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.annotations.drawings import Drawings, Drawn, box_around
from imgpack.readers.annotations.segmentations import box_of_mask, mask_of
from imgpack.readers.labels.text import decoded_text

_Shape = dict[str, Any]
_WITH_AREA = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")
_CIRCLE_CORNERS = 64  # a multiple of four, so that the polygon touches the circle's box
_DECIMALS = 3  # of a polygon's pixels
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


def read_labelme(files: Companions, extension: str, catalogue: ImageCatalogue, options: OpenOptions) -> Drawings:
    drawings = Drawings(files.where, takes_box_format=False)
    reader = _ShapeReader(options.max_pixels)
    found = files.matched(catalogue, "LabelMe", extension)
    catalogue.with_entry.update(found)
    for image, entry in found.items():
        if image not in catalogue.wanted or image not in catalogue.frames:
            continue
        try:
            document = json.loads(decoded_text(files.tree.read_file(entry.key), options.encoding))
            if document.get("imageWidth") and document.get("imageHeight"):
                drawings.sizes[image] = int(document["imageWidth"]), int(document["imageHeight"])
            size = catalogue.size_drawn_at(image, drawings.sizes.get(image), drawings.name)
            drawings.objects[image] = reader.objects(document["shapes"], size)
            if flags := document.get("flags"):
                catalogue.new_extras[image]["flags"] = flags
        except (*_MALFORMED, ImageError, DamagedError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            remedy = "; name its encoding with --encoding" if isinstance(error, UnicodeError) else ""
            catalogue.reject(image, f"{entry.key} cannot be read as LabelMe's: {cause}{remedy}")
    if not reader.has_outlines:
        drawings.objects = {
            image: [drawn._replace(outline=None) for drawn in own] for image, own in drawings.objects.items()
        }
    if reader.has_descriptions:
        catalogue.left_out["the shapes' descriptions"] = None
    if reader.unread:
        shapes = listed((counted(count, f"{name!r} shape") for name, count in sorted(reader.unread.items())), 5)
        catalogue.left_out[shapes] = None
        remedy = "Redraw them as polygons, or convert the files to COCO's JSON, where points can be keypoints"
        warn(f"{files.where}: only shapes with an area are read, so {shapes} are left out. {remedy}.", MisreadWarning)
    catalogue.note(f"LabelMe's JSON in {files.where}", list(drawings.objects))
    return drawings


class _ShapeReader:
    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self.unread: Counter[str] = Counter()  # by type
        self.has_outlines = False  # other than rectangles
        self.has_descriptions = False

    def objects(self, shapes: list[_Shape], size: tuple[int, int]) -> list[Drawn]:
        """Shapes with the same label and group id are the parts of one object."""
        parts: dict[Hashable, list[_Shape]] = defaultdict(list)
        for place, shape in enumerate(shapes):
            if (kind := _type_of(shape)) not in _WITH_AREA:
                self.unread[kind] += 1
                continue
            self.has_outlines |= kind != "rectangle"
            self.has_descriptions |= bool(shape.get("description"))
            group = shape.get("group_id")
            parts[place if group is None else (shape["label"], group)].append(shape)
        return [self._drawn(own, size) for own in parts.values()]

    def _drawn(self, shapes: list[_Shape], size: tuple[int, int]) -> Drawn:
        polygons = [_polygon(shape) for shape in shapes if _type_of(shape) != "mask"]
        outline: Any = [[round(number, _DECIMALS) for number in polygon] for polygon in polygons]
        if painted := [shape for shape in shapes if _type_of(shape) == "mask"]:
            mask = mask_of([outline], size)
            for shape in painted:
                self._paint(shape, mask)
            box = box_of_mask(mask)
            outline = as_run_lengths(mask)
        else:
            box = box_around([number for polygon in polygons for number in polygon])
        if (label := shapes[0]["label"]) is None or not str(label).strip():
            raise ValueError("a shape has no label")
        return Drawn(box, str(label).strip(), _numbers(shapes), outline=msgspec.json.encode(outline))

    def _paint(self, shape: _Shape, mask: np.ndarray) -> None:
        """Paints a shape of type "mask".

        It holds a PNG of its pixels, whose top left corner is the shape's first point.
        """
        pixels = np.array(decode_image(base64.b64decode(shape["mask"]), self._max_pixels)).max(axis=2) > 0
        left, top = map(int, shape["points"][0])
        pixels = pixels[max(-top, 0) :, max(-left, 0) :]
        place = mask[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]]
        place |= pixels[: place.shape[0], : place.shape[1]]


def _type_of(shape: _Shape) -> str:
    return str(shape.get("shape_type") or "polygon").strip().lower()  # the only type that early versions had


def _polygon(shape: _Shape) -> list[float]:
    kind = _type_of(shape)
    numbers = [float(number) for x, y in shape["points"] for number in (x, y)]
    if len(numbers) < (4 if kind in ("rectangle", "circle") else 6):
        raise ValueError(f"a {kind} has only {counted(len(numbers) // 2, 'point')}")
    if kind == "rectangle":  # it was dragged from any corner, and some editors save all four
        left, top, right, bottom = box_around(numbers)
        return [left, top, right, top, right, bottom, left, bottom]
    if kind == "circle":
        x, y = numbers[:2]
        radius = math.dist(numbers[:2], numbers[2:])
        angles = np.linspace(0, math.tau, _CIRCLE_CORNERS, endpoint=False)
        return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)]).ravel().tolist()
    return numbers


def _numbers(shapes: list[_Shape]) -> dict[str, int | float]:
    """An object's flags, as 0 or 1, and the numbers that its shapes have."""
    numbers: dict[str, int | float] = {}
    for shape in shapes:
        for name, is_set in (shape.get("flags") or {}).items():
            numbers[name] = int(bool(is_set or numbers.get(name)))
        numbers |= {name: value for name, value in shape.items() if isinstance(value, int | float)}
    group = shapes[0].get("group_id")
    return numbers | {"group_id": group if isinstance(group, int) else -1}
