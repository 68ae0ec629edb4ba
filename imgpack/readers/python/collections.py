"""Tells what kind of collection the samples are, and reads its items in order: in parallel, if it has a length."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.cpus import usable_cpus
from imgpack.dataset import Dataset
from imgpack.errors import OptionError, listed
from imgpack.fields.arrays import arrays_in, holds_arrays, is_array
from imgpack.options import OpenOptions, is_field_name
from imgpack.parallel import ordered_map
from imgpack.readers.python.items import BadItem, ReadItem, read_item
from imgpack.readers.python.pictures import names_a_picture
from imgpack.tables import as_arrow, is_columns, is_frame, with_index_as_column

Outcome = ReadItem | BadItem
_TASK = 16  # items that a thread or a process reads at once
_ALWAYS_ARRAYS = ("image", "boxes", "keypoints", "masks")


def are_samples(source: Any) -> bool:
    """Whether the source holds samples, rather than the paths, URLs or Datasets that `open` takes."""
    if isinstance(source, str | bytes | os.PathLike | Dataset):
        return False
    if isinstance(source, list | tuple):
        return any(map(_is_sample, source))
    if is_array(source) and not is_frame(source):  # or a column of a data frame
        return len(source) > 0 and _is_sample(next(iter(source)))
    return isinstance(source, Iterable) or _is_indexed(source) or is_frame(source)


def _is_sample(item: Any) -> bool:
    if isinstance(item, list | tuple):
        is_labelled = len(item) == 2 and names_a_picture(item[0]) and not names_a_picture(item[1])
        return is_labelled or any(map(_is_sample, item))
    is_paths = is_array(item) and getattr(item.dtype, "kind", "") in ("U", "O")
    return not (is_paths or isinstance(item, str | os.PathLike | Dataset))


def _is_indexed(source: Any) -> bool:
    return isinstance(source, Sized) and hasattr(source, "__getitem__")


def _is_instance(value: Any, module: str, *names: str) -> bool:
    """Like `isinstance` for classes of a library, but without importing that library."""
    return isinstance(
        value, tuple(getattr(sys.modules[module], name) for name in names) if module in sys.modules else ()
    )


class Collection(NamedTuple):
    outcomes: Callable[[OpenOptions, int], Iterator[Outcome]]  # given the options, and the number of workers
    count: int | None = None  # type: ignore[assignment]
    classes: Sequence[str] = ()  # the collection's own class names
    label_key: str | None = None  # the label column that the collection declares
    features: str = ""  # Hugging Face's description of the columns


def collection_of(samples: Any, options: OpenOptions) -> Collection:
    if _is_instance(samples, "datasets", "Dataset", "IterableDataset"):
        return _of_hugging_face(samples, options)
    if _is_instance(samples, "datasets", "DatasetDict", "IterableDatasetDict"):
        cause = f"The samples are the splits {listed(map(repr, samples), 5)} of a Hugging Face dataset"
        raise OptionError(f"{cause}. Pack each into a folder of its own.")
    if isinstance(samples, Mapping) and not is_columns(samples):
        cause = f"The samples are a dict of {listed(map(repr, samples), 5)}, which are not columns of one length"
        raise OptionError(f"{cause}. If they are splits, pack each into a folder of its own.")
    if isinstance(samples, Mapping):
        columns = {name: column.tolist() if hasattr(column, "iloc") else column for name, column in samples.items()}
        count = len(next(iter(columns.values())))
        return _of_columns(columns, count)
    if hasattr(samples, "iloc"):
        return _of_pandas(samples)
    if is_frame(samples):
        table = as_arrow(samples, "The samples")
        return _indexed(lambda part: _rows(table.slice(part.start, len(part)), options), len(table))
    if is_array(samples) and len(samples.shape) == 3 and samples.shape[2] in (3, 4):  # its rows would be packed
        cause = f"The samples have the shape {tuple(samples.shape)}, which is that of one colour picture"
        raise OptionError(f"{cause}. Give a list of pictures, or an array with one more axis.")
    if _is_instance(samples, "torch.utils.data", "IterableDataset") or not _is_indexed(samples):
        return _iterated(samples)._replace(classes=_own_classes(samples))
    classes = _own_classes(samples)
    samples = _undecoded(samples)
    if _is_instance(samples, "torch.utils.data", "Dataset"):
        return Collection(functools.partial(_in_processes, samples), len(samples), classes)
    return _indexed(lambda part: (samples[at] for at in part), len(samples))._replace(classes=classes)


def _iterated(items: Iterable[Any]) -> Collection:
    """Encodes each item before asking for the next, since a generator may reuse one buffer or one file for all."""
    return Collection(lambda options, workers: (read_item(item, options) for item in items))


def _parts(count: int) -> list[range]:
    return [range(start, min(start + _TASK, count)) for start in range(0, count, _TASK)]


def _indexed(items_in: Callable[[range], Iterable[Any]], count: int) -> Collection:
    def outcomes(options: OpenOptions, workers: int) -> Iterator[Outcome]:
        def read(part: range) -> list[Outcome]:
            return [read_item(item, options) for item in items_in(part)]

        for found in map(read, _parts(count)) if workers == 1 else ordered_map(read, _parts(count), workers):
            yield from found

    return Collection(outcomes, count)


class _ReadItems(NamedTuple):
    """Wraps a torch dataset, so that a DataLoader's workers run `read_item` on its items."""

    samples: Any
    options: OpenOptions

    def __getitems__(self, indices: Iterable[int]) -> list[Outcome]:
        return [read_item(self.samples[index], self.options) for index in indices]


