"""Samples that are held in memory with all their bytes, as those of a stream's window are."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import ORIGINAL_SIZE, key_column
from imgpack.dataset.source import Source, around_damage, bare_index
from imgpack.dataset.store import Blobs, FieldStore
from imgpack.dataset.view import Indices, View
from imgpack.errors import DamagedError
from imgpack.fields import Field, Labels, blob_fields, value_fields
from imgpack.images import Buffer
from imgpack.images.rasters import Bands
from imgpack.kernels.ragged import Ragged

# Two names among the blobs, which no field may have.
IMAGE = "image"
SEEK_RECORD = "seek record"
Column = Sequence[Any] | np.ndarray


class HeldSource(Source):
    """A sample that could not be read has its error in the place of its bytes."""

    def __init__(self, path: str, index: pa.Table, blobs: Column, seek_records: Column = ()) -> None:
        sizes = [0 if isinstance(blob, DamagedError) else len(blob) for blob in blobs]
        super().__init__(path, "stream", index.append_column("size", pa.array(sizes, pa.int64())), [])
        self._blobs = blobs
        self._seek_records = seek_records

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        blobs = [self._blobs[row] for row in rows.tolist()]
        for blob in blobs:
            if isinstance(blob, DamagedError):
                raise blob.with_traceback(None)
        return blobs

    def seek_records(self, rows: np.ndarray) -> list[Buffer]:
        return [self._seek_records[row] for row in rows.tolist()] if len(self._seek_records) else [b""] * len(rows)

    def seek_chunk(self, rows: np.ndarray) -> Ragged:
        return Ragged.of(self.seek_records(rows))


@dataclasses.dataclass(frozen=True, eq=False)
class Held:
    """Samples in memory. `take` and `joined` copy no image, and a pickle holds only its own samples."""

    path: str
    numbers: np.ndarray  # in the stream
    index: pa.Table  # keys, extras and original sizes
    labels: Labels
    fields: Sequence[Field]
    values: dict[str, pa.Array]
    blobs: dict[str, np.ndarray]  # of objects
    max_pixels: int
    bands: Bands

    @classmethod
    def of(cls, view: View, numbers: np.ndarray) -> "Held":
        rows = view.rows()
        store = view.fields
        blobs = {IMAGE: _objects(around_damage(view.source.encoded, rows))}
        blobs[SEEK_RECORD] = _objects(view.source.seek_records(rows))
        for field in blob_fields(store.fields):
            own = store.blobs[field.name]
            blobs[field.name] = _objects(around_damage(own.source.encoded, own.rows(rows)))
        values = {field.name: store.values[field.name].take(rows) for field in value_fields(store.fields)}
        columns = {name: view.values(name).astype(np.int32) for name in ORIGINAL_SIZE}
        index = pa.table({"key": view.column("key"), "extras": view.column("extras"), **columns})
        return cls(view.path, numbers, index, view.labels, store.fields, values, blobs, view.max_pixels, view.bands)

    @classmethod
    def joined(cls, parts: Sequence["Held"]) -> "Held":
        """All parts must have the same fields and classes."""
        first = parts[0]
        if len(parts) == 1:
            return first
        return dataclasses.replace(
            first,
            numbers=np.concatenate([part.numbers for part in parts]),
            index=pa.concat_tables(part.index for part in parts).combine_chunks(),
            labels=Labels.joined([part.labels for part in parts]),
            values={name: pa.concat_arrays([part.values[name] for part in parts]) for name in first.values},
            blobs={name: np.concatenate([part.blobs[name] for part in parts]) for name in first.blobs},
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, places: np.ndarray) -> "Held":
        return dataclasses.replace(
            self,
            numbers=self.numbers[places],
            index=self.index.take(places),
            labels=self.labels[places],
            values={name: column.take(places) for name, column in self.values.items()},
            blobs={name: blobs[places] for name, blobs in self.blobs.items()},
        )

    def forget(self, places: np.ndarray) -> None:
        """Let go of these samples' bytes, which will not be taken again."""
        for blobs in self.blobs.values():
            blobs[places] = None

    def stand_ins(self, numbers: Sequence[int], keys: Sequence[str], errors: Sequence[DamagedError]) -> "Held":
        """Placeholders for samples that could not be read. They have the first sample's label and fields."""
        copies = self.take(np.zeros(len(numbers), np.int64))
        index = copies.index.set_column(0, "key", key_column(keys))
        blobs = copies.blobs | {IMAGE: _objects(errors)}
        return dataclasses.replace(copies, numbers=np.array(numbers, np.int64), index=index, blobs=blobs)

    @functools.cached_property
    def sound(self) -> np.ndarray:
        """The places of the samples whose images could be read."""
        return np.flatnonzero([not isinstance(blob, DamagedError) for blob in self.blobs[IMAGE]])

    def view(self) -> View:
        source = HeldSource(self.path, self.index, self.blobs[IMAGE], self.blobs[SEEK_RECORD])
        bare = bare_index(self.index["key"], {})
        blobs = {x.name: Blobs(HeldSource(self.path, bare, self.blobs[x.name])) for x in blob_fields(self.fields)}
        store = FieldStore(self.fields, self.values, blobs)
        return View(source, max_pixels=self.max_pixels, new_labels=self.labels, new_fields=store, new_bands=self.bands)

    def view_by_numbers(self) -> View:
        return _ByNumbers(**vars(self.view()), numbers=self.numbers)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _ByNumbers(View):
    """Its samples are asked for by their numbers in the stream, which is what a batch's `indices` are."""

    numbers: np.ndarray

    def rows(self, indices: Indices | None = None) -> np.ndarray:
        if indices is None:
            return super().rows()
        order = np.argsort(self.numbers, kind="stable")
        return order[np.searchsorted(self.numbers, indices, sorter=order)]

    def labels_at(self, indices: np.ndarray | slice) -> Labels:
        return super().labels_at(indices if isinstance(indices, slice) else self.rows(indices))


def _objects(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
