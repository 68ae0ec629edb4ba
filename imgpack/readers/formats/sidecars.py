"""Class names for another tool's files, from the files beside them, and the labels' base."""

import contextlib
import dataclasses
import json
import re
from pathlib import Path

import numpy as np

from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.errors import ImgpackError, warn
from imgpack.fields import MAX_NUMBERED_CLASSES, ClassLabels, FlagLabels, Labels, distinct_names, numbered_classes
from imgpack.options import OpenOptions
from imgpack.readers.formats.records import Classes, Origin
from imgpack.readers.labels import meanings
from imgpack.readers.labels.class_files import from_text
from imgpack.readers.labels.classes import NOT_A_CLASS
from imgpack.readers.labels.text import read_text

CLASS_FILES = ("labels.txt", "classes.txt", "classnames.txt", "class_names.txt", "synsets.txt")


def sidecar_names(options: OpenOptions) -> list[str]:
    """The files beside data files that may be read with them."""
    return [MANIFEST, "features.json", f"{(options.label_key or 'label').replace('/', '-')}.labels.txt", *CLASS_FILES]


def pack_classes(data: Path) -> Classes | None:
    """All the classes of the pack that this data file is in, of which it may hold only some."""
    for folder in data.parents[:2]:
        with contextlib.suppress(OSError, ImgpackError):
            manifest = Manifest.parse((folder / MANIFEST).read_bytes(), MANIFEST)
            if manifest.files.get(data.relative_to(folder).as_posix(), {}).get("size") == data.stat().st_size:
                return Classes(manifest.classes)
    return None


def sidecar_classes(data: Path, column: str, options: OpenOptions) -> Classes | None:
    """From TFDS's `COLUMN.labels.txt` or `features.json`, TF-Slim's `labels.txt`, or a plain list."""
    folder = data.parent
    for name in dict.fromkeys((column.replace("/", "-"), (options.label_key or "label").replace("/", "-"))):
        if (listing := folder / f"{name}.labels.txt").is_file():
            return Classes([line.strip() for line in read_text(listing, options.encoding).strip().split("\n")])
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            features = json.loads((folder / "features.json").read_bytes())["featuresDict"]["features"]
            return Classes(numbered_classes(int(features[name]["classLabel"]["numClasses"]) - 1))
    for path in (folder / name for name in CLASS_FILES if options.label_key is None and (folder / name).is_file()):
        listed = next(reading for reading in from_text(read_text(path, options.encoding)) if not reading.is_sparse)
        names = listed.names
        # A file of this name may also give each image's label.
        if "" in names or any(re.search(r"\.(jpe?g|png)\b", name, re.IGNORECASE) for name in names):
            continue
        if listed.numbers and listed.numbers[-1] < MAX_NUMBERED_CLASSES:
            by_number = dict(zip(listed.numbers, names, strict=True))
            return Classes([by_number.get(n, str(n)) for n in range(listed.numbers[-1] + 1)], Origin.BY_VALUE)
        if not any(name.isdigit() for name in names):
            return Classes(names, Origin.BY_VALUE if names[0].lower() in NOT_A_CLASS else Origin.UNKNOWN)
    return None


def named_labels(path: str, labels: Labels, classes: Classes, options: OpenOptions) -> Labels:
    """Returns the labels with the class names from their files, and with any `label_base` applied."""
    if labels.class_numbers is not None:
        return ClassLabels(*rebased(path, labels.class_numbers, classes, options))
    return column_names(path, labels, classes, options) if labels.width else labels


def column_names(path: str, labels: Labels, classes: Classes, options: OpenOptions) -> Labels:
    """Labels of several columns, under these names if they fit. A list of classes may lack the last ones."""
    labels = dataclasses.replace(labels, classes=numbered_classes(labels.width - 1))
    names = distinct_names(classes.names)
    if options.label_base == 1 and options.labels is None and isinstance(labels, FlagLabels):
        labels = meanings.sets_counted_from_one(path, labels)
        names = names if classes.origin == Origin.UNKNOWN else names[1:]
    if len(names) == labels.width:
        return dataclasses.replace(labels, classes=names)
    is_short = isinstance(labels, FlagLabels) and len(names) > labels.width
    return labels.renumbered(np.arange(labels.width), names) if is_short else labels


def rebased(path: str, labels: np.ndarray, classes: Classes, options: OpenOptions) -> tuple[np.ndarray, list[str]]:
    """The class numbers, from 0 if the options say that they start from 1, and names that fit them."""
    names, origin, _ = classes
    known = labels[labels >= 0]
    least, most = (int(known.min()), int(known.max())) if len(known) else (0, -1)
    if options.label_base == 1 and (least or options.labels is None):  # else it is meant for the table
        labels = meanings.counted_from_one(path, labels)
        most = most - 1
        names = names if origin == Origin.UNKNOWN else names[1:]
    elif options.label_base is None and least > 0:
        is_past_names = bool(names) and most == len(names)
        is_gap_below = origin == Origin.BY_VALUE and names[0].lower() in ("0", *NOT_A_CLASS)
        if is_past_names or is_gap_below or (least == 1 and origin == Origin.UNKNOWN):
            remedy = "They are kept as they are; give --label-base 1 to subtract 1, or --label-base 0 to confirm them."
            warn(f"{path}: its labels run from {least} to {most}, so they may start from 1. {remedy}")
            if is_past_names:
                names = []
    if names and most >= len(names):
        warn(f"{path}: label {most} is past its {len(names)} class names, so they are not used. Give --classes.")
        names = []
    return labels, distinct_names(names) or numbered_classes(most)
