"""`--append`: works out what a source has gained, and refuses if it has lost or changed anything."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset import Dataset, View, view_of
from imgpack.dataset.index import decode_key, labels_in
from imgpack.dataset.manifest import DROPPED, WHOLE, Manifest
from imgpack.errors import ImgpackError, OptionError, counted, listed, warn
from imgpack.fields import Array, Labels, Mask, Objects, array_fields, field_conflict, is_number
from imgpack.options import RECORDED_IF_GIVEN, OpenOptions, PackOptions
from imgpack.packers.compare import compare
from imgpack.readers.api import open_splits
from imgpack.readers.labels.class_map_files import ClassMap, ReadyClassMap, as_number
from imgpack.readers.labels.class_maps import mapped
from imgpack.readers.labels.classes import in_spelling_of
from imgpack.readers.labels.noted_maps import (
    WHEN_EDITED,
    WHEN_PACKED,
    all_noted_maps,
    classes_mapped_before,
    classes_mapped_in,
    given_class_map,
    note_of_maps,
    noted_maps,
)
from imgpack.readers.python.source import PythonSource
from imgpack.readers.steps import Openable
from imgpack.storage import Place, join

_FOLDER_OPTIONS = ("numeric_classes", "class_depth", "no_labels")  # the manifest records these if given
_MASK_OPTIONS = ("mask_channel", "mask_threshold", "label_base")  # and these, if the masks were read anew
_PIXEL_OPTIONS = ("pixels", "nodata")
_LISTED = 20  # the most faulty samples that a message names


def own_options(place: Place, earlier: dict[str, Manifest], asked: PackOptions, given: dict[str, Any]) -> PackOptions:
    """Fills in the options that the pack was made with. An option that was given must agree with the pack's."""
    manifest = next(iter(earlier.values()))
    own = {name: manifest.options[name] for name in asked.recorded() if name in manifest.options}
    own |= {name: manifest.options.get(name) for name in RECORDED_IF_GIVEN}
    own["format"] = manifest.format
    for name in own.keys() & given.keys():
        if getattr(asked, name) != own[name]:
            remedy = "--append uses the pack's own options, so leave it out."
            raise OptionError(f"{place.root} was packed with {name}={own[name]!r}, not {given[name]!r}. {remedy}")
    if WHOLE in earlier and own.get("split"):
        raise ImgpackError(f"{place.root}: this is one of the splits that --split made. Append to the folder above it.")
    return dataclasses.replace(asked, **own)


def open_as_packed(source: Openable, opening: OpenOptions, packs: dict[str, Manifest]) -> dict[str, View]:
    """Opens the source's splits, reading its folders and classes as they were read when `packs` were made."""
    manifest = next(iter(packs.values()))
    noted = manifest.options
    if opening.class_depth and opening.class_depth != noted.get("class_depth", opening.class_depth):
        raise OptionError(f"The pack was made with --class-depth {noted['class_depth']}, which is used. Leave it out.")
    opening = dataclasses.replace(opening, **{name: noted[name] for name in _FOLDER_OPTIONS if name in noted})
    if opening.masks or (isinstance(source, Dataset) and _has_masks_from_python(view_of(source))):
        opening = _filled_in(opening, _MASK_OPTIONS, noted)
    if opening.drop_fields is None:
        opening = dataclasses.replace(opening, drop_fields=noted.get("drop_fields"))
    if manifest.bands:
        opening = _filled_in(opening, _PIXEL_OPTIONS, noted)
    when_packed, when_edited = _maps_to_follow(manifest, given_class_map(opening))
    opening = dataclasses.replace(opening, class_map=ReadyClassMap(when_packed[0]) if when_packed else None)
    known = {name for pack in packs.values() for name in pack.classes}
    splits = open_splits(source, opening, known.union(*(each.names for each in when_edited)))
    splits = {name: _with_packed_bands(view, manifest) for name, view in splits.items()}
    for class_map in when_edited:
        splits = {
            name: view.changed(fields_before_edits=(*view.fields_before_edits, view.fields))
            for name, view in splits.items()
        }
        splits = mapped(class_map, splits)
    if opening.classes is None and all_noted_maps(manifest):
        for view in splits.values():
            _check_numbers_are_named(view, known)
    return splits


