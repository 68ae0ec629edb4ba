"""Reads a table of text, whatever its delimiter, title rows or lack of a header."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from imgpack.errors import ImgpackError
from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix
from imgpack.readers.labels.splitting import DELIMITERS, ONE_COLUMN, Rows, UnclosedQuote, any_cell_size, split_rows
from imgpack.readers.labels.table import ID_NAMES, SEARCHED_ROWS, Column, LabelTable, NoImagesNamed, plain

_WAYS = (*DELIMITERS, "all", "last", "first", ONE_COLUMN)  # ways to split a line; the first wins a tie
_SEARCHED_CHARACTERS = 8 << 20
_ROWS_AT_ONCE = 1000


def delimited_table(path: str, text: str, names_image: Callable[[str], bool]) -> LabelTable:
    """Chooses the delimiter and the first row of data by looking for cells that name an image."""
    is_image = functools.cache(names_image)
    with any_cell_size():
        fits = {way: _fit(path, text[:_SEARCHED_CHARACTERS], way, is_image) for way in _WAYS}
        way = max(fits, key=fits.__getitem__)
        if not fits[way]:
            last = text.strip().rpartition("\n")[2][:80]
            cause = "no row pairs one of the images with a label" + (f" (its last is {last!r})" if last else "")
            raise NoImagesNamed(f"{path}: {cause}. Check that this is the table for these images.")
        return _read(path, text, way, is_image)


def _is_data(cells: list[str], way: str, is_image: Callable[[str], bool]) -> bool:
    return (len(cells) > 1 or way == ONE_COLUMN) and any(map(is_image, cells))


def _fit(path: str, text: str, way: str, is_image: Callable[[str], bool]) -> int:
    widths = []
    try:
        for _, cells in itertools.islice(split_rows(path, text, way), SEARCHED_ROWS):
            if _is_data(cells, way, is_image):
                widths.append(len(cells))
    except UnclosedQuote as error:  # reading the whole text reports it, unless the quote closes after this excerpt
        if _is_data(error.cells, way, is_image):
            widths.append(len(error.cells))
    return 0 if way == "all" and len(set(widths)) > 1 else len(widths)


def _read(path: str, text: str, way: str, is_image: Callable[[str], bool]) -> LabelTable:
    first = next(i for i, (_, cells) in enumerate(split_rows(path, text, way)) if _is_data(cells, way, is_image))
    top = [_stripped(cells) for _, cells in itertools.islice(split_rows(path, text, way), first + _ROWS_AT_ONCE)]
    at = next(i for i, cell in enumerate(top[first]) if is_image(cell))
    start, header = _find_header(top, first, at)
    rows: Rows = itertools.islice(split_rows(path, text, way), start, None)
    if header:  # concatenated files repeat the header
        rows = ((line, cells) for line, cells in rows if cells[0].strip() != header[0] or _stripped(cells) != header)
    names = _with_row_names(header, top[first:], at) if header else [""] * len(top[first])
    columns, lines = _gathered(path, rows, len(names))
    table = LabelTable(path, {}, lines, way)
    for number, (name, column) in enumerate(zip(names, columns, strict=True)):
        if name in table.columns:
            raise ImgpackError(f"{path}: two columns are called {name!r}. Rename one.")
        # pandas and R number the rows in a column without a name.
        if name or number == at or (any(column.values) and not (header and _counts_rows(column))):
            table.columns[name or str(number + 1)] = column
    for name, column in table.columns.items():
        for value, cell in enumerate(column.values):
            if "\n" in cell and _has_swallowed_a_row(cell, way, is_image):
                raise _misfit(table.where(name, value), len(names))
    return table


def _has_swallowed_a_row(cell: str, way: str, is_image: Callable[[str], bool]) -> bool:
    """An open quote runs on to the next quote, which may be lines further down."""
    cells = cell.split("\n")[1].split(way)
    return is_image(cells[0]) or any(is_image(each) and suffix(each.strip()) in PICTURE_SUFFIXES for each in cells)


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _counts_rows(column: Column) -> bool:
    cells = column.cells()
    return any(cells == [str(start + row) for row in range(len(cells))] for start in (0, 1))


class _Codes(dict[str, int]):
    """Numbers a column's values in the order in which they come."""

    def __init__(self) -> None:
        self.values_seen: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        self[cell] = code = self.values_seen.setdefault(cell.strip(), len(self.values_seen))
        return code


def _gathered(path: str, rows: Rows, width: int) -> tuple[list[Column], np.ndarray]:
    """Builds the columns a few rows at a time, since a wide table takes many times its size as Python objects."""
    codes = [_Codes() for _ in range(width)]
    lines = list[int]()
    pieces: list[list[np.ndarray]] = [[] for _ in range(width)]
    while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        for line, cells in some:
            if any(map(str.strip, cells[width:])):
                raise _misfit(f"{path}, line {line}", width)
            cells[:] = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
        for known, done, column in zip(codes, pieces, zip(*(cells for _, cells in some), strict=True), strict=True):
            piece = np.fromiter(map(known.__getitem__, column), np.int64, len(some))
            done.append(piece.astype(np.min_scalar_type(len(known))))
    columns = [Column(list(known.values_seen), np.concatenate(done)) for known, done in zip(codes, pieces, strict=True)]
    return columns, np.array(lines)


def _misfit(where: str, width: int) -> ImgpackError:
    remedy = "Put quotes around a value that holds the delimiter, and close every quote."
    return ImgpackError(f"{where}: the cells do not fit the {width} columns. {remedy}")


def _find_header(rows: list[list[str]], first: int, at: int) -> tuple[int, list[str] | None]:
    """Where the data starts, and the header. Row `first` is the first whose cell `at` names an image."""
    width = len(rows[first])
    for i in reversed(range(first)):
        if sum(map(bool, rows[i])) >= min(width, 2) and any(plain(cell) in ID_NAMES for cell in rows[i]):
            return i + 1, rows[i]
    if width == 1:
        return 0, None
    values = {cell for cells in rows[first:] for cell in cells if cell}
    for i in reversed(range(first)):
        cells = rows[i]
        is_data = any(suffix(cell) in PICTURE_SUFFIXES or cell in values or cell.isdigit() for cell in cells)
        if not is_data:
            names = _with_row_names(cells, rows[first:], at)
            if len(names) < width:
                return i + 1, None
            headings = sum(map(bool, names))
            least_headings = 2 if names[at] else width - 1
            return i + 1, cells if headings >= least_headings else None
    return 0, None


def _with_row_names(header: list[str], data: list[list[str]], at: int) -> list[str]:
    """Some tools write no heading, not even an empty one, above the first column."""
    is_one_short = all(len(cells) == len(header) + 1 for cells in data) and any(cells[-1] for cells in data)
    id_place = next((place for place, name in enumerate(header) if plain(name) in ID_NAMES), -1)
    return ["", *header] if is_one_short and id_place + 1 == at else header
