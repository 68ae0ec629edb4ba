"""LMDB: Caffe Datums, `image-%09d` and `label-%09d` pairs, (bytes, label) by pickle or msgpack, or images."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from imgpack.errors import ImgpackError
from imgpack.layouts import datum, lmdb, pickled
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import BGR, PLANAR, ChosenColumns, Found, Record, Shape, Span, as_text, is_image

_COUNTS = (b"num-samples", b"__len__", b"length")
_PICKLE = b"\x80"
_MSGPACK = re.compile(rb"[\x81-\x9f\xc4-\xc6\xdc-\xdf]")  # the first byte of a map, a list or bytes
_NUMBERED = re.compile(r"(\w+)-([0-9]+)")


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    entries = {as_text(key): Span(offset, size) for key, offset, size in lmdb.entries(file.read, file.size)}
    counts = [file.read(*entries.pop(as_text(key))) for key in _COUNTS if as_text(key) in entries]
    for listing in ("__keys__", "keys"):
        entries.pop(listing, None)
    is_paired = _are_paired(entries, is_stated=bool(counts or options.image_key))
    count = 0
    for record in _pairs(file, entries, options) if is_paired else _singles(file, entries, options):
        count += isinstance(record, Record)
        yield record
    for stated in counts:
        if count not in (numbers := _stated_counts(stated)):
            raise ValueError(f"it holds {count} samples but says {numbers[0] if numbers else 'otherwise'}")


def _stated_counts(stated: bytes) -> list[int]:
    """Returns each count that the bytes could mean. One ASCII digit is also msgpack for a number from 48 to 57."""
    numbers: list[Any] = [int(stated)] if stated.isdigit() else []
    for load in (pickled.loads, _unpacked):
        with contextlib.suppress(ValueError):
            numbers.append(load(stated))
    return [number for number in numbers if isinstance(number, int)]


def _unpacked(data: bytes) -> Any:
    try:
        value = msgspec.msgpack.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"it starts as msgpack does, but cannot be read as such ({error})") from error
    return {as_text(name): item for name, item in value.items()} if isinstance(value, dict) else value


def _are_paired(keys: Collection[str], is_stated: bool) -> bool:
    """Whether keys are COLUMN-NUMBER.

    A column such as "256" could be a class, so it needs a stored count or `image_key` too.
    """
    if not keys or not all(map(_NUMBERED.fullmatch, keys)):
        return False
    uses = Counter(key.partition("-")[0] for key in keys)
    are_words = all(re.fullmatch("[A-Za-z][A-Za-z_]*", column) for column in uses)
    return are_words or (is_stated and len(uses) * len({key.partition("-")[2] for key in keys}) == len(keys))


def _pairs(file: DataFile, entries: dict[str, Span], options: OpenOptions) -> Iterator[Found]:
    firsts = {key.partition("-")[0]: span for key, span in reversed(entries.items())}
    images = [name for name, span in firsts.items() if name == "image" or is_image(file.section(*span)[:32])]
    if len(firsts) == 1 and not images:
        yield from _singles(file, entries, options)
        return
    image = records.choose_image_column(file.path, options, firsts, images)
    label = records.choose_label_column(file.path, options, firsts, firsts.keys() - {image, *images})
    yield ChosenColumns(image, label, set(images) - {image})
    for number in sorted({key.partition("-")[2] for key in entries}, key=lambda digits: (len(digits), digits)):
        spans = {name: entries[key] for name in firsts if (key := f"{name}-{number}") in entries}
        values = {name: as_text(file.read(*span)) for name, span in spans.items() if name not in (image, *images)}
        yield Record(f"{image}-{number}", spans.get(image, Span(0, 0)), values.pop(label or "", None), values)


def _singles(file: DataFile, entries: dict[str, Span], options: OpenOptions) -> Iterator[Found]:
    # Unpadded numbers are stored as 1, 10, 2.
    keys = sorted(entries, key=lambda key: (len(key), key)) if all(map(str.isdigit, entries)) else entries
    for key in keys:
        span = entries[key]
        head = file.section(*entries[key])[:32]
        try:
            if head.startswith(_PICKLE) or (_MSGPACK.match(head) and not is_image(head)):
                record, chosen = _from_serialised(file, key, span, options)
                yield from chosen
            else:
                record = Record(key, span) if is_image(head) else _from_datum(file, key, span)
        except ImgpackError:
            raise
        except ValueError as error:
            cause = f"entry {key!r} is no image, Caffe Datum or (bytes, label) by pickle or msgpack: {error}"
            remedy = "If the file is sound, export its images with the tool that wrote it."
            raise ImgpackError(f"{file.path}: {cause}. {remedy}") from error
        yield record._replace(label=None) if options.label_key == "" else record


def _from_datum(file: DataFile, key: str, span: Span) -> Record:
    value = file.section(*span)
    found = datum.decode(value)
    image = Span(span.offset + found[datum.DATA].start, found[datum.DATA].stop - found[datum.DATA].start)
    if datum.META in found:
        parts = datum.blobs_in(value) if datum.BLOB in found else {}
        blobs = {name: Span(span.offset + part.start, part.stop - part.start) for name, part in parts.items()}
        meta = value[found[datum.META]]
        return records.own_record(meta, image, found.get(datum.LABEL), blobs.__getitem__, may_lack=True)
    channels, height, width = (found.get(number, 0) for number in (datum.CHANNELS, datum.HEIGHT, datum.WIDTH))
    shape = None
    could_be_raw = image.size == channels * height * width or not is_image(file.section(*image)[:32])
    if could_be_raw and not found.get(datum.ENCODED):
        if channels not in (1, 3, 4) or min(height, width) < 1 or image.size != channels * height * width:
            raise ValueError(f"its {image.size} bytes are no picture of {channels} x {height} x {width}")
        shape = Shape(width, height, channels + PLANAR + BGR)
    return Record(re.sub(r"^[0-9]{8}_(?=.)", "", key), image, found.get(datum.LABEL), shape=shape)


def _from_serialised(file: DataFile, key: str, span: Span, options: OpenOptions) -> tuple[Record, list[ChosenColumns]]:
    data = file.read(*span)
    chosen = []
    value: Any = pickled.loads(data) if data.startswith(_PICKLE) else _unpacked(data)
    if isinstance(value, dict):
        images = [name for name, item in value.items() if isinstance(item, bytes) and is_image(item[:32])]
        image = records.choose_image_column(file.path, options, value, images)
        label_column = records.choose_label_column(file.path, options, value, value.keys() - {image})
        chosen.append(ChosenColumns(image, label_column, value.keys() - {image, label_column}))
        value = value[image], value.get(label_column)
    match value:
        case bytes(content):
            label = None
        case [bytes(content), label]:
            pass
        case _:
            raise ValueError("it holds something else, such as an array")
    label = list(label) if isinstance(label, tuple) else label
    is_vector = isinstance(label, list) and all(isinstance(value, int | float) for value in label)
    if not (is_vector or isinstance(label, int | float | str | bytes | None)):
        raise ValueError("its label is no number, name or list of numbers")
    at = data.find(content)  # protocol 2 stores bytes as text
    return Record(key, content if at < 0 else Span(span.offset + at, len(content)), as_text(label)), chosen
