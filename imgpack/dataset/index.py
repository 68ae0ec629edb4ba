"""The index: one Arrow row per sample, in the source's order."""

import json
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.fields import Labels, NoLabels, labels_of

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


def encode_key(key: str) -> bytes:
    """Keys are kept as bytes, since file names need not be UTF-8."""
    return key.encode("utf-8", "surrogateescape")


def decode_key(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def key_text(key: str) -> str:
    """The key as valid Unicode, for formats that insist on it."""
    return encode_key(key).decode("utf-8", "backslashreplace")


def first_uses(keys: pa.Array) -> np.ndarray:
    """For each row, the first row that has its key. Those who need distinct keys rename the others."""
    numbers = keys.dictionary_encode().indices.to_numpy()
    return np.unique(numbers, return_index=True)[1][numbers]


def labels_in(column: pa.ChunkedArray, classes: list[str]) -> Labels:
    if pa.types.is_null(column.type):
        return NoLabels.of(len(column))
    if pa.types.is_fixed_size_list(column.type):
        values = column.combine_chunks().flatten().to_numpy().reshape(len(column), column.type.list_size)
        return labels_of(values, classes)
    return labels_of(numbers_of(column), classes)


def numbers_of(column: pa.ChunkedArray) -> np.ndarray:
    """A view, where the column is in one piece. Arrow's own `to_numpy` would spend 0.2 s importing pandas."""
    if len(column) == 0 or column.null_count:
        return column.to_numpy()
    dtype = np.dtype(str(column.type).replace("double", "float64") if column.type != pa.float32() else "float32")
    parts = [np.frombuffer(c.buffers()[1], dtype, len(c), c.offset * dtype.itemsize) for c in column.chunks if len(c)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def extras_column(extras: Iterable[dict[str, Any] | None]) -> pa.Array:
    """Each sample's extras as JSON text, so that any format can carry them."""
    return pa.array((json.dumps(row, default=str) if row else None for row in extras), pa.large_string())


def key_column(keys: Iterable[str]) -> pa.Array:
    return pa.array(map(encode_key, keys), pa.large_binary())


def as_columns(noted: array, names: Sequence[str]) -> dict[str, np.ndarray]:
    """From int64s noted row by row. Seek records lie end to end, so their sizes give their offsets."""
    columns = dict(zip(names, np.frombuffer(noted, np.int64).reshape(-1, len(names)).T, strict=True))
    if "seek_size" in columns:
        columns["seek_offset"] = columns["seek_size"].cumsum() - columns["seek_size"]
    return {name: values.astype(NUMBER_COLUMNS.get(name, np.int64)) for name, values in columns.items()}


def make_index(keys: pa.Array, labels: Labels, extras: pa.Array | None = None, **numbers: Any) -> pa.Table:
    extras = pa.nulls(len(keys), pa.large_string()) if extras is None else extras
    columns = {name: np.asarray(values, NUMBER_COLUMNS.get(name)) for name, values in numbers.items()}
    return pa.table({"key": keys, "label": labels.to_arrow(), "extras": extras, **columns})


def write_index(table: pa.Table, path: str | Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def map_index(path: str | Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
