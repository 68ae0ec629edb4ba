"""Tables with a row for each box or caption, or with lists of them in a row for each image."""

import dataclasses
import re
from typing import Any

from imgpack.dataset import View
from imgpack.errors import ImgpackError, counted
from imgpack.options import OpenOptions
from imgpack.readers.annotations.box_columns import BoxColumns, box_columns
from imgpack.readers.annotations.box_records import Record, as_records, names_in, read_records
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.labels.cells import written_value
from imgpack.readers.labels.columns import CAPTION_NAMES
from imgpack.readers.labels.numbers import extra_values, is_blank, lengths_in, numbers_in
from imgpack.readers.labels.pairing import Paired, pair_up
from imgpack.readers.labels.table import LabelTable, plain, quoted

_NESTING_NAMES = ("objects", "annotations")  # of a column with all an image's objects, as in Hugging Face's metadata
_OPENS_AN_OBJECT = re.compile(r"\[?\s*\{")


def rows_by_image(
    path: str, catalogue: ImageCatalogue, parts: list[str], options: OpenOptions
) -> tuple[Paired, dict[int, list[int]]]:
    whole = {part: View(catalogue.views[part].source) for part in parts}
    paired = pair_up(whole, dataclasses.replace(options, labels=path))
    rows: dict[int, list[int]] = {}
    for part, by_key in paired.rows.items():
        rows |= {image: by_key[key] for image in catalogue.numbers[part] if (key := catalogue.keys[image]) in by_key}
    return paired, rows


def read_box_table(path: str, catalogue: ImageCatalogue, parts: list[str], options: OpenOptions) -> Drawings:
    """An image with no row has no objects."""
    paired, rows = rows_by_image(path, catalogue, parts, options)
    catalogue.strays += paired.stray
    table = paired.table
    images = catalogue.wanted_in(parts)
    names = [name for name in table.columns if name != paired.ids]
    drawings = Drawings(paired.file, path=path, unlisted={image for image in images if image not in rows})
    nesting = next((name for name in names if plain(name) in _NESTING_NAMES and _is_nested(table, name)), None)
    if nesting:
        cells = table.columns[nesting].spread(_nested_records(table, nesting))
        records = {image: [record for row in rows.get(image, ()) for record in cells[row]] for image in images}
        columns = box_columns(names_in(records) or names, path, options)
        if len(names) > 1 and not options.labels:
            unread = quoted([name for name in names if name != nesting])
            note = f"{unread} of {paired.file}, which --labels with --no-labels would keep as extras"
            catalogue.left_out[note] = None
    else:
        columns = _flat_columns(table, names, options)
        by_row = _flat_records(table, names, columns, options.decimal)
        records = {image: [by_row[row] for row in rows.get(image, ())] for image in images}
    read_records(records, columns, drawings, catalogue, options, None if nesting else table.delimiter)
    without = len(drawings.unlisted)
    backgrounds = f"; {counted(without, 'image')} with no row, and so no objects" if without else ""
    catalogue.note(f"boxes as {columns.form} in {quoted(columns.box)} of {paired.file}{backgrounds}", images)
    return drawings


def _is_nested(table: LabelTable, name: str) -> bool:
    return any(_OPENS_AN_OBJECT.match(str(value)) for value in table.columns[name].values)


def _nested_records(table: LabelTable, name: str) -> list[list[Record]]:
    """Returns the objects in each of the column's values."""
    records = []
    for at, value in enumerate(table.columns[name].values):
        try:
            records.append(_records_in(value))
        except ValueError as error:
            remedy = "Write the objects as JSON, or give a row to each box."
            raise ImgpackError(f"{table.where(name, at)}: in column {name!r}, {error}. {remedy}") from error
    return records


def _records_in(cell: Any) -> list[Record]:
    if is_blank(cell):
        return []
    value = written_value(cell) if isinstance(cell, str) else cell
    records = as_records(value)
    if len(records) != (len(value) if isinstance(value, list) else 1):
        raise ValueError("an object does not name its values")
    return records


def _flat_columns(table: LabelTable, names: list[str], options: OpenOptions) -> BoxColumns:
    columns = box_columns(names, table.path, options)
    if columns.box[0] != "2" or "6" not in names:
        return columns
    # With no header, the class is after the box, unless only the column before it could hold classes.
    first, last = (numbers_in(table, name, options.decimal, strict=False) for name in ("2", "6"))
    is_class_first = last is not None and (first is None or (_are_whole(first) and not _are_whole(last)))
    if is_class_first or columns.category == "2":
        return columns._replace(box=["3", "4", "5", "6"], category="2", class_name=None)
    return columns


def _are_whole(numbers: list[Any]) -> bool:
    return all(number % 1 == 0 for number in numbers if number)


def _flat_records(table: LabelTable, names: list[str], columns: BoxColumns, decimal: str | None) -> list[Record]:
    """Returns a record for each row. Classes stay as written, since the rules for labels interpret them later."""
    lengths = [*columns.box, *columns.size] if len(columns.box) > 1 else columns.size
    cells = lengths_in(table, lengths, decimal)
    for name in names:
        if name in (columns.category, columns.class_name):
            cells[name] = table.columns[name].cells()
        elif name not in cells:
            cells[name] = extra_values(table, name, decimal)
    return [{name: cells[name][row] for name in names} for row in range(len(table.lines))]


def read_caption_table(
    path: str, name: str, catalogue: ImageCatalogue, parts: list[str], options: OpenOptions
) -> dict[int, list]:
    """Reads the column with the field's name, or with a usual name for captions, or else the only one with text."""
    paired, rows = rows_by_image(path, catalogue, parts, options)
    catalogue.strays += paired.stray
    others = [column for column in paired.table.columns if column != paired.ids]
    namesakes = [column for column in others if plain(column) == plain(name)]
    likely = namesakes or [column for column in others if plain(column).removesuffix("s") in CAPTION_NAMES]
    if not likely:  # Flickr's table numbers each image's captions
        likely = [column for column in others if not numbers_in(paired.table, column, options.decimal, strict=False)]
    if not others:
        raise ImgpackError(f"{path}: it has only ids. Add a column of captions.")
    column, *rivals = likely or others
    if rivals:
        remedy = "Put the column's name before the path that you gave: --captions COLUMN=PATH"
        raise ImgpackError(f"{path}: the captions could be in any of {quoted([column, *rivals])}. {remedy}")
    cells = paired.table.columns[column].cells()
    if any(map(as_records, cells)):
        raise ImgpackError(f"{path}: {column!r} holds nested objects. Give each image a text, or a list of texts.")
    catalogue.note(f"captions in {column!r} of {paired.file}", list(rows))
    if len(others) > 1 and not options.labels:
        unread = quoted([other for other in others if other != column])
        catalogue.left_out[f"{unread} of {paired.file}, which --labels would keep as extras"] = None
    return {image: [cells[row] for row in own] for image, own in rows.items()}
