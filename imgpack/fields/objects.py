"""A picture's objects: each has a box and a class, and maybe keypoints and other numbers."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.errors import listed, warn
from imgpack.fields.field import ValueField
from imgpack.fields.labels import ClassLabels
from imgpack.fields.moves import Routes
from imgpack.fields.object_rows import ObjectRows, StoredObjects
from imgpack.images import Frame

OBJECTS = "objects"
_EXACT_IN_FLOAT32 = 2**24  # whole numbers, up to this
_EXACT_IN_FLOAT64 = 2**53
Columns = dict[str, np.ndarray]  # one picture's content: a row for each object


@dataclasses.dataclass(frozen=True)
class Objects(ValueField):
    classes: list[str]
    category_ids: list[int | None] = dataclasses.field(default_factory=list)  # the source's own, for each class
    integers: list[str] = dataclasses.field(default_factory=list)  # the names of the other numbers
    floats: list[str] = dataclasses.field(default_factory=list)
    keypoints: list[str] = dataclasses.field(default_factory=list)
    mirrored: list[int] | None = None  # each keypoint's counterpart in a mirror, if that is known
    skeleton: list[list[int]] = dataclasses.field(default_factory=list)  # pairs of keypoints
    kind = "objects"

    @property
    def types(self) -> dict[str, np.dtype]:
        """The dtype of one object's row in each column."""
        types = {"boxes": np.dtype((np.float32, (4,))), "labels": np.dtype(np.int64)}
        types |= dict.fromkeys(self.integers, np.dtype(np.int64)) | dict.fromkeys(self.floats, np.dtype(np.float32))
        return types | ({"keypoints": np.dtype((np.float32, (len(self.keypoints), 3)))} if self.keypoints else {})

    @property
    def parts(self) -> list[str]:
        return list(self.types)

    def part(self, name: str, content: Columns, frame: Frame, max_pixels: int) -> np.ndarray:
        return content[name].copy()

    def packed(self, content: Columns, frame: Frame, size: tuple[int, int], max_pixels: int) -> Columns:
        return content if size == frame.size else self.moved(content, Routes.resizing(frame.size, size))

    def moved(self, content: Columns, route: Routes) -> Columns:
        """Moves the objects along a route of one move, without clipping or dropping any."""
        rows = ObjectRows.of(content, np.array([len(content["boxes"])]), self.mirrored)
        return rows.following(route, clips=False).columns

    def in_words(self) -> str:
        return ", ".join(f"{len(self.keypoints)} keypoints" if name == "keypoints" else name for name in self.parts)

    def conflict_with(self, other: "Objects") -> str | None:
        if (self.keypoints, self.mirrored) != (other.keypoints, other.mirrored):
            return f"has other keypoints ({listed(self.keypoints, 3) or 'none'})"
        return None

    def to_arrow(self, contents: list[Any]) -> pa.Array:
        columns = {}
        counts = np.array([len(content["boxes"]) for content in contents], np.int64)
        for name, kind in self.types.items():
            arrays = (np.asarray(content[name], kind.base) for content in contents)
            shaped = (values.reshape(count, *kind.shape) for values, count in zip(arrays, counts.tolist(), strict=True))
            columns[name] = np.concatenate([np.empty(0, kind), *shaped])
        if len(columns["labels"]) and not 0 <= columns["labels"].min() <= columns["labels"].max() < len(self.classes):
            raise ValueError("an object's class is not in the list")
        return self.column_of(columns, counts)

    def column_of(self, columns: Columns, counts: np.ndarray) -> pa.Array:
        arrays = []
        for name, kind in self.types.items():
            cells = pa.array(columns[name].astype(kind.base, copy=False).reshape(-1))
            arrays.append(pa.FixedSizeListArray.from_arrays(cells, int(np.prod(kind.shape))) if kind.shape else cells)
        rows = pa.StructArray.from_arrays(arrays, self.parts)
        return pa.LargeListArray.from_arrays(np.concatenate([[0], counts.cumsum()]), rows)

    def rows_in(self, column: pa.Array) -> ObjectRows:
        stored = self.stored_in(column)
        return ObjectRows.of(stored.columns, np.diff(stored.ends), self.mirrored)

    def stored_in(self, column: pa.Array) -> StoredObjects:
        rows = column.flatten()
        columns = {}
        for name, kind in self.types.items():
            cells = rows.field(name).flatten() if kind.shape else rows.field(name)
            columns[name] = cells.to_numpy().reshape(-1, *kind.shape)
        ends = column.offsets.to_numpy()
        return StoredObjects(columns, ends - ends[0], self.mirrored)

    def from_arrow(self, column: pa.Array) -> list[Columns]:
        return self.rows_in(column).each(len(column))

    def to_json(self, content: Columns) -> dict[str, list[Any]]:
        return {name: _shortest(values).tolist() for name, values in content.items()}

    def labels_in(self, column: pa.Array) -> ClassLabels:
        """The labels of all the objects, end to end."""
        return ClassLabels(column.flatten().field("labels").to_numpy(), self.classes)

    def without(self, parts: Collection[str]) -> "Objects":
        integers = [name for name in self.integers if name not in parts]
        floats = [name for name in self.floats if name not in parts]
        if "keypoints" in parts:
            return Objects(self.name, self.classes, self.category_ids, integers, floats)
        return dataclasses.replace(self, integers=integers, floats=floats)

    def with_classes(self, classes: list[str]) -> "Objects":
        ids = dict(zip(self.classes, self.category_ids, strict=False))
        category_ids = [ids.get(name) for name in classes] if ids.keys() & set(classes) else []
        return dataclasses.replace(self, classes=classes, category_ids=category_ids)


def _shortest(values: np.ndarray) -> np.ndarray:
    """A float32 gets the fewest digits that tell it apart."""
    return values.astype(str).astype(float) if values.dtype.kind == "f" else values


def needs_integers(name: str, values: np.ndarray, where: str) -> bool:
    """Whether a column of the objects' numbers must be stored as integers, though its source has floats.

    A table's ids become floats once one is blank, and float32 would keep only their first seven digits.
    """
    values = values[np.isfinite(values)]
    large = values[np.abs(values) > _EXACT_IN_FLOAT32]
    if name == "area" or len(large) == 0:
        return False
    if (values % 1 == 0).all() and np.abs(large).max() <= _EXACT_IN_FLOAT64:
        return True
    cause = f"the objects' {name!r} is stored as float32, which keeps only 7 digits of values such as {large[0]}"
    warn(f"{where}: {cause}. If they are ids or times, write them all as integers.")
    return False


def shared_ids(classes: list[str], ids_by_source: list[dict[str, Any]], where: str) -> list[int | None]:
    """The category ids of `classes`, merged by name from several sources.

    Empty if the sources contradict each other.
    """
    pairs = {(name, number) for ids in ids_by_source for name, number in ids.items() if number is not None}
    if len(pairs) > min(len({name for name, _ in pairs}), len({number for _, number in pairs})):
        cause = "its sources give the classes different ids, so `category_ids` is None"
        warn(f"{where}: {cause}. Labels are matched by name, and any `category_id` field keeps each object's own.")
        return []
    ids = dict(pairs)
    return [ids.get(name) for name in classes] if ids else []
