"""Proves a shard whole by reading it back. Packing does so before it publishes, and `verify` and `index` after.

A file's checksum is taken from the file, so it cannot show that a write was lost. These checks start from the index.
"""

import itertools
import json
import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.index import decode_key, field_column, labels_in
from imgpack.errors import ImgpackError
from imgpack.fields import Field, blob_fields, value_fields
from imgpack.images import Facts
from imgpack.layouts.meta import Meta
from imgpack.packers.formats import IndexedSample, StoredShard, expect, packer, same_label
from imgpack.readers.formats.datafile import BufferedFile
from imgpack.storage import Place

RANGE = np.dtype([("offset", np.int64), ("size", np.int64), ("crc", np.int64), ("row", np.int64)])
_ROWS_AT_ONCE = 512
_MALFORMED = (ValueError, TypeError, LookupError, OverflowError, RecursionError, struct.error)


def rows_by_shard(index: pa.Table, data_files: list[str]) -> dict[str, np.ndarray]:
    """The numbers of the index rows in each data file, by the file's name."""
    shards = index["shard"].to_numpy()
    order = np.argsort(shards, kind="stable")
    rows = np.split(order, np.searchsorted(shards[order], np.arange(1, len(data_files))))
    return dict(zip(data_files, rows, strict=True))


def ranges_of(rows: pa.Table, fields: Sequence[Field]) -> np.ndarray:
    """The byte ranges of one shard's images and blobs, sorted by offset."""
    parts = []
    for prefix in _prefixes(fields):
        columns = [rows[prefix + name].to_numpy() for name in ("offset", "size", "crc")]
        parts.append(np.rec.fromarrays([*columns, np.arange(len(rows))], RANGE))
    ranges = np.concatenate(parts)
    return ranges[np.lexsort((ranges["size"], ranges["offset"]))]  # an empty array shares its offset


def checked_ranges(pieces: Iterable[bytes], ranges: np.ndarray) -> tuple[dict[str, int], np.ndarray]:
    """A file's entry as a manifest has it, and which of `ranges` pass their checksums."""
    starts = ranges["offset"]
    ends = ranges["offset"] + ranges["size"]
    found = np.zeros(len(ranges), np.int64)
    at = 0
    checksum = 0
    for piece in (memoryview(each) for each in pieces):
        touched = slice(np.searchsorted(ends, at, "right"), np.searchsorted(starts, at + len(piece)))
        spans = np.column_stack([np.maximum(starts[touched] - at, 0), ends[touched] - at, found[touched]])
        found[touched] = [crc32c(piece[start:end], so_far) for start, end, so_far in spans.tolist()]
        at = at + len(piece)
        checksum = crc32c(piece, checksum)
    return {"size": at, "crc32c": checksum}, (found == ranges["crc"]) & (ends <= at)


def structure_fault(
    place: Place, name: str, format: str, rows: pa.Table, fields: Sequence[Field], with_dali_index: bool = True
) -> str | None:
    """What the format's own tools would find wrong in the data file that has these rows of an index, if anything."""
    rows = rows.take(np.argsort(rows["offset"].to_numpy()))
    file = BufferedFile(place.path(name), place.files([name]), place.size(name) or 0)
    dali_index = place.read(name.rpartition(".")[0] + ".idx") if with_dali_index else None
    labels = labels_in(rows["label"][:1], [])[:0].dense()
    try:
        texts = packer(format).read_back(StoredShard(file, _samples(rows, fields), labels, fields, dali_index))
        for piece in _pieces(rows):
            _check_json(list(itertools.islice(texts, len(piece))), piece, fields)
        expect(next(texts, None) is None, "number of samples")
    except _MALFORMED as error:
        return str(error)
    return None


def proven_entry(place: Place, name: str, format: str, rows: pa.Table, fields: Sequence[Field]) -> dict[str, int]:
    """The manifest's entry for a data file that was just written. Raises if the file does not read back correctly."""
    ranges = ranges_of(rows, fields)
    entry, is_sound = checked_ranges(place.pieces(name), ranges)
    if is_sound.all():
        fault = structure_fault(place, name, format, rows, fields)
    else:
        fault = f"sample {decode_key(rows['key'][ranges['row'][is_sound.argmin()]].as_py())!r} fails its checksum"
    if fault:
        cause = f"the new shard does not read back as it was written ({fault}), so nothing was published or removed"
        raise ImgpackError(f"{place.path(name)}: {cause}. Check the disk and its space, then run the command again.")
    return entry


def _prefixes(fields: Sequence[Field]) -> list[str]:
    """The prefixes of the index's column names: one for the images, and one for each field's blobs."""
    return ["", *(field_column(field.name, "") for field in blob_fields(fields))]


def _pieces(rows: pa.Table) -> Iterator[pa.Table]:
    return (rows.slice(start, _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))


def _samples(rows: pa.Table, fields: Sequence[Field]) -> Iterator[IndexedSample]:
    for piece in _pieces(rows):
        labels = labels_in(piece["label"], []).each()
        facts = np.column_stack([piece[name].to_numpy() for name in Facts._fields]).tolist()
        spans = [
            list(zip(piece[prefix + "offset"].to_pylist(), piece[prefix + "size"].to_pylist(), strict=True))
            for prefix in _prefixes(fields)
        ]
        values = {
            field.name: field.from_arrow(piece[field_column(field.name)].combine_chunks())
            for field in value_fields(fields)
        }
        for at, key in enumerate(piece["key"].to_pylist()):
            contents = {name: column[at] for name, column in values.items()}
            yield IndexedSample(decode_key(key), labels[at], Facts(*facts[at]), [span[at] for span in spans], contents)


def _check_json(texts: list[bytes], piece: pa.Table, fields: Sequence[Field]) -> None:
    """Checks each sample's JSON against the index, since a lost index is rebuilt from that JSON."""
    expect(len(texts) == len(piece), "number of samples")
    keys = map(decode_key, piece["key"].to_pylist())
    extras = piece["extras"].to_pylist()
    notes = []
    for text, key, label, own_extras in zip(texts, keys, labels_in(piece["label"], []).each(), extras, strict=True):
        try:
            meta = Meta.parse(text)
        except ValueError as error:
            raise ValueError(f"the JSON of {key!r} is malformed") from error
        has_its_extras = meta.extras == (json.loads(own_extras) if own_extras else {})
        expect(meta.key == key and same_label(meta.label, label) and has_its_extras, "JSON", key)
        notes.append(meta.fields.values if meta.fields else {})
    for field in value_fields(fields):
        found = field.to_arrow([values[field.name] for values in notes])
        expect(found.equals(piece[field_column(field.name)].combine_chunks()), f"JSON of the {field.name}")
