"""Class lists, as users give them."""

import contextlib
import csv
import dataclasses
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImgpackError, OptionError, warn
from imgpack.fields import are_numbered, is_number
from imgpack.options import PathLike
from imgpack.readers.labels.table import plain
from imgpack.readers.labels.text import read_text, uncompressed_name
from imgpack.readers.pack import read_manifest
from imgpack.storage import LocalPlace

NOT_A_CLASS = ("background", "__background__", "_background_", "dummy", "unused")
_HEADING = re.compile(
    r"(class(es)?|labels?|categor(y|ies)|synset|wn|display(?=name))?(names?|ids?|index|idx|description)?"
)
_COMMENT = re.compile(r"(#|//).")
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:=]\s*|[.)]?\s+)(\S.*)")


@dataclasses.dataclass(frozen=True)
class ClassList:
    """A file's lines may be read as names in several ways. The data's own names tell which is meant."""

    origin: str
    readings: list[list[str]]  # the likeliest first
    numbers: list[int] | None = None  # that the file gives to the names of the first
    is_text: bool = False

    @property
    def possible_names(self) -> set[str]:
        return {name for names in self.readings for name in names}

    def names_for(self, found: Collection[str]) -> list[str]:
        names = next((names for names in self.readings if set(found) <= set(names)), self.readings[0])
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated or not names or "" in names:
            cause = f"names {repeated[0]!r} twice" if repeated else "has an empty entry, which would shift the numbers"
            raise OptionError(f"{self.origin}: the class list {cause}. Give each class once, in order.")
        return names

    def applied(self, views: dict[str, View], label_base: int | None) -> dict[str, View]:
        """The views under these classes: by name, or by number where their labels have no names."""
        has_only_numbers = (lambda names: all(map(is_number, names))) if self.numbers else are_numbered
        named = [view for view in views.values() if not has_only_numbers(view.classes)]
        names = self.names_for({name for view in named for name in _used_names(view)})
        done = {}
        for part, view in views.items():
            if self.numbers and view.classes and view not in named and not _used_names(view) <= set(names):
                view = self._by_its_numbers(view, names, label_base)
            done[part] = view.with_classes(names)
        # A header leaves the first line unused where labels go by name, and the last where they go by number.
        used = {number for view in done.values() for number in view.labels.used_classes()}
        is_one_over = len(used) > 1 and set(range(len(names))) - used == {0 if named else len(names) - 1}
        if self.is_text and not self.numbers and is_one_over and names[0].lower() not in NOT_A_CLASS:
            cause = f"it has one line more than there are classes. If {names[0]!r} is a header, it shifts every class"
            warn(f"{self.origin}: {cause}: start that line with #. To confirm it, give the names as a JSON list.")
        return done

    def _by_its_numbers(self, view: View, names: list[str], label_base: int | None) -> View:
        """Label 1 is the class that the list calls 1, wherever it stands."""
        numbers = np.array(self.numbers) - (label_base == 1 and 0 not in (self.numbers or ()))
        places = {number: place for place, number in enumerate(numbers.tolist())}
        labels = view.labels
        new_numbers = np.array([places.get(int(name), -1) for name in view.classes], np.int64)
        if len(unlisted := np.flatnonzero(new_numbers < 0)) and labels.are_in(unlisted.tolist()).any():
            cause = f"its numbers, {numbers.min()} to {numbers.max()}, lack some labels of {view.path}"
            raise ImgpackError(f"{self.origin}: {cause}. Add those, or give the names alone, in order from label 0.")
        return view.changed(new_labels=labels.renumbered(new_numbers, names))


def _used_names(view: View) -> set[str]:
    classes = view.classes
    return {classes[number] for number in view.labels.used_classes()} if classes else set()


