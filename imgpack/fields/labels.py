"""The kinds of label."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.errors import ImgpackError, OptionError
from imgpack.fields.base import Labels, rows_in_a_piece
from imgpack.fields.classes import are_numbered, check_listed, is_number


class ClassLabels(Labels):
    """An int64 for each sample: its place in `classes`, or below 0 if it has none."""

    description = "one class for each image"
    has_classes = is_single_value = True

    @property
    def class_numbers(self) -> np.ndarray:
        return self.values

    def collate(self) -> np.ndarray:
        return self.values

    def mixable(self, classes: int | None) -> Labels:
        classes = classes or len(self.classes)
        least = self.values.min()
        most = self.values.max()
        if not 0 <= least <= most < classes:
            cause = f"MixUp or CutMix met labels {least} to {most} with num_classes={classes}"
            raise OptionError(f"{cause}. Give a num_classes above every label, and leave out unlabelled samples.")
        return ColumnLabels((self.values[:, None] == np.arange(classes)).astype(np.float32), self.classes)

    def class_name(self, label: int) -> str | None:
        return self.classes[label] if 0 <= label < len(self.classes) else None

    def text(self, at: int) -> str:
        number = str(self.values[at])
        name = self.class_name(self.values[at])
        return number if name in (None, number) else f"{number}: {name}"

    def summary(self) -> tuple[str, list[int] | None]:
        if not self.classes:
            return super().summary()
        return "class", np.bincount(self.values[self.values >= 0], minlength=len(self.classes)).tolist()

    def used_classes(self) -> list[int]:
        return np.unique(self.values[self.values >= 0]).tolist()

    def are_in(self, classes: list[int]) -> np.ndarray:
        return np.isin(self.values, classes)

    def renumbered(self, new_numbers: np.ndarray, classes: list[str]) -> Labels:
        return ClassLabels(np.where(self.values < 0, self.values, new_numbers[np.maximum(self.values, 0)]), classes)

    def under(self, classes: list[str], path: str) -> Labels:
        """Labels that had only numbers for names keep their values and get these names."""
        used = self.used_classes()
        names = [self.classes[number] for number in used] if self.classes else []
        if are_numbered(self.classes) and not (self.classes and set(names) <= set(classes)):
            if used and used[-1] >= len(classes):
                raise ImgpackError(f"{path}: label {used[-1]} is past the {len(classes)} names of --classes. Add more.")
            return ClassLabels(self.values, classes)
        check_listed(path, names, classes)
        return self.matched_to(classes)

    def check_joins(self, path: str, other: Labels, other_path: str) -> None:
        is_matched = self.classes and (set(self.classes) <= set(other.classes) or all(map(is_number, other.classes)))
        if are_numbered(self.classes) and not are_numbered(other.classes) and not is_matched:
            cause = f"its classes have only numbers, but those of {other_path} have names, so they cannot be matched"
            raise ImgpackError(f"{path}: {cause}. Name them in order with --classes.")


class NumberLabels(Labels):
    """A float for each sample."""

    description = "one number for each image"
    is_single_value = True


class ColumnLabels(Labels):
    """A row of floats for each sample, whose columns `classes` names."""

    description = "several label columns"
    has_classes = True

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def memberships(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not np.isin(self.values, (0, 1)).all():
            return None
        samples, classes = self.values.nonzero()
        return samples, classes

    def each(self) -> list[Any]:
        return list(self.values)

    def to_arrow(self) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(pa.array(self.values.reshape(-1)), self.width)

    def text(self, at: int) -> str:
        if not np.isin(self.values[at], (0, 1)).all():
            return super().text(at)
        return ", ".join(self.classes[column] for column in np.flatnonzero(self.values[at])) or "none"

    def summary(self) -> tuple[str, list[int] | None]:
        if not np.isin(self.values, (0, 1)).all():
            return super().summary()
        return "multi-label", self.values.sum(axis=0, dtype=np.int64).tolist()

    def used_classes(self) -> list[int]:
        return list(range(self.width))

    def are_in(self, classes: list[int]) -> np.ndarray:
        return np.asarray(self.values[:, classes].any(axis=1))

    def renumbered(self, new_numbers: np.ndarray, classes: list[str]) -> Labels:
        values = np.zeros((len(self.values), len(classes)), self.values.dtype)
        kept = new_numbers >= 0
        values[:, new_numbers[kept]] = self.values[:, kept]
        for merged in np.flatnonzero(np.bincount(new_numbers[kept]) > 1).tolist():
            values[:, merged] = self.values[:, new_numbers == merged].max(axis=1)
        return ColumnLabels(values, classes)

    def under(self, classes: list[str], path: str) -> Labels:
        check_listed(path, self.classes, classes)
        return self.matched_to(classes)

    def check_joins(self, path: str, other: Labels, other_path: str) -> None:
        known = set(self.classes)
        if lacking := [name for name in other.classes if name not in known]:
            cause = f"it lacks the label column {lacking[0]!r}"
            raise ImgpackError(f"{path}: {cause}. If that means 0 for all its images, list every column in --classes.")


@dataclasses.dataclass(frozen=True, eq=False)
class FlagLabels(ColumnLabels):
    """Multi-label rows: columns of 0 and 1, kept as one bit each. Users and packs get them as float32."""

    columns: int

    @classmethod
    def of(cls, pieces: Iterable[np.ndarray], columns: int, classes: list[str]) -> "FlagLabels":
        bits = [np.packbits(piece != 0, axis=1) for piece in pieces]
        return cls(np.concatenate([np.empty((0, -(-columns // 8)), np.uint8), *bits]), classes, columns)

    @classmethod
    def of_lists(cls, rows: Sequence[Sequence[int]], classes: list[str]) -> "FlagLabels":
        """From each sample's class numbers."""
        bits = np.zeros((len(rows), -(-len(classes) // 8)), np.uint8)
        samples = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        numbers = np.array([number for row in rows for number in row], np.int64)
        np.bitwise_or.at(bits, (samples, numbers // 8), (128 >> numbers % 8).astype(np.uint8))
        return cls(bits, classes, len(classes))

    @property
    def width(self) -> int:
        return self.columns

    def dense(self) -> Labels:
        return ColumnLabels(np.unpackbits(self.values, axis=1, count=self.columns).astype(np.float32), self.classes)

    def memberships(self) -> tuple[np.ndarray, np.ndarray]:
        samples, places = self.values.nonzero()
        entries, bits = np.unpackbits(self.values[samples, places][:, None], axis=1).nonzero()
        return samples[entries], 8 * places[entries] + bits

    def each(self) -> list[Any]:
        return self.dense().each()

    def to_arrow(self) -> pa.ChunkedArray:
        """Arrow keeps booleans as bits too."""
        cells = (pa.array(piece.values.reshape(-1) != 0) for piece in self.pieces())
        chunks = [pa.FixedSizeListArray.from_arrays(flags, self.columns) for flags in cells]
        return pa.chunked_array(chunks, pa.list_(pa.bool_(), self.columns))

    def collate(self) -> np.ndarray:
        return self.dense().values

    def mixable(self, classes: int | None) -> Labels:
        return self.dense()

    def text(self, at: int) -> str:
        return self[at : at + 1].dense().text(0)

    def in_words(self) -> str:
        return super().in_words().replace(self.description, "any number of classes for each image", 1)

    def summary(self) -> tuple[str, list[int] | None]:
        counts = [piece.values.sum(axis=0, dtype=np.int64) for piece in self.pieces()]
        return "multi-label", sum(counts, np.zeros(self.columns, np.int64)).tolist()

    def are_in(self, classes: list[int]) -> np.ndarray:
        return np.asarray((self.values & np.packbits(np.isin(np.arange(self.columns), classes))).any(axis=1))

    def renumbered(self, new_numbers: np.ndarray, classes: list[str]) -> Labels:
        step = rows_in_a_piece(max(len(classes), self.columns))
        pieces = (self[start : start + step].dense() for start in range(0, len(self.values), step))
        return FlagLabels.of((x.renumbered(new_numbers, classes).values for x in pieces), len(classes), classes)

    def under(self, classes: list[str], path: str) -> Labels:
        """Columns that had only numbers for names keep their places and get these names."""
        if are_numbered(self.classes) and self.columns <= len(classes) and not set(self.classes) <= set(classes):
            return self.renumbered(np.arange(self.columns), classes)
        return super().under(classes, path)


def labels_of(values: np.ndarray, classes: list[str]) -> Labels:
    """The only place that tells a kind from how its values are stored. Targets are float64."""
    if values.ndim == 2 and values.dtype in (np.float32, np.bool_):
        return FlagLabels.of([values], values.shape[1], classes)
    if values.ndim == 2:
        return ColumnLabels(values, classes)
    return NumberLabels(values, classes) if values.dtype.kind == "f" else ClassLabels(values, classes)
