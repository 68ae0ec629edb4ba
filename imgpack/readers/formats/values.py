"""Turns the values that a scanner found in each sample's label column into labels of one kind."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError, warn
from imgpack.fields import ClassLabels, Labels, NoLabels, labels_of
from imgpack.readers.formats.records import Classes
from imgpack.readers.labels import meanings

NO_LABEL = -1
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_OTHER_COLUMN = "Name another column with --label-key, or give --no-labels"


def own_labels(path: str, keys: Iterable[str], values: list[Any]) -> Labels:
    """Returns a pack's own labels, whose Python types say what kind they are."""
    if all(value is None for value in values):
        return NoLabels.of(len(values))
    return _integers(values, []) if _are_integers(values) else _floats(path, keys, values)


def foreign_labels(
    path: str, keys: Iterable[str], values: list[Any], label_type: str | None, column: str, listed: Classes | None
) -> Labels:
    """Returns another tool's labels. They get a class list only if they were names, or lists of classes."""
    values = [None if value == "" else value for value in values]
    if all(value is None for value in values):
        return NoLabels.of(len(values))
    are_declared_sets = listed is not None and listed.are_sets
    if are_declared_sets or any(isinstance(value, list) and len(value) != 1 for value in values):
        rows = list(map(_as_row, values))
        if all(isinstance(cell, str | int | float) for row in rows for cell in row):
            are_sets = meanings.are_class_sets(rows, "class" if are_declared_sets else label_type)
            if are_sets:
                return meanings.class_sets(rows, label_type)
            if are_sets is None:
                cause = "its labels are lists of one length, and are taken as numbers"
                warn(f"{path}: {cause}; but {meanings.EITHER_WAY}.")
        return _floats(path, keys, values)
    values = [value[0] if isinstance(value, list) else value for value in values]
    if label_type == "name":
        return _names(path, [None if value is None else str(value) for value in values], is_settled=True)
    if all(value is None or isinstance(value, str) for value in values):
        return _from_text(path, keys, values, label_type, column)
    if label_type == "class" and all(isinstance(value, float) and value % 1 == 0 for value in values):
        values = list(map(int, values))
    return own_labels(path, keys, values) if label_type != "number" else _floats(path, keys, values)


def _from_text(path: str, keys: Iterable[str], texts: list[Any], label_type: str | None, column: str) -> Labels:
    distinct = {text for text in texts if text is not None}
    if label_type == "number":
        try:
            return _floats(path, keys, [None if text is None else float(text) for text in texts])
        except ValueError as error:
            raise ImgpackError(f"{path}: a label is no number ({error}). Drop --label-type.") from error
    are_digits = all(text.isascii() and text.isdigit() for text in distinct)
    if all(map(_WHOLE_NUMBER.fullmatch, distinct)) or (are_digits and label_type == "class"):
        numbers = [None if text is None else int(text) for text in texts]
        most = max(number for number in numbers if number is not None)
        # WebDataset's .cls holds a class number by convention. Other text may be a transcription that is all digits.
        if label_type is None and not column.startswith("cls") and most >= max(1000, 10 * len(distinct)):
            cause = f"its labels are text of digits, up to {most}, and are taken as class numbers"
            warn(f"{path}: {cause}. Give --label-type name if they are words, or --label-type class to confirm it.")
        return own_labels(path, keys, numbers)
    if are_digits and label_type is None:
        cause = "its labels are text of digits, some with leading zeros, and are taken as names"
        warn(f"{path}: {cause}. Give --label-type class for their values, or --label-type name to confirm it.")
    return _names(path, texts, is_settled=label_type is not None)


def _names(path: str, texts: list[str | None], is_settled: bool) -> Labels:
    names = sorted({text for text in texts if text is not None})
    if not is_settled:
        meanings.warn_if_all_differ(path, len(texts), len(names), f"{_OTHER_COLUMN}; --label-type name confirms them.")
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    return _integers([numbers.get(text) for text in texts], names)


def _as_row(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) and abs(value) < 2**63


def _are_integers(values: list[Any]) -> bool:
    return all(value is None or _is_integer(value) for value in values)


def _integers(values: list[Any], names: list[str]) -> Labels:
    return ClassLabels(np.array([NO_LABEL if value is None else value for value in values], np.int64), names)


def _floats(path: str, keys: Iterable[str], values: list[Any]) -> Labels:
    first = next(value for value in values if value is not None)
    width = len(first) if isinstance(first, list) else None
    for key, value in zip(keys, values, strict=True):
        cells = value if isinstance(value, list) else [value]
        fits = width == (len(value) if isinstance(value, list) else None) and width != 0
        if not fits or not all(isinstance(cell, float) or _is_integer(cell) for cell in cells):
            cause = f"the label of {key!r} is not a number, a name or a vector like the other samples'"
            raise ImgpackError(f"{path}: {cause}. {_OTHER_COLUMN}.")
    numbers = np.array(values, np.float64)
    return labels_of(numbers != 0 if width and np.isin(numbers, (0, 1)).all() else numbers, [])
