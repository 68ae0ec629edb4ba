"""The rules for reading several sources as one: classes match by name, keys stay distinct, and shared fields stay."""

import itertools
import posixpath
from collections import Counter

import numpy as np
import pyarrow as pa

from imgpack.dataset import FieldStore, Reading, View
from imgpack.dataset.index import decode_key, first_uses, may_repeat
from imgpack.dataset.joined import JoinedSource, end_to_end, joined_fields
from imgpack.dataset.manifest import SPLIT_NAMES, WHOLE
from imgpack.errors import ImgpackError, counted, warn
from imgpack.fields import field_conflict


def join_splits(sources: list[dict[str, View]]) -> dict[str, View]:
    """Joins the splits of the same name from all sources, and gives all splits one class list."""
    whole = [splits[WHOLE] for splits in sources if WHOLE in splits]
    if whole and len(whole) < len(sources):
        splits = next(splits for splits in sources if WHOLE not in splits)
        cause = f"this is one of the splits {', '.join(splits)}, but {whole[0].path} has none"
        raise ImgpackError(f"{next(iter(splits.values())).path}: {cause}. Join one split's folder at a time.")
    names = [name for name in (WHOLE, *SPLIT_NAMES) if any(name in splits for splits in sources)]
    groups = {name: [splits[name] for splits in sources if name in splits] for name in names}
    for parts in groups.values():
        _check_labels_alike(parts)
        _check_pixels_alike(parts)
    groups = {name: _with_shared_fields(parts, groups) for name, parts in groups.items()}
    labelled = [part for parts in groups.values() for part in parts if part.classified.exist]
    for parts in (*groups.values(), labelled):
        _check_fields_alike(parts)
    _check_labels_alike(labelled)
    classes = _shared_classes(labelled)
    return {name: _join(parts, classes if parts[0].classified.exist else []) for name, parts in groups.items()}


def _with_shared_fields(parts: list[View], groups: dict[str, list[View]]) -> list[View]:
    """Drops the fields that not all of a split's parts have.

    Labelled splits are also narrowed to the fields that they all share.
    """
    labelled_splits = [own for own in groups.values() if all(part.classified.exist for part in own)]
    fellows = list(itertools.chain(*labelled_splits)) if parts in labelled_splits else parts
    kinds = []
    for view in fellows:
        kinds.append({(name, field.kind) for field in view.fields.fields for name in field.parts})
    shared = {name for name, _ in set.intersection(*kinds)}
    narrowed = []
    for part in parts:
        if lost := [name for name in part.fields.parts if name not in shared]:
            note = f"the {', '.join(lost)} of {part.path}, which not all sources have"
            cause = f"its fields {', '.join(lost)} are left out, since the join has only those that all sources share"
            if "iscrowd" in lost and "boxes" in shared and (crowds := _crowds_in(part)):
                cause += f". Its {counted(crowds, 'crowd')} will then be trained on and scored as single objects"
            remedy = f"Add them to the other sources, or confirm it with --drop-fields {','.join(lost)}"
            warn(f"{part.path}: {cause}. {remedy}.")
            reading = part.reading._replace(left_out=(*part.reading.left_out, note))
            part = part.changed(new_fields=part.fields.without(lost), reading=reading)
        narrowed.append(part)
    return narrowed


def _crowds_in(view: View) -> int:
    objects = view.fields.object_rows(view.rows())
    return int(np.count_nonzero(objects.columns.get("iscrowd", ()))) if objects else 0


def _join(parts: list[View], classes: list[str]) -> View:
    parts = [_renumbered(part, classes) for part in parts]
    rejected = [rejection for part in parts for rejection in part.rejected]
    skipped = sum((part.skipped for part in parts), Counter())
    source = JoinedSource(parts, classes, _distinct_keys(parts), joined_fields(parts, classes))
    return View(source, rejected, skipped, reading=_reading(parts), new_fields=FieldStore.of(source))


