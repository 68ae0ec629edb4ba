"""Turns what a table or another tool's file calls its objects into classes, by the rules for a column of labels."""

from typing import Any

import numpy as np

from imgpack.errors import OptionError
from imgpack.options import OpenOptions
from imgpack.readers.labels.cells import OneColumn
from imgpack.readers.labels.table import Column, LabelTable


def object_classes(
    where: str, column: str, cells: list[Any], delimiter: str | None, options: OpenOptions
) -> dict[str, int | str | None]:
    """The number or the name of each cell's class, by the cell's text; None for a cell that says it has none.

    `delimiter` is set if the cells are text that may stand for numbers.
    """
    if options.label_type == "number":
        raise OptionError(f"{where}: objects have classes, not numbers to predict. Drop --label-type number.")
    distinct = {str(cell): cell for cell in cells}
    table = LabelTable(where, {column: Column.of(list(distinct.values()))}, np.arange(len(distinct)), delimiter)
    return dict(zip(distinct, OneColumn(column, options, ()).classes(table), strict=True))
