"""Compares a source with a pack's index, by key, label and content."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c

from imgpack.dataset import Contents, View, around_damage
from imgpack.dataset.index import FIELDS_CRC, decode_key, field_column, first_uses, labels_in
from imgpack.errors import DamagedError
from imgpack.fields import OBJECTS, Field, value_fields
from imgpack.layouts.meta import to_json
from imgpack.parallel import ordered_map

# The index holds this instead of the checksum of the source's fields, once an edit has replaced a sample's objects.
# `marked_as_edited` does not change this value.
REANNOTATED = 0
_UNREADABLE = -1
_SAME_BOX = 0.1  # pixels


@dataclasses.dataclass
class Differences:
    new: np.ndarray  # indices into the source
    gone: list[str]  # keys
    changed: list[str]
    relabelled: list[str]  # or with other extras
    annotated: list[str]  # their fields differ
    corrected: list[str]  # an edit replaced their objects, and the source has others
    added_columns: list[str]  # extras that only the pack has, if they were allowed
    changed_columns: list[str]  # the other extras that differ, if added ones were allowed


def fields_checksum(fields: Sequence[Field], contents: Contents) -> int:
    values = {field.name: field.to_json(contents[field.name]) for field in value_fields(fields)}
    return crc32c(to_json([values.get(name) or crc32c(contents[name]) for name in sorted(contents)]))


def marked_as_edited(checksum: int) -> int:
    """Clears a checksum's low byte. A source then matches it only by its fields from before the edits' class maps."""
    return checksum >> 8 << 8


def checksums(view: View, indices: np.ndarray) -> np.ndarray:
    """The CRC32C of these samples' images as they are now. Every one is read: sizes and times can mislead."""
    return _of_each(view, indices, lambda task: list(map(crc32c, view.encoded(task))))


def field_checksums(view: View, indices: np.ndarray) -> np.ndarray:
    store = view.fields

    def checksums(some: np.ndarray) -> list[int]:
        return [fields_checksum(store.fields, contents) for contents in store.contents(view.rows(some))]

    return _of_each(view, indices, checksums)


def _of_each(view: View, indices: np.ndarray, find: Callable[[np.ndarray], list[int]]) -> np.ndarray:
    def of(task: np.ndarray) -> np.ndarray:
        found = around_damage(find, task)
        return np.array([_UNREADABLE if isinstance(each, DamagedError) else each for each in found], np.int64)

    return np.concatenate(list(ordered_map(of, view.in_tasks(indices), bytes_of=view.bytes_of)))


def compare(
    view: View, index: pa.Table, allows_added_columns: bool = False, ignored: Collection[str] = ()
) -> Differences:
    """Finds how a source differs from a pack's index, apart from the extras named in `ignored`.

    Labels are compared as numbers, so give the view the pack's classes first.
    """
    rows = pc.index_in(_distinct(view.column("key")), _distinct(index["key"])).fill_null(-1).to_numpy()
    shared = np.flatnonzero(rows >= 0)
    new = np.flatnonzero(rows < 0)
    rows = rows[shared]

    def keys(chosen: np.ndarray) -> list[str]:
        return [decode_key(key) for key in index["key"].take(chosen).to_pylist()]

    changed = checksums(view, shared) != index["source_crc"].to_numpy()[rows]
    now = view.column("extras").take(shared).fill_null("")
    then = index["extras"].take(rows).fill_null("")
    has_other_extras = pc.not_equal(now, then).to_numpy()
    added_columns = set[str]()
    changed_columns = set[str]()
    if (allows_added_columns or ignored) and has_other_extras.any():
        if allows_added_columns:
            added_columns = _column_names(then) - _column_names(now) - set(ignored)
        each = [names - added_columns - set(ignored) for names in map(_differing_columns, _parsed(now), _parsed(then))]
        has_other_extras = np.array(list(map(bool, each)))
        changed_columns.update(*each)
    relabelled = has_other_extras | view.labels_at(shared).differ_from(labels_in(index["label"].take(rows), []))
    annotated = np.zeros(len(rows), bool)
    corrected = np.zeros(len(rows), bool)
    if view.fields and FIELDS_CRC in index.column_names:
        expected = index[FIELDS_CRC].to_numpy()[rows]
        is_edited = expected == REANNOTATED
        annotated = _have_other_fields(view, shared, expected) & ~is_edited
        corrected[is_edited] = _have_other_boxes(view.subset(shared[is_edited]), index.take(rows[is_edited]))
    gone = np.setdiff1d(np.arange(len(index)), rows, assume_unique=True)
    return Differences(
        new,
        gone=keys(gone),
        changed=keys(rows[changed]),
        relabelled=keys(rows[relabelled & ~changed]),
        annotated=keys(rows[annotated]),
        corrected=keys(rows[corrected]),
        added_columns=sorted(added_columns),
        changed_columns=sorted(changed_columns),
    )


def _have_other_fields(view: View, indices: np.ndarray, expected: np.ndarray) -> np.ndarray:
    differ = field_checksums(view, indices) != expected
    for store in view.fields_before_edits:
        if differ.any():
            unedited = field_checksums(view.changed(new_fields=store), indices[differ])
            differ[differ] = list(map(marked_as_edited, unedited.tolist())) != expected[differ]
    return differ


def _have_other_boxes(view: View, packed: pa.Table) -> list[bool]:
    """Whether each sample's boxes or classes differ from its index row in `packed`, allowing for shrinking."""
    objects = view.fields.object_rows(view.rows())
    if not objects or field_column(OBJECTS) not in packed.column_names:
        return [True] * len(view)
    differ = []
    for now, row in zip(objects.each(len(view)), packed.to_pylist(), strict=True):
        then = row[field_column(OBJECTS)]
        scales = [row[side] / (row.get(f"original_{side}") or row[side]) for side in ("width", "height")]
        boxes = np.reshape([each["boxes"] for each in then], (-1, 4))
        has_same_classes = now["labels"].tolist() == [each["labels"] for each in then]
        differ.append(not (has_same_classes and np.allclose(now["boxes"] * (2 * scales), boxes, 0, _SAME_BOX)))
    return differ


def _parsed(extras: pa.ChunkedArray) -> Iterator[dict[str, Any]]:
    return (json.loads(text.as_py() or "{}") for text in extras)


def _column_names(extras: pa.ChunkedArray) -> set[str]:
    return {name for row in _parsed(extras.unique()) for name in row}


def _differing_columns(first: dict[str, Any], second: dict[str, Any]) -> set[str]:
    """Values are compared as JSON, in which NaN equals itself."""
    return {name for name in first | second if to_json(first.get(name)) != to_json(second.get(name))}


def _distinct(keys: pa.ChunkedArray) -> pa.Array:
    """Makes repeated keys distinct, so that a key's nth use is matched with its nth use on the other side.

    Joined packs and other tools' files may repeat a key.
    """
    distinct = keys.combine_chunks()
    firsts = first_uses(distinct)
    if len(repeats := np.flatnonzero(firsts != np.arange(len(firsts)))):
        names = distinct.to_pylist()
        uses = Counter[int]()
        for row in repeats.tolist():
            uses[firsts[row]] += 1
            names[row] += b"\0%d" % uses[firsts[row]]
        distinct = pa.array(names, pa.large_binary())
    return distinct
