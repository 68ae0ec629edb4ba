"""Reads a label file into columns, whatever its kind, delimiter, title rows or lack of a header."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.errors import ImgpackError
from imgpack.readers.folders.listing import IMAGE_SUFFIXES, suffix
from imgpack.readers.labels.text import read_text

ID_NAMES = frozenset(
    "id file filename filepath fname path image imageid imagename imagepath imagefile img imgid imgname imgpath key "  # noqa: SIM905
    "name idcode".split()
)
SEARCHED_ROWS = 20_000  # for one that names an image; the table may begin with another split's

Rows = Iterator[tuple[int, list[str]]]  # line number and cells


@dataclasses.dataclass
class LabelTable:
    path: str
    columns: dict[str, list[Any]]  # without a header they are called 1, 2, ...
    lines: list[int]
    delimiter: str | None = None  # set if the cells are text that may stand for numbers


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(path: str, is_image: Callable[[str], bool]) -> LabelTable:
    """`is_image` tells whether a cell names an image, which settles the delimiter and where the data starts."""
    if not Path(path).is_file():
        raise ImgpackError(f"{path}: no such label file. Check the path.")
    if suffix(path) in ("xlsx", "xls", "ods"):
        raise ImgpackError(f"{path}: spreadsheets are not read. Save the sheet as CSV.")
    if suffix(path) in ("parquet", "pq"):
        try:
            table = pq.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise ImgpackError(f"{path}: not a whole Parquet file ({error}). Export it again.") from error
        return LabelTable(path, table.to_pydict(), list(range(1, len(table) + 1)))
    text = read_text(path)
    if suffix(path) in ("jsonl", "ndjson", "json"):
        return _json_table(path, text)
    try:
        return _delimited_table(path, text, is_image)
    except csv.Error as error:
        raise ImgpackError(f"{path}: {error}. Look for an unclosed quote.") from error


def _json_table(path: str, text: str) -> LabelTable:
    is_list, rows = text.lstrip().startswith("["), list[tuple[int, Any]]()
    for line, content in enumerate([text] if is_list else io.StringIO(text, newline=None), 1):
        try:
            if content.strip():
                rows += enumerate(json.loads(content), 1) if is_list else [(line, json.loads(content))]
            if not all(isinstance(row, dict) for _, row in (rows if is_list else rows[-1:])):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            raise ImgpackError(f"{path}, line {line}: {error}. Each line must be one JSON object.") from error
    names = dict.fromkeys(name for _, row in rows for name in row)
    return LabelTable(path, {name: [row.get(name) for _, row in rows] for name in names}, [line for line, _ in rows])


def _split(text: str, way: str) -> Rows:
    lines = io.StringIO(text, newline=None)
    if len(way) == 1:
        reader = csv.reader(lines, delimiter=way, skipinitialspace=True)
        rows: Rows = ((reader.line_num, cells) for cells in reader)
    else:
        splitters = {"all": str.split, "last": lambda s: s.rsplit(None, 1), "first": lambda s: s.split(None, 1)}
        rows = enumerate(map(splitters[way], lines), 1)
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return ((line, cells) for line, cells in stripped if any(cells))


def _fit(text: str, way: str, is_image: Callable[[str], bool]) -> int:
    try:
        rows = islice(_split(text, way), SEARCHED_ROWS)
        widths = [len(cells) for _, cells in rows if len(cells) > 1 and any(map(is_image, cells[:8]))]
    except csv.Error:
        return 0
    return 0 if way == "all" and len(set(widths)) > 1 else len(widths)


def _delimited_table(path: str, text: str, is_image: Callable[[str], bool]) -> LabelTable:
    fits = {way: _fit(text, way, is_image) for way in ("\t", ";", ",", "|", "all", "last", "first")}
    way = max(fits, key=fits.__getitem__)
    rows = list(_split(text, way))
    if not fits[way]:
        shown = f" (line {rows[-1][0]} is {' '.join(rows[-1][1])[:80]!r})" if rows else ""
        raise ImgpackError(f"{path}: no row pairs one of the images with a label{shown}. Is it the table for them?")
    first = next(i for i, (_, cells) in enumerate(rows) if len(cells) > 1 and any(map(is_image, cells[:8])))
    at = next(i for i, cell in enumerate(rows[first][1]) if is_image(cell))
    start, header = _find_header([cells for _, cells in rows[: first + 1000]], first, at)
    rows = [(line, cells) for line, cells in rows[start:] if cells != header]  # joined files repeat it
    header = header or [str(number + 1) for number in range(len(rows[first - start][1]))]
    for line, cells in rows:
        if any(cells[len(header) :]) or any("\n" in cell and is_image(_first_cell(cell, way)) for cell in cells):
            remedy = "Put quotes around a value that holds the delimiter, and close every quote."
            raise ImgpackError(f"{path}, line {line}: the cells do not fit the {len(header)} columns. {remedy}")
    cells_by_column = zip_longest(header, *(cells[: len(header)] for _, cells in rows), fillvalue="")
    columns: dict[str, list[Any]] = {}
    for number, (name, *cells) in enumerate(cells_by_column):
        if name in columns:
            raise ImgpackError(f"{path}: two columns are called {name!r}. Rename one.")
        is_row_number = cells == [str(row) for row in range(len(cells))]  # as pandas writes it
        if name or (any(cells) and not is_row_number):
            columns[name or str(number + 1)] = cells
    return LabelTable(path, columns, [line for line, _ in rows], way)


def _first_cell(swallowed: str, delimiter: str) -> str:
    return swallowed.split("\n")[1].split(delimiter)[0]


def _find_header(rows: list[list[str]], first: int, at: int) -> tuple[int, list[str] | None]:
    """Where the data starts, and the header. Row `first` is the first whose cell `at` names an image."""
    for i in reversed(range(first)):
        if sum(map(bool, rows[i])) > 1 and any(plain(cell) in ID_NAMES for cell in rows[i]):
            return i + 1, rows[i]
    values = {cell for cells in rows[first:] for cell in cells if cell}
    for i in reversed(range(first)):
        cells = rows[i]
        is_data = any(suffix(cell) in IMAGE_SUFFIXES or cell in values or cell.isdigit() for cell in cells)
        if not is_data:
            is_header = len(cells) >= len(rows[first]) and cells[at] and sum(map(bool, cells)) > 1
            return i + 1, cells if is_header else None
    return 0, None
