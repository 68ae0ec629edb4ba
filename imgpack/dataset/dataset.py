"""Dataset: the public face of a View."""

import contextlib
import functools
import gc
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import decode_key, key_text
from imgpack.dataset.view import Indices, Sample, View
from imgpack.errors import OptionError, listed
from imgpack.fields import Labels, labels_of


class Dataset:
    """What `imgpack.open` returns. Immutable, picklable, and safe across threads and forks."""

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        view = self._view
        return f"<Dataset {view.path!r}: {view.source.format}, {len(view)} samples, {len(view.classes)} classes>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_view": self._view}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_view" not in state:  # in an earlier release's pickles, a Dataset holds a view's parts itself
            labels = None if state["_labels"] is None else labels_of(state["_labels"], state["_classes"])
            parts = (state[name] for name in ("_source", "_rejected", "_skipped", "_max_pixels", "_chosen"))
            state["_view"] = View(*parts).changed(new_labels=labels, new_extras=state["_extras"])
        self._view = state["_view"]

    @property
    def classes(self) -> list[str]:
        """`classes[label]` is the label's name. For labels with several columns, these name the columns."""
        return list(self._view.classes)

    @property
    def labels(self) -> np.ndarray | None:
        """Class numbers (N), float targets (N or N x K), or None. Read-only."""
        labels = self._dense_labels
        values = labels.values.view()
        values.flags.writeable = False
        return values if labels.exist else None

    @property
    def table(self) -> pa.Table:
        """`key`, `label`, `size` and `extras` of every sample, without reading an image."""
        view = self._view
        keys, extras = view.column("key"), view.column("extras")
        try:
            keys = keys.cast(pa.large_string())
        except pa.ArrowInvalid:
            keys = pa.array([key_text(decode_key(key)) for key in keys.to_pylist()], pa.large_string())
        if extras.null_count == len(self):
            extras = pa.nulls(len(self))
        else:
            with contextlib.suppress(pa.ArrowException, OverflowError):  # a field's type varies, so it stays JSON
                extras = pa.array([json.loads(text) if text else None for text in extras.to_pylist()])
        labels = view.labels.dense().to_arrow()
        return pa.table({"key": keys, "label": labels, "size": view.column("size"), "extras": extras})

    def __getitem__(self, index: int) -> Sample:
        return self.read([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Sample]:
        step = 64 if self._view.source.is_remote else 8  # remote reads are made side by side
        for start in range(0, len(self), step):
            yield from self.read(range(start, min(start + step, len(self))))

    def read(self, indices: Indices) -> list[Sample]:
        """Several samples at once, in the order asked for."""
        return self._view.read(self._view.checked(indices))

    def subset(self, indices: Indices) -> "Dataset":
        """These samples, in this order. A boolean mask selects where it is true."""
        given = np.asarray(indices)
        is_mask = given.dtype == bool and given.shape == (len(self),)
        return Dataset(self._view.alone().subset(np.flatnonzero(given) if is_mask else self._view.checked(given)))

    def filter(self, *, classes: Iterable[str | int], relabel: bool = False) -> "Dataset":
        """The samples of these classes, by name or number. `relabel` numbers them from 0 in the order given."""
        labels = self._view.labels
        if not labels.has_classes:
            raise OptionError(f"{self._view.path} has no classes to filter by. Use subset() with its table.")
        wanted = list(dict.fromkeys(map(self._class_number, [classes] if isinstance(classes, str) else classes)))
        part = self._view.alone().subset(np.flatnonzero(labels.are_in(wanted)))
        if relabel:
            new_numbers = np.full(len(labels.classes), -1)
            new_numbers[wanted] = range(len(wanted))
            part = part.changed(new_labels=part.labels.renumbered(new_numbers, [labels.classes[n] for n in wanted]))
        return Dataset(part)

    def to_torch(self, transform: Callable[[Any], Any] | None = None) -> "MapDataset":
        """A map-style dataset of (transform(PIL image), label), like ImageFolder. Without labels, just the image."""
        return MapDataset(self, transform)

    @functools.cached_property
    def _dense_labels(self) -> Labels:
        """Kept, so that `dataset.labels[i]` in a loop does not spread them out each time."""
        return self._view.labels.dense()

    def _class_number(self, name: str | int) -> int:
        classes = self._view.classes
        if isinstance(name, str) and name in classes:
            return classes.index(name)
        if not isinstance(name, str) and 0 <= name < len(classes):
            return int(name)
        raise OptionError(f"{self._view.path} has no class {name!r}. Its classes are {listed(map(repr, classes), 10)}.")


def view_of(dataset: Dataset) -> View:
    return dataset._view


class MapDataset:
    """What `Dataset.to_torch` returns."""

    def __init__(self, dataset: Dataset, transform: Callable[[Any], Any] | None) -> None:
        self.dataset, self.transform = dataset, transform
        self.classes = dataset.classes
        self._pid = os.getpid()

    @functools.cached_property
    def targets(self) -> np.ndarray | None:
        return self.dataset.labels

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
