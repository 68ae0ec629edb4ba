"""Goes through data files with their format's scanner, and gathers an index."""

import dataclasses
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import (
    ORIGINAL_SIZE,
    as_columns,
    each_key,
    encode_key,
    extras_json,
    first_uses,
    make_index,
    may_repeat,
)
from imgpack.dataset.spill import Spill
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.fields import Labels, are_numbered, numbered_classes
from imgpack.images import UNKNOWN_FACTS, UPRIGHT, Decoder, Facts
from imgpack.layouts import UnreadFeature
from imgpack.options import OpenOptions
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.own_fields import OwnFields
from imgpack.readers.formats.records import ChosenColumns, Classes, Found, NotStreamable, Origin, Record, Shape, Span
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.values import foreign_labels, own_labels

_NOTED = ("shard", "offset", "size", *Facts._fields, "layout", "position", "source_size", "source_crc", *ORIGINAL_SIZE)


@dataclasses.dataclass
class Scanned:
    """The result of a scan.

    Rows are in the files' order, and the shard number after the last file's means the spool. The attributes' names
    are keys in saved indexes, so they must not change.
    """

    index: pa.Table
    classes: list[str]  # as the files give them, if they do
    origin: int
    is_own: bool  # all from a pack; the index then has `position`, and `source_size` of rewritten images
    unlabelled: int
    image_field: str = ""  # the column that holds the images
    label_field: str = ""  # the column that holds the labels
    left_out: Sequence[str] = ()  # columns that the samples do not carry
    fields: Sequence[dict[str, Any]] = ()  # a pack's own, as its manifest describes them
    stored_crcs: Sequence[int | None] = ()  # of each sample's fields, as in `FieldNotes`
    bands: dict[str, Any] | None = None  # a pack's own, as `Bands.noted` gives them


def scan(files: Sequence[DataFile], format: str, options: OpenOptions, spool: Spool) -> Scanned:
    keys = Spill(pa.large_binary())
    extras = Spill(pa.large_string())
    labels = []
    noted = array("q")
    names = dict[int, str]()
    listed: Classes | None = None
    own = OwnFields()
    bands = None
    spool_shard = len(files)
    image_column = ""
    label_column = ""
    left_out = set[str]()
    for number, given in enumerate(files):
        file = given.unpacked(spool)
        first = len(keys)
        for record in records(file, format, options):
            if isinstance(record, Classes):
                listed = longer_list(file.path, listed, record)
                continue
            if isinstance(record, ChosenColumns):
                image_column = image_column or record.image
                label_column = label_column or record.label or ""
                left_out.update(record.left_out)
                continue
            if isinstance(record.image, Span):
                shard = number if file is given else spool_shard
                noted.extend((shard, file.start + record.image.offset, record.image.size))
                own.add(record, file.path, shard, file.start)
            else:
                noted.extend((spool_shard, spool.append([record.image]), len(record.image)))
            width, height, layout = record.shape or Shape(0, 0, 0)
            noted.extend((width, height, UPRIGHT, Decoder.RAW if layout else Decoder.JPEG, layout))
            noted.extend((record.meta.position, *(record.meta.source or (0, 0))) if record.meta else (-1, 0, 0))
            noted.extend((record.meta and record.meta.original_size) or (0, 0))
            keys.append(encode_key(record.key or key_by_row(file.path, len(keys) - first)))
            bands = bands or (record.meta and record.meta.bands)
            labels.append(record.label)
            extras.append(extras_json(record.extras))
            note_class_name(file.path, names, record.label, record.class_name)
    columns = as_columns(noted, _NOTED)
    del noted
    key_column = keys.finish()
    is_own = bool(keys) and bool((columns["position"] >= 0).all())
    path = os.path.commonpath([file.path for file in files])
    found, listed, unlabelled = settled_labels(
        path, each_key(key_column), labels, options.label_type, label_column, listed, names, is_own
    )
    if columns["width"].any():
        _complete_facts(columns, [*files, DataFile.local(spool.path)], options)
    else:
        columns = {name: values for name, values in columns.items() if name not in Facts._fields}
    if not columns[ORIGINAL_SIZE[0]].any():
        columns = {name: values for name, values in columns.items() if name not in ORIGINAL_SIZE}
    if not is_own:
        del columns["source_size"], columns["source_crc"], columns["position"]
        key_column = distinct_keys(key_column)
    index = make_index(key_column, found, extras.finish(), **columns, **own.columns(path, len(keys)))
    return Scanned(
        index,
        listed.names,
        listed.origin,
        is_own,
        unlabelled,
        image_field=image_column,
        label_field=label_column,
        left_out=sorted(left_out - set(options.field_places)),
        fields=own.described,
        stored_crcs=own.stored_crcs,
        bands=bands,
    )


