"""A label table in memory, whatever file it came from."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.errors import ImgpackError, listed

ID_NAMES = frozenset(
    "id file filename filepath fname path image imageid imagename imagepath imagefile img imgid imgname imgpath key "  # noqa: SIM905
    "name idcode".split()
)
SEARCHED_ROWS = 20_000  # rows searched for an image's name; the table may begin with another split's rows


class NoImagesNamed(ImgpackError):
    """No cell of the table names one of the images."""


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def quoted(names: Sequence[str]) -> str:
    return listed(map(repr, names), 12)


class Column(NamedTuple):
    """A dictionary-encoded column, so repeated text is stored and interpreted once. Some row uses each value."""

    values: list[Any]
    codes: np.ndarray  # each row's place in `values`

    @classmethod
    def of(cls, cells: list[Any]) -> "Column":
        return cls(cells, np.arange(len(cells)))

    def cells(self) -> list[Any]:
        return self.spread(self.values)

    def spread(self, of_values: Sequence[Any]) -> list[Any]:
        """Expands a list with an item for each value into a list with an item for each row."""
        return [of_values[code] for code in self.codes.tolist()]

    def take(self, rows: np.ndarray | slice) -> "Column":
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [value for value, used in zip(self.values, is_used.tolist(), strict=True) if used]
        return Column(values, (is_used.cumsum() - 1).astype(codes.dtype)[codes])


def rows_without_label(columns: list[Column], count: int) -> np.ndarray:
    """For each of `count` rows, whether it has None in one of the columns."""
    lacking = np.zeros(count, bool)
    for values, codes in columns:
        lacking |= np.array([value is None for value in values], bool)[codes]
    return lacking


@dataclasses.dataclass
class LabelTable:
    path: str
    columns: dict[str, Column]  # without a header they are called 1, 2, ...
    lines: np.ndarray  # of the rows, for messages
    delimiter: str | None = None  # set if the cells are text that may stand for numbers
    classes: Sequence[str] = ()  # in order, if the file lists them

    def take(self, rows: np.ndarray) -> "LabelTable":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])

    def where(self, name: str, value: int) -> str:
        """The first line that has this one of a column's values."""
        return f"{self.path}, line {self.lines[np.argmax(self.columns[name].codes == value)]}"

    def named(self, wanted: str) -> str:
        found = [wanted] if wanted in self.columns else [name for name in self.columns if plain(name) == plain(wanted)]
        if len(found) != 1:
            raise ImgpackError(f"{self.path}: no column {wanted!r}. It has {quoted(list(self.columns))}.")
        return found[0]
