"""Turns several label columns into class numbers, multi-label rows or rows of targets."""

import dataclasses

import numpy as np

from imgpack.errors import ImgpackError, warn
from imgpack.fields import ClassLabels, ColumnLabels, FlagLabels, Labels, rows_in_a_piece
from imgpack.options import OpenOptions
from imgpack.readers.labels.numbers import filled, flags_in, numbers_in
from imgpack.readers.labels.table import Column, LabelTable, rows_without_label


@dataclasses.dataclass
class SeveralColumns:
    """The counterpart of `OneColumn` for several label columns."""

    names: list[str]
    options: OpenOptions

    def parsed(self, table: LabelTable) -> LabelTable:
        blank = self.options.blank_label
        if blank is None and self._are_mostly_blank(table):
            blank = 0
        columns = {name: filled(table.columns[name], blank) for name in self.names}
        return dataclasses.replace(table, columns=table.columns | columns)

    def meanings(self, table: LabelTable) -> list[Column]:
        return [self._numbers(table, name) for name in self.names]

    def labels(self, table: LabelTable) -> Labels:
        columns = [(np.array(values, np.float64), codes) for values, codes in self.meanings(table)]
        step = rows_in_a_piece(len(columns))
        pieces = (
            np.stack([values[codes[start : start + step]] for values, codes in columns], axis=1)
            for start in range(0, len(table.lines), step)
        )
        found = {number for values, _ in columns for number in values.tolist()}
        if self.options.label_type == "number" or not (found <= {0, 1} or found == {-1, 1}):
            return ColumnLabels(np.concatenate(list(pieces)), self.names)
        flags = FlagLabels.of((piece > 0 for piece in pieces), len(columns), self.names)
        if all((piece.values.sum(axis=1) == 1).all() for piece in flags.pieces()):
            return ClassLabels(np.concatenate([piece.values.argmax(axis=1) for piece in flags.pieces()]), self.names)
        return flags

    def _numbers(self, table: LabelTable, name: str) -> Column:
        numbers = flags_in(table, name, self.options.decimal) or numbers_in(table, name, self.options.decimal)
        if numbers is None:
            raise ImgpackError(f"{table.path}: column {name!r} is not numeric. Name it alone in --label-column.")
        return Column(numbers, table.columns[name].codes)

    def _are_mostly_blank(self, table: LabelTable) -> bool:
        """Whether these are flags that are left blank so often that blank must mean no."""
        columns = self.meanings(table)
        found = {number for column in columns for number in column.values}
        blank_rows = int(rows_without_label(columns, len(table.lines)).sum())
        if not found <= {-1, 0, 1, None} or 2 * blank_rows <= len(table.lines):
            return False
        if found != {1, None}:
            cause = f"{blank_rows:,} of its rows have blank label cells, which are taken as 0"
            warn(f"{table.path}: {cause}. Say what they mean with --blank-label, such as 0 or -1.")
        return True
