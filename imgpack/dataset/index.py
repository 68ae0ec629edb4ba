"""The index: one Arrow row per sample, in the source's order."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.spill import Spill, in_one_piece, in_pieces
from imgpack.fields import BlobField, Field, Labels, NoLabels, Pair, labels_of, rows_in_a_piece
from imgpack.images import Facts
from imgpack.storage import file_checksum, file_stamp

# Every source has `key`, `label`, `extras` and `size`. A pack has all of these too.
NUMBER_COLUMNS = {
    "size": np.int64,
    "shard": np.int32,
    "offset": np.int64,
    "crc": np.uint32,
    "width": np.int32,
    "height": np.int32,
    "orientation": np.uint8,
    "decoder": np.uint8,
    "seek_offset": np.int64,
    "seek_size": np.int32,
    "seek_crc": np.uint32,
    "source_size": np.int64,  # of the file that was packed: these differ from size and crc if it was rewritten
    "source_crc": np.uint32,
}
# Only an index with shrunk samples has these: the upright size before the first shrinking, or 0 if there was none.
ORIGINAL_SIZE = ("original_width", "original_height")
FIELDS_CRC = "fields_crc"  # a pack with fields has this too: the checksum of a sample's fields in its source
VALUE = "value"  # the one column of a field that is no blob
BLOB_COLUMNS = ("size", "shard", "offset", "crc")
PICTURE_COLUMNS = (*BLOB_COLUMNS, *Facts._fields, "seek_offset", "seek_size", "seek_crc")


def field_column(field: str, column: str = VALUE) -> str:
    return f"{field}:{column}"


def field_columns(fields: Sequence[Field]) -> list[str]:
    """The names of the columns that a pack's index has for these fields."""
    names = [FIELDS_CRC] if fields else []
    for field in fields:
        own: Sequence[str] = [VALUE]
        if isinstance(field, BlobField):
            own = PICTURE_COLUMNS if isinstance(field, Pair) else BLOB_COLUMNS
        names += [field_column(field.name, column) for column in own]
    return names


def column_type(name: str) -> type:
    if name in ORIGINAL_SIZE:
        return np.int32
    return np.uint32 if name == FIELDS_CRC else NUMBER_COLUMNS.get(name.rpartition(":")[2], np.int64)


def original_size_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The table's original-size columns, or none if no sample was shrunk."""
    columns = {name: table[name] for name in ORIGINAL_SIZE if name in table.column_names}
    return columns if any(numbers_of(column).any() for column in columns.values()) else {}


def concatenated(tables: Iterable[pa.Table]) -> pa.Table:
    """Joins parts of one index. Parts that lack the original-size columns get zeros there."""
    parts = list(tables)
    for name in ORIGINAL_SIZE:
        if any(name in part.column_names for part in parts):
            parts = [part if name in part.column_names else _with_zeros(part, name) for part in parts]
    return pa.concat_tables(parts, promote_options="default")


def _with_zeros(table: pa.Table, name: str) -> pa.Table:
    return table.append_column(name, pa.array(np.zeros(len(table), column_type(name))))


def encode_key(key: str) -> bytes:
    """Keys are kept as bytes, since file names need not be UTF-8."""
    return key.encode("utf-8", "surrogateescape")


