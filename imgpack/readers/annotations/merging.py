"""Makes one list of each image's objects from several files' drawings, and one description of them all."""

from typing import Any

import numpy as np

from imgpack.fields import (
    MAX_NUMBERED_CLASSES,
    OBJECTS,
    OUTLINES,
    Objects,
    needs_integers,
    numbered_classes,
    shared_ids,
)
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings, Drawn

OWN_PARTS = ("boxes", "labels", "keypoints", OUTLINES)  # which no other number may be called


def merged_objects(found: list[Drawings], catalogue: ImageCatalogue) -> dict[int, list[Drawn]]:
    """Merges each image's objects, with category names where known. It empties the drawings, to save memory."""
    merged: dict[int, list[Drawn]] = {}
    for drawings in found:
        while drawings.objects:
            image, objects = drawings.objects.popitem()
            if unknown := [each.category for each in objects if not _is_known(each.category, drawings.categories)]:
                catalogue.reject(image, f"its category {unknown[0]} is not among those of {drawings.name}")
                continue
            names: dict[Any, str] = drawings.categories
            named = [each._replace(category=names.get(each.category, each.category)) for each in objects]
            _add(merged.setdefault(image, []), named)
    return merged


def _is_known(category: int | str, categories: dict[int, str]) -> bool:
    if isinstance(category, str):
        return True
    return category in categories if categories else 0 <= category < MAX_NUMBERED_CLASSES


def _add(own: list[Drawn], others: list[Drawn]) -> None:
    """Adds objects to `own`, merging duplicates: COCO lists a person in both its instances and its keypoints files."""

    def identity(drawn: Drawn) -> tuple[Any, ...]:
        return drawn.numbers.get("id"), drawn.category, *drawn.box

    places = {identity(each): at for at, each in enumerate(own)}
    for new in others:
        if (at := places.get(identity(new))) is None:
            own.append(new)
            continue
        old = own[at]
        own[at] = old._replace(
            numbers=new.numbers | old.numbers,
            keypoints=old.keypoints or new.keypoints,
            outline=old.outline or new.outline,
        )


def describe_objects(found: list[Drawings], drawn: list[Drawn]) -> Objects:
    classes, category_ids = _classes(found, {each.category for each in drawn})
    kinds = {(name, type(value)) for each in drawn for name, value in each.numbers.items() if name not in OWN_PARTS}
    floats = {name for name, kind in kinds if kind is float or name == "area"}
    where = " + ".join(drawings.name for drawings in found)
    floats = {name for name in floats if not needs_integers(name, _values_of(name, drawn), where)}
    integers = {name for name, _ in kinds} - floats
    used = dict.fromkeys(name for each in drawn for name in each.keypoints or ())
    return Objects(OBJECTS, classes, category_ids, sorted(integers), sorted(floats), **_keypoints(found, list(used)))


def _values_of(name: str, drawn: list[Drawn]) -> np.ndarray:
    values = (each.numbers.get(name, 0) for each in drawn)
    return np.fromiter((value for value in values if abs(value) < 2**63), np.float64)  # the others are rejected


def _classes(found: list[Drawings], used: set[Any]) -> tuple[list[str], list[int | None]]:
    """Returns the classes and their ids.

    Listed classes come first, by id, and then any others, sorted; bare numbers keep their values.
    """
    ids = [{name: number for number, name in sorted(drawings.categories.items())} for drawings in found]
    if used and not any(ids) and all(isinstance(category, int) for category in used):
        return numbered_classes(max(used)), []
    classes = list(dict.fromkeys([*(name for each in ids for name in each), *sorted(map(str, used))]))
    return classes, shared_ids(classes, ids, " + ".join(drawings.name for drawings in found))


def _keypoints(found: list[Drawings], used: list[str]) -> dict[str, Any]:
    """Describes the keypoints. Categories share a keypoint if they give it the same name."""
    if not used:
        return {}
    names = list(dict.fromkeys([*(name for drawings in found for name in drawings.keypoints), *used]))
    counterparts = {name: other for drawings in found for name, other in (drawings.counterparts or {}).items()}
    is_known = counterparts.keys() >= set(names)
    bones = sorted({bone for drawings in found for bone in drawings.skeleton})
    return {
        "keypoints": names,
        "mirrored": [names.index(counterparts[name]) for name in names] if is_known else None,
        "skeleton": [list(map(names.index, bone)) for bone in bones],
    }
