"""Reads a class map from a dict, a table of two columns, or text such as `car=vehicle,person=`."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError, OptionError
from imgpack.fields.class_map import ClassLists, Entries
from imgpack.options import GivenClassMap
from imgpack.readers.labels.small_tables import read_small_table

NO_CLASS = ("", "none", "null")
_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0*)?")  # a spreadsheet may write 7.0
_FORMS = "Give a table with each class or mask value and what it becomes, or pairs such as car=vehicle,person=none."
_OF_THE_TARGET = re.compile(r"(to|new|dst|mapped)(?![a-z])", re.IGNORECASE)  # as a heading


class ClassMap(NamedTuple):
    """Its text is not yet interpreted, since only the data can tell whether "7" is a name, or "none" a class."""

    origin: str
    entries: Entries
    is_for_a_part: bool = False  # the data is only part of what the map was written for, so it may lack any class
    written_for: ClassLists | None = None  # if a pack recorded them with the map

    @property
    def has_numbers(self) -> bool:
        return any(as_number(item) is not None for entry in self.entries.items() for item in entry)

    @property
    def names(self) -> list[str]:
        """The keys that are text."""
        return [key for key in self.entries if isinstance(key, str)]

    def says_the_same_as(self, other: "ClassMap") -> bool:
        """Whether the two maps are equal, even if one came from a dict and the other from text."""
        own, others = ({_plain(key): _plain(new) for key, new in each.entries.items()} for each in (self, other))
        return own == others


class ReadyClassMap(Entries):
    """Passes a map that has been read already as the option `class_map`."""

    def __init__(self, class_map: ClassMap) -> None:
        super().__init__(class_map.entries)
        self.class_map = class_map


def as_number(item: str | int | None) -> int | None:
    """Returns the item as an int, if it is a whole number or is written as one."""
    number = _NUMBER.fullmatch(str(item))
    return int(number[1]) if number else None


def _plain(item: str | int | None) -> str | int | None:
    number = as_number(item)
    if number is not None:
        return number
    return None if str(item).lower() in NO_CLASS else item


def read_class_map(given: GivenClassMap, encoding: str | None) -> ClassMap:
    if isinstance(given, ReadyClassMap):
        return given.class_map
    if isinstance(given, Mapping):
        return _checked("class_map", ((_item(key), _item(target)) for key, target in given.items()))
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return _checked(path, _rows(path, encoding))
    pairs = [pair.partition("=") for pair in path.split(",")]
    if not all(sign for _, sign, _ in pairs):
        raise ImgpackError(f"{given}: no such file. {_FORMS}")
    return _checked("--class-map", ((key.strip(), target.strip()) for key, _, target in pairs))


def _rows(path: str, encoding: str | None) -> Iterable[tuple[str, str]]:
    table = read_small_table(path, encoding)
    is_reversed = bool(table.header and _OF_THE_TARGET.match(table.header[0]))
    for row in table.rows:
        if len(row.cells) != 2:
            raise ImgpackError(f"{table.where(row)}: expected two cells, not {len(row.cells)}. {_FORMS}")
        first, second = row.cells
        yield (second, first) if is_reversed else (first, second)


def _item(given: Any) -> Any:
    if given is None or isinstance(given, str):
        return given and str(given)
    if isinstance(given, numbers.Real) and math.isnan(given):  # a blank cell, as pandas reads it
        return None
    if isinstance(given, numbers.Real) and given % 1 == 0:
        return math.floor(given)
    raise OptionError(f"class_map has {given!r}; expected a class's name, a whole number or None.")


def _checked(origin: str, pairs: Iterable[tuple[Any, Any]]) -> ClassMap:
    entries: Entries = {}
    for key, target in pairs:
        if key is None or key == "":
            raise OptionError(f"{origin}: an entry maps an empty name to {target!r}. {_FORMS}")
        if abs(as_number(target) or 0) >= 1 << 31:
            raise OptionError(f"{origin}: {target} is too large for a class's number. Count the classes from 0.")
        if entries.setdefault(key, target) != target:
            raise OptionError(f"{origin}: {key!r} becomes both {entries[key]!r} and {target!r}. Keep one of them.")
    if not entries:
        raise OptionError(f"{origin}: the class map is empty. {_FORMS}")
    return ClassMap(origin, entries)
