"""Boxes among named values: a table's row, or the fields of a sample in another tool's file."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from imgpack.errors import ImgpackError, listed
from imgpack.readers.annotations.drawings import Drawings, Drawn, corners, in_pixels
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.labels.numbers import is_blank
from imgpack.readers.labels.table import plain

Record = Mapping[str, Any]  # of one object, or with a list under each name for several

_EDGES = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "left top right bottom": "xyxy",
    "xcenter ycenter width height": "cxcywh",
    "xcenter ycenter w h": "cxcywh",
    "cx cy w h": "cxcywh",
    "x y w h": "xywh",
    "x y width height": "xywh",
    "xmin ymin width height": "xywh",
    "left top width height": "xywh",
    "2 3 4 5": "",  # a table with no header
}
_WHOLE_BOXES = ("bbox", "bboxes", "box", "boxes")
_NAMES = ("classtext", "classname", "labelname", "categoryname")
_IDS = ("classlabel", "classid", "categoryid", "labelid")
_EITHER = ("class", "classes", "label", "labels", "category", "categories", "name", "6")
_RENAMED = {"is_crowd": "iscrowd"}
_MOST_SHARE = 1.01  # of the picture, for coordinates that are not in pixels


class Layout(NamedTuple):
    """What a record's names stand for."""

    box: list[str]  # one name or four
    form: str
    category: str | None
    class_name: str | None  # beside an id
    sides: list[str]  # of the picture
    is_guess: bool


def layout_of(names: list[str], where: str, box_format: str | None) -> Layout:
    called = {plain(name): name for name in names}
    called |= {short.removeprefix("bbox"): name for short, name in called.items() if short != "bbox"}
    found = next(((edges.split(), form) for edges, form in _EDGES.items() if called.keys() >= set(edges.split())), None)
    edges, form = found or ([name for name in _WHOLE_BOXES if name in called][:1], "xywh")
    if not edges:
        cause = f"none of {listed(map(repr, names), 12)} holds boxes"
        raise ImgpackError(f"{where}: {cause}. Call them xmin, ymin, xmax and ymax; or x, y, w and h; or bbox.")
    if not (box_format or form):
        raise ImgpackError(f"{where}: it has no header to say what its numbers are. Give --box-format.")
    categories = [called[name] for name in (*_IDS, *_EITHER, *_NAMES) if name in called]
    texts = [called[name] for name in (*_NAMES, *_EITHER) if name in called and called[name] != categories[0]]
    sides = [
        called.get(f"image{side}") or (side not in edges and called.get(side)) or "" for side in ("width", "height")
    ]
    chosen = (next(iter(each), None) for each in (categories, texts))
    return Layout([called[edge] for edge in edges], box_format or form, *chosen, sides, not (found or box_format))  # type: ignore[call-arg, arg-type]


def read_records(records: dict[int, list[Record]], layout: Layout, drawings: Drawings, gallery: Gallery) -> Drawings:
    """Coordinates are shares of the picture if none is above 1."""
    named: dict[int, str] = {}
    for image, own in records.items():
        try:
            objects = [each for record in own for each in _one_by_one(record, layout)]
            drawings.objects[image] = [_drawn(each, layout, named, gallery) for each in objects]
            if own and all(sides := [own[0].get(side) for side in layout.sides]):
                drawings.sizes[image] = int(sides[0]), int(sides[1])  # type: ignore[arg-type]
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            gallery.reject(image, f"its boxes in {drawings.name} are malformed: {error}")
    drawn = [each for objects in drawings.objects.values() for each in objects]
    if not drawings.categories and named.keys() >= {each.category for each in drawn}:
        drawings.categories = named
    if drawn and all(max(each.box) <= _MOST_SHARE for each in drawn):
        drawings.sizes.clear()
        for image in drawings.objects.keys() & gallery.frames.keys():
            size = gallery.frames[image].size
            drawings.objects[image] = [x._replace(box=in_pixels(x.box, size)) for x in drawings.objects[image]]
    if layout.is_guess:
        drawings.remedy = "They are taken as x, y, width and height; give --box-format to correct or confirm that"
    return drawings


def _one_by_one(record: Record, layout: Layout) -> list[Record]:
    first: Any = record.get(layout.box[0])
    if isinstance(first, str) and first.lstrip().startswith("["):  # a list, written in a table's cell
        record = {**record, layout.box[0]: (first := json.loads(first))}
    if is_blank(first) or first == []:
        return []
    has_several = isinstance(first, list) and (len(layout.box) > 1 or isinstance(first[0], list))
    if not has_several:
        return [record]
    lists = {name: values for name, values in record.items() if isinstance(values, list)}
    if uneven := [name for name in (*layout.box, layout.category) if name and len(lists.get(name, ())) != len(first)]:
        raise ValueError(f"{uneven[0]!r} does not have a value for each of {len(first)} boxes")
    return [{name: x[at] for name, x in lists.items() if len(x) == len(first)} for at in range(len(first))]


def _drawn(record: Record, layout: Layout, named: dict[int, str], gallery: Gallery) -> Drawn:
    """Adds to `named` the name that it has for its class's id."""
    box = corners(record[layout.box[0]] if len(layout.box) == 1 else [record[name] for name in layout.box], layout.form)
    category = record[layout.category] if layout.category else "object"
    if is_blank(category):
        raise ValueError("one has no class")
    category = int(category) if isinstance(category, int | float) and category % 1 == 0 else str(category)
    name = record.get(layout.class_name or "")
    if isinstance(category, int) and isinstance(name, str) and named.setdefault(category, name) != name:
        raise ValueError(f"class {category} is called both {named[category]!r} and {name!r}")
    taken = {*layout.box, *layout.sides, layout.category, layout.class_name, "segmentation", "keypoints"}
    others = {name: value for name, value in record.items() if name not in taken and not is_blank(value)}
    numbers = {_RENAMED.get(name, name): value for name, value in others.items() if isinstance(value, int | float)}
    gallery.left_out |= {f"the objects' {name!r}": None for name, x in others.items() if not isinstance(x, int | float)}
    outline = record.get("segmentation")
    return Drawn(
        box, category, numbers, _keypoints(record.get("keypoints")), msgspec.json.encode(outline) if outline else None
    )


def _keypoints(points: Any) -> dict[str, Any] | None:
    if not points:
        return None
    triples = points if isinstance(points[0], list) else [points[at : at + 3] for at in range(0, len(points), 3)]
    return {str(at): [float(x), float(y), float(visibility)] for at, (x, y, visibility) in enumerate(triples)}
