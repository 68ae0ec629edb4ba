"""Boxes among named values: a table's rows, or the fields of samples in another tool's file."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from imgpack.errors import listed, warn
from imgpack.readers.annotations.box_columns import WHOLE_BOXES, BoxColumns
from imgpack.readers.annotations.drawings import Drawings, Drawn, are_shares, corners, in_pixels
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.labels.cells import written_list
from imgpack.readers.labels.numbers import is_blank
from imgpack.readers.labels.table import plain

Record = Mapping[str, Any]  # of one object, or with a list under each name for several
_ONE_CLASS = "object"
_RENAMED = {"is_crowd": "iscrowd"}
_BARE_BOX = re.compile(r"([-+.0-9]+[ ,]+){3}[-+.0-9]+")  # in one cell, with no brackets


def as_records(value: Any) -> list[Record]:
    """From a list of objects, or from one mapping of lists."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def names_in(records: Mapping[int, list[Record]]) -> list[str]:
    return list(dict.fromkeys(name for own in records.values() for record in own for name in record))


def read_records(
    records: Mapping[int, list[Record]], columns: BoxColumns, drawings: Drawings, gallery: Gallery
) -> None:
    """Fills in `drawings`, from each image's records."""
    reader = _RecordReader(columns)
    for image, own in records.items():
        try:
            drawings.objects[image] = [reader.drawn(each) for record in own for each in reader.one_by_one(record)]
            if size := own and reader.stated_size(own[0]):
                drawings.sizes[image] = size
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            gallery.reject(image, f"its boxes in {drawings.name} are malformed: {error}")
    drawn = [each for objects in drawings.objects.values() for each in objects]
    if not drawings.categories and all(each.category in reader.class_names for each in drawn):
        drawings.categories = reader.class_names
    if are_shares(drawn):
        _from_shares(drawings, gallery)
    if columns.is_guess:
        drawings.remedy = "They are taken as x, y, width and height; give --box-format to correct or confirm that"
    if unread := listed(map(repr, reader.unread), 6):
        gallery.left_out[f"the objects' {unread}"] = None
        if not columns.category:
            remedy = f"If one of {unread} is their class, name it with --label-column."
            warn(f"{drawings.name}: all its objects are taken to be of one class. {remedy}")


def _from_shares(drawings: Drawings, gallery: Gallery) -> None:
    drawings.sizes.clear()
    for image in drawings.objects.keys() & gallery.frames.keys():
        size = gallery.size_drawn_at(image)
        drawings.objects[image] = [each._replace(box=in_pixels(each.box, size)) for each in drawings.objects[image]]


class _RecordReader:
    def __init__(self, columns: BoxColumns) -> None:
        self._columns = columns
        self._taken = {*columns.box, *columns.size, columns.category, columns.class_name, "segmentation", "keypoints"}
        self.class_names: dict[int, str] = {}  # where records have both an id and a name
        self.unread: dict[str, None] = {}  # the names of values that are no numbers

    def stated_size(self, record: Record) -> tuple[int, int] | None:
        sides: list[Any] = [record.get(name) for name in self._columns.size]
        return (int(sides[0]), int(sides[1])) if sides and all(sides) else None

    def one_by_one(self, record: Record) -> list[Record]:
        """A record for each object."""
        box, category = self._columns.box, self._columns.category
        record = {name: _unwritten(cell) for name, cell in record.items()}
        filled = [name for name, cell in record.items() if not is_blank(cell) and cell != []]
        if not set(box) & set(filled):
            if others := [name for name in filled if plain(name) in WHOLE_BOXES]:
                raise ValueError(f"they are in {others[0]!r}, where other samples' are in {box[0]!r}")
            return []
        if lacking := [name for name in box if name not in filled]:
            raise ValueError(f"one has no {lacking[0]}")
        first = record[box[0]]
        has_several = isinstance(first, list) and (len(box) > 1 or isinstance(first[0], list))
        if not has_several:
            return [record]
        count = len(first)
        lists = {name: values for name, values in record.items() if isinstance(values, list) and len(values) == count}
        if uneven := [name for name in (*box, category) if name and name not in lists]:
            raise ValueError(f"{uneven[0]!r} does not have a value for each of {count} boxes")
        return [{name: values[at] for name, values in lists.items()} for at in range(count)]

    def drawn(self, record: Record) -> Drawn:
        cells = [record[name] for name in self._columns.box]
        box = corners(cells[0] if len(cells) == 1 else cells, self._columns.form)
        numbers = {}
        for name, value in record.items():
            if name in self._taken or is_blank(value):
                continue
            if isinstance(value, int | float):
                numbers[_RENAMED.get(name, name)] = value
            else:
                self.unread[name] = None
        outline = msgspec.json.encode(record["segmentation"]) if record.get("segmentation") else None
        return Drawn(box, self._category(record), numbers, _keypoints(record.get("keypoints")), outline)

    def _category(self, record: Record) -> int | str:
        category = record[self._columns.category] if self._columns.category else _ONE_CLASS
        if isinstance(category, list) and len(category) == 1:
            (category,) = category
        if is_blank(category) or isinstance(category, list | dict):
            raise ValueError("one has no single class")
        if not isinstance(category, int | float) or category % 1:
            return str(category)
        number, name = int(category), record.get(self._columns.class_name or "")
        if isinstance(name, str) and self.class_names.setdefault(number, name) != name:
            raise ValueError(f"class {number} is called both {self.class_names[number]!r} and {name!r}")
        return number


def _unwritten(cell: Any) -> Any:
    """A list, where a table's cell spells one."""
    if not isinstance(cell, str):
        return cell
    if re.match(r"\[\s*\[", cell):
        return json.loads(cell)
    cells = written_list(f"[{cell}]" if _BARE_BOX.fullmatch(cell) else cell)
    return cell if cells is None else cells


def _keypoints(points: Any) -> dict[str, list[float]] | None:
    if not points:
        return None
    triples = points if isinstance(points[0], list) else [points[at : at + 3] for at in range(0, len(points), 3)]
    return {str(at): [float(x), float(y), float(visibility)] for at, (x, y, visibility) in enumerate(triples)}
