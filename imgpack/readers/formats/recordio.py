"""MXNet's RecordIO, as im2rec and InsightFace write it: a record is a header with the label, and an encoded image."""

import os
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError
from imgpack.layouts import UnreadFeature
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.offsets import Extent
from imgpack.readers.formats.records import ChosenColumns, Found
from imgpack.readers.formats.registry import RECORDIO_MAGIC

_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)  # what a part is of its record; the top three bits of its length
_LENGTH_BITS = 29
_HEADER = struct.Struct("<IfQQ")  # the count of labels that follow it, the label if none do, and two ids
_LEAST_IMAGE = 16  # bytes


class _ImageRecord(NamedTuple):
    id: int
    labels: list[int | float]
    image: Extent

    @property
    def is_range(self) -> bool:
        """InsightFace's header record, and its record for each person: two record numbers, and no image."""
        return len(self.labels) == 2 and self.image.size < _LEAST_IMAGE


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    index_name = os.path.splitext(os.path.basename(file.path))[0] + ".idx"
    index = file.beside(index_name) or b""
    label = records.choose_label_column(file.path, options, ["image", "label", "id"], ["label", "id"])
    yield ChosenColumns(records.choose_image_column(file.path, options, ["image"], ["image"]), label)
    is_faces = None  # looked up only when a record has several labels
    gave_vectors = False
    offset = count = 0
    while offset < file.size:
        record, offset = _record_at(file, offset)
        item = _item_in(record)
        count += 1
        if item.is_range:
            if gave_vectors and label == "label":
                cause = f"it has InsightFace's header record, but no {index_name} says so before its images are read"
                raise ImgpackError(f"{file.path}: {cause}. Put that file beside it.")
            is_faces = True
            continue
        values: dict[str, Any] = {"label": item.labels[0], "id": item.id}
        if len(item.labels) > 1:
            if is_faces is None:
                is_faces = _has_header_record(file, index)
            values["labels" if is_faces else "label"] = item.labels  # InsightFace takes the first for the person
            gave_vectors = not is_faces
        yield records.from_columns(item.image.as_image(), values, label)
    if count < (listed := index.count(b"\t")):
        raise ValueError(f"it holds {count} records but {index_name} lists {listed}")


def _has_header_record(file: DataFile, index: bytes) -> bool:
    """Whether InsightFace's header record exists. It is record 0, but is written after the images."""
    line = re.search(rb"^0\t([0-9]+)", index, re.MULTILINE)
    return line is not None and _item_in(_record_at(file, int(line[1]))[0]).is_range


def _record_at(file: DataFile, offset: int) -> tuple[Extent, int]:
    """Returns the record at `offset`, and the next offset.

    The writer splits a record at each magic number in it, so the parts are joined again.
    """
    parts: list[bytes] = []
    while True:
        rest = Extent.of(file).after(offset)
        magic, word = rest.unpack("<4sI")
        kind, size = divmod(word, 1 << _LENGTH_BITS)
        if magic != RECORDIO_MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise ValueError(f"no record starts at byte {offset}")
        part = rest.part(8, size)
        offset += 8 + size + -size % 4
        if kind == _WHOLE:
            return part, offset
        parts.append(part.read())
        if kind == _LAST:
            return Extent.of(RECORDIO_MAGIC.join(parts)), offset


def _item_in(record: Extent) -> _ImageRecord:
    if record.size < _HEADER.size:
        raise UnreadFeature("its records do not have the header of an image")
    count, label, number, _ = record.unpack(_HEADER.format)
    rest = record.after(_HEADER.size)
    if 4 * count > rest.size:
        raise UnreadFeature("its records do not have the header of an image")
    labels = list(rest.unpack(f"<{count}f")) if count else [label]
    if all(value.is_integer() for value in labels):  # class numbers are stored as floats too
        labels = list(map(int, labels))
    return _ImageRecord(number, labels, rest.after(4 * count))
