"""Reads a table's cells as numbers, where they plainly are."""

import math
import re
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError
from imgpack.readers.labels.table import Column, LabelTable

Number = int | float

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FLOAT = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}%s[0-9]{3}"
_GROUPED = r"[+-]?[1-9][0-9]{0,2}(%s[0-9]{3})+(%s[0-9]+)?"
_LIKE_A_NUMBER = re.compile(r"[-+$€£]?[0-9][0-9.,'\s]*[%€]?")
_NO_NUMBER = frozenset(("na", "n/a", "#n/a", "nan", "null", "none", "-", "?"))
MISSING = frozenset(("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?"))  # as tools write it
_TRUTHS = {"true": 1, "false": 0}


def is_blank(cell: Any) -> bool:
    return cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell))


def filled(column: Column, blank: object) -> Column:
    """Puts `blank`, unless it is None, in each cell that is empty or has a marker such as NA."""
    if blank is None:
        return column
    values = [str(blank) if is_blank(value) or str(value) in MISSING else value for value in column.values]
    return Column(values, column.codes)


def _number(cell: Any, decimal: str, is_grouped: bool) -> Number | None:
    if not isinstance(cell, str):
        return cell + 0 if isinstance(cell, int | float) else None
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    grouping = "." if decimal == "," else ","
    if is_grouped and re.fullmatch(_GROUPED % (re.escape(grouping), re.escape(decimal)), cell):
        cell = cell.replace(grouping, "")
    if decimal == "," and _WITH_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    if _INTEGER.fullmatch(cell):
        return int(cell)
    return float(cell) if _FLOAT.fullmatch(cell) else None


def _guessed_decimal(table: LabelTable, texts: list[str]) -> str:
    commas = list(filter(_WITH_COMMA.fullmatch, texts))
    could_be_thousands = all(re.fullmatch(_MAYBE_THOUSANDS % ",", cell) for cell in commas)
    return "." if could_be_thousands or table.delimiter not in (";", "\t") else ","


def _doubtful_point(table: LabelTable, texts: list[str], decimal: str) -> str | None:
    """Returns a cell whose point may be a thousands separator, if every point could be and other cells suggest it."""
    pointed = [text for text in texts if "." in text]
    if not pointed or not all(re.fullmatch(_MAYBE_THOUSANDS % r"\.", text) for text in pointed):
        return None
    least_digits = 1 if table.delimiter == ";" else 3
    has_smaller = any(re.fullmatch(rf"[+-]?[0-9]{{{least_digits},3}}", text) for text in texts)
    return pointed[0] if has_smaller or decimal == "," else None


def numbers_in(table: LabelTable, name: str, decimal: str | None, strict: bool = True) -> list[Number | None] | None:
    """Each of the column's values as a number, with None for blanks; or None if it holds names.

    If it is unclear whether the column holds numbers, `strict` raises an error.
    """
    values, codes = table.columns[name]
    texts = [value for value in values if isinstance(value, str)]
    mark = decimal or _guessed_decimal(table, texts)
    numbers = [None if is_blank(value) else _number(value, mark, decimal is not None) for value in values]
    unread = [at for at, number in enumerate(numbers) if number is None and not is_blank(values[at])]
    odd = [at for at in unread if str(values[at]).lower() not in _NO_NUMBER]
    uses = np.bincount(codes, minlength=len(values))
    found = uses[[number is not None for number in numbers]].sum()
    if not odd and not (decimal is None and (doubtful := _doubtful_point(table, texts, mark))):
        return numbers if found else None
    if not strict:
        return None
    if not odd:
        cause = f"the point of {doubtful!r} in column {name!r} may be a decimal point or a thousands separator"
        raise ImgpackError(f"{table.where(name, values.index(doubtful))}: {cause}. Give --decimal . or --decimal ,")
    if found > uses[odd].sum() or all(_LIKE_A_NUMBER.fullmatch(str(values[at])) for at in odd):
        cause = f"{values[odd[0]]!r} in column {name!r} is not plainly a number"
        remedy = "Write numbers as 1234.5, or give --decimal; --label-separator if a cell has several labels"
        raise ImgpackError(f"{table.where(name, odd[0])}: {cause}. {remedy}; or --label-type name if they are names.")
    return None


def flags_in(table: LabelTable, name: str, decimal: str | None) -> list[Number | None] | None:
    """As `numbers_in`, for one of several label columns, which may be all blank, or say true and false."""
    values = table.columns[name].values
    if all(is_blank(value) or str(value).lower() in _TRUTHS for value in values):
        return [_TRUTHS.get(str(value).lower()) for value in values]
    return numbers_in(table, name, decimal, strict=False)


def has_leading_zeros(values: list[Any]) -> bool:
    return any(isinstance(value, str) and re.match(r"0[0-9]", value) for value in values)


def lengths_in(table: LabelTable, names: list[str], decimal: str | None) -> dict[str, list[Any]]:
    """Reads columns of pixel lengths that share one decimal mark, by row. A cell that is no number stays as it is."""
    texts = [value for name in names for value in table.columns[name].values if isinstance(value, str)]
    mark = decimal or _guessed_decimal(table, texts)
    doubtful = None if decimal else _doubtful_point(table, texts, mark)
    if doubtful and any("." in text[2:] for text in texts):  # no picture has so many thousands of pixels
        doubtful = None
    lengths = {}
    for name in names:
        column = table.columns[name]
        numbers = [_number(value, mark, decimal is not None) for value in column.values]
        for at, (value, number) in enumerate(zip(column.values, numbers, strict=True)):
            has_other_mark = number is None and re.fullmatch("[-+0-9.]+,[0-9.]+", str(value))
            if has_other_mark or (doubtful and value == doubtful):
                cause = f"{value!r} in column {name!r} may have a decimal mark or a thousands separator"
                raise ImgpackError(f"{table.where(name, at)}: {cause}. Give --decimal . or --decimal ,")
        cells = [value if number is None else number for value, number in zip(column.values, numbers, strict=True)]
        lengths[name] = column.spread([None if str(cell).lower() in _NO_NUMBER else cell for cell in cells])
    return lengths


def extra_values(table: LabelTable, name: str, decimal: str | None) -> list[Any]:
    """Returns the column's value for each row.

    Text that is all numbers becomes numbers, unless it has leading zeros.
    """
    column = table.columns[name]
    if table.delimiter is None:
        return column.cells()
    numbers = None if has_leading_zeros(column.values) else numbers_in(table, name, decimal, strict=False)
    return column.spread(numbers or [value or None for value in column.values])
