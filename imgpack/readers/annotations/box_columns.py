"""Tells from their names which of a record's values are a box, its class, and its picture's size."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from imgpack.errors import ImgpackError, listed
from imgpack.options import OpenOptions
from imgpack.readers.labels.table import plain

_NO_HEADER = ""
_FORMS = {
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("xcenter", "ycenter", "width", "height"): "cxcywh",
    ("xcenter", "ycenter", "w", "h"): "cxcywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x", "y", "w", "h"): "xywh",
    ("x", "y", "width", "height"): "xywh",
    ("xmin", "ymin", "width", "height"): "xywh",
    ("left", "top", "width", "height"): "xywh",
    ("2", "3", "4", "5"): _NO_HEADER,
}
_PREFIX = re.compile(r"(bbox|box|bb|roi)(?=.)")  # as in bbox_x and Roi.X1
WHOLE_BOXES = ("bbox", "bboxes", "box", "boxes")
_CLASS_NAMES = ("classtext", "classname", "labelname", "categoryname")
_CLASS_IDS = ("classlabel", "classid", "categoryid", "labelid")
_EITHER = ("class", "classes", "cls", "label", "labels", "category", "categories", "name", "6")


class BoxColumns(NamedTuple):
    box: list[str]  # one name or four
    form: str
    is_guess: bool  # whether `form` is only a guess
    category: str | None
    class_name: str | None  # the column of names, if `category` holds ids
    size: list[str]  # the picture's width and height, or neither


def box_columns(names: Iterable[str], where: str, options: OpenOptions) -> BoxColumns:
    box_format = options.box_format
    called = {plain(name): name for name in names}
    prefixed = {short: name for short, name in called.items() if short not in WHOLE_BOXES and _PREFIX.match(short)}
    every_name = list(called.values())
    plain_sides = [called[side] for side in ("width", "height") if side in called]
    called |= {_PREFIX.sub("", short, count=1): name for short, name in prefixed.items()}

    def present(*wanted: str) -> list[str]:
        return [called[name] for name in wanted if name in called]

    edges = next((edges for edges in _FORMS if len(present(*edges)) == len(edges)), None)
    box, form = (present(*edges), _FORMS[edges]) if edges else (present(*WHOLE_BOXES)[:1], "xywh")
    if not box:
        cause = f"none of {listed(map(repr, every_name), 12)} holds boxes"
        raise ImgpackError(f"{where}: {cause}. Call them xmin, ymin, xmax and ymax; or x, y, w and h; or bbox.")
    if form == _NO_HEADER and not box_format:
        raise ImgpackError(f"{where}: it has no header to say what its numbers are. Give --box-format.")
    category = next(iter(present(*_CLASS_IDS, *_EITHER, *_CLASS_NAMES)), None)
    if options.label_column and (not options.labels or options.lists_annotated):
        category = called.get(plain(str(options.label_column)))
        if category is None:
            raise ImgpackError(f"{where}: it has no column {options.label_column!r}. Check --label-column.")
    class_name = next((name for name in present(*_CLASS_NAMES, *_EITHER) if name != category), None)
    size = present("imagewidth", "imageheight") or [name for name in plain_sides if name not in box]
    is_guess = not (edges or box_format)
    return BoxColumns(box, box_format or form, is_guess, category, class_name, size if len(size) == 2 else [])
