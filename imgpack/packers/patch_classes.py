"""Matches the classes of `edit --annotations` with the pack's, which keep their numbers and category ids."""

import dataclasses

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.manifest import Manifest
from imgpack.errors import ImgpackError, MisreadWarning, listed, warn
from imgpack.fields import Objects, are_numbered, is_number, numbered_classes
from imgpack.packers.changes import check_spellings
from imgpack.readers.annotations.patches import ObjectPatch
from imgpack.readers.labels.class_map_files import NO_CLASS, as_number
from imgpack.readers.labels.classes import spelled_as_in
from imgpack.readers.labels.noted_maps import all_noted_maps, classes_mapped_in

DROPPED_CLASS = -1


def matched_classes(patch: ObjectPatch, pack: View, label_type: str | None) -> tuple[Objects, np.ndarray]:
    """Returns the pack's objects field with any new classes, and the number in it of each of the patch's classes."""
    own = pack.fields.objects
    given = patch.objects
    manifest = pack.source.manifest
    assert own and manifest
    used = np.unique(np.concatenate([image.columns["labels"] for image in patch.images])).tolist()
    if not used:
        names = {}
    elif _has_bare_numbers(patch, own, label_type):
        names = _by_place(patch, used, own, manifest, label_type)
    else:
        names = _by_name(patch, used, own, manifest)
    classes = list(dict.fromkeys([*own.classes, *filter(None, names.values())]))
    if own.classes and are_numbered(own.classes) and (new := classes[len(own.classes) :]):
        if not all(map(is_number, new)):
            cause = f"it names classes ({listed(map(repr, new), 3)}), but those of {pack.path} have only numbers"
            raise ImgpackError(f"{patch.name}: {cause}. Name the pack's first, with --class-map.")
        classes = numbered_classes(max(map(int, classes))) or classes
    check_spellings(own.classes, classes, patch.name)
    places = {name: place for place, name in enumerate(classes)}
    labels = np.full(len(given.classes), DROPPED_CLASS)
    for label, name in names.items():
        labels[label] = DROPPED_CLASS if name is None else places[name]
    return dataclasses.replace(own, classes=classes, category_ids=_category_ids(own, given, classes)), labels


def _has_bare_numbers(patch: ObjectPatch, own: Objects, label_type: str | None) -> bool:
    given = patch.objects
    if not are_numbered(given.classes):
        return False
    if patch.is_table:
        return label_type != "name"
    return not (given.category_ids and set(given.classes) <= set(own.classes))  # which may have digits for names


def _by_place(
    patch: ObjectPatch, used: list[int], own: Objects, manifest: Manifest, label_type: str | None
) -> dict[int, str | None]:
    has_other_ids = any(number not in (None, place) for place, number in enumerate(own.category_ids))
    if patch.is_table and has_other_ids and label_type != "class":
        cause = "its classes are numbers, which could be category ids or places in the pack's list"
        raise ImgpackError(f"{patch.name}: {cause}. Write their names; or give --label-type class, if they are places.")
    if used[-1] >= len(own.classes) and not are_numbered(own.classes):
        cause = f"it has class {used[-1]}, but the pack has {len(own.classes)} classes, which count from 0"
        raise ImgpackError(f"{patch.name}: {cause}. To add a class, give the classes' names with the annotations.")
    if classes_mapped_in(manifest) and label_type != "class":
        cause = "its class numbers are taken as the pack's, which a class map has changed from the source's"
        warn(f"{patch.name}: {cause}. To settle it, give the classes' names with the annotations.", MisreadWarning)
    return {label: own.classes[label] if label < len(own.classes) else str(label) for label in used}


def _by_name(patch: ObjectPatch, used: list[int], own: Objects, manifest: Manifest) -> dict[int, str | None]:
    """A name that the pack lacks follows the class maps that the pack was made and edited with."""
    known = set(own.classes)
    given = {label: spelled_as_in(known, patch.objects.classes[label]) for label in used}
    mapped = {name: _after_maps(name, manifest, own.classes) for name in given.values()}
    if twofold := [name for name, new in mapped.items() if name in known and new != name]:
        names = listed(map(repr, twofold), 3)
        cause = f"its {names} is taken as the pack's class, though a class map changed that name"
        warn(f"{patch.name}: {cause}. Check that the file has the pack's names, not the source's.", MisreadWarning)
    unchanged = [name for name, new in mapped.items() if new == name]
    if back := [name for name in unchanged if name in classes_mapped_in(manifest) - known]:
        names = listed(map(repr, back), 3)
        cause = f"it brings back the class {names}, which a class map changed on the way to the pack"
        warn(f"{patch.name}: {cause}. Give that --class-map again, if it still holds.")
    if dropped := [name for name, new in mapped.items() if new is None and name not in known]:
        cause = f"its objects of {listed(map(repr, dropped), 3)} are left out, since the pack's class map drops that"
        warn(f"{patch.name}: {cause}. To keep them, give their class a new name.")
    return {label: name if name in known else mapped[name] for label, name in given.items()}


def _after_maps(name: str, manifest: Manifest, classes: list[str]) -> str | None:
    for class_map in all_noted_maps(manifest):
        target = class_map.entries.get(name, name)
        if target == name:
            continue
        if target is None or (str(target).lower() in NO_CLASS and target not in classes):
            return None
        number = None if target in classes else as_number(target)
        name = classes[number] if number is not None and number < len(classes) else str(target)
    return name


def _category_ids(own: Objects, given: Objects, classes: list[str]) -> list[int | None]:
    """A new class keeps the id that its file gives it, unless that is taken."""
    if not own.category_ids:
        return []
    ids = list(own.category_ids)
    stated = dict(zip(given.classes, given.category_ids, strict=False))
    for name in classes[len(ids) :]:
        is_free = stated.get(name) not in (None, *ids)
        ids.append(stated[name] if is_free else max((each for each in ids if each is not None), default=0) + 1)
    return ids
