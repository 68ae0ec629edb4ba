"""HDF5: `images` holds all bytes end to end, and image i is images[offsets[i] : offsets[i + 1]].

Each field is a group, with `offsets` of its own into its other datasets. Arrays of one shape are one dataset.
"""

import contextlib
import os
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from imgpack.dataset.index import key_text
from imgpack.fields import Array, BlobField, Field, Labels, Objects, ValueField, blob_fields, value_fields
from imgpack.layouts.hdf5 import REFERENCE, heap_values
from imgpack.layouts.meta import class_list, parse_class_list
from imgpack.packers.formats import Format, IndexedSample, PackedSample, ShardInfo, StoredShard, expect
from imgpack.readers.formats.datafile import DataFile
from imgpack.storage.place import PIECE

_DATASET_ROOM = 8192  # more than a dataset's header and group take, or the slack in a heap of strings
_STRING_ROOM = 40  # a string's reference, its header in the heap, and padding


class _Layout(NamedTuple):
    """The layout of the dataset that holds the images, or a field's blobs."""

    name: str
    offsets: str | None  # the dataset that says at which row each sample starts, unless each has one
    row: np.dtype  # with its shape

    @classmethod
    def all_of(cls, fields: Sequence[Field]) -> list["_Layout"]:
        return [cls("images", "offsets", np.dtype(np.uint8)), *map(cls.of, blob_fields(fields))]

    @classmethod
    def of(cls, field: BlobField) -> "_Layout":
        if not isinstance(field, Array):
            return cls(f"{field.name}/bytes", f"{field.name}/offsets", np.dtype(np.uint8))
        if field.shape[0] is None:
            return cls(f"{field.name}/values", f"{field.name}/offsets", np.dtype((field.stored_type, field.row_shape)))
        return cls(field.name, None, np.dtype((field.stored_type, (field.shape[0], *field.row_shape))))

    def offsets_dataset(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        """Makes the dataset of offsets, if there is one, from the samples' boundaries in bytes."""
        return {self.offsets: edges // self.row.itemsize} if self.offsets else {}


class _Spooled:
    """Only a contiguous dataset can be read by offset, and its size must be known first: hence the spool."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.offsets = array("q", [0])

    def append(self, data: bytes) -> None:
        self.offsets.append(self.offsets[-1] + self._spool.write(data))

    def copy_to(self, file: h5py.File, layout: _Layout) -> np.ndarray:
        """Returns where each piece lies in the file."""
        self._spool.seek(0)
        row = layout.row
        count = self.offsets[-1] // row.itemsize
        step = max(PIECE // row.itemsize, 1)
        dataset = file.create_dataset(layout.name, (count, *row.shape), row.base, track_times=False)
        for at in range(0, count, step):
            dataset[at : at + step] = np.frombuffer(self._spool.read(step * row.itemsize), row)
        return np.array(self.offsets[:-1], np.int64) + (dataset.id.get_offset() or 0)


def _value_datasets(field: ValueField, contents: list[Any]) -> dict[str, np.ndarray]:
    column = field.to_arrow(contents)
    if isinstance(field, Objects):
        datasets = field.rows_in(column).columns
    else:
        texts = [text.replace("\0", "") for text in column.flatten().to_pylist()]  # HDF5's strings end at a NUL
        datasets = {"text": np.array(texts, h5py.string_dtype())}
    datasets["offsets"] = column.offsets.to_numpy()
    return {f"{field.name}/{name}": values for name, values in datasets.items()}


def _described(
    keys: list[str], labels: list[Any], kind: Labels, classes: list[str], meta: bytes | bytearray
) -> dict[str, np.ndarray]:
    datasets = {
        "names": np.array(list(map(key_text, keys)), h5py.string_dtype()),
        "classes": np.array(list(map(key_text, classes)), h5py.string_dtype()),
        "imgpack": np.frombuffer(meta, np.uint8),
    }
    if kind.exist:
        datasets["labels"] = np.array(labels, kind.values.dtype)
    return datasets


def _room_for(content: np.ndarray) -> int:
    """An upper bound on a dataset's bytes. A heap of strings may be half empty."""
    if content.dtype.kind != "O":
        return _DATASET_ROOM + content.nbytes
    return _DATASET_ROOM + 2 * sum(_STRING_ROOM + len(text.encode()) for text in content)


@contextlib.contextmanager
def _created(path: Path, room: int) -> Iterator[h5py.File]:
    """A file with its disk space reserved.

    HDF5 does not survive a write that fails: h5py loses the error in a destructor, and the process may crash.
    """
    with h5py.File(path, "w", locking=False) as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.id.get_vfd_handle(), 0, room)
        yield file
        file.flush()
        size = file.id.get_filesize()
    os.truncate(path, size)


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    keys = []
    labels = []
    meta = bytearray(class_list(shard.labels.classes) + b"\n")
    values: dict[str, list[Any]] = {field.name: [] for field in value_fields(shard.fields)}
    with contextlib.ExitStack() as stack:

        def spooled() -> _Spooled:
            return _Spooled(stack.enter_context(tempfile.TemporaryFile(dir=path.parent)))

        images = spooled()
        blobs = {field.name: spooled() for field in blob_fields(shard.fields)}
        for sample in samples:
            images.append(sample.data)
            keys.append(sample.meta.key)
            labels.append(sample.meta.label)
            meta += sample.meta_json + b"\n"
            for name, content in sample.contents.items():
                (blobs[name] if name in blobs else values[name]).append(content)
        datasets = {"offsets": np.array(images.offsets)}
        datasets |= _described(keys, labels, shard.labels, shard.labels.classes, meta)
        spools = list(zip((images, *blobs.values()), _Layout.all_of(shard.fields), strict=True))
        for spool, layout in spools[1:]:
            datasets |= layout.offsets_dataset(np.array(spool.offsets))
        for field in value_fields(shard.fields):
            datasets |= _value_datasets(field, values[field.name])
        room = sum(map(_room_for, datasets.values()))
        room += sum(_DATASET_ROOM + each.offsets[-1] for each in (images, *blobs.values()))
        with _created(path, room) as file:
            starts = [spool.copy_to(file, layout) for spool, layout in spools]
            for name, content in datasets.items():
                file.create_dataset(name, data=content, track_times=False)
    return np.column_stack(starts).ravel().tolist()


def read_back(shard: StoredShard) -> Iterator[bytes]:
    samples = list(shard.samples)
    try:
        with h5py.File(shard.file.stream(), "r") as root:
            meta = root["imgpack"][()].tobytes()
            classes, *lines = meta.splitlines()
            keys = [sample.key for sample in samples]
            labels = [sample.label for sample in samples]
            datasets = _described(keys, labels, shard.labels, parse_class_list(classes), meta)
            datasets |= _checked_offsets(root, shard, samples)
            for field in value_fields(shard.fields):
                datasets |= _value_datasets(field, [sample.contents[field.name] for sample in samples])
            for name, content in datasets.items():
                expect(_holds(shard.file, root[name], content), f"dataset {name!r}")
    except (OSError, RuntimeError) as error:  # h5py's ways to say that a file is damaged
        raise ValueError(error) from error
    yield from lines


def _checked_offsets(root: h5py.File, shard: StoredShard, samples: list[IndexedSample]) -> dict[str, np.ndarray]:
    """The datasets of offsets that lead to the samples' bytes, if those lie where they should."""
    spans = np.array([sample.spans for sample in samples])
    datasets: dict[str, np.ndarray] = {}
    for layout, (starts, sizes) in zip(_Layout.all_of(shard.fields), spans.transpose(1, 2, 0), strict=True):
        edges = np.concatenate([[0], sizes.cumsum()])
        datasets |= layout.offsets_dataset(edges)
        item = root[layout.name]
        row = layout.row
        is_in_place = np.array_equal((item.id.get_offset() or 0) + edges[:-1], starts)
        has_its_form = item.dtype == row.base and item.shape == (edges[-1] // row.itemsize, *row.shape)
        expect(is_in_place and has_its_form, f"dataset {layout.name!r}")
    return datasets


def _holds(file: DataFile, item: h5py.Dataset, content: np.ndarray) -> bool:
    if item.shape != content.shape or item.dtype != content.dtype:
        return False
    if content.dtype.kind != "O" or len(content) == 0:
        return np.array_equal(item[()], content, equal_nan=content.dtype.kind == "f")
    # HDF5 itself may loop for ever in a damaged heap.
    references = item.id.get_offset() + REFERENCE.size * np.arange(len(content))
    found = list(heap_values(file.read, references.tolist()))
    return all(file.read(*span) == text.encode() for span, text in zip(found, content, strict=True))


FORMAT = Format(write, read_back, "shard-{:05d}.h5".format)