def decode_key(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def each_key(keys: pa.Array | pa.ChunkedArray) -> Iterator[str]:
    return (decode_key(key) for piece in in_pieces(len(keys)) for key in keys[piece].to_pylist())


def key_text(key: str) -> str:
    """The key as valid Unicode, for formats that insist on it."""
    return encode_key(key).decode("utf-8", "backslashreplace")


def first_uses(keys: pa.Array) -> np.ndarray:
    """For each row, the first row that has its key. Callers that need distinct keys rename the later rows."""
    numbers = keys.dictionary_encode().indices.to_numpy()
    return np.unique(numbers, return_index=True)[1][numbers]


def may_repeat(keys: pa.Array | pa.ChunkedArray) -> bool:
    """False only if all differ. It takes 8 bytes a key, where `first_uses` takes about 100."""
    hashes = np.empty(len(keys), np.int64)
    for piece in in_pieces(len(keys)):
        hashes[piece] = list(map(hash, keys[piece].to_pylist()))
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def labels_in(column: pa.ChunkedArray, classes: list[str]) -> Labels:
    if pa.types.is_null(column.type):
        return NoLabels.of(len(column))
    if pa.types.is_fixed_size_list(column.type):
        width = column.type.list_size
        step = rows_in_a_piece(column.type.list_size)
        pieces = (column.slice(start, step).combine_chunks() for start in range(0, max(len(column), 1), step))
        cells = (piece.flatten().to_numpy(zero_copy_only=False) for piece in pieces)
        return Labels.joined([labels_of(each.reshape(-1, width), classes) for each in cells])
    return labels_of(numbers_of(column), classes)


def numbers_of(column: pa.ChunkedArray) -> np.ndarray:
    """A view, where the column is in one piece. Arrow's own `to_numpy` would spend 0.2 s importing pandas."""
    if len(column) == 0 or column.null_count:
        return column.to_numpy()
    dtype = np.dtype(str(column.type).replace("double", "float64") if column.type != pa.float32() else "float32")
    parts = [np.frombuffer(c.buffers()[1], dtype, len(c), c.offset * dtype.itemsize) for c in column.chunks if len(c)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def cells_at(column: pa.ChunkedArray, rows: np.ndarray) -> list[Any]:
    """Arrow's own `take` would first copy a column that is in several pieces."""
    if column.null_count == len(column):
        return [None] * len(rows)
    return [column[row].as_py() for row in rows.tolist()]


def binary_parts(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Its strings end to end, and their edges. These too are views, where the column is in one piece."""
    column = column if column.type == pa.large_binary() else column.cast(pa.large_binary())
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, edges, data = whole.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(edges, np.int64, len(whole) + 1, 8 * whole.offset)


def extras_column(extras: Iterable[dict[str, Any] | None]) -> pa.Array:
    """Each sample's extras as JSON text, so that any format can carry them."""
    column = Spill(pa.large_string())
    for own in extras:
        column.append(extras_json(own))
    return column.finish()


def extras_json(extras: dict[str, Any] | None) -> str | None:
    return json.dumps(extras, default=_as_json_text) if extras else None


def _as_json_text(value: object) -> str:
    """Bytes become text as keys do, so that `encode_key` gives them back."""
    return decode_key(value) if isinstance(value, bytes) else str(value)


def key_column(keys: Iterable[str]) -> pa.Array:
    return pa.array(map(encode_key, keys), pa.large_binary())


def as_columns(noted: array, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Splits int64s that were stored row by row into columns.

    Seek records lie end to end, so their sizes give their offsets.
    """
    columns = dict(zip(names, np.frombuffer(noted, np.int64).reshape(-1, len(names)).T, strict=True))
    if "seek_size" in columns:
        columns["seek_offset"] = columns["seek_size"].cumsum() - columns["seek_size"]
    return {name: values.astype(column_type(name)) for name, values in columns.items()}


def make_index(keys: pa.Array, labels: Labels, extras: pa.Array | None = None, **others: Any) -> pa.Table:
    """`others` are numbers, or fields' values as Arrow has them."""
    extras = pa.nulls(len(keys), pa.large_string()) if extras is None else extras
    for name, values in others.items():
        if not name.endswith(f":{VALUE}"):
            others[name] = np.asarray(values, column_type(name))
    return pa.table({"key": keys, "label": labels.to_arrow(), "extras": extras, **others})


def write_index(table: pa.Table, path: str | Path) -> None:
    """Multi-label rows are stored as float32, 32 times their size in memory, so they go a piece at a time."""
    schema = table.schema
    rows = None
    if width := _list_width(schema, pa.bool_()):
        schema = _with_label_cells(schema, pa.float32())
        rows = rows_in_a_piece(width)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in pa.table(list(map(in_one_piece, table.columns)), table.schema).to_batches(rows):
            writer.write_batch(batch.cast(schema) if width else batch)


def parse_index(data: pa.NativeFile | pa.Buffer | str) -> pa.Table:
    reader = pa.ipc.open_file(data)
    schema = with_flag_labels(reader.schema)
    if schema == reader.schema:
        return reader.read_all()
    batches = (reader.get_batch(number).cast(schema) for number in range(reader.num_record_batches))
    copies = [batch.take(np.arange(len(batch))) for batch in batches]  # the other columns would hold on to the floats
    return pa.Table.from_batches(copies, schema).combine_chunks()


def load_index(path: str | Path, checksum: int) -> pa.Table | None:
    """None if the file is missing or fails the checksum. It is read, since a mapping would change with the file."""
    before = file_stamp(str(path))
    if not Path(path).is_file() or file_checksum(path) != checksum:
        return None
    try:
        with pa.OSFile(str(path)) as file:
            index = parse_index(file)
    except pa.ArrowInvalid:
        return None
    after = file_stamp(str(path))
    return index if before and after and before.modified == after.modified else None


def with_flag_labels(stored: pa.Schema) -> pa.Schema:
    """An index file's schema, as the index has it in memory."""
    return _with_label_cells(stored, pa.bool_()) if _list_width(stored, pa.float32()) else stored


def _list_width(schema: pa.Schema, cell: pa.DataType) -> int:
    """The number of label columns, if they are of this type."""
    kind = schema.field("label").type if "label" in schema.names else pa.null()
    return kind.list_size if pa.types.is_fixed_size_list(kind) and kind.value_type == cell else 0


def _with_label_cells(schema: pa.Schema, cell: pa.DataType) -> pa.Schema:
    label = schema.field("label")
    return schema.set(schema.get_field_index("label"), label.with_type(pa.list_(cell, label.type.list_size)))