def _in_processes(samples: Any, options: OpenOptions, workers: int) -> Iterator[Outcome]:
    """A torch dataset is written for a DataLoader's workers, and need not be safe in threads."""
    loader = sys.modules["torch.utils.data"].DataLoader
    parts = _parts(len(samples))
    workers = min(workers, usable_cpus(), len(parts))
    items = _ReadItems(samples, options)
    for found in loader(items, batch_sampler=parts, collate_fn=list, num_workers=workers if workers > 1 else 0):
        yield from found


def _own_classes(samples: Any) -> list[str]:
    """Returns a torchvision dataset's classes, even through a Subset.

    With a `target_transform` there are none, since it may renumber them.
    """
    if _is_instance(samples, "torch.utils.data", "Subset"):
        return _own_classes(samples.dataset)
    if _is_instance(samples, "torch.utils.data", "ConcatDataset"):
        first, *others = map(_own_classes, samples.datasets)
        if any(other != first for other in others if other and first):
            raise OptionError("The parts of the ConcatDataset have different classes. Pack each, and join the packs.")
        return first
    classes = getattr(samples, "classes", ())
    is_usable = isinstance(classes, list | tuple) and getattr(samples, "target_transform", None) is None
    if not is_usable:
        return []
    return [each[0] if isinstance(each, tuple) else str(each) for each in classes]


def _undecoded(samples: Any) -> Any:
    """A plain ImageFolder's paths and labels, so that its files stay as they are. Any other dataset stays itself."""
    if _is_instance(samples, "torch.utils.data", "Subset") and type(samples).__name__ == "Subset":
        whole = _undecoded(samples.dataset)
        return samples if whole is samples.dataset else [whole[index] for index in samples.indices]
    if not _is_instance(samples, "torchvision.datasets", "DatasetFolder"):
        return samples
    folders = sys.modules["torchvision.datasets.folder"]
    is_plain = (
        type(samples).__getitem__ is folders.DatasetFolder.__getitem__ and samples.loader is folders.default_loader
    )
    return samples.samples if is_plain and samples.transform is None and samples.target_transform is None else samples


def _of_columns(columns: Mapping[Any, Any], count: int) -> Collection:
    def row(at: int) -> dict[Any, Any]:
        return {name: column[at] for name, column in columns.items()}

    return _indexed(lambda part: (row(at) for at in part), count)


def _of_pandas(frame: Any) -> Collection:
    frame = with_index_as_column(frame.to_frame("image") if frame.ndim == 1 else frame, "key")
    frame = frame.astype(object).where(frame.notna(), None)
    columns = {name: column.tolist() for name, column in frame.items()}
    return _of_columns(columns, len(frame))


def _rows(table: pa.Table, options: OpenOptions) -> Iterator[dict[str, Any]]:
    """Lists of numbers become arrays of the column's type."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        may_be_array = is_field_name(name) or name in (*_ALWAYS_ARRAYS, options.image_key)
        if holds_arrays(column.type) and may_be_array and name not in options.annotation_paths:
            arrays = (array for chunk in column.chunks for array in arrays_in(chunk))
            columns[name] = [column[at].as_py() if array is None else array for at, array in enumerate(arrays)]
        else:
            columns[name] = column.to_pylist()
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _of_hugging_face(samples: Any, options: OpenOptions) -> Collection:
    """A dataset without a transform is read through Arrow, so images stay encoded and numbers keep their types."""
    features: Any = samples.features or {}
    named = {name: names for name, kind in features.items() if (names := _class_names(kind))}
    label_key = options.label_key
    if label_key is None and named and not (options.no_labels or options.annotations or "boxes" in features):
        label_key = "label" if "label" in features else _only_label(list(named))
    if _is_instance(samples, "datasets", "IterableDataset"):
        if features:
            tables = samples.with_format("arrow").iter(_TASK)
            found = _iterated(row for table in tables for row in _rows(table, options))
        else:
            found = _iterated(samples)
    elif samples.format["type"] == "custom":
        found = _indexed(lambda part: (samples[at] for at in part), len(samples))
    else:
        table = samples.with_format("arrow", samples.format["columns"], samples.format["output_all_columns"])
        found = _indexed(lambda part: _rows(table[part.start : part.stop], options), len(samples))
    described = json.dumps({"info": {"features": features.to_dict()}}) if features else ""
    return found._replace(classes=named.get(label_key or "", ()), label_key=label_key, features=described)


def _class_names(feature: Any) -> list[str]:
    """Returns the names of a ClassLabel, or of a list of ClassLabels."""
    return getattr(getattr(feature, "feature", feature), "names", [])


def _only_label(names: list[str]) -> str:
    if len(names) > 1:
        raise OptionError(f"The label could be any of {listed(map(repr, names), 8)}. Name it with label_key.")
    return names[0]
