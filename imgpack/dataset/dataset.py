"""Dataset: a length, labels, and samples by index, still encoded."""

import copy
import dataclasses
import gc
import hashlib
import json
import operator
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import decode_key, key_text, label_column
from imgpack.dataset.source import Rejection, Source
from imgpack.errors import ImageError, OptionError
from imgpack.images import stored_png
from imgpack.images.decode import Decoder, decode_image
from imgpack.options import MAX_PIXELS

Indices = Sequence[int] | np.ndarray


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

    def _image(self) -> Any:
        try:
            return decode_image(self.data, self._max_pixels)
        except ImageError as error:
            raise unreadable(self.key, error) from error


def unreadable(key: str, cause: Exception) -> ImageError:
    return ImageError(f"{key}: {cause}. Replace the file, or pack the data, which leaves such files out.")


class Dataset:
    """What `imgpack.open` returns. Immutable, picklable, and safe across threads and forks."""

    def __init__(self, source: Source, rejected: Sequence[Rejection] = (), skipped: Iterable[str] = ()) -> None:
        self._source = source
        self._classes = source.classes
        self._rejected = list(rejected)
        self._skipped = Counter(skipped)  # files that are no samples, by kind
        self._max_pixels = MAX_PIXELS
        # Each of these three, when set, has one entry per sample and stands in for the source's own.
        self._chosen: np.ndarray | None = None
        self._labels: np.ndarray | None = None
        self._extras: pa.ChunkedArray | None = None

    def __len__(self) -> int:
        return len(self._source.index if self._chosen is None else self._chosen)

    def __repr__(self) -> str:
        source = self._source
        return f"<Dataset {source.path!r}: {source.format}, {len(self)} samples, {len(self._classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """`classes[label]` is the label's name. For labels with several columns, these name the columns."""
        return list(self._classes)

    @property
    def labels(self) -> np.ndarray | None:
        """Class numbers (N), float targets (N or N x K), or None. Read-only."""
        labels = self._labels_at(slice(None))
        if labels is not None:
            labels = labels.view()
            labels.flags.writeable = False
        return labels

    @property
    def table(self) -> pa.Table:
        """`key`, `label`, `size` and `extras` of every sample, without reading an image."""
        keys, extras = self._column("key"), self._extras_column()
        try:
            keys = keys.cast(pa.large_string())
        except pa.ArrowInvalid:
            keys = pa.array([key_text(decode_key(key)) for key in keys.to_pylist()], pa.large_string())
        if extras.null_count == len(self):
            extras = pa.nulls(len(self))
        else:
            try:
                extras = pa.array([json.loads(text) if text else None for text in extras.to_pylist()])
            except (pa.ArrowException, OverflowError):  # a field's type varies, so the JSON text has to do
                extras = self._extras_column()
        label = label_column(self.labels, len(self))
        return pa.table({"key": keys, "label": label, "size": self._column("size"), "extras": extras})

    def __getitem__(self, index: int) -> Sample:
        return self.read([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Sample]:
        step = 64 if self._source.is_remote else 8
        for start in range(0, len(self), step):
            yield from self.read(range(start, min(start + step, len(self))))

    def read(self, indices: Indices) -> list[Sample]:
        """Several samples at once, in the order asked for."""
        indices = self._checked(indices)
        rows = self._rows(indices)
        labels = self._labels_at(indices)
        each_label = [None] * len(rows) if labels is None else labels.tolist() if labels.ndim == 1 else labels
        columns = self._source.keys(rows), self._encoded(rows), each_label, self._extras_at(indices)
        return [Sample(*values, self._max_pixels) for values in zip(*columns, strict=True)]

    def subset(self, indices: Indices) -> "Dataset":
        """These samples, in this order. A boolean mask selects where it is true."""
        mask = np.asarray(indices)
        indices = self._checked(np.flatnonzero(mask) if mask.dtype == bool and mask.shape == (len(self),) else mask)
        part = copy.copy(self)
        part._chosen = self._rows(indices)
        part._labels = None if self._labels is None else self._labels[indices]
        part._extras = None if self._extras is None else self._extras.take(indices)
        return part

    def filter(self, *, classes: Iterable[str | int], relabel: bool = False) -> "Dataset":
        """The samples of these classes, by name or number. `relabel` numbers them from 0 in the order given."""
        labels: Any = self.labels
        if labels is None or (labels.ndim == 1 and labels.dtype.kind == "f"):
            raise OptionError(f"{self._source.path} has no classes to filter by. Use subset() with its table.")
        wanted = list(dict.fromkeys(map(self._class_number, [classes] if isinstance(classes, str) else classes)))
        part = self.subset(np.isin(labels, wanted) if labels.ndim == 1 else labels[:, wanted].any(axis=1))
        if not relabel:
            return part
        numbers = np.zeros(len(self._classes), np.int64)
        numbers[wanted] = range(len(wanted))
        kept: Any = part.labels
        names = [self._classes[number] for number in wanted]
        return part._relabelled(numbers[kept] if kept.ndim == 1 else kept[:, wanted], names)

    def to_torch(self, transform: Callable[[Any], Any] | None = None) -> "MapDataset":
        """A map-style dataset of (transform(PIL image), label), like ImageFolder. Without labels, just the image."""
        return MapDataset(self, transform)

    # The rest serves the packers, the loader and the tools.

    def _relabelled(self, labels: Any, classes: list[str], extras: pa.Array | None = None) -> "Dataset":
        other = copy.copy(self)
        other._labels, other._classes = labels, classes
        if extras is not None:
            other._extras = pa.chunked_array([extras])
        return other

    def _class_number(self, name: str | int) -> int:
        if isinstance(name, str) and name in self._classes:
            return self._classes.index(name)
        if not isinstance(name, str) and 0 <= name < len(self._classes):
            return int(name)
        shown = ", ".join(map(repr, self._classes[:10])) + (", ..." if len(self._classes) > 10 else "")
        raise OptionError(f"{self._source.path} has no class {name!r}. Its classes are {shown}.")

    def _checked(self, indices: Indices) -> np.ndarray:
        values = np.asarray(indices)
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
            raise OptionError(f"Expected a list of sample numbers, not {values.dtype} of shape {values.shape}.")
        values, count = values.astype(np.int64), len(self)
        outside = values[(values < -count) | (values >= count)]
        if outside.size:
            raise IndexError(f"index {outside[0]} is out of range for {count} samples")
        return values % max(count, 1)

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        """The source's rows for these samples."""
        return indices if self._chosen is None else self._chosen[indices]

    def _column(self, name: str) -> pa.ChunkedArray:
        column = self._source.index[name]
        return column if self._chosen is None else column.take(self._chosen)

    def _labels_at(self, indices: np.ndarray | slice) -> np.ndarray | None:
        if self._labels is not None:
            return self._labels[indices]
        labels = self._source.labels
        return None if labels is None else labels[indices if self._chosen is None else self._chosen[indices]]

    def _extras_column(self) -> pa.ChunkedArray:
        return self._column("extras") if self._extras is None else self._extras

    def _extras_at(self, indices: np.ndarray) -> list[dict[str, Any]]:
        column, rows = self._extras, indices
        if column is None:
            column, rows = self._source.index["extras"], self._rows(indices)
        if column.null_count == len(column):
            return [{} for _ in range(len(rows))]
        return [json.loads(column[row].as_py() or "{}") for row in rows.tolist()]

    def _encoded(self, rows: np.ndarray) -> list[bytes]:
        """The rows as image files: raw pixels get a PNG's framing."""
        items = self._source.read(rows)
        for at in np.flatnonzero(self._source.values("decoder", rows) == Decoder.RAW).tolist():
            width = self._source.values("width", rows)[at]
            items[at] = stored_png.encode(np.frombuffer(items[at], np.uint8).reshape(-1, width, 3))
        return [bytes(item) for item in items]

    def _fingerprint(self) -> str:
        """A digest of keys and labels, in order. It survives moving, repacking and converting."""
        import pyarrow.compute as pc

        digest, keys, labels = hashlib.sha256(), self._column("key"), self.labels
        digest.update(pc.binary_length(keys).to_numpy().astype("<i8").data)
        for chunk in filter(len, keys.chunks):
            ends = np.frombuffer(chunk.buffers()[1], np.int64)[chunk.offset :]
            digest.update(memoryview(chunk.buffers()[2])[ends[0] : ends[len(chunk)]])
        if labels is not None:
            digest.update(labels.astype("<f8").tobytes())
        return digest.hexdigest()[:32]


class MapDataset:
    """What `Dataset.to_torch` returns."""

    def __init__(self, dataset: Dataset, transform: Callable[[Any], Any] | None) -> None:
        self.dataset, self.transform = dataset, transform
        self.classes, self.targets = dataset.classes, dataset.labels
        self._pid = os.getpid()

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self._item(self.dataset[index])

    def __getitems__(self, indices: Indices) -> list[Any]:
        return [self._item(sample) for sample in self.dataset.read(indices)]

    def _item(self, sample: Sample) -> Any:
        if self._pid != os.getpid():  # a worker's first collection would copy every object of its parent
            self._pid = os.getpid()
            gc.freeze()
        image = sample._image() if self.transform is None else self.transform(sample._image())
        if sample.label is None:
            return image
        return image, sample.label if isinstance(sample.label, int) else np.float32(sample.label)