def key_by_row(path: str, row: int) -> str:
    """Returns the key for a sample that has none of its own."""
    name = os.path.basename(path)
    return f"{os.path.basename(os.path.dirname(path)) if name == 'data.mdb' else name}/{row:06d}"


def records(file: DataFile, format: str, options: OpenOptions) -> Iterator[Found]:
    return checked(READERS[format].module.scan(file, options), file, format)


def checked(found: Iterator[Found], file: DataFile, format: str) -> Iterator[Found]:
    """Yields what a scanner yields, with its spans checked and its errors turned into imgpack's."""
    try:
        for record in found:
            if isinstance(record, Record):
                for span in (record.image, *record.blobs.values()):
                    if isinstance(span, Span):
                        file.section(*span)
                for text in (record.key, record.class_name):
                    os.fsencode(text or "")  # JSON can spell text that no file name has
            yield record
    except ImgpackError:
        raise
    except NotStreamable as error:
        remedy = "Run `imgpack index` on the shards, which finds each sample's place."
        raise ImgpackError(f"{file.path}: it cannot be streamed as it is: {error}. {remedy}") from error
    except UnreadFeature as error:
        remedy = "Export its images with the tool that wrote it."
        raise ImgpackError(f"{file.path}: imgpack does not read this kind of {format}: {error}. {remedy}") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:  # all that malformed values can cause
        raise DamagedError(f"{file.path}: it cannot be read as {format}: {error}. Get a whole copy.") from error


def settled_labels(
    path: str,
    keys: Iterable[str],
    values: list[Any],
    label_type: str | None,
    label_column: str,
    listed: Classes | None,
    names: dict[int, str],
    is_own: bool = False,
) -> tuple[Labels, Classes, int]:
    """The labels, the classes that the files give, and how many samples have no label.

    `listed` is the files' list of classes, and `names` has those that stood beside the labels.
    """
    found = (
        own_labels(path, keys, values)
        if is_own
        else foreign_labels(path, keys, values, label_type, label_column, listed)
    )
    if names and not (listed and listed.names):
        classes = [names.get(number, name) for number, name in enumerate(numbered_classes(max(names)))]
        listed = Classes(classes, Origin.ZERO if is_own or 0 in names else Origin.BY_VALUE)
    if found.classes and not (found.width and are_numbered(found.classes)):
        listed = Classes(found.classes)
    unlabelled = values.count(None) + values.count("") if found.is_single_value else 0
    return found, listed or Classes([], Origin.ZERO if is_own else Origin.UNKNOWN), unlabelled


def note_class_name(path: str, names: dict[int, str], label: Any, name: str | None) -> None:
    if name and isinstance(label, int) and names.setdefault(label, name) != name:
        cause = f"label {label} is called both {names[label]!r} and {name!r}"
        raise ImgpackError(f"{path}: {cause}. Open files with different class maps one by one.")


def longer_list(path: str, first: Classes | None, second: Classes | None) -> Classes | None:
    """Returns the longer class list, which must start with the shorter. Appended shards may list more classes."""
    if first is None or second is None:
        return first or second
    short, long = sorted((first, second), key=lambda classes: len(classes.names))
    if long.names[: len(short.names)] != short.names:
        raise ImgpackError(f"{path}: its classes differ from those of the files before it. Open them one by one.")
    return long


def distinct_keys(keys: pa.Array) -> pa.Array:
    """Puts the row number before each repeated key.

    Other tools often keep only a file's base name, which many may share.
    """
    if not may_repeat(keys):
        return keys
    firsts = first_uses(keys)
    uses = np.bincount(firsts)[firsts]
    renamed = Spill(keys.type)
    for row, key in enumerate(each_key(keys)):
        renamed.append(encode_key(key if uses[row] == 1 else f"{row:06d}/{key}"))
    return renamed.finish()


def _complete_facts(columns: dict[str, np.ndarray], files: list[DataFile], options: OpenOptions) -> None:
    """An index has facts for all rows or none, so encoded images among raw ones need their headers read."""
    for row in np.flatnonzero(columns["width"] == 0):
        from imgpack.images.examine import probe

        try:
            data = files[columns["shard"][row]].read(columns["offset"][row], columns["size"][row])
            found = probe(data, options.max_pixels)
        except ImageError:
            found = UNKNOWN_FACTS
        for name, value in found._asdict().items():
            columns[name][row] = value
