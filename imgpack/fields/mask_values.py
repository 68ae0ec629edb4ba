"""Which numbers some masks hold, and whether those clash with the padding or the class list.

They are listed if all are whole numbers from 0 to 255. Of any others, only the least and the greatest are kept.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from imgpack.errors import listed, warn
from imgpack.fields.field import Field
from imgpack.fields.mask_changes import IGNORED
from imgpack.fields.masks import Mask, class_masks

HeldValues = dict[str, list[float]]  # by field; rising
_FEW_CLASSES = 50  # a mask of classes has a number below this; shades such as 85 and 170 lie further apart
_NEARLY_WHITE = range(250, IGNORED)  # the soft edge of a white object
_RUNS_SHOWN = 16


def values_in(mask: np.ndarray) -> list[float]:
    if mask.dtype != np.uint8:
        finite = mask[np.isfinite(mask)] if mask.dtype.kind == "f" else mask
        ends = [finite.min().item(), finite.max().item()] if finite.size else []
        if not (ends and _are_listed(ends)):
            return ends
    counts = Image.fromarray(mask.astype(np.uint8, copy=False)).histogram()  # much faster than NumPy's counts
    return [value for value, count in enumerate(counts) if count]


def merged_values(parts: Iterable[Mapping[str, Sequence[float]]]) -> HeldValues:
    held: HeldValues = {}
    for part in parts:
        for name, values in part.items():
            both = sorted({*held.get(name, ()), *values})
            held[name] = both if _are_listed(both) else [both[0], both[-1]]
    return held


def values_in_words(held: HeldValues) -> str:
    texts = {name: _in_words(values) for name, values in held.items()}
    return "; ".join(text if len(texts) == 1 else f"{name} has {text}" for name, text in texts.items())


def warn_of_clashes(path: str, fields: Sequence[Field], held: HeldValues, with_drops: Collection[str]) -> None:
    """In the masks that `with_drops` names, 255 stands only for what the user has dropped."""
    with_classes = class_masks(fields)
    for mask in fields:
        if isinstance(mask, Mask) and (values := held.get(mask.name)):
            kept = [value for value in values if value != IGNORED or mask.name not in with_drops]
            for cause in _clashes(mask, kept or values, takes_class_map=mask in with_classes):
                warn(f"{path}: its {mask.name} holds {_in_words(values)}. {cause}.")


def _clashes(mask: Mask, values: list[float], takes_class_map: bool) -> Iterator[str]:
    if cause := _why_not_ignored(mask, values):
        remedy = _remedy_for_padding(mask, values, takes_class_map)
        yield f"{cause}, but recipes pad masks with {IGNORED} too, and losses often ignore it. {remedy}"
    count = len(mask.classes)
    unnamed = [value for value in values if value != IGNORED and not 0 <= value < count]
    if count and unnamed:
        remedy = "Give --classes with each class's number, or renumber or drop the values with --class-map"
        if unnamed == [count]:
            remedy = f"Give --label-base 1 if they count from 1, or --class-map {count}=none if {count} is no class"
        yield f"Its {count} classes count from 0, so none is {listed(unnamed, 3, ' or ')}. {remedy}"


def _remedy_for_padding(mask: Mask, values: list[float], takes_class_map: bool) -> str:
    another_fill = f"Give the recipe mask_fill={{{mask.name!r}: 0}}, or another value"
    if not (takes_class_map and _are_listed(values)):
        return another_fill
    if len(mask.classes) == IGNORED + 1 and len(values) < _FEW_CLASSES:  # a class map has named the values
        return "To number the classes from 0, give their names as --classes beside the class map"
    if len(values) <= 2:
        return f"Give --class-map {IGNORED}=1"
    if _is_soft(values):  # so are depths, which a threshold would ruin
        return f"{another_fill}; or give --mask-threshold 127, if it marks one class"
    return "Number them from 0 with --class-map, or give the recipe another mask_fill"


def _why_not_ignored(mask: Mask, values: list[float]) -> str | None:
    """Many data sets mean 255 as "no class", which is no clash."""
    if len(mask.classes) > IGNORED and values[-1] >= IGNORED:
        return f"{IGNORED} is the class {mask.classes[IGNORED]!r}"
    if IGNORED not in values or not _are_listed(values):
        return None
    class_numbers = range(1, max(_FEW_CLASSES, len(mask.classes)))
    if _is_soft(values) or not any(value in class_numbers for value in values):
        return f"{IGNORED} seems to mark an object"
    return None


def _is_soft(values: list[float]) -> bool:
    return sum(value in _NEARLY_WHITE for value in values) > 1


def _are_listed(values: Sequence[float]) -> bool:
    return all(isinstance(value, int) and 0 <= value <= 255 for value in values)


def _in_words(values: list[float]) -> str:
    if not _are_listed(values):
        return f"numbers from {values[0]:.7g} to {values[-1]:.7g}"
    texts = []
    for _, run in itertools.groupby(enumerate(values), key=lambda item: item[1] - item[0]):
        numbers = [str(value) for _, value in run]
        texts += numbers if len(numbers) < 3 else [f"{numbers[0]} to {numbers[-1]}"]
    return listed(texts, _RUNS_SHOWN) or "no numbers"
