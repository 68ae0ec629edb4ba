"""Boxes among named values: a table's rows, or the columns of samples in another tool's file."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from imgpack.errors import ImgpackError, MisreadWarning, listed, warn
from imgpack.fields import MAX_NUMBERED_CLASSES
from imgpack.options import OpenOptions
from imgpack.readers.annotations.box_classes import object_classes
from imgpack.readers.annotations.box_columns import WHOLE_BOXES, BoxColumns
from imgpack.readers.annotations.box_doubts import FORM_NAMES, form_by_areas, forms_that_fit_better
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings, Drawn, are_normalised, corners, in_pixels
from imgpack.readers.annotations.merging import OWN_PARTS
from imgpack.readers.labels.cells import written_list, written_value
from imgpack.readers.labels.numbers import is_blank
from imgpack.readers.labels.table import plain
from imgpack.readers.remedies import spread

Record = Mapping[str, Any]  # the values of one object; or, for several objects, a list under each name
_IMAGES_TRIED = 1000  # for the form of the boxes
ONE_CLASS = "object"
_RENAMED = {"is_crowd": "iscrowd"}
_ID = re.compile(r"-?[0-9]+(\.0)?")
_BARE_BOX = re.compile(r"([-+.0-9]+[ ,]+){3}[-+.0-9]+")  # in one cell, with no brackets


def as_records(value: Any) -> list[Record]:
    """From a list of objects, or from one mapping of lists."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def names_in(records: Mapping[int, list[Record]]) -> list[str]:
    return list(dict.fromkeys(name for own in records.values() for record in own for name in record))


def read_records(
    records: Mapping[int, list[Record]],
    columns: BoxColumns,
    drawings: Drawings,
    catalogue: ImageCatalogue,
    options: OpenOptions,
    delimiter: str | None = None,
) -> None:
    """Fills in `drawings`, from each image's records. `delimiter` is set if those are a table's text."""
    reader = _RecordReader(columns)
    for image, own in records.items():
        try:
            drawings.objects[image] = [reader.drawn(each) for record in own for each in reader.one_by_one(record)]
            if size := own and reader.stated_size(own[0]):
                drawings.sizes[image] = size
        except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError) as error:
            catalogue.reject(image, f"its boxes in {drawings.name} are malformed: {error}")
    if _are_sizes_of_boxes(drawings, columns.form):
        drawings.sizes.clear()
    if not options.box_format:
        _check_form(drawings, columns, catalogue)
    if columns.category:
        cells = [each.category for each in _all_drawn(drawings)]
        classes = object_classes(drawings.name, columns.category, cells, delimiter, options)
    else:
        classes = {ONE_CLASS: ONE_CLASS}
    _settle(drawings, columns.form, classes, catalogue)
    _name_classes(drawings, classes, reader.class_names)
    if are_normalised(_all_drawn(drawings)):
        _from_shares(drawings, catalogue)
    if columns.is_guess:
        drawings.remedy = "They are taken as x, y, width and height; give --box-format to correct or confirm that"
    if unread := listed(map(repr, reader.unread), 6):
        catalogue.left_out[f"the objects' {unread}"] = None
        if not columns.category:
            remedy = f"If one of {unread} is their class, name it with --label-column."
            warn(f"{drawings.name}: all its objects are taken to be of one class. {remedy}")


def _all_drawn(drawings: Drawings) -> list[Drawn]:
    return [each for objects in drawings.objects.values() for each in objects]


def _are_sizes_of_boxes(drawings: Drawings, form: str) -> bool:
    """Beside two corners, columns called width and height may be the box's and not the picture's."""
    firsts = {image: corners(own[0].box, form) for image, own in drawings.objects.items() if own}
    sides = [(drawings.sizes[image], box) for image, box in firsts.items() if image in drawings.sizes]
    alike = [box for (w, h), box in sides if max(abs(box[2] - box[0] - w), abs(box[3] - box[1] - h)) <= 1]
    return len(alike) == len(sides) and any(min(box[:2]) > 1 for box in alike)


def _check_form(drawings: Drawings, columns: BoxColumns, catalogue: ImageCatalogue) -> None:
    """Checks the box format. Call it before `_settle`, while the boxes still have their numbers as written."""
    images = spread([image for image in catalogue.frames if drawings.objects.get(image)], _IMAGES_TRIED)
    drawn = [each for image in images for each in drawings.objects[image]]
    taken = f"its boxes are taken as {FORM_NAMES[columns.form]}"
    confirm = f"or --box-format {columns.form} to confirm it"
    if form := form_by_areas(drawn, columns.form):
        cause = f"{taken}, but their areas are those of {FORM_NAMES[form]}"
        raise ImgpackError(f"{drawings.name}: {cause}. Give --box-format {form}, {confirm}.")
    is_normalised = are_normalised(drawn)
    boxes = [
        (each, (1, 1) if is_normalised else drawings.sizes.get(image, catalogue.frames[image].size))
        for image in images
        for each in drawings.objects[image]
    ]
    if forms := forms_that_fit_better(boxes, columns.form):
        others = " or ".join(FORM_NAMES[form] for form in forms)
        cause = f"{taken}, so that many reach outside their pictures or have no area. As {others}, they would fit"
        message = f"{drawings.name}: {cause}. Give --box-format {' or '.join(forms)}, {confirm}."
        if columns.is_guess:
            raise ImgpackError(message)
        warn(message, MisreadWarning)