def _check_numbers_are_named(view: View, packed_classes: set[str]) -> None:
    """A pack does not record a class list that named the numbers after its map, so they would become new classes."""
    if not view.source.may_be_partial or not packed_classes or any(map(is_number, packed_classes)):
        return
    if numbers := list(filter(is_number, view.classified.classes)):
        cause = f"their class {numbers[0]} is a number, and all the pack's classes have names"
        remedy = "Give their classes' names with classes=, using the same list as before if the pack was made with one"
        raise ImgpackError(f"{view.path}: nothing was appended, since {cause}. {remedy}.")


def _has_masks_from_python(view: View) -> bool:
    """Like the masks that `masks` names, and unlike a pack's, these have not been converted yet."""
    return isinstance(view.source, PythonSource) and bool(view.fields.masks)


def _filled_in(opening: OpenOptions, names: tuple[str, ...], noted: dict[str, Any]) -> OpenOptions:
    """Takes the pack's value for each of these options that was not given."""
    left_out = [name for name in names if name in noted and getattr(opening, name) is None]
    return dataclasses.replace(opening, **{name: noted[name] for name in left_out})


def _with_packed_bands(view: View, manifest: Manifest) -> View:
    """A source that chooses no bands gets the pack's choice. One that does must make the same."""
    bands = view.bands
    chosen = manifest.options.get("bands")
    if bands.chosen is None:
        bands = bands.choosing(chosen, view.path)
    every = list(range(bands.stored))
    is_known = chosen or bands.stored == manifest.bands.stored  # a pack of a pack does not know the first one's choice
    if bands.noted() != manifest.bands.noted() or (is_known and list(bands.chosen or every) != (chosen or every)):
        packed = manifest.bands.in_words() + (f"; packed with bands={chosen}" if chosen else "")
        cause = f"its pixels ({bands.in_words()}) are not those of the pack ({packed})"
        raise ImgpackError(f"{view.path}: nothing was appended, since {cause}. Pack it into a new folder.")
    return view.changed(new_bands=bands)


def _maps_to_follow(manifest: Manifest, given: ClassMap | None) -> tuple[list[ClassMap], list[ClassMap]]:
    """The class maps to apply to the source: first those used in packing, then those used in edits."""
    if given and not any(map(given.says_the_same_as, all_noted_maps(manifest))):
        return [given], []  # it replaces all recorded maps; `compare` shows whether it has the same effect
    return noted_maps(manifest, WHEN_PACKED), noted_maps(manifest, WHEN_EDITED)


def check_maps_followed(splits: dict[str, View], packs: dict[str, Manifest], opening: OpenOptions) -> None:
    """Refuses new samples that bring back a class which a class map took out of the pack.

    Comparing the samples that are in both the source and the pack would not show that.
    """
    manifest = next(iter(packs.values()))
    given = given_class_map(opening)
    maps = [class_map for some in _maps_to_follow(manifest, given) for class_map in some]
    followed = {str(key) for class_map in maps for key in class_map.entries}
    for view in splits.values():
        changed = classes_mapped_in(manifest) - classes_mapped_before(view) - followed
        numbers = set() if given else set(map(as_number, changed)) - {None}  # a new map changes the numbers
        if view.fields.masks:
            by_number = sorted(map(str, numbers))
        else:
            by_number = [name for number, name in enumerate(view.classes) if number in numbers]
        back = [name for name in view.classes if name in changed] or by_number
        if back:
            cause = f"a class map changed or dropped its class {listed(map(repr, back), 5)} on the way to the pack"
            remedy = f"Give that --class-map again; in it, {back[0]}={back[0]} lets the class in as it is"
            raise ImgpackError(f"{view.path}: nothing was appended, since {cause}. {remedy}.")


def noted_options(opening: OpenOptions, view: View) -> dict[str, Any]:
    """What a new pack's manifest notes of how its source was read."""
    noted = {name: value for name in _FOLDER_OPTIONS if (value := getattr(opening, name))}
    if opening.masks or _has_masks_from_python(view):
        noted |= {name: value for name in _MASK_OPTIONS if (value := getattr(opening, name)) is not None}
    if opening.dropped_fields:
        noted["drop_fields"] = opening.dropped_fields
    if opening.labels is not None or opening.annotations:  # then it is theirs, and is given with them
        noted.pop("label_base", None)
    if class_map := given_class_map(opening):
        noted |= note_of_maps([class_map._replace(written_for=view.unmapped_classes)], WHEN_PACKED)
    return noted


