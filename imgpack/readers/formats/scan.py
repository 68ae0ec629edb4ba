"""Goes through data files with their format's scanner, and gathers an index."""

import dataclasses
import os
from array import array
from collections.abc import Iterator, Sequence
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
from imgpack.fields import are_numbered, numbered_classes
from imgpack.images import UNKNOWN_FACTS, UPRIGHT, Decoder, Facts
from imgpack.layouts import UnreadFeature
from imgpack.options import OpenOptions
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.own_fields import OwnFields
from imgpack.readers.formats.records import Classes, Fields, Found, Origin, Record, Shape, Span
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.values import foreign_labels, own_labels

_NOTED = ("shard", "offset", "size", *Facts._fields, "layout", "position", "source_size", "source_crc", *ORIGINAL_SIZE)


@dataclasses.dataclass
class Scanned:
    """Rows are in the files' order. Those of the shard after the last file lie in the spool."""

    index: pa.Table
    classes: list[str]  # as the files give them, if they do
    origin: int
    is_own: bool  # all from a pack; the index then has `position`, and `source_size` of rewritten images
    unlabelled: int
    image_field: str = ""
    label_field: str = ""
    left_out: Sequence[str] = ()  # fields that the samples do not carry
    fields: Sequence[dict[str, Any]] = ()  # a pack's own, as its manifest describes them
    stored_crcs: Sequence[int | None] = ()  # of each sample's fields, as in `FieldNotes`


def scan(files: Sequence[DataFile], format: str, options: OpenOptions, spool: Spool) -> Scanned:
    keys, extras = Spill(pa.large_binary()), Spill(pa.large_string())
    labels, noted, names = [], array("q"), dict[int, str]()
    listed: Classes | None = None
    own = OwnFields()
    spool_shard, image_field, label_field, left_out = len(files), "", "", set[str]()
    for number, given in enumerate(files):
        file, first = given.unpacked(spool), len(keys)
        for record in records(file, format, options):
            if isinstance(record, Classes):
                listed = _longer(file.path, listed or record, record)
                continue
            if isinstance(record, Fields):
                image_field, label_field = image_field or record.image, label_field or record.label or ""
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
            keys.append(encode_key(record.key or f"{_name(file.path)}/{len(keys) - first:06d}"))
            labels.append(record.label)
            extras.append(extras_json(record.extras))
            name = record.class_name if isinstance(record.label, int) else None
            if name and names.setdefault(record.label, name) != name:
                cause = f"label {record.label} is called both {names[record.label]!r} and {name!r}"
                raise ImgpackError(f"{file.path}: {cause}. Open files with different class maps one by one.")
    columns = as_columns(noted, _NOTED)
    del noted
    key_column = keys.finish()
    is_own = bool(keys) and bool((columns["position"] >= 0).all())
    path = os.path.commonpath([file.path for file in files])
    if is_own:
        found = own_labels(path, each_key(key_column), labels)
    else:
        found = foreign_labels(path, each_key(key_column), labels, options.label_type, label_field, listed)
    if names and not (listed and listed.names):
        classes = [names.get(number, name) for number, name in enumerate(numbered_classes(max(names)))]
        listed = Classes(classes, Origin.ZERO if is_own or 0 in names else Origin.BY_VALUE)
    if found.classes and not (found.width and are_numbered(found.classes)):
        listed = Classes(found.classes)
    listed = listed or Classes([], Origin.ZERO if is_own else Origin.UNKNOWN)
    if columns["width"].any():
        _complete_facts(columns, [*files, DataFile.local(spool.path)], options)
    else:
        columns = {name: values for name, values in columns.items() if name not in Facts._fields}
    if not columns[ORIGINAL_SIZE[0]].any():
        columns = {name: values for name, values in columns.items() if name not in ORIGINAL_SIZE}
    if not is_own:
        del columns["source_size"], columns["source_crc"], columns["position"]
        key_column = _distinct(key_column)
    index = make_index(key_column, found, extras.finish(), **columns, **own.columns(path, len(keys)))
    unlabelled = labels.count(None) + labels.count("") if found.is_single_value else 0
    named = image_field, label_field, sorted(left_out - set(options.field_places))
    return Scanned(index, listed.names, listed.origin, is_own, unlabelled, *named, own.described, own.stored_crcs)


def _name(path: str) -> str:
    name = os.path.basename(path)
    return os.path.basename(os.path.dirname(path)) if name == "data.mdb" else name


def records(file: DataFile, format: str, options: OpenOptions) -> Iterator[Found]:
    try:
        for record in READERS[format].module.scan(file, options):
            if isinstance(record, Record):
                for span in (record.image, *record.blobs.values()):
                    if isinstance(span, Span):
                        file.window(*span)
                for text in (record.key, record.class_name):
                    os.fsencode(text or "")  # JSON can spell text that no file name has
            yield record
    except ImgpackError:
        raise
    except UnreadFeature as error:
        remedy = "Export its images with the tool that wrote it."
        raise ImgpackError(f"{file.path}: imgpack does not read this kind of {format}: {error}. {remedy}") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:  # all that malformed values can cause
        raise DamagedError(f"{file.path}: it cannot be read as {format}: {error}. Get a whole copy.") from error


def _longer(path: str, first: Classes, second: Classes) -> Classes:
    """Shards that were appended to a pack know more classes."""
    short, long = sorted((first, second), key=lambda classes: len(classes.names))
    if long.names[: len(short.names)] != short.names:
        raise ImgpackError(f"{path}: its classes differ from those of the files before it. Open them one by one.")
    return long


def _distinct(keys: pa.Array) -> pa.Array:
    """Other tools often keep only a file's last name, which many may share."""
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