def read_classes(given: PathLike | Sequence[str], encoding: str | None) -> ClassList:
    """From a list, a pack, a text or JSON file, or names between commas."""
    if not isinstance(given, str | os.PathLike):
        return ClassList("--classes", [[str(name) for name in given]])
    path = os.path.expanduser(given)
    if os.path.isdir(path) and (manifest := read_manifest(LocalPlace(path))):
        return ClassList(path, [manifest.classes])
    if os.path.isfile(path):
        is_json = uncompressed_name(path).lower().endswith(".json")
        return (_from_json if is_json else from_text)(path, read_text(path, encoding))
    if "," in path:
        return ClassList(path, [[name.strip() for name in path.split(",")]])
    raise ImgpackError(f"{given}: not a pack or a file of class names. Give one, or names between commas.")


def _from_json(path: str, text: str) -> ClassList:
    document: Any = None
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(text)
    if isinstance(document, list) and all(isinstance(name, str | int | float) for name in document):
        return ClassList(path, [[str(name) for name in document]])
    if isinstance(document, dict) and document:  # names by number, or numbers by name
        rows = [list(map(str, (key, *(x if isinstance(x, list) else [x])))) for key, x in document.items()]
        if len(set(map(len, rows))) == 1 and (found := _from_columns(path, rows, None)).numbers:
            return found
    raise ImgpackError(f"{path}: expected a JSON list of class names in order, or an object that numbers them.")


def from_text(path: str, text: str) -> ClassList:
    """A name on each line, maybe with its number or in a table, under comments and a header."""
    raw = [line.strip() for line in text.strip().split("\n")]
    lines = [line for line in raw if not _COMMENT.match(line)] or raw
    lines = "\n".join(lines).strip().split("\n")
    header = _header(lines[0]) if len(lines) > 1 else None
    lines = lines[1:] if header else lines
    rows = _cells(list(filter(None, lines)))
    found = _from_columns(path, rows, header if header and len(header) == len(rows[0]) else None)
    is_table = found.numbers or (header and len(rows[0]) > 1)
    first_words = [line.split(None, 1)[0] if line else "" for line in lines if not found.numbers]
    readings = [*found.readings, lines] if is_table else [lines, *found.readings]
    return ClassList(path, [*readings, first_words, raw], found.numbers, is_text=True)


def _header(line: str) -> list[str] | None:
    """Its cells, if they are all words such as "id" and "class name"."""
    for cells in (re.split(r"[,;\t|]", line), line.split()):
        words = list(map(plain, cells))
        if any(words) and all(map(_HEADING.fullmatch, words)):
            return cells
    return None


def _cells(lines: list[str]) -> list[list[str]]:
    """Each line in the same number of cells, if they can be parted so."""
    pairs = [list(pair.groups()) for pair in map(_NUMBERED.fullmatch, lines) if pair]
    for delimiter in "\t" if len(pairs) == len(lines) else "\t;,|":
        with contextlib.suppress(csv.Error):
            rows = [[cell.strip() for cell in cells] for cells in csv.reader(lines, delimiter=delimiter)]
            if len(set(map(len, rows))) == 1 and len(rows[0]) > 1:
                return rows
    return pairs if 0 < len(pairs) == len(lines) else [[line] for line in lines or [""]]


def _from_columns(path: str, rows: list[list[str]], header: list[str] | None) -> ClassList:
    columns = [list(column) for column in zip(*rows, strict=True)]
    numbering = next((at for at, column in enumerate(columns) if _is_numbering(column, header is not None)), None)
    others = [at for at, column in enumerate(columns) if at != numbering and len(set(column)) == len(column)]
    if header:
        others.sort(key=lambda at: "name" not in plain(header[at]))
    if numbering is None or not others:
        return ClassList(path, [columns[at] for at in others] or columns[-1:])
    numbers = list(map(int, columns[numbering]))
    order = np.argsort(numbers).tolist()
    return ClassList(path, [[columns[at][row] for row in order] for at in others], sorted(numbers))


def _is_numbering(cells: list[str], has_header: bool) -> bool:
    """Unlike the numbers in names such as "50 cents", these leave few gaps."""
    if not all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells):
        return False
    numbers = set(map(int, cells))
    return len(numbers) == len(cells) and (has_header or max(numbers) <= 2 * len(cells))
