"""A dataset as the package itself uses it. `indices` count a view's samples, and `rows` its source's."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from imgpack.dataset.source import Rejection, Source
from imgpack.errors import ImageError, OptionError
from imgpack.fields import Labels
from imgpack.images import Decoder, decode_image, stored_png
from imgpack.options import MAX_PIXELS

Indices = Sequence[int] | np.ndarray
_TASK_BYTES, _TASK_SAMPLES = 2 << 20, 64  # worth handing to a thread, yet small enough to hold many of


@dataclasses.dataclass(frozen=True)
class Sample:
    """One image, still encoded. `key` is its path in the source, with "/" between the parts."""

    key: str
    data: bytes = dataclasses.field(repr=False)
    label: Any
    extras: dict[str, Any]
    _max_pixels: int = dataclasses.field(default=MAX_PIXELS, repr=False, compare=False)

    def decode(self) -> np.ndarray:
        """Upright RGB pixels: uint8, height x width x 3."""
        return np.array(self._image())

    def _image(self) -> Image.Image:
        try:
            return decode_image(self.data, self._max_pixels)
        except ImageError as error:
            raise unreadable(self.key, error) from error


def unreadable(key: str, cause: Exception) -> ImageError:
    return ImageError(f"{key}: {cause}. Replace the file, or pack the data, which leaves such files out.")


class Reading(NamedTuple):
    """How a source was read, in words."""

    layout: str = ""
    table: str = ""  # its name and columns
    left_out: tuple[str, ...] = ()  # what the source holds that the samples lack


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    source: Source
    rejected: Sequence[Rejection] = ()
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)  # files that are no samples, by kind
    max_pixels: int = MAX_PIXELS
    # Each of these three, when set, has one entry per sample and stands in for the source's own.
    chosen: np.ndarray | None = None
    new_labels: Labels | None = None
    new_extras: pa.ChunkedArray | None = None
    reading: Reading = Reading()  # noqa: RUF009

    def __len__(self) -> int:
        return len(self.source.index if self.chosen is None else self.chosen)

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def classes(self) -> list[str]:
        return (self.new_labels or self.source).classes

    @property
    def labels(self) -> Labels:
        return self.labels_at(slice(None))

    def labels_at(self, indices: np.ndarray | slice) -> Labels:
        if self.new_labels:
            return self.new_labels[indices]
        return self.source.labels[indices if self.chosen is None else self.chosen[indices]]

    def how_read(self) -> dict[str, str]:
        """What `pack` and `info` say of it."""
        layout, table, left_out = self.reading
        lines = {"layout": layout, "table": table, "labels": self.labels.in_words(), "left_out": "; ".join(left_out)}
        return {name: text for name, text in lines.items() if text}

    def rows(self, indices: Indices | None = None) -> np.ndarray:
        """Here and below, no indices means all."""
        indices = np.arange(len(self)) if indices is None else np.asarray(indices)
        return indices if self.chosen is None else self.chosen[indices]

    def keys(self, indices: Indices | None = None) -> list[str]:
        return self.source.keys(self.rows(indices))

    def values(self, name: str, indices: Indices | None = None) -> np.ndarray:
        return self.source.values(name, self.rows(indices))

    def column(self, name: str) -> pa.ChunkedArray:
        if name == "extras" and self.new_extras is not None:
            return self.new_extras
        return self.source.index[name] if self.chosen is None else self.source.index[name].take(self.chosen)

    def extras(self, indices: np.ndarray) -> list[dict[str, Any]]:
        column, rows = self.new_extras, indices
        if column is None:
            column, rows = self.source.index["extras"], self.rows(indices)
        if column.null_count == len(column):
            return [{} for _ in range(len(rows))]
        return [json.loads(column[row].as_py() or "{}") for row in rows.tolist()]

    def encoded(self, indices: Indices) -> list[bytes]:
        """As image files: raw pixels get a PNG's framing."""
        items = self.source.read(self.rows(indices))
        for at in np.flatnonzero(self.values("decoder", indices) == Decoder.RAW).tolist():
            width = self.values("width", indices)[at]
            items[at] = stored_png.encode(np.frombuffer(items[at], np.uint8).reshape(-1, width, 3))
        return [bytes(item) for item in items]

    def read(self, indices: np.ndarray) -> list[Sample]:
        parts = self.keys(indices), self.encoded(indices), self.labels_at(indices).each(), self.extras(indices)
        return [Sample(*values, self.max_pixels) for values in zip(*parts, strict=True)]

    def checked(self, indices: Indices) -> np.ndarray:
        """A user's sample numbers, which may count from the end."""
        values = np.asarray(indices)
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
            raise OptionError(f"Expected a list of sample numbers, not {values.dtype} of shape {values.shape}.")
        values, count = values.astype(np.int64), len(self)
        outside = values[(values < -count) | (values >= count)]
        if outside.size:
            raise IndexError(f"index {outside[0]} is out of range for {count} samples")
        return values % max(count, 1)

    def changed(self, **changes: Any) -> "View":
        return dataclasses.replace(self, **changes)

    def subset(self, indices: np.ndarray) -> "View":
        extras = None if self.new_extras is None else self.new_extras.take(indices)
        labels = self.new_labels and self.new_labels[indices]
        return self.changed(chosen=self.rows(indices), new_labels=labels, new_extras=extras)

    def alone(self) -> "View":
        """Without the account of what its source left out, which is no concern of a part of it."""
        return self.changed(rejected=(), skipped=Counter())

    def with_classes(self, classes: list[str]) -> "View":
        """Renumbered by name, to follow a class list that a user gave or a pack has."""
        return self if classes == self.classes else self.changed(new_labels=self.labels.under(classes, self.path))

    def disk_order(self) -> np.ndarray:
        return self.source.disk_order(self.rows())

    def in_tasks(self, indices: np.ndarray, growth: float = 1.0) -> list[np.ndarray]:
        """`indices` in runs of a handy size. `growth` is the ratio of the bytes made to the bytes read."""
        sizes = np.maximum(self.values("size", indices) * max(growth, 1.0), _TASK_BYTES / _TASK_SAMPLES)
        return np.split(indices, np.flatnonzero(np.diff(sizes.cumsum() // _TASK_BYTES)) + 1)

    def bytes_of(self, indices: np.ndarray) -> int:
        return int(self.values("size", indices).sum())

    def fingerprint(self) -> str:
        """A digest of keys and labels, in order. It survives moving, repacking and converting."""
        import pyarrow.compute as pc

        digest, keys = hashlib.sha256(), self.column("key")
        digest.update(pc.binary_length(keys).to_numpy().astype("<i8").data)
        for chunk in filter(len, keys.chunks):
            _, offsets, text = chunk.buffers()
            ends = np.frombuffer(offsets, np.int64)[chunk.offset :]
            digest.update(memoryview(text)[ends[0] : ends[len(chunk)]])
        for piece in self.labels.pieces():
            digest.update(piece.values.astype("<f8").tobytes())
        return digest.hexdigest()[:32]
