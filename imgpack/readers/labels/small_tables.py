"""Tables about classes rather than images: class lists, class maps and tables of colours."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError
from imgpack.readers.labels.files import is_json, is_parquet, json_table, parquet_table
from imgpack.readers.labels.splitting import UnclosedQuote, any_cell_size, split_rows
from imgpack.readers.labels.table import LabelTable, plain
from imgpack.readers.labels.text import read_text

# Of the ways that fit alike, the first is taken.
_WAYS = ("\t", "number first", ";", ",", "|", ":", "arrow", "number last", "all")
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b).|//.|(;|%|--) |sep=.$")  # #804080 is a colour
_HEADING = re.compile(
    r"(from|to|old|new|source|target|src|dst|original|mapped|train)?"
    r"(class(es)?|labels?|categor(y|ies)|synset|wn|display(?=name)|colou?r)?"
    r"(names?|ids?|index|description|values?|[rgba]|rgba?|bgr|hex)?"
)
_NUMBERS = re.compile(r"[-+(\[]?[0-9][0-9.,\s]*[)\]]?|#[0-9a-fA-F]{6}")
_NO_VALUE = ("", "none", "null", "nan", "na")
_MOST_TITLE_ROWS = 10


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped; JSON's null is ""


class SmallTable(NamedTuple):
    """The rows are all that lies below the header, whether or not it fits. Their lengths may differ."""

    path: str
    header: list[str]  # empty if there is none
    rows: list[Row]

    def where(self, row: Row) -> str:
        return f"{self.path}, line {row.line}"


def _has_several_cells(cells: list[str]) -> bool:
    return len(cells) > 1


def read_small_table(
    path: str, encoding: str | None, is_data: Callable[[list[str]], bool] = _has_several_cells
) -> SmallTable:
    """From any file that a label table may be. Text is split in the way that gives most rows that `is_data` takes."""
    if is_parquet(path):
        return _of_columns(parquet_table(path))
    text = read_text(path, encoding)
    if is_json(path, text):
        return _of_columns(json_table(path, text, is_id=None))
    return text_table(path, text, is_data)


def text_table(path: str, text: str, is_data: Callable[[list[str]], bool] = _has_several_cells) -> SmallTable:
    """Comments, blank rows, empty columns and the titles above a header are left out."""
    lines = text.split("\n")
    comments = [line.strip() for line in lines if is_comment(line)]
    if len(comments) < sum(bool(line.strip()) for line in lines):
        text = "\n".join("" if is_comment(line) else line for line in lines)
    tables = []
    with any_cell_size():
        for way in _WAYS:
            try:
                rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in split_rows(path, text, way)]
            except UnclosedQuote:
                continue
            tables.append(_under_header(path, rows, comments))
    return min(tables, key=lambda table: _misfits(table, is_data))


def is_comment(line: str) -> bool:
    return _COMMENT.match(line.strip()) is not None


def _misfits(table: SmallTable, is_data: Callable[[list[str]], bool]) -> float:
    """The share of rows that are no data, or not of the usual length."""
    widths = Counter(len(row.cells) for row in table.rows if is_data(row.cells))
    return 1 - max(widths.values()) / len(table.rows) if widths else 1


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    """A spreadsheet may save some. The second stays, since a class map may leave all of it blank."""
    used = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
    if len(used) == 1:
        used.append(used[0] + 1)
    return [Row(line, [cells[at] for at in used if at < len(cells)]) for line, cells in rows]


def _under_header(path: str, rows: list[Row], comments: list[str]) -> SmallTable:
    for at in range(min(len(rows) - 1, _MOST_TITLE_ROWS)):
        row, *below = _without_empty_columns(rows[at:])
        if header := _headings(row.cells, below, has_title=at > 0):
            return SmallTable(path, header, [each for each in below if each.cells != row.cells])
        if sum(map(bool, row.cells)) > 1:  # it is no title either
            break
    rows = _without_empty_columns(rows)
    commented = [re.split(r"\s*[,;|\s]\s*", comment.lstrip("#/;%- ")) for comment in comments]
    width = len(rows[0].cells) if rows else 0
    headers = (cells for cells in commented if len(cells) == width > 1 and _are_headings(cells))
    return SmallTable(path, next(headers, []), rows)


def _headings(cells: list[str], below: list[Row], has_title: bool) -> list[str]:
    """A header has words such as "id" and "class name", or else words above a column of numbers."""
    if has_title and not all(len(row.cells) > 1 for row in below):
        return []  # in a plain list, any line may be a class
    if len(cells) == 1 and _are_headings(cells[0].split()):
        return cells[0].split() if len(below[0].cells) > 1 else cells
    if _are_headings(cells):
        return cells
    if len(below) < 2 or sum(map(bool, cells)) < 2 or any(map(_NUMBERS.fullmatch, cells)):
        return []
    for at, cell in enumerate(cells):
        column = [row.cells[at] if at < len(row.cells) else "?" for row in below]
        values = [value for value in column if value.lower() not in _NO_VALUE]
        is_word = cell.lower() not in _NO_VALUE[1:] and not re.search("[0-9]", cell) and (cell or at == 0)
        if is_word and values and all(map(_NUMBERS.fullmatch, values)):
            return cells
    return []


def _are_headings(cells: list[str]) -> bool:
    words = list(map(plain, cells))
    return any(len(word) > 1 for word in words) and all(map(_HEADING.fullmatch, words))


def _of_columns(table: LabelTable) -> SmallTable:
    """A list in a cell, such as a colour's three numbers, becomes as many cells under one heading."""
    columns = {name: column.cells() for name, column in table.columns.items()}
    header: list[str] = []
    rows = []
    for at, line in enumerate(table.lines.tolist()):
        cells = [(name, _text(table, line, value)) for name in columns for value in _as_list(columns[name][at])]
        header = header or [name for name, _ in cells]
        rows.append(Row(line, [text for _, text in cells]))
    return SmallTable(table.path, [] if all(map(str.isdigit, header)) else header, rows)


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _text(table: LabelTable, line: int, value: Any) -> str:
    if isinstance(value, list | dict):
        raise ImgpackError(
            f"{table.path}, entry {line}: it is nested. Give each class a value, or a flat list of them."
        )
    return "" if value is None else str(value).strip()
