"""The ways in which a file's lines can be read as a list of classes."""

import contextlib
import csv
import json
import re
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError
from imgpack.readers.labels.table import plain

_HEADING = re.compile(r"(class(es)?|labels?|categor(y|ies)|synset|wn|display(?=name))?(names?|ids?|index|description)?")
_COMMENT = re.compile(r"(#|//).|(;|%|--) ")
_NUMBER_FIRST = re.compile(r"([0-9]{1,9})(?:\s*[:=]\s*|[.)]?\s+)(\S.*)")
_NUMBER_LAST = re.compile(r"(.*?[^\s,;|:=])\s*[:=]?\s+([0-9]{1,9})")


class ClassNames(NamedTuple):
    names: list[str]
    numbers: list[int] | None = None  # that the file gives them, rising
    is_far_fetched: bool = False  # taken only if the data has these very names

    @property
    def is_sparse(self) -> bool:
        """Whether the numbers may rather be a part of the names, as in "50 cents"."""
        return bool(self.numbers and self.numbers[-1] > 2 * len(self.numbers))


def from_json(path: str, text: str) -> list[ClassNames]:
    document: Any = None
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(text)
    if isinstance(document, list) and all(isinstance(name, str | int | float) for name in document):
        return [ClassNames([str(name) for name in document])]
    if isinstance(document, dict) and document:  # names by number, or numbers by name
        rows = [list(map(str, (key, *(x if isinstance(x, list) else [x])))) for key, x in document.items()]
        if len(set(map(len, rows))) == 1 and (found := _from_columns(rows, [])) and found[0].numbers:
            return found
    raise ImgpackError(f"{path}: expected a JSON list of class names in order, or an object that numbers them.")


def from_text(text: str) -> list[ClassNames]:
    """The likeliest first. A class on each line, maybe with its number or in a table, under comments and a header."""
    raw = [line.strip() for line in text.strip().split("\n")]
    lines = "\n".join([line for line in raw if not _COMMENT.match(line)] or raw).strip().split("\n")
    header = _header(lines)
    lines = lines[1:] if header else lines
    columns = _from_columns(_cells(list(filter(None, lines))), header)
    first_words = [line.partition(" ")[0] for line in lines]
    others = [] if all(map(str.isdigit, first_words)) else [ClassNames(first_words, is_far_fetched=True)]
    if columns and (columns[0].numbers or len(header) > 1):
        whole_lines = ClassNames(lines, is_far_fetched=not columns[0].is_sparse)
        return [*columns, whole_lines, *others, ClassNames(raw, is_far_fetched=True)]
    far_fetched = [each._replace(is_far_fetched=True) for each in columns]
    return [ClassNames(lines), *far_fetched, *others, ClassNames(raw, is_far_fetched=True)]


def _header(lines: list[str]) -> list[str]:
    """The first line's cells: if they are words such as "id" and "class name", or all other lines are numbered."""
    if len(lines) < 2:
        return []
    in_table = re.split(r"[,;\t|]", lines[0])
    for cells in (in_table, lines[0].split()):
        words = list(map(plain, cells))
        if any(words) and all(map(_HEADING.fullmatch, words)):
            return cells
    rest = _from_columns(_cells(list(filter(None, lines[1:]))), [])
    is_above_numbers = len(lines) > 2 and rest and rest[0].numbers and not re.search("[0-9]", lines[0])
    return in_table if is_above_numbers and len(in_table) > 1 else []


def _cells(lines: list[str]) -> list[list[str]]:
    """Each line in the same number of cells, if they can be parted so."""
    numbered = _parted(_NUMBER_FIRST, lines)
    for delimiter in "\t" if numbered else "\t;,|":
        with contextlib.suppress(csv.Error):
            rows = [[cell.strip() for cell in cells] for cells in csv.reader(lines, delimiter=delimiter)]
            if len(set(map(len, rows))) == 1 and len(rows[0]) > 1:
                return rows
    return numbered or _parted(_NUMBER_LAST, lines) or [[line] for line in lines]


def _parted(pattern: re.Pattern[str], lines: list[str]) -> list[list[str]]:
    matches = [list(match.groups()) for match in map(pattern.fullmatch, lines) if match]
    return matches if len(matches) == len(lines) else []


def _from_columns(rows: list[list[str]], header: list[str]) -> list[ClassNames]:
    """One for each column that could hold the names."""
    distinct = {at: list(column) for at, column in enumerate(zip(*rows, strict=True)) if len(set(column)) == len(rows)}
    numeric = [at for at, column in distinct.items() if all(re.fullmatch("[0-9]{1,9}", cell) for cell in column)]
    numbers = list(map(int, distinct[numeric[0]])) if numeric else None
    order = sorted(range(len(rows)), key=numbers.__getitem__) if numbers else range(len(rows))
    called_name = {at for at, heading in enumerate(header) if "name" in plain(heading)}
    named = sorted(distinct.keys() - numeric[:1], key=lambda at: (at not in called_name, at))
    return [ClassNames([distinct[at][row] for row in order], numbers and sorted(numbers)) for at in named]
