"""The rules for labels that could mean several things. Tables and other tools' files share them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError, warn
from imgpack.fields import FlagLabels, Labels, are_numbered, numbered_classes

EITHER_WAY = "they may be lists of classes, or rows of numbers. Give --label-type class or --label-type number"
_LEAST_FOR_DOUBT = 10  # samples; with fewer, each may well have its own class


def from_signs(path: str, labels: np.ndarray, label_type: str | None) -> np.ndarray:
    """Turns labels that are all -1 or 1 into classes 0 and 1. Among other numbers, a negative label means no class."""
    if label_type is None and set(np.unique(labels).tolist()) == {-1, 1}:
        warn(f"{path}: its labels are -1 and 1, which become classes 0 and 1. --label-type class keeps the values.")
        return np.maximum(labels, 0)
    return labels


def counted_from_one(path: str, labels: np.ndarray) -> np.ndarray:
    if (labels == 0).any():
        raise _has_label_zero(path)
    return np.where(labels > 0, labels - 1, labels)


def sets_counted_from_one(path: str, labels: Labels) -> Labels:
    if not are_numbered(labels.classes):
        return labels
    if labels.are_in([0]).any():
        raise _has_label_zero(path)
    return labels.renumbered(np.arange(labels.width) - 1, labels.classes[:-1])


def _has_label_zero(path: str) -> ImgpackError:
    return ImgpackError(f"{path}: it has a label 0, so its labels do not start from 1. Drop --label-base.")


def warn_if_all_differ(what: str, samples: int, classes: int, remedy: str, least: int = _LEAST_FOR_DOUBT) -> None:
    if samples >= least and classes > 0.9 * samples:
        cause = f"its {samples:,} labels make {classes:,} classes, nearly one for each image, so they may be ids,"
        warn(f"{what}: {cause} captions or measurements. {remedy}")


def class_sets(rows: Sequence[Sequence[Any]], label_type: str | None, classes: Sequence[str] = ()) -> FlagLabels:
    """Builds multi-label flags from each sample's list of classes. Class numbers keep their values."""
    names = sorted({str(value) for row in rows for value in row})
    if label_type != "name" and names and all(re.fullmatch(r"0|[1-9][0-9]{0,4}", name) for name in names):
        names = numbered_classes(max(map(int, names)))
    names = list(dict.fromkeys([*classes, *names]))
    numbers = {name: number for number, name in enumerate(names)}
    return FlagLabels.of_lists([[numbers[str(value)] for value in row] for row in rows], names)


def are_class_sets(rows: Sequence[Sequence[Any]], label_type: str | None) -> bool | None:
    """Whether these lists name classes, or are rows of numbers. None if they could be either."""
    if label_type:
        return label_type != "number"
    kinds = {type(value) for row in rows for value in row}
    if float in kinds or bool in kinds:
        return False
    if str in kinds or len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
        return True
    has_repeats = any(len(set(row)) < len(row) for row in rows)
    if has_repeats or all(0 <= value <= 1 for row in rows for value in row):
        return False
    return None


def _bare(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,")


def warn_if_confusable(path: str, names: Sequence[str], may_be_several: bool = True) -> None:
    known = set(names)
    first_spelling = {_bare(name): name for name in reversed(names)}
    for name in names:
        parts = re.split(r"[ ,;|]+", name)
        if (twin := first_spelling[_bare(name)]) != name:
            message = f"{twin!r} and {name!r} look alike, but become two classes."
        elif may_be_several and len(parts) > 1 and known.issuperset(parts):
            message = f"{name!r} becomes one class. If it lists several, give --label-separator."
        else:
            continue
        warn(f"{path}: {message}")
        return
