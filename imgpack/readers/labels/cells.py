"""Turns the cells of a table's one label column into class numbers, multi-label rows or float targets."""

import ast
import contextlib
import dataclasses
import json
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError, OptionError, warn
from imgpack.fields import (
    ClassLabels,
    ColumnLabels,
    Labels,
    NumberLabels,
    numbered_classes,
)
from imgpack.options import OpenOptions
from imgpack.readers.labels import meanings
from imgpack.readers.labels.numbers import MISSING, Number, filled, has_leading_zeros, is_blank, numbers_in
from imgpack.readers.labels.table import Column, LabelTable, plain, quoted

CLASS_NAMES = frozenset(("label", "labels", "class", "classes", "classname", "classid", "labelid", "category"))
CLASS_NAMES |= {"categoryid", "categoryname", "labelname", "classlabel"}
_LIST = re.compile(r"\[.*\]|\(.*,.*\)", re.DOTALL)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]{1,40}""")
_NO_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)  # all that literal_eval raises
_LEAST_ID = 100_000  # a class number is smaller


@dataclasses.dataclass
class OneColumn:
    """`known` names are classes, even if they look like numbers."""

    name: str
    options: OpenOptions
    known: Collection[str]

    def parsed(self, table: LabelTable) -> LabelTable:
        """Returns the table with blank labels filled in, and with each cell that holds several labels as a list."""
        values, codes = filled(table.columns[self.name], self.options.blank_label)
        return dataclasses.replace(table, columns=table.columns | {self.name: Column(self._as_lists(values), codes)})

    def meanings(self, table: LabelTable) -> list[Column]:
        """The cells as something to compare, with None for one that gives no label."""
        values, codes = table.columns[self.name]
        numbers = None if _has_lists(values) else self._numbers(table)
        return [Column(numbers or [None if is_blank(value) else _text(value) for value in values], codes)]

    def labels(self, table: LabelTable) -> Labels:
        """Returns the labels of a table in which every row has one."""
        if _has_lists(table.columns[self.name].values):
            return self._from_lists(table)
        numbers = self._numbers(table)
        return self._from_names(table) if numbers is None else self._from_numbers(table, numbers)

    def classes(self, table: LabelTable) -> list[int | str | None]:
        """Returns each value's class number or name, for objects.

        Objects have no float targets, so 1.5 and 007 are names.
        """
        values = table.columns[self.name].values
        label_type = self.options.label_type
        is_typed_text = table.delimiter is None and any(isinstance(value, str) for value in values)
        are_names = label_type == "name" or (label_type is None and (is_typed_text or has_leading_zeros(values)))
        numbers = None if are_names else numbers_in(table, self.name, self.options.decimal, strict=False)
        if numbers is None or not _are_whole(numbers) or any(abs(number or 0) >= 2**63 for number in numbers):
            texts = list(map(_text, values))
            self._warn_of_odd_names(table.path, sorted(set(texts)), is_of_objects=True)
            return [*texts]
        given = [int(number) for number in numbers if number is not None]
        classes = iter(self._class_numbers(table.path, np.array(given, np.int64)).tolist())
        return [None if number is None else next(classes) for number in numbers]

    def names_in(self, table: LabelTable) -> set[str]:
        """Every class that a cell names."""
        values = self.parsed(table).columns[self.name].values
        rows = (value if isinstance(value, list) else [value] for value in values)
        return {_text(name) for row in rows for name in row if not is_blank(name)}

    def _as_lists(self, values: list[Any]) -> list[Any]:
        if separator := self.options.label_separator:
            texts = ("" if is_blank(value) else str(value) for value in values)
            return [[_text(part) for part in text.split(separator) if part.strip()] for text in texts]
        lists = [None if is_blank(value) else written_list(value) for value in values]
        return lists if sum(row is None for row in lists) == sum(map(is_blank, values)) else values

    def _numbers(self, table: LabelTable) -> list[Number | None] | None:
        """Returns the column's values as numbers, or None if it holds names."""
        values = table.columns[self.name].values
        label_type = self.options.label_type
        are_known = label_type != "number" and all(is_blank(value) or _text(value) in self.known for value in values)
        if label_type == "name" or are_known or table.classes:
            return None
        numbers = numbers_in(table, self.name, self.options.decimal)
        if numbers is None and label_type == "number":
            cause = f"column {self.name!r} holds names, such as {values[0]!r}"
            raise OptionError(f"{table.path}: {cause}. Drop --label-type.")
        is_class_column = label_type == "class" or (label_type is None and plain(self.name) in CLASS_NAMES)
        if numbers and is_class_column and not _are_whole(numbers):
            are_codes = label_type or not plain(self.name).startswith("label") or _two_spellings(values, numbers)
            return None if are_codes else numbers
        return numbers

    def _from_names(self, table: LabelTable) -> Labels:
        column = table.columns[self.name]
        texts = list(map(_text, column.values))
        found = sorted(set(texts))
        self._warn_of_odd_names(table.path, found)
        if not (self.options.label_type or set(found) <= {*self.known, *table.classes}):
            self._warn_if_all_differ(table, len(found), "--label-type name confirms them")
        classes = list(map(_text, table.classes)) or found
        numbers = {text: number for number, text in enumerate(classes)}
        return ClassLabels(np.array([numbers[text] for text in texts], np.int64)[column.codes], classes)

    def _warn_of_odd_names(self, path: str, names: list[str], is_of_objects: bool = False) -> None:
        meanings.warn_if_confusable(path, names, may_be_several=not is_of_objects)
        if not self.options.label_type and (gaps := sorted(MISSING.intersection(names) - set(self.known))):
            way = "remove those boxes" if is_of_objects else "empty those cells or give --blank-label"
            warn(f"{path}: {gaps[0]!r} becomes a class. If it means no label, {way}; --label-type name confirms it.")

    def _from_numbers(self, table: LabelTable, numbers: list[Any]) -> Labels:
        (values, codes) = table.columns[self.name]
        label_type = self.options.label_type
        # pandas writes class 3 as 3.0 once a cell is empty; under any other heading, 3.0 is a measurement.
        is_class_column = label_type == "class" or plain(self.name) in CLASS_NAMES
        are_classes = _are_whole(numbers) and (is_class_column or all(isinstance(number, int) for number in numbers))
        if label_type is None and (spellings := _two_spellings(values, numbers)):
            cause = f"{spellings[0]!r} and {spellings[1]!r} in column {self.name!r} are read as one number"
            remedy = f"Give --label-type name if they differ, or {'class' if are_classes else 'number'} to confirm it."
            warn(f"{table.path}: {cause}. {remedy}")
        if label_type == "number" or not are_classes:
            return NumberLabels(np.array(numbers, np.float64)[codes], [])
        if huge := [at for at, number in enumerate(numbers) if abs(number) >= 2**63]:
            cause = f"{values[huge[0]]!r} is too large for a class number"
            raise ImgpackError(f"{table.where(self.name, huge[0])}: {cause}. Give --label-type name or number.")
        labels = self._class_numbers(table.path, np.array(numbers, np.int64)[codes])
        if label_type is None and (not (is_class_column or self.name.isdigit()) or labels.max() >= _LEAST_ID):
            remedy = "--label-type number makes them targets, and --label-type class confirms them"
            self._warn_if_all_differ(table, len(set(numbers)), remedy)
        return ClassLabels(labels, numbered_classes(int(labels.max())))

    def _class_numbers(self, path: str, labels: np.ndarray) -> np.ndarray:
        labels = meanings.from_signs(path, labels, self.options.label_type)
        if self.options.label_type is None and (negative := np.count_nonzero(labels < 0)):
            remedy = "--label-type name or number gives them a meaning, and --label-type class confirms it"
            warn(f"{path}: {negative:,} of its labels are negative, which stands for no class. {remedy}.")
        return meanings.counted_from_one(path, labels) if self.options.label_base == 1 else labels

    def _warn_if_all_differ(self, table: LabelTable, classes: int, remedy: str) -> None:
        is_guess = plain(self.name) not in CLASS_NAMES and not self.name.isdigit() and not self.options.label_column
        remedy = f"Choose another with --label-column, or '' for none; {remedy}."
        least = {"least": 6} if is_guess else {}
        meanings.warn_if_all_differ(f"{table.path}, column {self.name!r}", len(table.lines), classes, remedy, **least)

    def _from_lists(self, table: LabelTable) -> Labels:
        column = table.columns[self.name]
        lists = [value if isinstance(value, list) else [value] for value in column.values]
        for at, row in enumerate(lists):
            if not all(isinstance(value, str | int | float) for value in row):
                remedy = "Choose another with --label-column."
                raise ImgpackError(f"{table.where(self.name, at)}: the label is nested. {remedy}")
        are_sets = meanings.are_class_sets(lists, self.options.label_type)
        if are_sets is None:
            raise ImgpackError(f"{table.path}: the lists in {self.name!r} are of one length, so {meanings.EITHER_WAY}.")
        if are_sets:
            flags = meanings.class_sets(lists, self.options.label_type, table.classes)
            if self.options.label_base == 1:
                return meanings.sets_counted_from_one(table.path, flags)[column.codes]
            return flags[column.codes]
        for at, row in enumerate(lists):
            try:
                lists[at] = [float(value) for _, value in zip(lists[0], row, strict=True)]
            except (ValueError, OverflowError) as error:
                cause = f"expected {len(lists[0])} numbers, as in the first row, not {quoted(row)}"
                raise ImgpackError(f"{table.where(self.name, at)}: {cause}. Mend the row.") from error
        return ColumnLabels(np.array(lists, np.float64)[column.codes], numbered_classes(len(lists[0]) - 1))


