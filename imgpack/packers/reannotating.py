"""`edit --annotations`: gives the new objects the pack's classes and numbers, and puts them in the old ones' place."""

import dataclasses
import itertools
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from imgpack.dataset import Blobs, FieldStore, MemorySource, View
from imgpack.dataset.converted import ReplacedBlobs
from imgpack.errors import ImgpackError, MisreadWarning, counted, listed, warn
from imgpack.fields import OBJECTS, OUTLINES, Objects, Outlines, are_numbered
from imgpack.fields.objects import Columns
from imgpack.fields.outline_checks import checked_outlines
from imgpack.fields.outlines import object_areas
from imgpack.options import OpenOptions, warn_of_idle
from imgpack.packers.changes import Change, check_share_classes, label_type_for
from imgpack.packers.patch_classes import DROPPED_CLASS, matched_classes
from imgpack.readers.annotations.patches import ObjectPatch, PatchedImage, read_patch

_DERIVED = ("id", "area", "category_id", "num_keypoints")  # numbers that are made up where the files lack them
_NO_CATEGORY = -1
_ROUNDING = 0.001  # pixels
_BLANKS = {"group_id": -1}  # what stands for no value, where that is not 0
_LEAST_FOR_DOUBT = 5  # images


def reannotate(changes: dict[str, Change], options: OpenOptions) -> None:
    views = {split: change.after for split, change in changes.items()}
    longest = max(views.values(), key=lambda view: len(view.classes))
    _check_takes_objects(list(views.values()), longest)
    label_type = options.label_type or (label_type_for(longest.classified) if longest.fields.objects else None)
    patch = read_patch(views, dataclasses.replace(options, label_type=label_type))
    if not patch.is_table:
        warn_of_idle(patch.name, options, ["label_column", "label_type"], "a table of boxes")
    unnamed = sum(map(len, views.values())) - len(patch.images)

    objects = patch.objects
    has_outlines = patch.has_outlines
    labels = np.arange(len(patch.objects.classes))
    if own := longest.fields.objects:
        with_classes, labels = matched_classes(patch, longest, label_type)
        if unnamed or not _new_parts(patch, longest.fields):
            objects = own
            has_outlines = OUTLINES in longest.fields.parts
        objects = dataclasses.replace(objects, classes=with_classes.classes, category_ids=with_classes.category_ids)
        _warn_of_other_parts(patch, longest.fields, objects, has_outlines)
    elif unnamed:
        warn(
            f"{patch.name}: {longest.path} had no objects, so the {counted(unnamed, 'image')} not named here get none."
        )

    ids = _unused_ids(views, patch)
    images = [_conformed(image, patch, objects, labels, ids) for image in patch.images]
    for split, change in changes.items():
        _replace(change, [image for image in images if image.split == split], objects, has_outlines)
    emptied = []
    for split, change in changes.items():
        emptied += [key for key, old, new in change.reannotations(split) if old and not new]
    if len(emptied) >= _LEAST_FOR_DOUBT and 2 * len(emptied) > len(images):
        cause = f"it names {counted(len(emptied), 'image')} ({listed(emptied, 3)}) with no objects, so they lose theirs"
        warn(f"{patch.name}: {cause}. To keep an image's objects, leave the image out of the file.", MisreadWarning)


def _check_takes_objects(views: list[View], longest: View) -> None:
    for view in views:
        if view.labels_at(slice(0)).exist:
            cause = "it has labels of whole images, and so can have no objects"
            raise ImgpackError(f"{view.path}: {cause}. Pack it again with --no-labels and --annotations.")
        if view.fields.parts != longest.fields.parts:
            raise ImgpackError(f"{view.path}: its fields are not those of {longest.path}. Edit each by itself.")
    check_share_classes(views, longest)


def _is_filled(name: str, columns: Columns) -> bool:
    return bool((columns[name] != _BLANKS.get(name, 0)).any())


