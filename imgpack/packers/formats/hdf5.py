"""HDF5: `images` holds all bytes end to end, and image i is images[offsets[i] : offsets[i + 1]].

Each field is a group, with `offsets` of its own into its other datasets.
"""

import contextlib
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from imgpack.dataset.index import key_text
from imgpack.fields import Objects, ValueField, blob_fields, value_fields
from imgpack.layouts.meta import class_list
from imgpack.packers.formats import Format, PackedSample, ShardInfo
from imgpack.storage.place import PIECE


class _Spooled:
    """Only a contiguous dataset can be read by offset, and its size must be known first: hence the spool."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self.offsets = spool, array("q", [0])

    def append(self, data: bytes) -> None:
        self.offsets.append(self.offsets[-1] + self._spool.write(data))

    def copy_to(self, file: h5py.File, name: str) -> np.ndarray:
        """Returns where each piece lies in the file."""
        self._spool.seek(0)
        dataset = file.create_dataset(name, (self.offsets[-1],), np.uint8, track_times=False)
        for at in range(0, self.offsets[-1], PIECE):
            dataset[at : at + PIECE] = np.frombuffer(self._spool.read(PIECE), np.uint8)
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


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    names, labels, meta = [], [], bytearray(class_list(shard.labels.classes) + b"\n")
    values: dict[str, list[Any]] = {field.name: [] for field in value_fields(shard.fields)}
    with contextlib.ExitStack() as stack:

        def spooled() -> _Spooled:
            return _Spooled(stack.enter_context(tempfile.TemporaryFile(dir=path.parent)))

        images, blobs = spooled(), {field.name: spooled() for field in blob_fields(shard.fields)}
        for sample in samples:
            images.append(sample.data)
            names.append(key_text(sample.meta.key))
            labels.append(sample.meta.label)
            meta += sample.meta_json + b"\n"
            for name, content in sample.contents.items():
                (blobs[name] if name in blobs else values[name]).append(content)
        datasets = {
            "offsets": np.array(images.offsets),
            "names": np.array(names, h5py.string_dtype()),
            "classes": np.array([key_text(name) for name in shard.labels.classes], h5py.string_dtype()),
            "imgpack": np.frombuffer(meta, np.uint8),
        }
        if shard.labels.exist:
            datasets["labels"] = np.array(labels, shard.labels.values.dtype)
        datasets |= {f"{name}/offsets": np.array(each.offsets) for name, each in blobs.items()}
        for field in value_fields(shard.fields):
            datasets |= _value_datasets(field, values[field.name])
        with h5py.File(path, "w", locking=False) as file:
            starts = [images.copy_to(file, "images"), *(x.copy_to(file, f"{name}/bytes") for name, x in blobs.items())]
            for name, content in datasets.items():
                file.create_dataset(name, data=content, track_times=False)
    return np.column_stack(starts).ravel().tolist()


FORMAT = Format(write, "shard-{:05d}.h5".format)
