"""Class names for another tool's files, from the files beside them, and the labels' base."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np

from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.errors import ImgpackError, warn
from imgpack.fields import MAX_NUMBERED_CLASSES, numbered_classes
from imgpack.options import OpenOptions
from imgpack.readers.formats.records import Classes, Origin
from imgpack.readers.labels.text import read_text

CLASS_FILES = ("labels.txt", "classes.txt", "classnames.txt", "class_names.txt", "synsets.txt")
_NOT_A_CLASS = ("background", "__background__", "_background_", "dummy", "unused")


def pack_classes(data: Path) -> Classes | None:
    """All the classes of the pack that this data file is in, of which it may hold only some."""
    for folder in data.parents[:2]:
        with contextlib.suppress(OSError, ImgpackError):
            manifest = Manifest.parse((folder / MANIFEST).read_bytes(), MANIFEST)
            if manifest.files.get(data.relative_to(folder).as_posix(), {}).get("size") == data.stat().st_size:
                return Classes(manifest.classes)
    return None


def sidecar_classes(data: Path, label_key: str | None) -> Classes | None:
    """From TFDS's `label.labels.txt` or `features.json`, TF-Slim's `labels.txt`, or a plain list."""
    folder, field = data.parent, (label_key or "label").replace("/", "-")
    if (listing := folder / f"{field}.labels.txt").is_file():
        return Classes(_lines(listing))
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        features = json.loads((folder / "features.json").read_bytes())["featuresDict"]["features"]
        return Classes(numbered_classes(int(features[field]["classLabel"]["numClasses"]) - 1))
    for lines in (_lines(folder / name) for name in CLASS_FILES if label_key is None and (folder / name).is_file()):
        pairs = [re.fullmatch(r"([0-9]{1,9})\s*[:,\t ]\s*(.+)", line) for line in lines]
        names = {int(pair[1]): pair[2] for pair in pairs if pair}
        if lines and len(names) == len(lines) and max(names) < min(2 * len(lines) + 1, MAX_NUMBERED_CLASSES):
            return Classes([names.get(number, str(number)) for number in range(max(names) + 1)], Origin.BY_VALUE)
        # A file of this name may also give each image's label.
        if lines and "" not in lines and not any(re.search(r"^[0-9]+$|\.(jpe?g|png)\b", x, re.I) for x in lines):
            return Classes(lines, Origin.BY_VALUE if lines[0].lower() in _NOT_A_CLASS else Origin.UNKNOWN)
    return None


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).strip().splitlines()]


def rebased(path: str, labels: np.ndarray, classes: Classes, options: OpenOptions) -> tuple[np.ndarray, list[str]]:
    """The class numbers, from 0 if the options say that they start from 1, and names that fit them."""
    names, origin = classes
    known = labels[labels >= 0]
    least, most = (int(known.min()), int(known.max())) if len(known) else (0, -1)
    if options.label_base == 1:
        if least == 0 <= most:
            raise ImgpackError(f"{path}: it has a label 0, so its labels do not start from 1. Drop --label-base.")
        labels, most = np.where(labels > 0, labels - 1, labels), most - 1
        names = names if origin == Origin.UNKNOWN else names[1:]
    elif options.label_base is None and least > 0:
        is_past_names = bool(names) and most == len(names)
        is_gap_below = origin == Origin.BY_VALUE and names[0].lower() in ("0", *_NOT_A_CLASS)
        if is_past_names or is_gap_below or (least == 1 and origin == Origin.UNKNOWN):
            remedy = "They are kept as they are; give --label-base 1 to subtract 1, or --label-base 0 to confirm them."
            warn(f"{path}: its labels run from {least} to {most}, so they may start from 1. {remedy}")
            if is_past_names:
                names = []
    if names and most >= len(names):
        warn(f"{path}: label {most} is past its {len(names)} class names, so they are not used. Give --classes.")
        names = []
    if len(set(names)) < len(names):  # ImageNet has two cranes, and classes are matched by name
        names = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names)]
    return labels, names or numbered_classes(most)