def _new_parts(patch: ObjectPatch, store: FieldStore) -> list[str]:
    """The parts of the patch's objects, such as keypoints, that hold data and that the pack's objects lack."""
    lacking = [name for name in patch.objects.parts if name not in (*store.parts, *_DERIVED)]
    filled = [name for name in lacking if any(_is_filled(name, image.columns) for image in patch.images)]
    return filled + ([OUTLINES] if patch.has_outlines and OUTLINES not in store.parts else [])


def _warn_of_other_parts(patch: ObjectPatch, before: FieldStore, objects: Objects, has_outlines: bool) -> None:
    assert before.objects
    after = {*objects.parts, *([OUTLINES] if has_outlines else [])}
    given = {*patch.objects.parts, *([OUTLINES] if patch.has_outlines else [])}
    if left_out := [name for name in _new_parts(patch, before) if name not in after]:
        cause = f"its objects' {', '.join(left_out)} are left out, since the pack's other objects have none"
        warn(f"{patch.name}: {cause}. Annotations that name every image can add them.")
    stored = before.objects.stored_in(before.values[OBJECTS]).columns
    held = [name for name in stored if name not in _DERIVED and _is_filled(name, stored)]
    if OUTLINES in before.parts:
        held.append(OUTLINES)
    lacking = [name for name in held if name not in given]
    if lacking and any(len(image.columns["boxes"]) for image in patch.images):
        outcome = "the new objects get empty ones, or 0" if after.issuperset(lacking) else "the pack loses them"
        warn(
            f"{patch.name}: it lacks the pack's {', '.join(lacking)}, so {outcome}. Add them to the file to keep them."
        )


def _unused_ids(views: dict[str, View], patch: ObjectPatch) -> Iterator[int]:
    """Object ids above those of the objects that stay, so that repeating an edit gives the same ids."""
    highest = 0
    for split, view in views.items():
        objects = view.fields.object_rows(view.rows())
        if objects and "id" in objects.columns:
            stays = ~np.isin(objects.owners, [image.row for image in patch.images if image.split == split])
            highest = max(highest, int(objects.columns["id"][stays].max(initial=0)))
    return itertools.count(highest + 1)


def _conformed(
    image: PatchedImage, patch: ObjectPatch, objects: Objects, labels: np.ndarray, ids: Iterator[int]
) -> PatchedImage:
    """Gives an image's new objects the columns of `objects`. `labels` maps the patch's classes to the pack's."""
    is_kept = labels[image.columns["labels"]] != DROPPED_CLASS
    given = {name: values[is_kept] for name, values in image.columns.items()}
    given["labels"] = labels[given["labels"]]
    count = len(given["labels"])
    each = [msgspec.Raw(b"[]")] * len(is_kept)
    if image.outlines:
        each = msgspec.json.decode(image.outlines, type=list[msgspec.Raw])
    outlines = msgspec.json.encode(list(itertools.compress(each, is_kept)))
    if objects.keypoints and "keypoints" in given:
        given["keypoints"] = _keypoints_as(objects, patch, given["keypoints"])
        given.setdefault("num_keypoints", (given["keypoints"][..., 2] > 0).sum(axis=1))
    if "id" in objects.parts and "id" not in given:
        given["id"] = np.fromiter(ids, np.int64, count)
    if "area" in objects.parts and "area" not in given:
        given["area"] = object_areas(checked_outlines(outlines, image.size), given["boxes"], image.size)
    given["category_id"] = _category_ids(objects, given)
    columns = {
        name: np.full((count, *kind.shape), _BLANKS.get(name, 0), kind.base) for name, kind in objects.types.items()
    }
    for name in columns.keys() & given.keys():
        if name in objects.integers and (given[name] % 1).any():
            cause = f"its objects' {name!r} has fractions, but the pack stores integers"
            raise ImgpackError(f"{patch.name}: {cause}. Round them, or pack again.")
        columns[name][:] = given[name]
    return image._replace(columns=columns, outlines=outlines)


