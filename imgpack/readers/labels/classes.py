"""Class maps: given by the user, taken from numbers, and applied to a dataset by name."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.errors import ImgpackError, ImgpackWarning, OptionError
from imgpack.options import PathLike
from imgpack.readers.labels.text import read_text

MAX_NUMBERED_CLASSES = 1_000_000


def read_classes(given: PathLike | Sequence[str]) -> list[str]:
    """From a list, a pack, a file with a name on each line or a JSON list, or names between commas."""
    if not isinstance(given, str | os.PathLike):
        names = [str(name) for name in given]
    elif os.path.isfile(manifest := os.path.join(given, MANIFEST)):
        return Manifest.parse(Path(manifest).read_bytes(), manifest).classes
    elif os.path.isfile(given):
        names = _names_in(str(given), read_text(given).strip())
    elif "," in str(given):
        names = [name.strip() for name in str(given).split(",")]
    else:
        raise ImgpackError(f"{given}: not a pack or a file of class names. Give one, or names between commas.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated or not names or "" in names:
        cause = f"names {repeated[0]!r} twice" if repeated else "has an empty entry, which would shift the numbers"
        raise OptionError(f"{given}: the class list {cause}. Give each class once, in order.")
    return names


def _names_in(path: str, text: str) -> list[str]:
    if not path.lower().endswith(".json"):
        return [line.strip() for line in text.splitlines()]
    try:
        names = json.loads(text)
    except ValueError:
        names = None
    if not isinstance(names, list):
        raise ImgpackError(f"{path}: expected a JSON list of class names, in order.")
    return [str(name) for name in names]


def is_number(name: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", name) is not None


def numbered_classes(largest: int) -> list[str]:
    """Names for integer labels that keep their values. Ids too large to be class numbers get none."""
    return [str(number) for number in range(largest + 1 if largest < MAX_NUMBERED_CLASSES else 0)]


def by_value(path: str, names: list[str]) -> list[str]:
    """The class list in which a folder called 10 is class 10."""
    values = {int(name): name for name in names if is_number(name) and int(name) < MAX_NUMBERED_CLASSES}
    if len(values) < len(names):
        odd = next(name for name in names if name not in values.values())
        raise ImgpackError(
            f"{path}: folder {odd!r} is no class number of its own. Rename it, or drop --numeric-classes."
        )
    return [values.get(number, str(number)) for number in range(max(values, default=-1) + 1)]


def warn_if_numeric(path: str, names: list[str]) -> None:
    if all(map(is_number, names)) and (moved := [(n, name) for n, name in enumerate(names) if int(name) != n]):
        warnings.warn(
            f"{path}: folder names sort as text, as in torchvision, so folder {moved[0][1]!r} gets label "
            f"{moved[0][0]}. To use their values, give --numeric-classes.",
            ImgpackWarning,
            stacklevel=2,
        )


def check_listed(path: str, found: Sequence[str], classes: Sequence[str]) -> None:
    if missing := sorted(set(found) - set(classes)):
        raise ImgpackError(
            f"{path}: --classes lacks {len(missing)} of its classes ({', '.join(map(repr, missing[:5]))}). "
            "Add them to the list."
        )


def with_classes(dataset: Dataset, classes: list[str]) -> Dataset:
    """Renumber by name. Labels that had only numbers for names keep their values and get these names."""
    labels, old, path = dataset.labels, dataset.classes, dataset._source.path
    if labels is None or old == classes or (labels.ndim == 1 and labels.dtype.kind == "f"):
        return dataset
    numbers = {name: number for number, name in enumerate(classes)}
    if labels.ndim == 2:
        check_listed(path, old, classes)
        columns = np.zeros((len(labels), len(classes)), labels.dtype)
        columns[:, [numbers[name] for name in old]] = labels
        return dataset._relabelled(columns, classes)
    used = np.unique(labels[labels >= 0]).tolist()
    if old == numbered_classes(len(old) - 1) and not (old and {old[label] for label in used} <= numbers.keys()):
        if used and used[-1] >= len(classes):
            raise ImgpackError(f"{path}: label {used[-1]} is past the {len(classes)} names of --classes. Add more.")
        return dataset._relabelled(labels, classes)
    check_listed(path, [old[label] for label in used], classes)
    renumbered = np.array([numbers.get(name, -1) for name in old], np.int64)[np.maximum(labels, 0)]
    return dataset._relabelled(np.where(labels < 0, labels, renumbered), classes)
