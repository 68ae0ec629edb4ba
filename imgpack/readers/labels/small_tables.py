"""Tables about classes rather than images: class lists, class maps and tables of colours."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError
from imgpack.readers.labels.files import is_json, is_parquet, json_table, parquet_table
from imgpack.readers.labels.splitting import DELIMITERS, UnclosedQuote, any_cell_size, split_rows
from imgpack.readers.labels.table import LabelTable, plain
from imgpack.readers.labels.text import read_text

# These are the ways to split a line. The first wins a tie.
_WAYS = ("\t", "number first", ";", ",", "|", ":", "number last", "arrow", "all")
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b).|//.|(;|%|--) |sep=.$")  # #804080 is a colour
_HEADING = r"(class(es)?|labels?|categor(y|ies)|synset|wn|display(?=name))?(names?|ids?|index|description)?"
# One of these words counts as a heading only beside others, since alone it may well be a class.
_AMONG_HEADINGS = (
    rf"(from|to|old|new|source|target|src|dst|original|mapped|train(?=id)|colou?r)?{_HEADING}"
    r"(values?|[rgba]|rgba?|bgr|hex)?"
)
_NUMBERS = re.compile(r"[-+(\[]?[0-9][0-9.,\s]*[)\]]?|#[0-9a-fA-F]{6}")
_NO_VALUE = ("", "none", "null", "nan", "na")
_MOST_TITLE_ROWS = 10
_SEARCHED_LINES = 300


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # stripped; JSON's null is ""


class SmallTable(NamedTuple):
    """`rows` has every line below the header, even a malformed one, so their lengths may differ."""

    path: str
    header: list[str]  # empty if there is none
    rows: list[TableRow]
    is_delimited: bool = True  # False if it was split at spaces, which may instead be part of a name
    comments: Sequence[str] = ()

    def where(self, row: TableRow) -> str:
        return f"{self.path}, line {row.line}"


def _has_several_cells(cells: list[str]) -> bool:
    return len(cells) > 1


def read_small_table(
    path: str, encoding: str | None, is_data: Callable[[list[str]], bool] = _has_several_cells
) -> SmallTable:
    """Reads any kind of file that a label table may be. Text is split so that `is_data` accepts the most rows."""
    content = table_or_text(path, encoding)
    return text_table(path, content, is_data) if isinstance(content, str) else content


def table_or_text(path: str, encoding: str | None) -> SmallTable | str:
    """The table of a JSON or Parquet file, which says what its cells are; or else the file's text."""
    if is_parquet(path):
        return _of_columns(parquet_table(path))
    text = read_text(path, encoding)
    return _of_columns(json_table(path, text, is_id=None)) if is_json(path, text) else text


def text_table(path: str, text: str, is_data: Callable[[list[str]], bool] = _has_several_cells) -> SmallTable:
    """Comments, blank rows, empty columns and the titles above a header are left out."""
    lines = text.split("\n")
    comments = [line.strip() for line in lines if is_comment(line)]
    if len(comments) < sum(bool(line.strip()) for line in lines):
        text = "\n".join("" if is_comment(line) else line for line in lines)
    start = "\n".join(text.lstrip("\n").split("\n", _SEARCHED_LINES)[:_SEARCHED_LINES])
    with any_cell_size():
        ways = sorted(_WAYS, key=lambda way: _misfits(_split_table(path, start, way), is_data))
        tables = (_split_table(path, text, way) for way in ways)
        return next(filter(None, tables))._replace(comments=comments)


def _split_table(path: str, text: str, way: str) -> SmallTable | None:
    """None if a quote is left open, which may then be a part of a name."""
    try:
        rows = [TableRow(line, [cell.strip() for cell in cells]) for line, cells in split_rows(path, text, way)]
    except UnclosedQuote:
        return None
    return _under_header(path, rows, way in DELIMITERS)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line.strip()) is not None


def _misfits(table: SmallTable | None, is_data: Callable[[list[str]], bool]) -> float:
    """The share of rows that are no data, or not of the usual length."""
    if table is None:
        return 1
    widths = Counter(len(row.cells) for row in table.rows if is_data(row.cells))
    return 1 - max(widths.values()) / len(table.rows) if widths else 1


def _without_empty_columns(rows: list[TableRow]) -> list[TableRow]:
    """Drops the empty columns that a spreadsheet may save.

    A second column stays, since a class map may leave it blank.
    """
    used = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
    if len(used) == 1:
        used.append(used[0] + 1)
    return [TableRow(line, [cells[at] for at in used if at < len(cells)]) for line, cells in rows]


def _under_header(path: str, rows: list[TableRow], is_delimited: bool) -> SmallTable:
    for at in range(min(len(rows) - 1, _MOST_TITLE_ROWS)):
        row, *below = _without_empty_columns(rows[at : at + _SEARCHED_LINES])
        # In a plain list, a line such as "label" may be a class, unless it is the first.
        is_in_list = at > 0 and not all(len(each.cells) > 1 for each in below)
        has_headings = _are_headings(_as_split(row.cells, below))
        has_headings |= is_delimited and _is_above_numbers(row.cells, below)
        if has_headings and not is_in_list:
            header, *data = _without_empty_columns(rows[at:])
            data = [each for each in data if each.cells != header.cells]  # concatenated files repeat the header
            return SmallTable(path, _as_split(header.cells, data), data, is_delimited)
        if sum(map(bool, row.cells)) > 1:  # it is no title either
            break
    return SmallTable(path, [], _without_empty_columns(rows), is_delimited)


def _as_split(header: list[str], below: list[TableRow]) -> list[str]:
    """The way that splits the data may leave the header in one piece."""
    return header[0].split() if len(header) == 1 and below and len(below[0].cells) > 1 else header


def _are_headings(cells: list[str]) -> bool:
    """Whether they are words such as "id" and "class name"."""
    words = list(filter(None, map(plain, cells)))
    heading = _AMONG_HEADINGS if len(words) > 1 else _HEADING
    return any(len(word) > 1 for word in words) and all(re.fullmatch(heading, word) for word in words)


def _is_above_numbers(cells: list[str], below: list[TableRow]) -> bool:
    """Whether these are words, one of which stands above a column of numbers."""
    if len(below) < 2 or sum(map(bool, cells)) < 2 or any(map(_NUMBERS.fullmatch, cells)):
        return False
    for at, cell in enumerate(cells):
        values = [row.cells[at] for row in below if at < len(row.cells) and row.cells[at].lower() not in _NO_VALUE]
        is_word = cell.lower() not in _NO_VALUE and not re.search("[0-9]", cell)
        is_row_index = at == 0 and not cell  # pandas gives that column no heading
        if (is_word or is_row_index) and values and all(map(_NUMBERS.fullmatch, values)):
            return True
    return False


def _of_columns(table: LabelTable) -> SmallTable:
    """A list in a cell, such as a colour's three numbers, becomes as many cells under one heading."""
    columns = {name: column.cells() for name, column in table.columns.items()}
    header: list[str] = []
    rows = []
    for at, line in enumerate(table.lines.tolist()):
        cells = [(name, _text(table, line, value)) for name in columns for value in _as_list(columns[name][at])]
        header = header or [name for name, _ in cells]
        rows.append(TableRow(line, [text for _, text in cells]))
    return SmallTable(table.path, [] if all(map(str.isdigit, header)) else header, rows)


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _text(table: LabelTable, line: int, value: Any) -> str:
    if isinstance(value, list | dict):
        raise ImgpackError(
            f"{table.path}, entry {line}: it is nested. Give each class a value, or a flat list of them."
        )
    return "" if value is None else str(value).strip()