def splits_by_key(indexes: dict[str, pa.Table]) -> dict[str, str]:
    return {decode_key(key): split for split, index in indexes.items() for key in index["key"].to_pylist()}


def additions(
    place: Place, splits: dict[str, View], earlier: dict[str, Manifest], indexes: dict[str, pa.Table]
) -> dict[str, View]:
    """Each split's new samples, labelled as the pack's are. New classes come after the pack's own."""
    if (WHOLE in splits) != (WHOLE in earlier) or earlier.keys() - splits.keys():
        held, offered = (", ".join(names) or "none" for names in (earlier, splits))
        cause = f"its splits ({held}) are not those of the source ({offered})"
        raise ImgpackError(f"{place.root}: {cause}. Append from the whole source that it was packed from.")
    old = max((manifest.classes for manifest in earlier.values()), key=len)
    splits = {split: in_spelling_of(old, view) for split, view in splits.items()}
    named = [name for view in splits.values() for name in view.classes]
    # With --numeric-classes a name's place is its value already, and a new folder may replace a stand-in.
    numeric = next(iter(earlier.values())).options.get("numeric_classes")
    by_value = max((view.classes for view in splits.values()), key=len)
    classes = by_value + old[len(by_value) :] if numeric else list(dict.fromkeys(old + named))
    new = {}
    faults = []
    differing: list[str] = []  # the extras that have other values in the source
    lacking: list[str] = []  # the pack's extras that new samples will not have
    corrected: list[str] = []
    for split, view in splits.items():
        if view.classes or (split in earlier and earlier[split].classes):
            view = _with_packed_ids(view.with_classes(classes), earlier)
        new[split] = view
        if split in earlier:
            view = with_packed_fields(view, earlier[split])
            _check_kind(view.labels_at(slice(0)), labels_in(indexes[split]["label"][:1], []), place.path(split))
            if field_conflict(view.fields.fields, earlier[split].fields, place.path(split)):
                _blame_hidden_field(earlier[split], place.path(split))
            _check_fields(view, earlier[split], place.path(split))
            found = compare(
                view, indexes[split], allows_added_columns=True, ignored=[added.name for added in earlier[split].added]
            )
            if found.annotated:
                _blame_hidden_field(earlier[split], place.path(split))
            gone = [] if view.source.may_be_partial else found.gone
            kinds = {"moved or deleted": gone, "changed": found.changed, "labelled anew": found.relabelled}
            kinds["annotated anew"] = found.annotated
            faults += [f"{join(split, key)} ({kind})" for kind, keys in kinds.items() for key in keys]
            added = _without_dropped(view.subset(found.new), split, earlier)
            corrected += [join(split, key) for key in found.corrected]
            differing += found.changed_columns
            if len(added):
                lacking += found.added_columns
            new[split] = added.changed(new_fields=view.fields.in_order_of(earlier[split].fields))
    if faults:
        more = "; `imgpack verify --source` lists the rest" if len(faults) > _LISTED else ""
        if differing:
            more += f". They differ in the columns {listed(map(repr, dict.fromkeys(differing)), 5)}"
        raise ImgpackError(
            f"{place.root}: nothing was appended, since the source no longer agrees with {len(faults)} of its "
            f"samples: {', '.join(faults[:_LISTED])}{more}. Restore them, or pack again with --overwrite."
        )
    if corrected:
        cause = (
            f"the source lacks the edits to the objects of {counted(len(corrected), 'image')} ({listed(corrected, 3)})"
        )
        warn(f"{place.root}: {cause}. The pack keeps them; correct the source too, or a new pack will not.")
    if lacking:
        cause = f"the source lacks the pack's columns {listed(map(repr, dict.fromkeys(lacking)), 5)}"
        warn(f"{place.root}: {cause}, so the new samples do too. Add them with `imgpack edit --add-columns`.")
    return new


