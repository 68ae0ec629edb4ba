"""A list of image files as one source, perhaps with their labels in memory."""

import hashlib
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from imgpack.dataset import Rejection, View
from imgpack.errors import OptionError
from imgpack.fields import ClassLabels, FlagLabels, Labels, labels_of, numbered_classes
from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix
from imgpack.readers.folders.patterns import SelectedFiles


class FileList(SelectedFiles):
    """The keys are relative to the folder that holds all the files."""

    def __init__(self, files: Sequence[Any]) -> None:
        paths = [os.path.abspath(os.path.expanduser(file)) for file in files]
        folder = os.path.commonpath({os.path.dirname(path) for path in paths})
        self.given = [path[len(folder) :].lstrip("/") for path in paths]
        digest = hashlib.sha256(os.fsencode("\0".join(sorted(set(self.given))))).hexdigest()[:16]
        super().__init__(folder, self.given, f"a list of files, {digest}")

    def arranged(self, view: View, labels: Any) -> View:
        """Puts the view in the list's order, and gives it `labels` unless that is None."""
        places = {key: place for place, key in enumerate(view.keys())}
        kept = np.array([at for at, key in enumerate(self.given) if key in places], np.int64)
        accounted = places.keys() | {key for key, _ in view.rejected}
        lost = [Rejection(key, "it is hidden, or was passed over") for key in self.keys if key not in accounted]
        view = view.subset(np.array([places[self.given[at]] for at in kept], np.int64))
        view = view.changed(rejected=[*view.rejected, *lost])
        return view if labels is None else view.changed(new_labels=labels_in_memory(labels, len(self.given))[kept])


def is_file_list(sources: Sequence[Any]) -> bool:
    def is_image(source: Any) -> bool:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        is_named = suffix(os.path.basename(path)) in PICTURE_SUFFIXES and "://" not in path and "*" not in path
        is_named = is_named and not ("{" in path and not os.path.exists(path))  # a pattern with braces may stack bands
        return is_named and not os.path.isdir(path)

    return all(map(is_image, sources))


def labels_in_memory(given: Any, count: int) -> Labels:
    """Whole numbers are classes, texts are their names, floats are targets, and rows are several of those."""
    if isinstance(given, Mapping | Set):
        raise OptionError("Labels go by the files' order, so give a list, such as [labels[file] for file in files].")
    if getattr(given, "shape", ())[1:] == (1,):  # one column of a data frame
        given = np.ravel(given)
    if len(given) != count:
        raise OptionError(f"There are {count:,} files, but {len(given):,} labels. Give one for each.")
    rows = np.asarray(given).tolist() if hasattr(given, "__array__") else list(given)
    if all(isinstance(row, str) for row in rows):
        classes, numbers = np.unique(rows, return_inverse=True)
        return ClassLabels(numbers.astype(np.int64), classes.tolist())
    if all(isinstance(row, list | tuple | set) and all(isinstance(name, str) for name in row) for row in rows):
        places = {name: place for place, name in enumerate(sorted(set().union(*rows)))}
        return FlagLabels.of_lists([[places[name] for name in row] for row in rows], list(places))
    values = np.array(rows, object if len(set(map(np.shape, rows))) > 1 else None)
    if values.dtype.kind not in "biuf" or values.ndim > 2 or not np.isfinite(values).all():
        raise OptionError("Labels must all be numbers, names, lists of names, or rows of numbers, with none missing.")
    if values.ndim == 2:
        is_flags = np.isin(values, (0, 1)).all()
        return labels_of(values.astype(bool if is_flags else np.float64), numbered_classes(values.shape[1] - 1))
    if values.dtype.kind == "f":
        return labels_of(values.astype(np.float64), [])
    return labels_of(values.astype(np.int64), numbered_classes(int(values.max())))
