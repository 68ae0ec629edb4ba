"""Turns a label table's cells into class numbers, multi-label rows or float targets, and extras."""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from imgpack.errors import ImgpackError, warn
from imgpack.fields import ClassLabels, ColumnLabels, Labels, NumberLabels, numbered_classes
from imgpack.readers.labels.tables import LabelTable, plain

CLASS_NAMES = frozenset(("label", "labels", "class", "classes", "classname", "classid", "labelid", "category"))
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FLOAT = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_NO_NUMBER = frozenset(("na", "n/a", "#n/a", "nan", "null", "none", "-", "?"))


class RowLabels(NamedTuple):
    labels: Labels  # one per row of the table
    present: np.ndarray  # false where the row has none


def _number(cell: Any, decimal_comma: bool = False) -> int | float | None:
    if not isinstance(cell, str):
        return cell + 0 if isinstance(cell, int | float) else None
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if decimal_comma and _WITH_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    if _INTEGER.fullmatch(cell):
        return int(cell)
    return float(cell) if _FLOAT.fullmatch(cell) else None


def _is_blank(cell: Any) -> bool:
    return cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell))


def _has_decimal_commas(table: LabelTable, cells: list[Any]) -> bool:
    commas = [cell for cell in cells if isinstance(cell, str) and _WITH_COMMA.fullmatch(cell)]
    could_be_thousands = all(re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", cell) for cell in commas)
    return table.delimiter in (";", "\t") and not could_be_thousands


def numbers_in(table: LabelTable, name: str, strict: bool = True) -> list[int | float | None] | None:
    """The column as numbers, with None for blanks; or None if it holds names."""
    cells = table.columns[name]
    decimal_comma = _has_decimal_commas(table, cells)
    numbers = [None if _is_blank(cell) else _number(cell, decimal_comma) for cell in cells]
    unread = [row for row, number in enumerate(numbers) if number is None and not _is_blank(cells[row])]
    odd = [row for row in unread if str(cells[row]).lower() not in _NO_NUMBER]
    found = sum(number is not None for number in numbers)
    if not odd:
        return numbers if found else None
    if strict and (found > len(odd) or all(re.fullmatch(r"[-+$€£]?[0-9][0-9.,'\s]*[%€]?", str(cells[r])) for r in odd)):
        cause = f"{cells[odd[0]]!r} in column {name!r} is not plainly a number"
        remedy = "Write numbers as 1234.5; or give --label-separator for several labels, or --classes if they are names"
        raise ImgpackError(f"{table.path}, line {table.lines[odd[0]]}: {cause}. {remedy}.")
    return None


def is_flag(table: LabelTable, name: str) -> bool:
    return set(numbers_in(table, name, strict=False) or [2]) <= {0, 1, None}


def row_labels(table: LabelTable, names: list[str], separator: str | None, classes: list[str] | None) -> RowLabels:
    if len(names) > 1:
        return _from_columns(table, names)
    cells = table.columns[names[0]]
    if separator:
        cells = [[part.strip() for part in str(cell or "").split(separator) if part.strip()] for cell in cells]
    if any(isinstance(cell, list | dict) for cell in cells):
        return _from_lists(table, cells)
    present = np.array([not _is_blank(cell) for cell in cells])
    texts = [unicodedata.normalize("NFC", str(cell).strip()) for cell in cells]
    found = sorted({text for text, there in zip(texts, present, strict=True) if there})
    numbers = None if classes and set(found) <= set(classes) else numbers_in(table, names[0])
    if numbers is None:
        _warn_if_confusable(table.path, found)
        positions = {name: number for number, name in enumerate(found)}
        return RowLabels(ClassLabels(np.array([positions.get(text, 0) for text in texts], np.int64), found), present)
    present = np.array([number is not None for number in numbers])
    # pandas writes class 3 as 3.0 once a cell is empty; under any other heading, 3.0 is a measurement.
    are_classes = plain(names[0]) in CLASS_NAMES and all(number % 1 == 0 for number in numbers if number)
    if any(isinstance(number, float) for number in numbers) and not are_classes:
        return RowLabels(NumberLabels(np.array([number or 0 for number in numbers], np.float64), []), present)
    labels = np.array([number or 0 for number in numbers], np.int64)
    return RowLabels(ClassLabels(labels, numbered_classes(int(labels.max()))), present)


def _from_columns(table: LabelTable, names: list[str]) -> RowLabels:
    columns = [numbers_in(table, name) for name in names]
    if None in columns:
        raise ImgpackError(f"{table.path}: column {names[columns.index(None)]!r} is not numeric. Name it alone.")
    values = np.array(columns, np.float64).T
    present = np.isnan(values).sum(axis=1) == 0
    if not np.isin(values[present], (0, 1)).all():
        return RowLabels(ColumnLabels(values, names), present)
    if (values[present].sum(axis=1) == 1).all():
        return RowLabels(ClassLabels(values.argmax(axis=1), names), present)
    return RowLabels(ColumnLabels(values.astype(np.float32), names), present)


def _from_lists(table: LabelTable, cells: list[Any]) -> RowLabels:
    rows = [cell if isinstance(cell, list) else [] if _is_blank(cell) else [cell] for cell in cells]
    for line, row in zip(table.lines, rows, strict=True):
        if not all(isinstance(value, str | int | float) for value in row):
            raise ImgpackError(f"{table.path}, line {line}: the label is nested. Choose another with --label-column.")
    present = np.array([not _is_blank(cell) for cell in cells])
    found = {value for row in rows for value in row}
    repeats = not any(isinstance(value, str) for value in found) and any(len(set(row)) < len(row) for row in rows)
    if repeats or any(isinstance(value, float) for row in rows for value in row):
        width = len(rows[int(present.argmax())])
        for line, row, there in zip(table.lines, rows, present, strict=True):
            if there and (len(row) != width or any(isinstance(value, str) for value in row)):
                raise ImgpackError(f"{table.path}, line {line}: expected {width} numbers, as in the first row.")
        values = np.array([row or [0] * width for row in rows], np.float64)
        return RowLabels(ColumnLabels(values, [*map(str, range(width))]), present)
    names = sorted(map(str, found))
    if names and all(re.fullmatch(r"0|[1-9][0-9]{0,4}", name) for name in names):
        names = numbered_classes(max(map(int, names)))
    positions = {name: number for number, name in enumerate(dict.fromkeys(names))}
    labels = np.zeros((len(rows), len(positions)), np.float32)
    for labelled, row in zip(labels, rows, strict=True):
        labelled[[positions[str(value)] for value in row]] = 1
    return RowLabels(ColumnLabels(labels, list(positions)), present)


def _bare(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,")


def _warn_if_confusable(path: str, names: list[str]) -> None:
    known, first_spelling = set(names), {_bare(name): name for name in reversed(names)}
    for name in names:
        parts = re.split(r"[ ,;|]+", name)
        if (twin := first_spelling[_bare(name)]) != name:
            message = f"{twin!r} and {name!r} look alike, but become two classes."
        elif len(parts) > 1 and known.issuperset(parts):
            message = f"{name!r} becomes one class. If it lists several, give --label-separator."
        else:
            continue
        warn(f"{path}: {message}")
        return


def extra_values(table: LabelTable, name: str) -> list[Any]:
    """Text that is all numbers becomes numbers, unless leading zeros would be lost."""
    cells = table.columns[name]
    if table.delimiter is None:
        return cells
    numbers = None if any(re.match(r"0[0-9]", cell or "") for cell in cells) else numbers_in(table, name, strict=False)
    return numbers or [cell or None for cell in cells]
