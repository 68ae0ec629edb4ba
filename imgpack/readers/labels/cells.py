"""Turns a label table's cells into class numbers, multi-label rows or float targets."""

import ast
import contextlib
import dataclasses
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError, OptionError, warn
from imgpack.fields import (
    ClassLabels,
    ColumnLabels,
    FlagLabels,
    Labels,
    NumberLabels,
    numbered_classes,
    rows_in_a_piece,
)
from imgpack.options import OpenOptions
from imgpack.readers.labels import meanings
from imgpack.readers.labels.numbers import Number, flags_in, is_blank, numbers_in
from imgpack.readers.labels.table import Column, LabelTable, plain, quoted

CLASS_NAMES = frozenset(("label", "labels", "class", "classes", "classname", "classid", "labelid", "category"))
CLASS_NAMES |= {"categoryid", "categoryname", "labelname", "classlabel"}
_LEAST_ID = 100_000  # a class number is smaller


@dataclasses.dataclass
class LabelColumns:
    """The columns of a table that hold its labels. `known` names are classes, even if they look like numbers."""

    names: list[str]
    options: OpenOptions
    known: Collection[str]

    def parsed(self, table: LabelTable) -> LabelTable:
        """With blanks filled in, and cells that list several labels as lists."""
        blank, columns = self.options.blank_label, dict(table.columns)
        if blank is None and len(self.names) > 1 and self._are_mostly_blank(table):
            blank = 0
        for name in self.names:
            values = [str(blank) if blank is not None and is_blank(x) else x for x in table.columns[name].values]
            columns[name] = Column(self._as_lists(values) if len(self.names) == 1 else values, columns[name].codes)
        return dataclasses.replace(table, columns=columns)

    def meanings_of_cells(self, table: LabelTable) -> dict[str, list[Any]]:
        """For each column's values, something to compare; or None for one that gives no label."""
        if len(self.names) > 1:
            return {name: self._flags(table, name) for name in self.names}
        (name,) = self.names
        values = table.columns[name].values
        numbers = None if _has_lists(values) else self._numbers(table, name)
        return {name: numbers or [None if is_blank(value) else _text(value) for value in values]}

    def labels(self, table: LabelTable) -> Labels:
        """For a table in which every row has its label."""
        if len(self.names) > 1:
            return self._from_columns(table)
        (name,) = self.names
        if _has_lists(table.columns[name].values):
            return self._from_lists(table, name)
        numbers = self._numbers(table, name)
        return self._from_names(table, name) if numbers is None else self._from_numbers(table, name, numbers)

    def _are_mostly_blank(self, table: LabelTable) -> bool:
        """Whether these are flags that are left blank so often that blank must mean no."""
        has_blank, found = np.zeros(len(table.lines), bool), set[Number | None]()
        for name in self.names:
            numbers = self._flags(table, name)
            found.update(numbers)
            has_blank |= np.array([number is None for number in numbers], bool)[table.columns[name].codes]
        if not found <= {-1, 0, 1, None} or 2 * has_blank.sum() <= len(has_blank):
            return False
        if found != {1, None}:
            cause = f"{has_blank.sum():,} of its rows have blank label cells, which are taken as 0"
            warn(f"{table.path}: {cause}. Say what they mean with --blank-label, such as 0 or -1.")
        return True

    def _as_lists(self, values: list[Any]) -> list[Any]:
        if separator := self.options.label_separator:
            texts = ("" if is_blank(value) else str(value) for value in values)
            return [[_text(part) for part in text.split(separator) if part.strip()] for text in texts]
        if all(is_blank(value) or (isinstance(value, str) and value[0] + value[-1] == "[]") for value in values):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return [None if is_blank(value) else ast.literal_eval(value) for value in values]  # as pandas writes
        return values

    def _flags(self, table: LabelTable, name: str) -> list[Number | None]:
        numbers = flags_in(table, name, self.options.decimal) or numbers_in(table, name, self.options.decimal)
        if numbers is None and table.columns[name].values:
            raise ImgpackError(f"{table.path}: column {name!r} is not numeric. Name it alone.")
        return numbers or []

    def _numbers(self, table: LabelTable, name: str) -> list[Number | None] | None:
        """None if the column holds names."""
        values, label_type = table.columns[name].values, self.options.label_type
        are_known = label_type != "number" and all(is_blank(value) or _text(value) in self.known for value in values)
        if label_type == "name" or are_known or table.classes:
            return None
        numbers = numbers_in(table, name, self.options.decimal)
        if numbers is None and label_type == "number":
            raise OptionError(f"{table.path}: column {name!r} holds names, such as {values[0]!r}. Drop --label-type.")
        is_class_column = label_type == "class" or (label_type is None and plain(name) in CLASS_NAMES)
        if numbers and is_class_column and not _are_whole(numbers):
            are_codes = label_type or not plain(name).startswith("label") or _two_spellings(values, numbers)
            return None if are_codes else numbers
        return numbers

    def _from_names(self, table: LabelTable, name: str) -> Labels:
        column = table.columns[name]
        texts = list(map(_text, column.values))
        found = sorted(set(texts))
        meanings.warn_if_confusable(table.path, found)
        if not (self.options.label_type or set(found) <= {*self.known, *table.classes}):
            self._warn_if_all_differ(table, name, len(found), "--label-type name confirms them")
        classes = list(map(_text, table.classes)) or found
        numbers = {text: number for number, text in enumerate(classes)}
        return ClassLabels(np.array([numbers[text] for text in texts], np.int64)[column.codes], classes)

    def _from_numbers(self, table: LabelTable, name: str, numbers: list[Any]) -> Labels:
        (values, codes), label_type = table.columns[name], self.options.label_type
        # pandas writes class 3 as 3.0 once a cell is empty; under any other heading, 3.0 is a measurement.
        is_class_column = label_type == "class" or plain(name) in CLASS_NAMES
        are_classes = _are_whole(numbers) and (is_class_column or all(isinstance(x, int) for x in numbers))
        if label_type is None and (spellings := _two_spellings(values, numbers)):
            cause = f"{spellings[0]!r} and {spellings[1]!r} in column {name!r} are read as one number"
            warn(f"{table.path}: {cause}. Give --label-type name if they differ, or --label-type number to confirm.")
        if label_type == "number" or not are_classes:
            return NumberLabels(np.array(numbers, np.float64)[codes], [])
        if huge := [at for at, number in enumerate(numbers) if abs(number) >= 2**63]:
            cause = f"{values[huge[0]]!r} is too large for a class number"
            raise ImgpackError(f"{table.where(name, huge[0])}: {cause}. Give --label-type name or --label-type number.")
        labels = self._class_numbers(table.path, np.array(numbers, np.int64)[codes])
        if label_type is None and (not (is_class_column or name.isdigit()) or labels.max() >= _LEAST_ID):
            remedy = "--label-type number makes them targets, and --label-type class confirms them"
            self._warn_if_all_differ(table, name, len(set(numbers)), remedy)
        return ClassLabels(labels, numbered_classes(int(labels.max())))

    def _class_numbers(self, path: str, labels: np.ndarray) -> np.ndarray:
        labels = meanings.from_signs(path, labels, self.options.label_type)
        if self.options.label_type is None and (negative := np.count_nonzero(labels < 0)):
            remedy = "--label-type name or number gives them a meaning, and --label-type class confirms it"
            warn(f"{path}: {negative:,} of its labels are negative, which stands for no class. {remedy}.")
        return meanings.counted_from_one(path, labels) if self.options.label_base == 1 else labels

    def _warn_if_all_differ(self, table: LabelTable, name: str, classes: int, remedy: str) -> None:
        is_guess = plain(name) not in CLASS_NAMES and not name.isdigit() and not self.options.label_column
        remedy = f"Choose another with --label-column, or '' for none; {remedy}."
        least = {"least": 6} if is_guess else {}
        meanings.warn_if_all_differ(f"{table.path}, column {name!r}", len(table.lines), classes, remedy, **least)

    def _from_columns(self, table: LabelTable) -> Labels:
        numbers = [np.array(self._flags(table, name), np.float64) for name in self.names]
        codes, step = [table.columns[name].codes for name in self.names], rows_in_a_piece(len(self.names))
        pieces = (
            np.stack([values[rows[start : start + step]] for values, rows in zip(numbers, codes, strict=True)], axis=1)
            for start in range(0, len(table.lines), step)
        )
        found = set(np.concatenate(numbers).tolist())
        if self.options.label_type == "number" or not (found <= {0, 1} or found == {-1, 1}):
            return ColumnLabels(np.concatenate(list(pieces)), self.names)
        flags = FlagLabels.of((piece > 0 for piece in pieces), len(self.names), self.names)
        if all((piece.values.sum(axis=1) == 1).all() for piece in flags.pieces()):
            return ClassLabels(np.concatenate([piece.values.argmax(axis=1) for piece in flags.pieces()]), self.names)
        return flags

    def _from_lists(self, table: LabelTable, name: str) -> Labels:
        column = table.columns[name]
        lists = [value if isinstance(value, list) else [value] for value in column.values]
        for at, row in enumerate(lists):
            if not all(isinstance(value, str | int | float) for value in row):
                raise ImgpackError(f"{table.where(name, at)}: the label is nested. Choose another with --label-column.")
        are_sets = meanings.are_class_sets(lists, self.options.label_type)
        if are_sets is None:
            raise ImgpackError(f"{table.path}: the lists in {name!r} are of one length, so {meanings.EITHER_WAY}.")
        if are_sets:
            flags = meanings.class_sets(lists, self.options.label_type, table.classes)
            return (meanings.sets_counted_from_one(table.path, flags) if self.options.label_base else flags)[
                column.codes
            ]
        for at, row in enumerate(lists):
            try:
                lists[at] = [float(value) for _, value in zip(lists[0], row, strict=True)]
            except (ValueError, OverflowError) as error:
                cause = f"expected {len(lists[0])} numbers, as in the first row, not {quoted(row)}"
                raise ImgpackError(f"{table.where(name, at)}: {cause}. Mend the row.") from error
        return ColumnLabels(np.array(lists, np.float64)[column.codes], numbered_classes(len(lists[0]) - 1))


def _text(cell: Any) -> str:
    return unicodedata.normalize("NFC", str(cell).strip())


def _has_lists(values: list[Any]) -> bool:
    return any(isinstance(value, list | dict) for value in values)


def _are_whole(numbers: list[Number | None]) -> bool:
    return all(number % 1 == 0 for number in numbers if number)


def _two_spellings(values: list[Any], numbers: list[Number | None]) -> tuple[str, str] | None:
    """Such as 1.1 and 1.10, or 7 and 007, but not 3 and 3.0."""
    first: dict[Number | None, str] = {}
    for value, number in zip(values, numbers, strict=True):
        if isinstance(value, str) and number is not None:
            spelling = value.lstrip("+").partition(".")[0] if number % 1 == 0 else value
            if first.setdefault(number, spelling) != spelling and spelling.replace(".", "").isdigit():
                return first[number], spelling
    return None