def with_packed_fields(view: View, manifest: Manifest) -> View:
    """Describes a source's arrays and masks as the pack does, and drops the fields that edits added to the pack."""
    packed = {field.name: field for field in manifest.fields}
    store = view.fields.without([added.name for added in manifest.added if added.name not in packed])
    for array in array_fields(store.fields):
        if isinstance(own := packed.get(array.name), Array) and not own.conflict_with(array):
            if own.widened(array) != own:
                cause = f"its {array.name!r} is {array.form}, but the pack's are all {own.form}"
                raise ImgpackError(f"{view.path}: {cause}. Pack again with --overwrite.")
            store = store.with_field(own)
    for mask in store.masks:
        if isinstance(own := packed.get(mask.name), Mask) and own.classes[: len(mask.classes)] == mask.classes:
            store = store.with_field(dataclasses.replace(mask, classes=own.classes))
    return view.changed(new_fields=store)


def _with_packed_ids(view: View, earlier: dict[str, Manifest]) -> View:
    """A class that an edit added keeps its category id, unless the source now has that for another class."""
    objects = view.fields.objects
    if not (objects and objects.category_ids):
        return view
    packed = [field for manifest in earlier.values() for field in manifest.fields if isinstance(field, Objects)]
    pairs = (pair for field in packed for pair in zip(field.classes, field.category_ids, strict=False))
    free = {name: number for name, number in pairs if number not in objects.category_ids}
    ids = [
        free.get(name) if given is None else given
        for name, given in zip(objects.classes, objects.category_ids, strict=True)
    ]
    return view.changed(new_fields=view.fields.with_field(dataclasses.replace(objects, category_ids=ids)))


def _without_dropped(view: View, split: str, earlier: dict[str, Manifest]) -> View:
    """Leaves out the samples that edits dropped. With --split, one may have been dropped from another split."""
    packs = earlier.values() if earlier[split].options.get("split") else [earlier[split]]
    dropped = {key for manifest in packs for key in manifest.options.get(DROPPED, ())}
    keys = view.keys()
    kept = np.flatnonzero([key not in dropped for key in keys])
    skipped = view.skipped + Counter({"images that `imgpack edit` dropped": len(view) - len(kept)})
    return view.subset(kept).changed(skipped=skipped)


def _check_kind(given: Labels, packed: Labels, path: str) -> None:
    kinds = given.dense(), packed.dense()
    now, then = (f"{kind.width} columns of {kind.values.dtype}" if kind.width else kind.description for kind in kinds)
    if now != then:
        remedy = "Give the --labels that it was packed with, or pack again with --overwrite."
        raise ImgpackError(f"{path}: the pack has {then}, but the source has {now}. {remedy}")


def _blame_hidden_field(packed: Manifest, path: str) -> None:
    """Raises if an edit replaced or removed a field that the shards still hold.

    That explains why a source can match the fields that the pack shows, and yet differ from its shards.
    """
    if hidden := {added.name for added in packed.added} & {field.name for field in packed.fields}:
        cause = f"its shards still hold the {min(hidden)!r} that an edit replaced or removed, and the source's fields"
        remedy = "Give the fields that it was packed with; or pack this pack into a new folder, and append to that"
        raise ImgpackError(f"{path}: nothing was appended, since {cause} differ from the shards'. {remedy}.")


def _check_fields(view: View, packed: Manifest, path: str) -> None:
    cause = field_conflict(view.fields.fields, packed.fields, path)
    packed_parts = {part for field in packed.fields for part in field.parts}
    if not cause and (differing := set(view.fields.parts) ^ packed_parts):
        cause = f"its objects and those of {path} do not both have {min(differing)!r}"
    if cause:
        raise ImgpackError(f"{view.path}: {cause}. Give the options that it was packed with, or --overwrite.")
    objects = view.fields.objects
    packed_floats = {name for field in packed.fields if isinstance(field, Objects) for name in field.floats}
    if objects and (retyped := packed_floats.symmetric_difference(objects.floats)):
        name = min(retyped)
        now, then = ("integers", "floats") if name in packed_floats else ("floats", "integers")
        cause = f"its objects' {name!r} needs {now}, but {path} stores {then}"
        raise ImgpackError(f"{view.path}: {cause}. Pack again with --overwrite.")