def _category_ids(objects: Objects, given: Columns) -> np.ndarray:
    """The pack's id for each object's class. Where a class has none, the file's own stays."""
    ids = np.array(given.get("category_id", np.full(len(given["labels"]), _NO_CATEGORY)))
    for at, label in enumerate(given["labels"].tolist() if objects.category_ids else ()):
        if objects.category_ids[label] is not None:
            ids[at] = objects.category_ids[label]
    return ids


def _keypoints_as(objects: Objects, patch: ObjectPatch, points: np.ndarray) -> np.ndarray:
    """Puts keypoints in the pack's order. They match by name, or by position if either list's names are numbers."""
    own = objects.keypoints
    given = patch.objects.keypoints
    if len(own) == len(given) and (are_numbered(own) or are_numbered(given)):
        return points
    if are_numbered(given) or not set(given) <= set(own):
        cause = f"its {len(given)} keypoints ({listed(given, 3)}) are not the pack's {len(own)} ({listed(own, 3)})"
        raise ImgpackError(f"{patch.name}: {cause}. Give them the pack's names, or pack again.")
    placed = np.zeros((len(points), len(own), 3), np.float32)
    placed[:, list(map(own.index, given))] = points
    return placed


def _replace(change: Change, images: list[PatchedImage], objects: Objects, has_outlines: bool) -> None:
    view = change.after
    old = change.after.fields
    keeps_its_form = old.objects is not None and old.objects.conflict_with(objects) is None
    keeps_its_form = keeps_its_form and _form(old) == (objects.types, has_outlines)
    if keeps_its_form:
        images = _differing(images, old)
        column = old.values[OBJECTS]
    else:  # then the files name every image that has objects
        column = objects.to_arrow([{name: [] for name in objects.parts}]).take(np.zeros(len(view), np.int64))
    rows = np.array([image.row for image in images], np.int64)
    places = np.arange(len(view))
    places[rows] = len(view) + np.arange(len(rows))
    column = pa.concat_arrays([column, objects.to_arrow([image.columns for image in images])]).take(places)
    new = FieldStore([objects], {OBJECTS: column})
    if has_outlines:
        none = Blobs(MemorySource(view.path, view.column("key"), [b"[]"] * len(view)))
        outlines = {image.row: image.outlines or b"[]" for image in images}
        replaced = ReplacedBlobs(OUTLINES, old.blobs[OUTLINES] if keeps_its_form else none, outlines)
        new |= FieldStore([Outlines(OUTLINES)], blobs={OUTLINES: Blobs(replaced)})
    store = old | new
    if twice := {name for name in new.parts if store.parts.count(name) > 1}:
        raise ImgpackError(f"{view.path}: it has a field called {min(twice)!r}. Rename that value of the objects.")
    change.after = view.changed(new_fields=store.in_order_of(old.fields) if keeps_its_form else store)
    change.is_reannotated[rows if keeps_its_form else slice(None)] = True


def _form(store: FieldStore) -> tuple[dict[str, np.dtype], bool]:
    return store.objects.types if store.objects else {}, OUTLINES in store.parts


def _differing(images: list[PatchedImage], store: FieldStore) -> list[PatchedImage]:
    """The images whose new objects differ from those in the pack."""
    rows = np.array([image.row for image in images], np.int64)
    differing = []
    for image, old in zip(images, store.needed_for(["boxes", OUTLINES]).contents(rows), strict=True):
        has_same_numbers = all(_are_same(name, new, old[OBJECTS][name]) for name, new in image.columns.items())
        if not (has_same_numbers and old.get(OUTLINES, image.outlines) == image.outlines):
            differing.append(image)
    return differing


def _are_same(name: str, new: np.ndarray, old: np.ndarray) -> bool:
    """Boxes get a tolerance, since a corner that was written as a width or a fraction comes back a little rounded."""
    if name == "boxes" and new.shape == old.shape:
        return np.allclose(new, old, rtol=0, atol=_ROUNDING)
    return np.array_equal(new, old)