def _settle(drawings: Drawings, form: str, classes: Mapping[str, int | str | None], catalogue: ImageCatalogue) -> None:
    """Converts the boxes to corners, and the classes as written to their numbers or names."""
    for image, written in list(drawings.objects.items()):
        settled = []
        for each in written:
            category = classes[str(each.category)]
            if category is None:
                catalogue.reject(image, f"a box of it in {drawings.name} has no class (its cell is {each.category!r})")
            else:
                settled.append(each._replace(box=corners(each.box, form), category=category))
        drawings.objects[image] = settled


def _name_classes(drawings: Drawings, classes: Mapping[str, int | str | None], called: Mapping[str, str]) -> None:
    """Names the numbered classes.

    Both mappings are keyed by the class as written, and `called` has the names beside ids.
    """
    numbers = {written: number for written, number in classes.items() if isinstance(number, int)}
    if not drawings.categories and numbers.keys() <= called.keys():
        drawings.categories = {number: called[written] for written, number in numbers.items()}
    if not drawings.categories and (largest := max(numbers.values(), default=0)) >= MAX_NUMBERED_CLASSES:
        raise ImgpackError(f"{drawings.name}: {largest} is too large for a class number. Give --label-type name.")


def _from_shares(drawings: Drawings, catalogue: ImageCatalogue) -> None:
    drawings.sizes.clear()
    drawings.are_in_shares = True
    for image in drawings.objects.keys() & catalogue.frames.keys():
        size = catalogue.size_drawn_at(image)
        drawings.objects[image] = [each._replace(box=in_pixels(each.box, size)) for each in drawings.objects[image]]


class _RecordReader:
    def __init__(self, columns: BoxColumns) -> None:
        self._columns = columns
        self._taken = {*columns.box, *columns.size, columns.category, columns.class_name, "segmentation", "keypoints"}
        self.class_names: dict[str, str] = {}  # by id, where records have both
        # The names of values that are not numbers, or whose names are reserved for fields.
        self.unread: dict[str, None] = {}

    def stated_size(self, record: Record) -> tuple[int, int] | None:
        sides: list[Any] = [record.get(name) for name in self._columns.size]
        return (int(sides[0]), int(sides[1])) if sides and all(sides) else None

    def one_by_one(self, record: Record) -> list[Record]:
        """Splits the record into one record for each object."""
        box = self._columns.box
        category = self._columns.category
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
        """Returns the object, with its box and its class still as written."""
        box = _four_numbers([record[name] for name in self._columns.box])
        numbers = {}
        for name, value in record.items():
            if name in self._taken or is_blank(value):
                continue
            if isinstance(value, int | float) and name.isprintable() and name not in OWN_PARTS:
                numbers[_RENAMED.get(name, name)] = value
            else:
                self.unread[name] = None
        outline = msgspec.json.encode(record["segmentation"]) if record.get("segmentation") else None
        return Drawn(box, self._category(record), numbers, _keypoints(record.get("keypoints")), outline)

    def _category(self, record: Record) -> Any:
        category = record[self._columns.category] if self._columns.category else ONE_CLASS
        if isinstance(category, list) and len(category) == 1:
            (category,) = category
        if is_blank(category) or not isinstance(category, str | int | float):
            raise ValueError("one has no single class")
        name = record.get(self._columns.class_name or "")
        if not (name and isinstance(name, str) and _ID.fullmatch(str(category))):
            return category
        if self.class_names.setdefault(str(category), name) != name:
            raise ValueError(f"class {category} is called both {self.class_names[str(category)]!r} and {name!r}")
        return category


def _four_numbers(cells: list[Any]) -> list[float]:
    numbers = cells[0] if len(cells) == 1 else cells
    if not isinstance(numbers, list | tuple) or len(numbers) != 4:
        raise ValueError(f"{str(numbers)[:40]!r} is not four numbers")
    return list(map(float, numbers))


def _unwritten(cell: Any) -> Any:
    """Parses a cell that spells a list, such as "[1, 2]". Any other cell stays as it is."""
    if not isinstance(cell, str) or cell[:1].isalpha():
        return cell
    if re.match(r"\[\s*\[", cell):
        return written_value(cell)
    cells = written_list(f"[{cell}]" if _BARE_BOX.fullmatch(cell) else cell)
    return cell if cells is None else cells


def _keypoints(points: Any) -> dict[str, list[float]] | None:
    if not points:
        return None
    triples = points if isinstance(points[0], list) else [points[at : at + 3] for at in range(0, len(points), 3)]
    return {str(at): [float(x), float(y), float(visibility)] for at, (x, y, visibility) in enumerate(triples)}