def _reading(parts: list[View]) -> Reading:
    layouts, tables, left_out, origins = zip(*(part.reading for part in parts), strict=True)
    layout, table = (" + ".join(dict.fromkeys(filter(None, texts))) for texts in (layouts, tables))
    notes = (tuple(dict.fromkeys(itertools.chain(*each))) for each in (left_out, origins))
    return Reading(f"{len(parts)} sources: {layout}", table, *notes)


def _renumbered(part: View, classes: list[str]) -> View:
    keeps_its_numbers = not classes or classes[: len(part.classes)] == part.classes
    return part if keeps_its_numbers else part.reclassified(part.classified.matched_to(classes))


def _check_fields_alike(parts: list[View]) -> None:
    for first, part in itertools.pairwise(parts):
        if cause := field_conflict(part.fields.fields, first.fields.fields, first.path):
            remedy = "Open them with the same options, or leave that field out with --drop-fields"
            raise ImgpackError(f"{part.path}: {cause}, so they cannot be joined. {remedy}.")


def _check_pixels_alike(parts: list[View]) -> None:
    for first, part in itertools.pairwise(parts):
        if part.bands != first.bands:
            cause = f"its pixels ({part.bands.in_words()}) are not those of {first.path} ({first.bands.in_words()})"
            raise ImgpackError(
                f"{part.path}: {cause}, so they cannot be joined. Pack each with the same --bands first."
            )


def _check_labels_alike(parts: list[View]) -> None:
    for first, part in itertools.pairwise(parts):
        if (kind := part.labels.description) != first.labels.description:
            cause = f"it has {kind}, but {first.path} has {first.labels.description}, so they cannot be joined"
            raise ImgpackError(f"{part.path}: {cause}. Give them labels of one kind with --labels.")


def _shared_classes(parts: list[View]) -> list[str]:
    """The first part's classes keep their numbers, and new names follow. If a part has no class list, it is empty."""
    one_for_each_list = {tuple(part.classes): part for part in parts}
    for part, other in itertools.permutations(one_for_each_list.values(), 2):
        part.classified.check_joins(part.path, other.classified, other.path)
    names = list(dict.fromkeys(name for part in parts for name in part.classes))
    return names if all(part.classes for part in parts) else []


def _distinct_keys(parts: list[View]) -> dict[int, pa.ChunkedArray]:
    """New keys for each part that repeats an earlier part's, since unpacking and label tables go by key."""
    keys = end_to_end([part.column("key") for part in parts])
    if not may_repeat(keys):
        return {}
    firsts = first_uses(keys.combine_chunks())
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    repeats = np.flatnonzero(owners != owners[firsts])
    if len(repeats) == 0:
        return {}
    names = keys.to_pylist()
    taken = set(names)
    for row in repeats.tolist():
        names[row] = renamed_key(names[row], owners[row], taken)
        taken.add(names[row])
    row = repeats[0]
    sizes = end_to_end([part.column("size") for part in parts]).to_numpy()
    alike = np.count_nonzero(sizes[repeats] == sizes[firsts[repeats]])
    warn(
        f"{parts[owners[row]].path}: {len(repeats)} keys are also in an earlier source. All are kept, under keys "
        f"such as {decode_key(names[row])!r}."
        + (f" Of these, {alike} agree in size too, and may be the same images twice." if alike else "")
    )
    renamed = pa.array(names, keys.type)
    return {owner: pa.chunked_array([renamed.filter(owners == owner)]) for owner in np.unique(owners[repeats]).tolist()}


def renamed_key(key: bytes, part: int, taken: set[bytes]) -> bytes:
    """Returns a new name for a key that an earlier part already has, such as `a~2.jpg` in the second part."""
    stem, suffix = posixpath.splitext(key)
    tries = (b"%s~%d%s" % (stem, number, suffix) for number in itertools.count(part + 1))
    return next(name for name in tries if name not in taken)