def _text(cell: Any) -> str:
    return unicodedata.normalize("NFC", str(cell).strip())


def written_list(cell: Any) -> list[Any] | None:
    """A list as Python, NumPy or JSON writes it into a cell: ['a', 'b'], ('a',) or [0 1]."""
    if not isinstance(cell, str) or not _LIST.fullmatch(cell):
        return None
    with contextlib.suppress(*_NO_LITERAL):
        return [ast.literal_eval(item) for item in _ITEM.findall(cell[1:-1])]
    return None


def written_value(cell: str) -> Any:
    """Nested lists and objects, as JSON or Python writes them into a cell. Raises ValueError for anything else."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell)
    with contextlib.suppress(*_NO_LITERAL):
        return json.loads(json.dumps(ast.literal_eval(cell)))  # so that it holds only what JSON can
    raise ValueError(f"{cell[:30]!r}... is neither JSON nor a plain list")


def _has_lists(values: list[Any]) -> bool:
    return any(isinstance(value, list | dict) for value in values)


def _are_whole(numbers: list[Number | None]) -> bool:
    return all(number % 1 == 0 for number in numbers if number)


def _two_spellings(values: list[Any], numbers: list[Number | None]) -> tuple[str, str] | None:
    """Finds two spellings of one number, such as 1.1 and 1.10, or 7 and 007. 3 and 3.0 do not count."""
    first: dict[Number | None, str] = {}
    for value, number in zip(values, numbers, strict=True):
        if isinstance(value, str) and number is not None:
            spelling = value.lstrip("+").partition(".")[0] if number % 1 == 0 else value
            if first.setdefault(number, spelling) != spelling and spelling.replace(".", "").isdigit():
                return first[number], spelling
    return None
