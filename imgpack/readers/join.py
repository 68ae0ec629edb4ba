"""The rules for reading several sources as one: classes match by name, and keys stay distinct."""

import itertools
import posixpath
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset import Dataset
from imgpack.dataset.index import decode_key
from imgpack.dataset.joined import JoinedSource, end_to_end
from imgpack.dataset.manifest import SPLIT_NAMES
from imgpack.errors import ImgpackError, ImgpackWarning
from imgpack.readers.labels.classes import is_number, numbered_classes


def join_splits(sources: list[dict[str, Dataset]]) -> dict[str, Dataset]:
    """Each split joined with its namesakes, all under one class map."""
    whole = [splits for splits in sources if "" in splits]
    if whole and len(whole) < len(sources):
        splits = next(splits for splits in sources if "" not in splits)
        raise ImgpackError(
            f"{_path(next(iter(splits.values())))}: this is one of the splits {', '.join(splits)}, but "
            f"{_path(whole[0][''])} has none. Join one split's folder at a time."
        )
    names = [name for name in ("", *SPLIT_NAMES) if any(name in splits for splits in sources)]
    groups = {name: [splits[name] for splits in sources if name in splits] for name in names}
    for parts in groups.values():
        _check_alike(parts)
    labelled = [part for parts in groups.values() for part in parts if part.labels is not None]
    _check_alike(labelled)
    classes = _shared_classes(labelled)
    return {name: _join(parts, [] if parts[0].labels is None else classes) for name, parts in groups.items()}


def _join(parts: list[Dataset], classes: list[str]) -> Dataset:
    parts = [_renumbered(part, classes) for part in parts]
    rejected = [rejection for part in parts for rejection in part._rejected]
    joined = Dataset(JoinedSource(parts, classes, _distinct_keys(parts)), rejected)
    joined._skipped = sum((part._skipped for part in parts), Counter())
    return joined


def _path(dataset: Dataset) -> str:
    return dataset._source.path


def _kind(dataset: Dataset) -> str:
    labels = dataset.labels
    if labels is None:
        return "no labels"
    if labels.ndim == 2:
        return "several label columns" if dataset.classes else f"{labels.shape[1]} unnamed label columns"
    return "one number for each image" if labels.dtype.kind == "f" else "one class for each image"


def _check_alike(parts: list[Dataset]) -> None:
    for part in parts[1:]:
        if _kind(part) != _kind(parts[0]):
            raise ImgpackError(
                f"{_path(part)}: it has {_kind(part)}, but {_path(parts[0])} has {_kind(parts[0])}, so they cannot "
                "be joined. Give them labels of one kind with --labels."
            )


def _shared_classes(parts: list[Dataset]) -> list[str]:
    """The first part's classes keep their numbers. New names follow, as they come."""
    names = list(dict.fromkeys(name for part in parts for name in part._classes))
    labels: Any = parts[0].labels if parts else None
    if labels is None or (labels.ndim == 1 and labels.dtype.kind == "f"):
        return names if all(part._classes == names for part in parts) else []
    if labels.ndim == 2:
        if part := next((part for part in parts if len(part._classes) < len(names)), None):
            column = next(name for name in names if name not in part._classes)
            raise ImgpackError(
                f"{_path(part)}: it lacks the label column {column!r}. If that means 0 for all its images, "
                "list every column in --classes."
            )
        return names
    numbered = [part for part in parts if part._classes == numbered_classes(len(part._classes) - 1)]
    if len(numbered) == len(parts):
        return names if all(part._classes for part in parts) else []
    for part in numbered:
        for other in parts:
            is_matched = set(part._classes) <= set(other._classes) or all(map(is_number, other._classes))
            if other not in numbered and not (part._classes and is_matched):
                raise ImgpackError(
                    f"{_path(part)}: its classes have only numbers, but those of {_path(other)} have names, so they "
                    "cannot be matched. Name them in order with --classes."
                )
    return names


def _renumbered(part: Dataset, classes: list[str]) -> Dataset:
    labels, old = part.labels, part._classes
    if labels is None or not classes or classes[: len(old)] == old:
        return part
    if labels.ndim == 2:
        return part._relabelled(labels[:, [old.index(name) for name in classes]], classes)
    numbers = {name: number for number, name in enumerate(classes)}
    new = np.array([numbers[name] for name in old], np.int64)[np.maximum(labels, 0)]
    return part._relabelled(np.where(labels < 0, labels, new), classes)


def _distinct_keys(parts: list[Dataset]) -> dict[int, pa.ChunkedArray]:
    """New keys for each part that repeats an earlier part's, since unpacking and label tables go by key."""
    keys = end_to_end([part._column("key") for part in parts])
    encoded = keys.combine_chunks().dictionary_encode()
    if len(encoded.dictionary) == len(keys):
        return {}
    numbers, owners = encoded.indices.to_numpy(), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    repeats = np.flatnonzero(owners != owners[firsts])
    if len(repeats) == 0:
        return {}
    names = keys.to_pylist()
    taken = set(names)
    for row in repeats.tolist():
        stem, suffix = posixpath.splitext(names[row])
        tries = (b"%s~%d%s" % (stem, number, suffix) for number in itertools.count(owners[row] + 1))
        names[row] = next(name for name in tries if name not in taken)
        taken.add(names[row])
    row, sizes = repeats[0], end_to_end([part._column("size") for part in parts]).to_numpy()
    alike = np.count_nonzero(sizes[repeats] == sizes[firsts[repeats]])
    warnings.warn(
        f"{_path(parts[owners[row]])}: {len(repeats)} keys are also in an earlier source. All are kept, under keys "
        f"such as {decode_key(names[row])!r}."
        + (f" Of these, {alike} agree in size too, and may be the same images twice." if alike else ""),
        ImgpackWarning,
        stacklevel=2,
    )
    starts = np.cumsum([0, *map(len, parts)])
    return {
        owner: pa.chunked_array([names[starts[owner] : starts[owner + 1]]], keys.type)
        for owner in np.unique(owners[repeats]).tolist()
    }
