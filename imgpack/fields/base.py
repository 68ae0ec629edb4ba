"""What every kind of label can do. The defaults suit a kind that has no classes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from imgpack.errors import listed
from imgpack.fields.classes import are_numbered


def rows_in_a_piece(width: int) -> int:
    return max((4 << 20) // max(width, 1), 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """Some samples' labels: `values` is a numeric array with a row for each, in whatever form the kind keeps them."""

    values: np.ndarray
    classes: list[str]
    description: ClassVar[str]  # for messages
    exist: ClassVar[bool] = True
    has_classes: ClassVar[bool] = False
    is_single_value: ClassVar[bool] = False

    def __getitem__(self, indices: np.ndarray | slice) -> "Labels":
        return dataclasses.replace(self, values=self.values[indices])

    def dense(self) -> "Labels":
        """With `values` as users and other tools see them."""
        return self

    def pieces(self) -> Iterator["Labels"]:
        """The dense labels, a few megabytes at a time."""
        step = rows_in_a_piece(self.width)
        return (self[start : start + step].dense() for start in range(0, len(self.values), step))

    @staticmethod
    def joined(parts: list["Labels"]) -> "Labels":
        if len(set(map(type, parts))) > 1:
            parts = [part.dense() for part in parts]
        return dataclasses.replace(parts[0], values=np.concatenate([part.values for part in parts]))

    @property
    def class_numbers(self) -> np.ndarray | None:
        """Each sample's class, if it has exactly one."""
        return None

    def memberships(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For multi-label rows: a sample's index once for each class that it has, and those classes."""
        return None

    @property
    def width(self) -> int:
        """The number of columns, if there are several."""
        return 0

    def class_name(self, label: Any) -> str | None:
        return None

    def each(self) -> list[Any]:
        """The labels in the form of `Sample.label`."""
        return self.values.tolist()

    def to_arrow(self) -> pa.Array | pa.ChunkedArray:
        """The labels as a column of an index in memory."""
        return pa.array(self.values)

    def collate(self) -> np.ndarray | None:
        """The labels in the form of `Batch.labels`."""
        return self.values.astype(np.float32)

    def mixable(self, classes: int | None) -> "Labels":
        """The labels in a form that MixUp and CutMix can average."""
        return self

    def in_words(self) -> str:
        """The kind, and the first classes."""
        numbered = (f"{number}={name}" for number, name in enumerate(self.classes))
        shown = listed(self.classes if are_numbered(self.classes) else numbered, 5)
        return f"{self.description}, of {len(self.classes):,}: {shown}" if self.classes else self.description

    def text(self, at: int) -> str:
        return ", ".join(f"{value:.4g}" for value in np.atleast_1d(self.values[at]))

    def summary(self) -> tuple[str, list[int] | None]:
        """For `imgpack info`: the kind's name, and the samples in each class."""
        return "targets", None

    def differ_from(self, other: "Labels") -> np.ndarray:
        if type(self) is not type(other):
            self = self.dense()
            other = other.dense()
        if self.values.shape != other.values.shape or self.width != other.width:
            return np.ones(len(self.values), bool)
        differs = (self.values != other.values) & ~(np.isnan(self.values) & np.isnan(other.values))
        return differs.any(axis=tuple(range(1, differs.ndim)))

    def used_classes(self) -> list[int]:
        return []

    def are_in(self, classes: list[int]) -> np.ndarray:
        return np.zeros(len(self.values), bool)

    def renumbered(self, new_numbers: np.ndarray, classes: list[str]) -> "Labels":
        """`new_numbers` has each present class's place in `classes`, or -1."""
        return self

    def matched_to(self, classes: list[str]) -> "Labels":
        """Renumbered by name."""
        numbers = {name: number for number, name in enumerate(classes)}
        return self.renumbered(np.array([numbers.get(name, -1) for name in self.classes], np.int64), classes)

    def under(self, classes: list[str], path: str) -> "Labels":
        """The labels numbered by the user's class list. Raises if the list does not fit them."""
        return self

    def check_joins(self, path: str, other: "Labels", other_path: str) -> None:
        """Raise unless these classes can be matched with those of other labels of this kind."""


class NoLabels(Labels):
    description = "no labels"
    exist = False

    @classmethod
    def of(cls, count: int) -> "NoLabels":
        return cls(np.empty((count, 0)), [])

    def each(self) -> list[Any]:
        return [None] * len(self.values)

    def to_arrow(self) -> pa.Array:
        return pa.nulls(len(self.values))

    def collate(self) -> None:
        return None

    def text(self, at: int) -> str:
        return "no label"

    def summary(self) -> tuple[str, None]:
        return "none", None
