"""Splits text into rows of cells. Every table of text is split here."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator

from imgpack.errors import ImgpackError
from imgpack.readers.labels.text import lines_of

Rows = Iterator[tuple[int, list[str]]]  # line number and cells

DELIMITERS = ("\t", ";", ",", "|")
ONE_COLUMN = "none"
_SELDOM_QUOTED = ("\t", "|")  # tools that write these delimiters mostly write a cell's text as it is


def _by_pattern(pattern: str) -> Callable[[str], list[str]]:
    compiled = re.compile(pattern)

    def split(line: str) -> list[str]:
        match = compiled.fullmatch(line.strip())
        return list(match.groups()) if match else [line]

    return split


_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "all": str.split,
    "last": lambda line: line.rsplit(None, 1),
    "first": lambda line: line.split(None, 1),
    "number first": _by_pattern(r"([0-9]{1,9})(?:\s*(?::|[-=]>|=)\s*|[.)]?\s+)([^\s,;|].*)"),
    "number last": _by_pattern(r"(.*?[^\s,;|:=])(?:\s*(?::|[-=]>|=))?\s+([0-9]{1,9})"),
    "arrow": lambda line: re.split("[-=]>|=", line),
    ONE_COLUMN: lambda line: [line],
}


class UnclosedQuote(ImgpackError):
    """A cell opens with a quote that nothing closes."""

    cells: list[str]  # of its line, as if it had no quotes


def split_rows(path: str, text: str, way: str) -> Rows:
    """The rows that are not blank. `way` is a delimiter, or the name of another way to split a line."""
    if way in _SPLITTERS:
        rows: Rows = enumerate(map(_SPLITTERS[way], lines_of(text)), 1)
    else:
        rows = _QuotedRows(path, text, way).rows()
    return ((line, cells) for line, cells in rows if any(map(str.strip, cells)))


@contextlib.contextmanager
def any_cell_size() -> Iterator[None]:
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


class _QuotedRows:
    """CSV, in which quotes that do not enclose a whole cell are a part of its text.

    The csv module either drops those quotes or stops at them, so the rows at which it stops are split here.
    """

    def __init__(self, path: str, text: str, delimiter: str) -> None:
        self._path = path
        self._text = text
        self._delimiter = delimiter
        self._position = 0  # of the first character that is not yet read
        ends = re.escape(delimiter) + r"\n"
        quoted = r' *"(?P<quoted>[^"]*(?:""[^"]*)*)" *'
        escaped = r' *"(?P<escaped>(?:[^"\\\n]|\\.)*)" *'  # as R and Spark write a quote within a cell
        self._cell = re.compile(rf"(?:{quoted}|{escaped}|(?P<bare>[^{ends}]*))(?P<end>[{ends}]|\Z)")

    def rows(self) -> Rows:
        line = 1
        reader = self._reader()
        while (start := self._position) < len(self._text):
            try:
                cells = next(reader)
            except csv.Error:
                cells = self._loose_row(start, line)
                reader = self._reader()
            yield line, cells
            line += self._text.count("\n", start, self._position)

    def _reader(self) -> Iterator[list[str]]:
        return csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _lines(self) -> Iterator[str]:
        for line in lines_of(self._text, self._position):
            self._position += len(line)
            yield line

    def _loose_row(self, start: int, line: int) -> list[str]:
        cells = []
        for match in self._cell.finditer(self._text, start):
            cells.append(self._content(match, line))
            self._position = match.end()
            if match["end"] != self._delimiter:
                break
        return cells

    def _content(self, cell: re.Match[str], line: int) -> str:
        if cell["quoted"] is not None:
            return cell["quoted"].replace('""', '"')
        if cell["escaped"] is not None:
            return cell["escaped"].replace('\\"', '"')
        text = cell["bare"]
        if text.lstrip().startswith('"') and text.count('"') == 1 and self._delimiter not in _SELDOM_QUOTED:
            remedy = "Put quotes around a value that holds a quote or the delimiter, and close every quote."
            error = UnclosedQuote(f"{self._path}, line {line}: it has an unclosed quote. {remedy}")
            error.cells = self._text.split("\n", line)[line - 1].replace('"', "").split(self._delimiter)
            raise error
        return text
