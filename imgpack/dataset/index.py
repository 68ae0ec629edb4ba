"""The index: one Arrow row per sample, in the source's order."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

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


def label_column(labels: np.ndarray | None, count: int) -> pa.Array:
    if labels is None:
        return pa.nulls(count)
    if labels.ndim == 1:
        return pa.array(labels)
    return pa.FixedSizeListArray.from_arrays(pa.array(labels.reshape(-1)), labels.shape[1])


def label_array(column: pa.ChunkedArray) -> np.ndarray | None:
    if pa.types.is_null(column.type):
        return None
    if pa.types.is_fixed_size_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), column.type.list_size)
    return numbers_of(column)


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


def make_index(
    keys: Sequence[str] | pa.Array, labels: np.ndarray | None, extras: pa.Array | None = None, **numbers: Any
) -> pa.Table:
    if not isinstance(keys, pa.Array | pa.ChunkedArray):
        keys = pa.array(map(encode_key, keys), pa.large_binary())
    return pa.table(
        {
            "key": keys,
            "label": label_column(labels, len(keys)),
            "extras": pa.nulls(len(keys), pa.large_string()) if extras is None else extras,
            **{name: np.asarray(values, NUMBER_COLUMNS[name]) for name, values in numbers.items()},
        }
    )


def write_index(table: pa.Table, path: str | Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def map_index(path: str | Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
